//! A task's steps as their readers see them, in Rust and in JSON.

use std::fmt;
use std::time::SystemTime;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::TaskHandle;
use crate::error::{Error, Result};
use crate::json::{Rfc3339, content, optional};
use crate::protocol::payload::Payload;
use crate::protocol::step::{Stage, idempotency_key};
use crate::protocol::task::lifecycle;
use crate::store::{Seen, Store, Walk};

/// Where a step stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum StepState {
    /// The attempt that holds the task has begun it.
    Running,
    /// It has a result.
    Done,
    /// It failed or was interrupted, and the next call runs it again.
    Unfinished,
    /// It is known not to have happened, and the next call runs it again.
    NotDone,
    /// It is unsafe to repeat and may have happened. Someone must settle it.
    Unknown,
}

impl fmt::Display for StepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// A step at one moment. Serialized with `serde_json`, it is what the command line prints.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct StepStatus {
    /// Its name.
    pub name: String,
    /// Where it stands.
    pub state: StepState,
    /// Whether its latest run was marked so.
    pub unsafe_to_repeat: bool,
    /// The key that its effect is given, to look it up in the outside service.
    pub idempotency_key: String,
    /// How often its effect was begun.
    pub runs: u32,
    /// The fence of the attempt that last began it.
    pub fence: u64,
    /// Whether someone settled it.
    pub settled: bool,
    /// When it was first begun.
    pub started_at: SystemTime,
    /// When it last changed.
    pub updated_at: SystemTime,
    /// Its result, once it is done.
    pub result: Option<Payload>,
    /// The error of its latest run.
    pub error: Option<String>,
}

impl TaskHandle {
    /// The task's steps, in the order in which they first began.
    pub fn steps(&self) -> BoxStream<'static, Result<StepStatus>> {
        let (store, id) = (self.client.store.clone(), self.id().clone());
        let listing = async move {
            let task = store.read_task(&id).await?;
            let keys = store.list_steps(&task, Walk::ToShow).await?;
            let seen = store.see(&id, Some(task)).await?;
            Ok::<_, Error>(stream::iter(keys).filter_map(move |key| {
                let (store, seen) = (store.clone(), seen.clone());
                async move { load(&store, &seen, &key).await.transpose() }
            }))
        };
        stream::once(listing).try_flatten().boxed()
    }
}

async fn load(store: &Store, seen: &Seen, key: &str) -> Result<Option<StepStatus>> {
    let Some(step) = store.read_step(&seen.task, key).await? else { return Ok(None) };
    let live = step.fence > seen.current.record.fence
        || lifecycle::held(&seen.current, step.fence).is_ok();
    let state = match step.stage {
        Stage::Done => StepState::Done,
        Stage::NotDone => StepState::NotDone,
        Stage::Started if live => StepState::Running,
        _ if step.unsafe_to_repeat => StepState::Unknown,
        _ => StepState::Unfinished,
    };
    let result = match &step.result {
        Some(body) => Some(store.unpack(body).await?),
        None => None,
    };
    Ok(Some(StepStatus {
        idempotency_key: idempotency_key(&seen.task, &step.name),
        name: step.name,
        state,
        unsafe_to_repeat: step.unsafe_to_repeat,
        runs: step.runs,
        fence: step.fence,
        settled: step.settled,
        started_at: step.started_at.into(),
        updated_at: step.at.into(),
        result,
        error: step.error,
    }))
}

impl Serialize for StepStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("state", &self.state)?;
        map.serialize_entry("unsafe_to_repeat", &self.unsafe_to_repeat)?;
        map.serialize_entry("idempotency_key", &self.idempotency_key)?;
        map.serialize_entry("runs", &self.runs)?;
        map.serialize_entry("fence", &self.fence)?;
        map.serialize_entry("settled", &self.settled)?;
        map.serialize_entry("started_at", &Rfc3339(self.started_at))?;
        map.serialize_entry("updated_at", &Rfc3339(self.updated_at))?;
        content(&mut map, "result", self.result.as_ref())?;
        optional(&mut map, "error", self.error.as_ref())?;
        map.end()
    }
}
