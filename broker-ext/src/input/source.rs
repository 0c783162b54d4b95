//! Where input comes from.

use std::collections::VecDeque;
use std::io::{self, Read};

use anyhow::{Result, anyhow, bail};
use tokio::sync::mpsc;

const CHUNK_BYTES: usize = 64 * 1024;

/// An opened input.
#[derive(Debug)]
pub struct Source {
    name: String,
    pub(super) total_bytes: Option<u64>,
    chunks: mpsc::Receiver<io::Result<Vec<u8>>>,
    read_ahead: VecDeque<Vec<u8>>,
}

impl Source {
    /// Opens what a PAYLOAD argument names: `-`, `@FILE`, or else the text itself.
    pub async fn open(argument: &str) -> Result<Self> {
        if argument == "-" {
            return Self::from_reader("standard input", io::stdin(), stdin_bytes());
        }
        let Some(path) = argument.strip_prefix('@') else {
            let text = io::Cursor::new(argument.to_owned());
            return Self::from_reader("the payload", text, Some(argument.len() as u64));
        };
        if path.is_empty() {
            bail!("\"@\" names no file: write @FILE, or - for standard input");
        }
        let failed = |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound if path.starts_with('~') => {
                anyhow!("{path} does not exist: the shell leaves ~ alone after @, so use $HOME")
            }
            io::ErrorKind::NotFound => anyhow!("{path} does not exist: check the path after @"),
            _ => anyhow!("cannot open {path}: {error}"),
        };
        let file = tokio::fs::File::open(path).await.map_err(failed)?;
        let metadata = file.metadata().await.map_err(failed)?;
        if metadata.is_dir() {
            bail!("{path} is a directory: name a file after @");
        }
        let total_bytes = metadata.is_file().then_some(metadata.len());
        Self::from_reader(path, file.into_std().await, total_bytes)
    }

    /// Wraps a blocking reader, which messages call `name`.
    pub fn from_reader(
        name: impl Into<String>,
        reader: impl Read + Send + 'static,
        total_bytes: Option<u64>,
    ) -> Result<Self> {
        let name = name.into();
        let (sender, chunks) = mpsc::channel(1);
        // On the runtime's blocking pool, a read of an idle stdin would hold up our exit.
        std::thread::Builder::new()
            .spawn(move || forward(reader, &sender))
            .map_err(|error| anyhow!("cannot start a thread to read {name}: {error}"))?;
        Ok(Self { name, total_bytes, chunks, read_ahead: VecDeque::new() })
    }

    /// What to call this input in a message.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Reads ahead to learn whether the input ends within this many bytes. Loses no input.
    pub async fn ends_within(&mut self, bytes: usize) -> Result<bool> {
        let mut held: usize = self.read_ahead.iter().map(Vec::len).sum();
        while held <= bytes {
            let Some(chunk) = self.receive().await? else { return Ok(true) };
            held += chunk.len();
            self.read_ahead.push_back(chunk);
        }
        Ok(false)
    }

    /// The next bytes, or `None` at the end. Cancel safe.
    pub(super) async fn chunk(&mut self) -> Result<Option<Vec<u8>>> {
        match self.read_ahead.pop_front() {
            Some(chunk) => Ok(Some(chunk)),
            None => self.receive().await,
        }
    }

    async fn receive(&mut self) -> Result<Option<Vec<u8>>> {
        let chunk = self.chunks.recv().await.transpose();
        chunk.map_err(|error| anyhow!("cannot read {}: {error}", self.name))
    }
}

fn forward(mut reader: impl Read, sender: &mpsc::Sender<io::Result<Vec<u8>>>) {
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let chunk = match reader.read(&mut buffer) {
            Ok(0) => return,
            Ok(length) => Ok(buffer[..length].to_vec()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            Err(error) => Err(error),
        };
        let failed = chunk.is_err();
        if sender.blocking_send(chunk).is_err() || failed {
            return;
        }
    }
}

/// What is left of stdin, when it is redirected from a file.
fn stdin_bytes() -> Option<u64> {
    let stat = rustix::fs::fstat(io::stdin()).ok()?;
    if !rustix::fs::FileType::from_raw_mode(stat.st_mode).is_file() {
        return None;
    }
    let position = rustix::fs::tell(io::stdin()).ok()?;
    u64::try_from(stat.st_size).ok()?.checked_sub(position)
}
