//! What a child process of the demo is told, and how it reports back.
//!
//! It prints a line for each event. The end of its stdin is its cue to go on, and then to exit.

use std::process::ExitCode;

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
    if part.role == Role::SlowWorker {
        hold(cue).await?;
    }
    Ok(part.name.clone())
}

pub async fn hold(cue: &CancellationToken) -> Result<()> {
    output::print(HOLDING)?;
    cue.cancelled().await;
    Ok(())
}
