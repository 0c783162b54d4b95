//! The task that a command run by `fencepost work` belongs to.

use anyhow::{Context, Result, anyhow};
use fencepost_client::ErrorKind;
use fencepost_client::TaskId;

use super::output;

const OUTAGE_TRIES: u32 = 20;
const OUTAGE_PAUSE: std::time::Duration = std::time::Duration::from_secs(1);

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

/// Repeats a write through an outage, which should not by itself fail an attempt.
pub async fn patiently<T, F>(write: impl Fn() -> F) -> fencepost_client::Result<T>
where
    F: Future<Output = fencepost_client::Result<T>>,
{
    for _ in 1..OUTAGE_TRIES {
        match write().await {
            Err(cause) if matches!(cause.kind(), ErrorKind::Unavailable | ErrorKind::Full) => {
                output::note(format!("{cause}; trying again"));
                tokio::time::sleep(OUTAGE_PAUSE).await;
            }
            ended => return ended,
        }
    }
    write().await
}
