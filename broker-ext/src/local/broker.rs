//! A running `nats-server` that ends when we do.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, bail};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};
use tokio::time::timeout;

use super::lock;
use super::log::Log;
use super::options::Options;
use super::search::Search;
use crate::process::Tether;

/// Long enough to recover a store of millions of messages.
const READY_WAIT: Duration = Duration::from_secs(120);
const STOP_WAIT: Duration = Duration::from_secs(30);
const KILL_WAIT: Duration = Duration::from_secs(10);
/// Long enough for the broker of a process that was just killed to follow it.
const LOCK_WAIT: Duration = Duration::from_secs(2);
/// Becomes the server only once we say so, which is after it is tethered.
const GATE: &str = r#"read -r go && exec "$@""#;

/// A `nats-server` on 127.0.0.1, started by [`Options::start`].
///
/// It is killed when this is dropped, or when this process dies. It has its own
/// process group, so Ctrl-C in a terminal doesn't reach it.
#[derive(Debug)]
pub struct Broker {
    child: Child,
    pid: u32,
    port: u16,
    url: String,
    log: Log,
    tether: Option<Tether>,
    data_dir: PathBuf,
    run_dir: TempDir,
}

impl Broker {
    pub(super) async fn start(options: &Options) -> Result<Self> {
        let server = match &options.server {
            Some(server) => server.clone(),
            None => Search::from_env().find().await?,
        };
        let run_dir = tempfile::Builder::new()
            .prefix("fencepost-broker-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()
            .map_err(|error| anyhow!("cannot make a temporary directory: {error}; check TMPDIR"))?;
        let data_dir = options.data_dir.clone();
        let data_dir = data_dir.unwrap_or_else(|| run_dir.path().join("data"));
        let lock = lock_data_dir(&data_dir).await?;
        let config = run_dir.path().join("nats.conf");
        fs::write(&config, options.config_file())
            .map_err(|error| anyhow!("cannot write {}: {error}", config.display()))?;

        let (log, log_pipe) = Log::new()?;
        let child = Command::new("/bin/sh")
            .args(["-c", GATE, "sh"])
            .arg(server.path())
            .args(options.flags(&config, run_dir.path(), &data_dir))
            .stdin(Stdio::piped())
            // The server never writes here. Holding the file makes the lock last as long as it does.
            .stdout(lock)
            .stderr(log_pipe)
            .process_group(0)
            .spawn()
            .map_err(|error| anyhow!("cannot start {}: {error}", server.path().display()))?;
        let mut broker = Self {
            pid: child.id().unwrap_or_default(),
            child,
            port: options.port,
            url: String::new(),
            log,
            tether: None,
            data_dir,
            run_dir,
        };
        broker.tether = Some(Tether::group(broker.pid)?);
        if let Some(mut gate) = broker.child.stdin.take() {
            gate.write_all(b"\n").await?;
        }
        broker.port = broker.ready().await?;
        broker.url = format!("nats://127.0.0.1:{}", broker.port);
        Ok(broker)
    }

    /// The URL for clients.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The port for clients.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The server's process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Where its data is.
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The last 32 KiB of its log.
    pub fn log(&self) -> String {
        self.log.text()
    }

    /// Shuts it down in good order, unless it has exited already. After 30
    /// seconds it is killed, and that is an error.
    pub async fn stop(&mut self) -> Result<()> {
        self.signal(Signal::TERM);
        self.signal(Signal::CONT);
        if timeout(STOP_WAIT, self.reap()).await.is_err() {
            self.kill().await?;
            bail!("nats-server did not shut down within {STOP_WAIT:?}, and was killed");
        }
        Ok(())
    }

    /// Kills it with SIGKILL and waits until it is gone.
    pub async fn kill(&mut self) -> Result<()> {
        self.signal(Signal::KILL);
        match timeout(KILL_WAIT, self.reap()).await {
            Ok(status) => status.map(drop),
            Err(_) => bail!("nats-server (pid {}) has outlasted SIGKILL", self.pid),
        }
    }

    /// Resolves when the broker exits, with an error that says how.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the broker running.
    pub async fn exited(&mut self) -> Error {
        match self.reap().await {
            Ok(status) => anyhow!("nats-server exited ({status}){}", self.log.cause().await),
            Err(error) => error,
        }
    }

    /// The server writes its ports file once JetStream is up and it is
    /// listening, so this needs no credentials.
    async fn ready(&mut self) -> Result<u16> {
        let start = Instant::now();
        while start.elapsed() < READY_WAIT {
            if let Ok(status) = timeout(Duration::from_millis(5), self.reap()).await {
                let (status, cause) = (status?, self.log.cause().await);
                let port = self.port;
                if cause.contains(&format!(":{port}: bind: address already in use")) {
                    bail!("port {port} is already in use: stop what holds it, or choose another");
                }
                bail!("nats-server failed to start ({status}){cause}");
            }
            if let Some(port) = listening_port(self.run_dir.path()) {
                return Ok(port);
            }
        }
        self.kill().await?;
        let cause = self.log.cause().await;
        bail!("nats-server was not ready within {READY_WAIT:?}{cause}")
    }

    async fn reap(&mut self) -> Result<ExitStatus> {
        let status = self.child.wait().await;
        self.tether = None;
        status.map_err(|error| anyhow!("cannot wait for nats-server: {error}"))
    }

    /// Does nothing once the child is reaped and its id may be someone else's.
    fn signal(&self, signal: Signal) {
        let raw = self.child.id().and_then(|id| i32::try_from(id).ok());
        if let Some(group) = raw.and_then(Pid::from_raw) {
            let _ = kill_process_group(group, signal);
        }
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        // Waiting frees the port, and keeps the server from writing while its data is removed.
        let start = Instant::now();
        while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < KILL_WAIT {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

async fn lock_data_dir(dir: &Path) -> Result<File> {
    let shown = dir.display();
    if dir.as_os_str().is_empty() {
        bail!("the data directory's name is empty: give a path");
    }
    if dir.exists() && !dir.is_dir() {
        bail!("{shown} is not a directory: choose another place for the data");
    }
    fs::create_dir_all(dir)
        .map_err(|error| anyhow!("cannot make the data directory {shown}: {error}"))?;
    let lock = lock::acquire(&dir.join("broker.lock"), LOCK_WAIT).await?;
    lock.ok_or_else(|| {
        anyhow!("{shown} is in use by another broker: stop it, or choose another data directory")
    })
}

/// `None` until the ports file is there and whole.
fn listening_port(run_dir: &Path) -> Option<u16> {
    let path = fs::read_dir(run_dir)
        .ok()?
        .filter_map(|entry| Some(entry.ok()?.path()))
        .find(|path| path.extension().is_some_and(|end| end == "ports"))?;
    let ports: serde_json::Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    ports["nats"][0].as_str()?.rsplit(':').next()?.parse().ok()
}
