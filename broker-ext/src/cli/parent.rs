//! What a command inside `work` does when its task must wait.

use std::time::Duration;

use anyhow::{Result, bail};
use fencepost_client::run::{ChildEnd, Children, Joined, Need};
use fencepost_client::{Client, ErrorKind, Failure, FencedTask};
use tokio::time::sleep;

use super::inside::{self, patiently};
use super::signals::Signals;
use super::work::line::{self, Saying};

/// How soon a question from below is passed up.
const LOOK_EVERY: Duration = Duration::from_secs(1);
/// From a child's end until its parent has been told.
const TELLING: Duration = Duration::from_millis(20);
/// How long a worker that can't be reached gets to notice that the attempt is over.
const STOP_WAIT: Duration = Duration::from_secs(60);

/// Makes a call under the fence. If it must wait, the task is parked, and `work` ends this process.
pub async fn parking<T, F>(owner: &FencedTask, call: impl Fn() -> F) -> Result<T>
where
    F: Future<Output = fencepost_client::Result<T>>,
{
    let cause = match patiently(call).await {
        Ok(done) => return Ok(done),
        Err(cause) => cause,
    };
    let Some(wait) = cause.wait() else { return Err(inside::refusal(cause)) };
    if inside::variable(inside::IDEMPOTENCY_KEY).is_ok() {
        bail!("a task cannot wait inside a step's effect; wait before or after the step");
    }
    // The worker parks it once the command has stopped, so that the next attempt can't overlap it.
    if line::say(Saying::Park(wait.clone())).await.is_some() {
        return std::future::pending().await;
    }
    end_attempt(owner, Failure::park(wait.clone())).await
}

/// Ends the attempt, and keeps the command from going on until `work` has stopped it.
pub async fn end_attempt<T>(owner: &FencedTask, how: Failure) -> Result<T> {
    // A script that traps a signal would run on if this process died of it.
    let _signals = Signals::stop()?;
    patiently(|| owner.fail(how.clone())).await?;
    line::say(Saying::Over).await;
    if inside::variable(line::SOCKET).is_ok() {
        sleep(STOP_WAIT).await;
    }
    bail!("the task now waits, and this attempt is over")
}

/// Waits, without parking, until every child or its latest redo has succeeded.
pub async fn block_on_standing(children: &Children) -> Result<Vec<ChildEnd>> {
    let mut pause = TELLING;
    loop {
        match patiently(|| children.standing()).await {
            Err(cause) if cause.kind() == ErrorKind::MustWait => sleep(pause).await,
            ended => return ended.map_err(inside::refusal),
        }
        pause = LOOK_EVERY.min(pause * 2);
    }
}

/// Waits, without parking, until a spawn's one child has ended for good. Questions are passed up.
pub async fn block_on(client: &Client, owner: &FencedTask, children: &Children) -> Result<()> {
    let Some(id) = children.ids().pop() else { return Ok(()) };
    let (child, mut pause) = (client.task(id)?, TELLING);
    loop {
        match patiently(|| children.next(Need::Ended)).await {
            Ok(Joined::Asked(question)) => match patiently(|| owner.pass_up(&question.id)).await {
                Err(cause) if cause.kind() != ErrorKind::WrongState => return Err(cause.into()),
                _ => continue,
            },
            Err(cause) if cause.kind() == ErrorKind::MustWait => {}
            ended => return ended.map(drop).map_err(inside::refusal),
        }
        // A child that has ended may still run again, so only the join says when it is over.
        match child.wait_timeout(LOOK_EVERY).await {
            Err(cause) if cause.kind() == ErrorKind::Timeout => pause = TELLING,
            _ => {
                sleep(pause).await;
                pause = LOOK_EVERY.min(pause * 2);
            }
        }
    }
}
