//! Takes a result back, flags all that relied on it, and tells their owners.

use std::sync::Arc;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::READS_IN_FLIGHT;
use super::downstream::{self, Reached};
use super::flags::Flag;
use crate::error::{Error, ErrorKind, Result};
use crate::json::rfc3339;
use crate::protocol::id::TaskId;
use crate::protocol::trust::flag::{self, FlagRecord, retraction_place};
use crate::protocol::trust::said;
use crate::store::Store;
use crate::{Client, TaskHandle};

/// What a retraction has done, now or when it was first made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Retraction {
    /// The task whose result is retracted.
    pub id: TaskId,
    /// Why. The first reason stands.
    pub reason: String,
    /// The agent that first retracted it, or else its key. `None` if that was not signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
    /// The other tasks that have this result, or have relied on it.
    pub flagged: Vec<TaskId>,
    /// The events that tell the owners of all these.
    pub told: Vec<RetractionNotice>,
    /// The events that this client could not publish. Repeating the retraction tries again.
    pub untold: Vec<RetractionNotice>,
    /// Whether there were more dependents than one retraction flags.
    pub truncated: bool,
}

/// An event that tells one owner of one flagged task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct RetractionNotice {
    /// The flagged task.
    pub task: TaskId,
    /// Its submitter, or the agent that gave its result. `None` if no agent signed either.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The event's topic.
    pub topic: String,
    /// Why it was not published.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Serialize)]
struct Event<'a> {
    task: &'a TaskId,
    #[serde(flatten)]
    flag: &'a Flag,
}

impl TaskHandle {
    /// Takes this task's result back, for good. Asking for it then fails as
    /// [`Retracted`](ErrorKind::Retracted). All its [dependents](Self::trace) get a
    /// [flag](crate::Task::flags), and their owners an event on `fencepost.retracted.<agent>`.
    ///
    /// Where signatures are required, only the result's author, the task's submitter or the
    /// administrator may. Safe to repeat, and repeating finishes one that was cut short.
    pub async fn retract(&self, reason: &str) -> Result<Retraction> {
        let (store, id) = (&self.client.store, self.id());
        flag::check_reason(reason)?;
        let seen = store.see(id, None).await?;
        let (task, state) = (&seen.task, &seen.current.record);
        if let Some(shared) = task.link().and_then(|link| link.shared.as_ref()) {
            let message = format!("{id} only joins the shared task {shared}; retract that one");
            return Err(Error::invalid(message).about("id"));
        }
        let source = flag::origin(task, state).ok_or_else(|| {
            let message = format!("{id} has no result to retract: it is {}", state.state);
            Error::new(ErrorKind::WrongState, message)
        })?;
        store.permit(|_, me| store.judge(|judge| judge.may_retract(me, task, state))).await?;

        // A giver's result is its successor's, so the retraction starts there.
        let mut first = store.find_kin(&source).await?.unwrap_or_else(|| seen.clone());
        let at = store.now().max(state.at);
        let said = said::retraction(source.incarnation, at, reason);
        let proof = store.sign(&retraction_place(&source.id), said, &[]).await?;
        let mine = FlagRecord { source, reason: reason.to_owned(), at, proof };
        store.flag(&mut first, std::slice::from_ref(&mine)).await?;
        let record = store
            .flags(&first)
            .into_iter()
            .find(|known| known.source == mine.source)
            .unwrap_or(mine);

        let mut start = vec![(first, None)];
        if start[0].0.task.id() != id {
            start.push((seen.clone(), None));
        }
        let walk = Box::pin(downstream::walk(store, start, std::slice::from_ref(&record))).await?;
        let notices = tell(store, &walk.reached, &record).await?;
        let (told, untold) = notices.into_iter().partition(|notice| notice.error.is_none());
        let Flag { reason, by, at, .. } = Flag::of(store, &record);
        let flagged = walk
            .reached
            .into_iter()
            .map(|reached| reached.task)
            .filter(|task| task != id)
            .collect();
        Ok(Retraction {
            id: id.clone(),
            reason,
            by,
            at,
            flagged,
            told,
            untold,
            truncated: walk.truncated,
        })
    }
}

/// Publishes one event for each task and owner, unless it is there.
pub(super) async fn tell(
    store: &Arc<Store>,
    reached: &[Reached],
    record: &FlagRecord,
) -> Result<Vec<RetractionNotice>> {
    let (client, flag) = (Client { store: store.clone() }, Flag::of(store, record));
    let mut notices = Vec::new();
    for Reached { task, owners, .. } in reached {
        for agent in owners.iter().cloned().map(Some).chain(owners.is_empty().then_some(None)) {
            let topic = flag::topic(agent.as_deref());
            notices.push(RetractionNotice { task: task.clone(), agent, topic, error: None });
        }
    }
    let publish = async |notice: RetractionNotice| {
        let event = client.publish(&notice.topic, Event { task: &notice.task, flag: &flag });
        match event.owed().scope(record.source.incarnation.to_string()).await {
            Err(cause) if cause.is_passing() => Err(cause),
            published => Ok(RetractionNotice {
                error: published.err().map(|cause| cause.to_string()),
                ..notice
            }),
        }
    };
    stream::iter(notices).map(publish).buffered(READS_IN_FLIGHT).boxed().try_collect().await
}
