//! The task that a command run by `fencepost work` belongs to.

use anyhow::{Context, Result, anyhow};
use fencepost_client::{Client, Error, ErrorKind, FencedTask, TaskId};

use super::{Global, output};

/// The attempt's fence again, since `lease run` puts its own in `FENCEPOST_FENCE`.
pub const TASK_FENCE: &str = "FENCEPOST_TASK_FENCE";
/// The task's namespace and server, which a command may go on to change for its own calls.
pub const TASK_HOME: &str = "FENCEPOST_TASK_HOME";
/// Set only for a step's effect.
pub const IDEMPOTENCY_KEY: &str = "FENCEPOST_IDEMPOTENCY_KEY";
/// Ends an error after which `work` does not retry a command that lets it escape.
const FOR_GOOD: &str = "; another attempt would meet the same";

const OUTAGE_TRIES: u32 = 20;
const OUTAGE_PAUSE: std::time::Duration = std::time::Duration::from_secs(1);

pub fn variable(name: &str) -> Result<String> {
    let value = std::env::var(name).ok().filter(|value| !value.is_empty());
    value.ok_or_else(|| anyhow!("{name} is not set: run this from a command of `fencepost work`"))
}

pub fn task_id() -> Result<TaskId> {
    variable("FENCEPOST_TASK_ID")?.trim().parse().context("FENCEPOST_TASK_ID is wrong")
}

pub fn fence() -> Result<u64> {
    let name = if variable("FENCEPOST_LEASE").is_ok() { TASK_FENCE } else { "FENCEPOST_FENCE" };
    variable(name)?.trim().parse().with_context(|| format!("{name} is not a fence"))
}

/// The attempt that this process is part of, if it is part of one in the client's namespace.
pub async fn owner(client: &Client, global: &Global) -> Result<Option<FencedTask>> {
    if variable("FENCEPOST_TASK_ID").is_err() {
        return Ok(None);
    }
    let (task, fence, here) = (client.task(task_id()?)?, fence()?, global.connection.home()?);
    let is_here = match variable(TASK_HOME).ok().filter(|home| *home != here) {
        None => true,
        Some(home) if home.split(' ').next() != here.split(' ').next() => false,
        // It may be another address of the same broker.
        Some(_) => match patiently(|| task.status()).await {
            Err(cause) if cause.kind() == ErrorKind::NotFound => false,
            status => status?.fence == Some(fence),
        },
    };
    Ok(is_here.then(|| task.under(fence)))
}

/// An error that every attempt would meet.
pub fn for_good(why: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("{}{FOR_GOOD}", why.to_string().replace(FOR_GOOD, "").trim_end())
}

/// Whether a command's last words were such an error.
pub fn ends_for_good(stderr: &str) -> bool {
    stderr.trim_end().ends_with(FOR_GOOD)
}

pub fn refusal(cause: Error) -> anyhow::Error {
    use ErrorKind::{BudgetSpent, ChildFailed, Loop, NoQuorum, Rejected, Retracted};
    match cause.kind() {
        ChildFailed | Loop | BudgetSpent | Rejected | NoQuorum | Retracted => for_good(cause),
        _ => cause.into(),
    }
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
