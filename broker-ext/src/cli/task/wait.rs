//! Waiting for one task.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fencepost_client::{State, Task, TaskHandle};
use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};

use super::view;
use crate::cli::duration;
use crate::cli::output::{self, Progress};

/// Waits until the task has ended. Unless `quiet`, it says on stderr how the task is doing.
pub async fn follow(handle: &TaskHandle, limit: Option<Duration>, quiet: bool) -> Result<Task> {
    let start = Instant::now();
    let progress = (!quiet).then(|| Progress::start(None));
    let mut changes = handle.follow();
    // The first reading is outside the limit, so that even a limit of zero sees a finished task.
    let mut change = changes.try_next().await?;
    loop {
        let task = change.with_context(|| format!("lost track of {}", handle.id()))?;
        if task.state.is_final() {
            return Ok(task);
        }
        match &progress {
            Some(line) if line.is_visible() => line.set_message(view::activity(&task)),
            Some(_) => output::note(view::activity(&task)),
            None => {}
        }
        change = match limit {
            None => changes.try_next().await?,
            Some(limit) => match timeout_at(start + limit, changes.try_next()).await {
                Ok(change) => change?,
                Err(_) => bail!(
                    "timed out after {}: {} is still {}; it goes on, and you can wait again",
                    duration::exact(limit),
                    task.id,
                    task.state
                ),
            },
        };
    }
}

/// Success only for a task that succeeded, and whose result stands.
pub fn verdict(task: &Task) -> Result<ExitCode> {
    if task.is_retracted() {
        bail!("its result has been retracted; to ask again, submit it in a new --scope");
    }
    if task.state == State::Succeeded {
        return Ok(ExitCode::SUCCESS);
    }
    if task.no_quorum {
        bail!("no quorum; see the ballots with: fencepost task votes {}", task.id);
    }
    let last = task.history.last().filter(|failed| failed.generation == task.generation);
    if last.is_some_and(|failed| failed.cause == fencepost_client::Cause::OutcomeUnknown) {
        bail!("a step's outcome is unknown; see which with: fencepost step list {}", task.id);
    }
    bail!("the task ended as {}; to run it again: fencepost task retry {}", task.state, task.id)
}
