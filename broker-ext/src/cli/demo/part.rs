//! What a child process of the demo is told, and how it reports back.
//!
//! It prints a line for each event. The end of its stdin is its cue to go on, and then to exit.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use clap::ValueEnum;
use tokio_util::sync::CancellationToken;

use super::{bare, durable};
use crate::cli::output;

pub const READY: &str = "ready";
pub const DISPATCHED: &str = "dispatched";
pub const RAN: &str = "ran the handler";
pub const HOLDING: &str = "holding a result";
/// What every submitter asks for.
pub const REQUEST: &str = "summarize the report";
const SECOND: &str = "-second";
/// Stands for a model's time to think.
const THOUGHT: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Queue {
    /// A work queue whose worker stores the result, then acks.
    Bare,
    /// A work queue whose worker acks, then stores the result.
    BareAckFirst,
    Fencepost,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Role {
    Submitter,
    Worker,
    /// A worker that pauses at the end of its handler.
    SlowWorker,
    /// A worker that pauses just before its last write for a task.
    DoomedWorker,
    /// A worker that passes each task on to the reviewer, unchanged.
    Writer,
    /// A worker that sends each task back to the writer.
    Reviewer,
    /// A worker that delegates each task, and waits for the result.
    Parent,
    /// A worker whose handler never returns.
    HungChild,
}

impl Role {
    /// Whether it serves the second subject, in a scene with two agents.
    pub fn is_second(self) -> bool {
        matches!(self, Self::Reviewer | Self::HungChild)
    }

    /// Why it passes its task on, if it does.
    pub fn reason(self) -> Option<&'static str> {
        match self {
            Self::Writer => Some("ready for review"),
            Self::Reviewer => Some("needs sources"),
            _ => None,
        }
    }
}

/// The other of a scene's two subjects.
pub fn peer(subject: &str) -> String {
    subject.strip_suffix(SECOND).map_or_else(|| format!("{subject}{SECOND}"), String::from)
}

#[derive(clap::Args, Clone)]
pub struct Part {
    pub url: String,
    pub subject: String,
    pub queue: Queue,
    pub role: Role,
    /// A worker's result is its name.
    pub name: String,
}

pub async fn act(part: Part) -> Result<ExitCode> {
    let cue = CancellationToken::new();
    let give_cue = cue.clone().drop_guard();
    tokio::spawn(async move {
        _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
        drop(give_cue);
    });
    match (part.queue, part.role) {
        (Queue::Fencepost, Role::Submitter) => durable::submit(&part).await?,
        (Queue::Fencepost, _) => durable::work(&part, &cue).await?,
        (_, Role::Submitter) => bare::submit(&part).await?,
        (_, _) => bare::work(&part, &cue).await?,
    }
    cue.cancelled().await;
    Ok(ExitCode::SUCCESS)
}

/// The handler that both queues run.
pub async fn handle(part: &Part, cue: &CancellationToken) -> Result<String> {
    output::print(RAN)?;
    match part.role {
        Role::SlowWorker | Role::HungChild => hold(cue).await?,
        Role::Writer | Role::Reviewer => tokio::time::sleep(THOUGHT).await,
        _ => {}
    }
    Ok(part.name.clone())
}

pub async fn hold(cue: &CancellationToken) -> Result<()> {
    output::print(HOLDING)?;
    cue.cancelled().await;
    Ok(())
}
