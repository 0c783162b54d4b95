//! The demo's queue on Fencepost.

use anyhow::Result;
use fencepost_client::run::{Child, OnExpiry};
use fencepost_client::{Attempt, Client};
use futures::TryStreamExt;
use tokio_util::sync::CancellationToken;

use super::TIMER;
use super::part::{self, DISPATCHED, Part, READY, REQUEST, Role};
use crate::cli::output;

pub async fn submit(part: &Part) -> Result<()> {
    Client::connect(&part.url).await?.submit(&part.subject, REQUEST).await?;
    output::print(DISPATCHED)
}

pub async fn work(part: &Part, cue: &CancellationToken) -> Result<()> {
    let builder = Client::connect(&part.url).await?.worker(&part.subject).lease(TIMER);
    let shared = (part.clone(), cue.clone());
    // It ignores being told to stop, so the fence alone must keep a late result out.
    let handler = move |draft: String, attempt: Attempt| {
        let (part, cue) = shared.clone();
        async move {
            let result = part::handle(&part, &cue).await?;
            if part.role == Role::DoomedWorker {
                part::hold(&cue).await?;
            }
            let next = Child::new(part::peer(&part.subject), draft);
            if let Some(reason) = part.role.reason() {
                return attempt.hand_off(next, reason, None).await;
            }
            if part.role == Role::Parent {
                let child = next.deadline(TIMER).on_expiry(OnExpiry::Skip);
                attempt.spawn("help", [child]).await?.all::<String>().await?;
            }
            Ok(result)
        }
    };
    let worker = builder.start(handler).await?;
    output::print(READY)?;
    cue.cancelled().await;
    worker.shutdown().await;
    Ok(())
}

pub async fn is_idle(client: &Client, subject: &str) -> Result<bool> {
    let tasks: Vec<_> = client.tasks().subject(subject).stream().try_collect().await?;
    // A listing can miss a task that is being woken.
    Ok(!tasks.is_empty() && tasks.iter().all(|task| task.state.is_final()))
}

/// How many questions wait for a person about runs that began on this subject.
pub async fn questions(client: &Client, subject: &str) -> Result<usize> {
    let inbox: Vec<_> = client.inbox().try_collect().await?;
    Ok(inbox.iter().filter(|question| question.run.subject() == subject).count())
}

/// Each stored result, after the id of its task.
pub async fn results(client: &Client, subject: &str) -> Result<Vec<(String, String)>> {
    let tasks: Vec<_> = client.tasks().subject(subject).stream().try_collect().await?;
    let done = tasks.into_iter().filter_map(|task| Some((task.id, task.result?)));
    done.map(|(id, result)| Ok((id.to_string(), result.decode()?))).collect()
}
