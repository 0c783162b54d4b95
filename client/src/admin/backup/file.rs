//! Reads and checks a backup file.

use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use tokio::fs::File;
use tokio::io::{AsyncRead, AsyncReadExt, BufReader};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::backup::format::{
    Chain, Decoder, Frame, NUMBER_BYTES, PREAMBLE_BYTES, Write, damaged, truncated,
};
use crate::protocol::admin::backup::plan::{Contents, Survey};

/// What a backup holds.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackupInfo {
    /// The namespace's name.
    pub namespace: String,
    /// The instant that it shows, by the broker's clock.
    pub taken_at: SystemTime,
    /// How many records and pieces of blobs it has. One that was rewritten during the backup may
    /// count more than once.
    pub records: u64,
    /// The file's size.
    pub bytes: u64,
}

impl BackupInfo {
    pub(super) fn of(contents: &Contents, bytes: u64) -> Self {
        let (namespace, taken_at) = (contents.head.namespace.clone(), contents.cut.at.into());
        Self { namespace, taken_at, records: contents.survey.writes, bytes }
    }
}

/// A backup file that has been read through and found whole.
#[derive(Debug)]
pub struct BackupFile {
    path: PathBuf,
    pub(crate) contents: Contents,
    bytes: u64,
    sum: Chain,
}

impl BackupFile {
    /// Checks all of the file, with no broker. One that is truncated or damaged fails as
    /// [`Corrupt`](ErrorKind::Corrupt), and a newer release's as
    /// [`Unsupported`](ErrorKind::Unsupported).
    pub async fn open(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        let checked = async { Self::check(&path, open(&path).await?).await };
        checked.await.map_err(|cause| unusable(&path, &cause))
    }

    /// `file` has the bytes of `path`.
    pub(crate) async fn check(path: &Path, file: impl AsyncRead + Unpin) -> Result<Self> {
        let (mut reader, mut survey) = (Reader::new(file).await?, Survey::default());
        let Frame::Head(head) = reader.frame().await? else {
            return Err(damaged("it has no head"));
        };
        let cut = loop {
            match reader.frame().await? {
                Frame::Write(write) => survey.note(&write),
                Frame::Cut(cut) => break cut,
                Frame::Head(_) => return Err(damaged("it has two heads")),
            }
        };
        if !take(&mut reader.file, 1).await?.is_empty() {
            return Err(damaged("something follows its end"));
        }
        let contents = Contents::new(head, survey, cut)?;
        Ok(Self { path: path.to_owned(), contents, bytes: reader.bytes, sum: reader.decoder.chain })
    }

    /// What it holds.
    pub fn info(&self) -> BackupInfo {
        BackupInfo::of(&self.contents, self.bytes)
    }

    /// Reads it again.
    pub(super) async fn writes(&self) -> Result<Writes<'_>> {
        let opened = async {
            let mut reader = Reader::new(open(&self.path).await?).await?;
            let is_same = reader.frame().await? == Frame::Head(self.contents.head.clone());
            if is_same { Ok(Writes { file: self, reader }) } else { Err(changed()) }
        };
        opened.await.map_err(|cause| unusable(&self.path, &cause))
    }
}

pub(super) struct Writes<'a> {
    file: &'a BackupFile,
    reader: Reader<BufReader<File>>,
}

impl Writes<'_> {
    pub async fn next(&mut self) -> Result<Option<Write>> {
        let next = self.reader.frame().await.and_then(|frame| match frame {
            Frame::Write(write) => Ok(Some(write)),
            _ if self.reader.decoder.chain == self.file.sum => Ok(None),
            _ => Err(changed()),
        });
        next.map_err(|cause| unusable(&self.file.path, &cause))
    }
}

fn changed() -> Error {
    Error::new(ErrorKind::Corrupt, "it has changed since it was checked")
}

fn unusable(path: &Path, cause: &Error) -> Error {
    cause.reworded(format!("cannot use the backup {path:?}: {cause}"))
}

fn unread(cause: io::Error) -> Error {
    Error::new(ErrorKind::Other, cause.to_string())
}

struct Reader<R> {
    file: R,
    decoder: Decoder,
    bytes: u64,
}

/// Fewer bytes only at the file's end.
async fn take(file: &mut (impl AsyncRead + Unpin), count: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(count.min(1 << 20));
    file.take(count as u64).read_to_end(&mut bytes).await.map_err(unread)?;
    Ok(bytes)
}

async fn open(path: &Path) -> Result<BufReader<File>> {
    if !tokio::fs::metadata(path).await.map_err(unread)?.is_file() {
        return Err(Error::invalid("it is not a plain file"));
    }
    Ok(BufReader::with_capacity(1 << 18, File::open(path).await.map_err(unread)?))
}

impl<R: AsyncRead + Unpin> Reader<R> {
    async fn new(mut file: R) -> Result<Self> {
        let decoder = Decoder::new(&take(&mut file, PREAMBLE_BYTES).await?)?;
        Ok(Self { file, decoder, bytes: PREAMBLE_BYTES as u64 })
    }

    async fn frame(&mut self) -> Result<Frame> {
        let frame = self.read_frame().await;
        frame.map_err(|cause| cause.reworded(format!("{cause} (after byte {})", self.bytes)))
    }

    async fn read_frame(&mut self) -> Result<Frame> {
        let length = take(&mut self.file, NUMBER_BYTES).await?;
        let count = Decoder::rest(length.try_into().map_err(|_| truncated())?)?;
        let rest = take(&mut self.file, count).await?;
        if rest.len() < count {
            return Err(truncated());
        }
        let frame = self.decoder.decode(&rest)?;
        self.bytes += (NUMBER_BYTES + count) as u64;
        Ok(frame)
    }
}
