//! What to run, and what came of it.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::pin::pin;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use futures::FutureExt;
use rustix::io::Errno;

use super::pipes::Pipes;
use super::supervise::supervise;
use super::tree::Tree;

/// A command, run without a shell.
#[derive(Clone, Debug)]
#[must_use]
pub struct Command {
    argv: Vec<OsString>,
    env: Vec<(OsString, Option<OsString>)>,
    dir: Option<PathBuf>,
    stdin: Option<Vec<u8>>,
    grace: Duration,
    quiet: bool,
}

/// Why a command's run ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It exited, or died of a signal from elsewhere.
    Exited(ExitStatus),
    /// The `stop` future resolved first.
    Stopped,
    /// It wrote more to stdout than the limit allows.
    OverLimit,
}

/// What a captured command left behind.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    /// Why the run ended.
    pub ending: Ending,
    /// Its stdout, never longer than the limit.
    pub stdout: Vec<u8>,
    /// The last 4 KiB of its stderr at most.
    pub stderr_tail: String,
}

impl Command {
    /// The program and its arguments. A bare name is looked up on `PATH`.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self {
            argv: argv.into_iter().map(Into::into).collect(),
            env: Vec::new(),
            dir: None,
            stdin: None,
            grace: Duration::from_secs(5),
            quiet: false,
        }
    }

    /// Adds a variable to the environment that the command inherits.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), Some(value.into())));
        self
    }

    /// Keeps the command from inheriting this variable.
    pub fn env_remove(mut self, name: impl Into<OsString>) -> Self {
        self.env.push((name.into(), None));
        self
    }

    /// Runs the command in this directory.
    pub fn current_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Offers these bytes on stdin. The command need not read them.
    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.stdin = Some(bytes.into());
        self
    }

    /// The time between SIGTERM and SIGKILL. The default is 5 seconds.
    pub fn grace(mut self, grace: Duration) -> Self {
        self.grace = grace;
        self
    }

    /// Keeps a captured command's stderr from passing through to ours.
    pub fn quiet(mut self) -> Self {
        self.quiet = true;
        self
    }

    /// Runs the command, collecting up to `limit_bytes` of its stdout. Its
    /// stderr passes through to ours. Without [`stdin`](Self::stdin) its input
    /// is empty.
    ///
    /// However the run ends, the whole tree has been ended on return. If `stop`
    /// has already resolved, nothing is started.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future kills the tree at once, with no grace.
    pub async fn capture(
        self,
        limit_bytes: usize,
        stop: impl Future<Output = ()>,
    ) -> Result<Output> {
        self.run(Some(limit_bytes), stop).await
    }

    /// Like [`capture`](Self::capture), but on our own stdin, stdout and stderr.
    ///
    /// When we have a terminal the command stays in our process group, so that
    /// it can read from the terminal. It then gets Ctrl-C just as we do.
    pub async fn inherit(self, stop: impl Future<Output = ()>) -> Result<Ending> {
        Ok(self.run(None, stop).await?.ending)
    }

    async fn run(self, limit: Option<usize>, stop: impl Future<Output = ()>) -> Result<Output> {
        let Some((program, args)) = self.argv.split_first() else {
            bail!("the command is empty: give a program to run");
        };
        let mut stop = pin!(stop);
        if stop.as_mut().now_or_never().is_some() {
            return Ok(Output {
                ending: Ending::Stopped,
                stdout: Vec::new(),
                stderr_tail: String::new(),
            });
        }

        let mut command = tokio::process::Command::new(program);
        command.args(args);
        for (name, value) in self.env {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        if let Some(dir) = self.dir {
            command.current_dir(dir);
        }
        if limit.is_some() {
            command.stdin(Stdio::null());
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        if self.stdin.is_some() {
            command.stdin(Stdio::piped());
        }
        let own_group = limit.is_some() || File::open("/dev/tty").is_err();
        let (tree, mut child) = Tree::spawn(command, own_group).map_err(|error| {
            let message = format!("cannot run {program:?}: {error}{}", advice(&error));
            match Errno::from_io_error(&error) {
                Some(Errno::MFILE | Errno::NFILE | Errno::AGAIN | Errno::NOMEM) => {
                    anyhow!(Shortage(message))
                }
                _ => anyhow!(message),
            }
        })?;

        let input = self.stdin.unwrap_or_default();
        let pipes = Pipes::take(&mut child, input, limit.unwrap_or(0), self.quiet);
        supervise(child, tree, pipes, self.grace, stop)
            .await
            .map_err(|error| anyhow!("lost track of {program:?}: {error}"))
    }
}

#[derive(Debug)]
struct Shortage(String);

impl std::fmt::Display for Shortage {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

/// Whether a command never started because this machine ran out of files, processes or memory.
pub fn is_shortage(error: &anyhow::Error) -> bool {
    error.is::<Shortage>()
}

fn advice(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::NotFound => {
            "; check the name, PATH and any #! line (no shell is involved: for one, use sh -c)"
        }
        io::ErrorKind::PermissionDenied => "; check that it is an executable file (chmod +x)",
        _ => "",
    }
}
