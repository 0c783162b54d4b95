//! How a `fencepost` process inside a command tells `work` what it is doing.
//!
//! It connects to the worker's socket and says one line. That holds until the connection closes,
//! which it does however the process ends.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use dashmap::DashMap;
use fencepost_client::TaskId;
use fencepost_client::run::Wait;
use serde::{Deserialize, Serialize};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::cli::inside;

pub const SOCKET: &str = "FENCEPOST_WORKER_SOCKET";
const LINE_BYTES_MAX: u64 = 32 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
const SHORTAGE_PAUSE: Duration = Duration::from_millis(100);

#[derive(Serialize, Deserialize)]
pub enum Saying {
    /// The command waits for a child, so it needs no slot.
    Blocked,
    /// A step is under way, so stopping the command would be like a crash.
    InStep,
    /// Stop the command, and park its task on this wait.
    Park(Wait),
    /// A report of progress, as JSON text.
    Progress(String),
    /// The attempt is over: stop the command.
    Over,
}

/// A saying, and what resolves once it no longer holds.
pub type Said = (Saying, oneshot::Receiver<()>);
type Attempts = DashMap<(TaskId, u64), mpsc::Sender<Said>>;

/// Says it to this process's worker, for as long as the result is kept. `None` if none hears it.
pub async fn say(saying: Saying) -> Option<UnixStream> {
    let said = async {
        let line = serde_json::to_string(&(inside::task_id()?, inside::fence()?, saying))? + "\n";
        let mut stream = UnixStream::connect(inside::variable(SOCKET)?).await?;
        stream.write_all(line.as_bytes()).await?;
        stream.read_u8().await?;
        anyhow::Ok(stream)
    };
    timeout(PATIENCE, said).await.ok()?.ok()
}

/// The worker's end. Only its own user can reach the socket.
pub struct Listener {
    pub path: PathBuf,
    attempts: Arc<Attempts>,
    _accepting: AbortOnDropHandle<()>,
    pub folder: TempDir,
}

/// What is said in one attempt, until this is dropped.
pub struct Line {
    pub said: mpsc::Receiver<Said>,
    attempt: (TaskId, u64),
    attempts: Arc<Attempts>,
}

impl Listener {
    pub fn open() -> Result<Self> {
        // A socket's path must be short, and TMPDIR need not be.
        Self::open_in(&std::env::temp_dir())
            .or_else(|_| Self::open_in(Path::new("/tmp")))
            .or_else(|cause| Self::open_in(Path::new("/dev/shm")).map_err(|_| cause))
            .context("cannot make the worker's socket; set TMPDIR to a short, writable path")
    }

    fn open_in(parent: &Path) -> Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("fencepost-work-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)?;
        let (path, attempts) = (folder.path().join("socket"), Arc::new(Attempts::new()));
        let accepting = tokio::spawn(accept(UnixListener::bind(&path)?, attempts.clone()));
        Ok(Self { path, attempts, _accepting: AbortOnDropHandle::new(accepting), folder })
    }

    pub fn line(&self, id: &TaskId, fence: u64) -> Line {
        let ((sender, said), attempt) = (mpsc::channel(1), (id.clone(), fence));
        self.attempts.insert(attempt.clone(), sender);
        Line { said, attempt, attempts: self.attempts.clone() }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.attempts.remove(&self.attempt);
    }
}

async fn accept(listener: UnixListener, attempts: Arc<Attempts>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => drop(tokio::spawn(hear(stream, attempts.clone()))),
            Err(_) => sleep(SHORTAGE_PAUSE).await,
        }
    }
}

async fn hear(mut stream: UnixStream, attempts: Arc<Attempts>) -> Option<()> {
    let (mut reader, mut line) =
        (BufReader::new((&mut stream).take(LINE_BYTES_MAX)), String::new());
    timeout(PATIENCE, reader.read_line(&mut line)).await.ok()?.ok()?;
    let (id, fence, saying) = serde_json::from_str(&line).ok()?;
    let attempt = attempts.get(&(id, fence))?.clone();
    let (mut holds, ended) = oneshot::channel();
    attempt.send((saying, ended)).await.ok()?;
    stream.write_u8(b'\n').await.ok()?;
    tokio::select! {
        _ = stream.read_u8() => None,
        () = holds.closed() => None,
    }
}
