//! The task that a command run by `fencepost work` belongs to.

use anyhow::{Context, Result, anyhow};
use fencepost_client::TaskId;

fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| anyhow!("{name} is not set: run this from a command of `fencepost work`"))
}

pub fn task_id() -> Result<TaskId> {
    variable("FENCEPOST_TASK_ID")?.trim().parse().context("FENCEPOST_TASK_ID is wrong")
}

pub fn fence() -> Result<u64> {
    variable("FENCEPOST_FENCE")?.trim().parse().context("FENCEPOST_FENCE is not a fence")
}
