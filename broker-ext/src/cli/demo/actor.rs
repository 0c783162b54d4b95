//! A child process of the demo, as its parent sees it.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use fencepost::process::Tether;
use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Lines, Take};
use tokio::net::unix::pipe::Receiver;

use super::part::{Part, RAN};
use super::{ACTOR_COMMAND, patiently, until};

const OUTPUT_BYTES: u64 = 64 * 1024;

/// Killed when dropped, or when this process dies.
pub struct Actor {
    name: String,
    child: Child,
    output: Lines<BufReader<Take<Receiver>>>,
    said: Vec<String>,
    _tether: Option<Tether>,
}

impl Actor {
    pub fn start(part: Part) -> Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        let output = BufReader::new(Receiver::from_owned_fd(reader.into())?.take(OUTPUT_BYTES));
        let program = std::env::current_exe().context("cannot find this program's own file")?;
        let choices = [part.queue.to_possible_value(), part.role.to_possible_value()];
        let child = Command::new(&program)
            .args([ACTOR_COMMAND, &part.url, &part.subject])
            .args(choices.iter().flatten().map(|choice| choice.get_name()))
            .arg(&part.name)
            .env_remove("RUST_LOG")
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .process_group(0)
            .spawn()
            .with_context(|| format!("cannot run {}", program.display()))?;
        let output = output.lines();
        let mut actor = Self { name: part.name, child, output, said: Vec::new(), _tether: None };
        actor._tether = Some(Tether::group(actor.child.id())?);
        Ok(actor)
    }

    /// Waits until it has reported this event.
    pub async fn reaches(&mut self, event: &str) -> Result<()> {
        patiently(&format!("{} to say {event:?}", self.name), async {
            while !self.said.iter().any(|line| line == event) {
                match self.output.next_line().await? {
                    Some(line) => self.said.push(line),
                    None => return self.failed(),
                }
            }
            Ok(())
        })
        .await
    }

    /// Sends SIGSTOP, and waits until it has stopped.
    pub async fn freeze(&self) -> Result<()> {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::STOP)?;
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let what = format!("{} to freeze", self.name);
        until(&what, async || Ok(waitid(WaitId::Pid(pid), options)?.is_some())).await
    }

    /// Sends SIGKILL. Returns how often it ran the handler.
    pub async fn kill(mut self) -> Result<usize> {
        self.child.kill()?;
        self.count_runs().await
    }

    /// Gives it its cue, and SIGCONT if it is frozen, and waits until it has finished its work and
    /// exited. Returns how often it ran the handler.
    pub async fn finish(mut self) -> Result<usize> {
        self.child.stdin = None;
        kill_process(Pid::from_child(&self.child), Signal::CONT)?;
        let runs = self.count_runs().await?;
        if self.child.wait()?.success() { Ok(runs) } else { self.failed() }
    }

    async fn count_runs(&mut self) -> Result<usize> {
        patiently(&format!("{} to exit", self.name), async {
            while let Some(line) = self.output.next_line().await? {
                self.said.push(line);
            }
            Ok(self.said.iter().filter(|line| *line == RAN).count())
        })
        .await
    }

    fn failed<T>(&self) -> Result<T> {
        let last = self.said.last().map_or("it said nothing", String::as_str);
        bail!("the demo's process {} ended too soon: {last}", self.name)
    }
}

impl Drop for Actor {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
