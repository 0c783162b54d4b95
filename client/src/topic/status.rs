//! Which groups have acknowledged an event.

use std::collections::BTreeSet;
use std::time::SystemTime;

use futures::stream::{self, StreamExt, TryStreamExt};
use serde::Serialize;

use crate::error::{ErrorKind, Result};
use crate::json::rfc3339;
use crate::protocol::id::TaskId;
use crate::protocol::task::state::State;
use crate::protocol::topic::event::{EventId, StoredEvent};
use crate::protocol::topic::group::GroupRecord;
use crate::store::{Seen, Store};
use crate::trust::Signer;

const READS_IN_FLIGHT: usize = 32;

/// How far an event has got. Serialized, it is what the command line prints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct EventStatus {
    /// Its id.
    pub id: EventId,
    /// Its topic.
    pub topic: String,
    /// When it was first published, by the broker's clock.
    #[serde(serialize_with = "rfc3339")]
    pub published_at: SystemTime,
    /// Who signed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sender: Option<Signer>,
    /// Whether there is at least one group, none is missing, and all have acknowledged it.
    pub acknowledged: bool,
    /// The groups that take it, by name.
    pub groups: Vec<Receipt>,
    /// The groups that were asked about, but don't exist or don't take this event.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

/// Where one group stands with one event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Receipt {
    /// The group's name.
    pub group: String,
    /// The state of its task: `succeeded` is the acknowledgement, and `failed` a dead letter.
    pub state: State,
    /// The attempts charged so far.
    pub attempts: u32,
    /// The group's task for the event; `None` until a subscriber has picked the event up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskId>,
    /// Why the task failed, was cancelled or expired.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl EventStatus {
    /// Reads about the `named` groups, or about all if none is named.
    pub(super) async fn read(
        store: &Store,
        event: &StoredEvent,
        named: &BTreeSet<String>,
    ) -> Result<Self> {
        let mut groups = if named.is_empty() { store.read_groups().await? } else { Vec::new() };
        for name in named {
            groups.extend(store.read_group(name).await?.1);
        }
        let config = store.config();
        groups.retain(|group| group.takes(event, &config));
        let reads = stream::iter(groups).map(|group| Receipt::read(store, event, group));
        let groups: Vec<Receipt> = reads.buffered(READS_IN_FLIGHT).try_collect().await?;
        let is_missing = |name: &&String| groups.iter().all(|receipt| receipt.group != **name);
        let mut status = Self {
            id: event.said.id.clone(),
            topic: event.said.id.topic().to_owned(),
            published_at: event.said.at.into(),
            sender: Signer::of(&store.charter(), event.proof.as_ref()),
            acknowledged: false,
            missing: named.iter().filter(is_missing).cloned().collect(),
            groups,
        };
        status.acknowledged = status.all(|state| state == State::Succeeded);
        Ok(status)
    }

    pub(super) fn has_ended(&self) -> bool {
        self.all(State::is_final)
    }

    fn all(&self, holds: impl Fn(State) -> bool) -> bool {
        let complete = !self.groups.is_empty() && self.missing.is_empty();
        complete && self.groups.iter().all(|receipt| holds(receipt.state))
    }
}

impl Receipt {
    async fn read(store: &Store, event: &StoredEvent, group: GroupRecord) -> Result<Self> {
        let id = group.task_id(event);
        let (state, attempts, task, error) = match store.see(&id, None).await {
            Ok(Seen { current, .. }) => {
                let error = current.record.outcome()?.and_then(|outcome| outcome.error);
                (current.record.state, current.record.attempts, Some(id), error)
            }
            Err(cause) => match cause.kind() {
                ErrorKind::NotFound => (State::Queued, 0, None, None),
                ErrorKind::Corrupt | ErrorKind::Untrusted => {
                    (State::Failed, 0, Some(id), Some(cause.to_string()))
                }
                _ => return Err(cause),
            },
        };
        Ok(Self { group: group.name, state, attempts, task, error })
    }
}
