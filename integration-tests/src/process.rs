//! A child process under a test's control.

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use fencepost::process::Tether;
use rustix::process::{Signal, kill_process_group};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::{DEADLINE, eventually, signals};

/// A child that is this many lines ahead of the test blocks on its stdout.
const UNREAD_LINES: usize = 65_536;
/// A longer line arrives in pieces.
const LINE_BYTES: u64 = 16 * 1024 * 1024;

/// A child process in its own process group. Signals go to the child alone.
/// The group is killed on drop, or if the test's process dies.
#[derive(Debug)]
pub struct Process {
    child: Child,
    name: String,
    lines: mpsc::Receiver<String>,
    tether: Option<Tether>,
}

impl Process {
    /// Starts the command with its stdout piped to [`line`](Self::line).
    pub fn spawn(command: &mut Command) -> Self {
        let spawned = command.stdout(Stdio::piped()).process_group(0).spawn();
        let mut child = spawned.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let tether = Tether::group(child.id()).expect("the watchdog starts");
        let stdout = child.stdout.take().expect("stdout is piped");
        let (sender, lines) = mpsc::channel(UNREAD_LINES);
        std::thread::spawn(move || forward(stdout, &sender));
        Self {
            name: format!("{:?} (pid {})", command.get_program(), child.id()),
            child,
            lines,
            tether: Some(tether),
        }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Takes its stdin, which the command must have set to be piped.
    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().expect("stdin is piped")
    }

    /// The next line of its stdout.
    pub async fn line(&mut self) -> String {
        self.line_containing("").await
    }

    /// Skips to the next line that contains `text`.
    pub async fn line_containing(&mut self, text: &str) -> String {
        let mut last = None;
        let search = async {
            loop {
                match self.lines.recv().await {
                    Some(line) if !line.contains(text) => last = Some(line),
                    found => return found,
                }
            }
        };
        let problem = match timeout(DEADLINE, search).await {
            Ok(Some(line)) => return line,
            Ok(None) => "closed its stdout",
            Err(_) => "ran out of time",
        };
        let name = &self.name;
        panic!("{name} {problem} before a line with {text:?}; the last one was {last:?}")
    }

    /// The lines that have arrived and not been read, without waiting.
    pub fn lines_so_far(&mut self) -> Vec<String> {
        std::iter::from_fn(|| self.lines.try_recv().ok()).collect()
    }

    /// Every remaining line, once its stdout has closed.
    pub async fn remaining_lines(&mut self) -> Vec<String> {
        let mut lines = Vec::new();
        let read = async { while self.lines.recv_many(&mut lines, UNREAD_LINES).await > 0 {} };
        let closed = timeout(DEADLINE, read).await;
        assert!(closed.is_ok(), "{} kept its stdout open", self.name);
        lines
    }

    /// Sends SIGKILL and waits for it to die.
    pub async fn kill(&mut self) -> ExitStatus {
        self.end(Signal::KILL).await
    }

    /// Sends SIGTERM and waits for it to exit.
    pub async fn terminate(&mut self) -> ExitStatus {
        self.end(Signal::TERM).await
    }

    /// Sends SIGINT and waits for it to exit.
    pub async fn interrupt(&mut self) -> ExitStatus {
        self.end(Signal::INT).await
    }

    /// Sends a signal without waiting for its effect.
    pub fn signal(&mut self, signal: Signal) {
        signals::send(self.running_pid(), signal);
    }

    /// Sends SIGSTOP and waits until it has stopped.
    pub async fn freeze(&mut self) {
        signals::freeze(self.running_pid()).await;
    }

    /// Sends SIGCONT and waits until it runs again.
    pub async fn thaw(&mut self) {
        signals::thaw(self.running_pid()).await;
    }

    /// Waits for it to exit.
    pub async fn wait(&mut self) -> ExitStatus {
        let what = format!("{} to exit", self.name);
        eventually(&what, || std::future::ready(self.status())).await
    }

    /// How it exited, or `None` while it runs.
    pub fn status(&mut self) -> Option<ExitStatus> {
        let status = self.child.try_wait().expect("it is our child")?;
        self.tether = None;
        Some(status)
    }

    async fn end(&mut self, signal: Signal) -> ExitStatus {
        if self.status().is_none() {
            signals::send(self.pid(), signal);
        }
        self.wait().await
    }

    fn running_pid(&mut self) -> u32 {
        if let Some(status) = self.status() {
            panic!("{} has already exited ({status})", self.name);
        }
        self.pid()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Once the child is reaped, its id may be someone else's.
        if self.tether.is_some() {
            let _ = kill_process_group(signals::pid(self.pid()), Signal::KILL);
            let _ = self.child.kill();
            let start = Instant::now();
            while matches!(self.child.try_wait(), Ok(None)) && start.elapsed() < DEADLINE {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
    }
}

fn forward(stdout: ChildStdout, sender: &mpsc::Sender<String>) {
    let mut stdout = BufReader::new(stdout);
    let mut line = Vec::new();
    while let Ok(1..) = (&mut stdout).take(LINE_BYTES).read_until(b'\n', &mut line) {
        line.pop_if(|last| *last == b'\n');
        let text = String::from_utf8_lossy(&line).into_owned();
        if sender.blocking_send(text).is_err() {
            return;
        }
        line.clear();
    }
}
