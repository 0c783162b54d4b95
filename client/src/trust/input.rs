//! Inputs: what a task is given from peers and tools, each with where it came from.

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::Signer;
use crate::error::{Error, ErrorKind, Result};
use crate::json::{content, optional};
use crate::protocol::id::TaskId;
use crate::protocol::payload::{Body, FromPayload, IntoPayload, Payload};
use crate::protocol::run::link::Role;
use crate::protocol::run::spawn::Pointer;
use crate::protocol::task::record::StoredTask;
use crate::protocol::trust::brief::{Brief, InputRecord, Source, tool_place};
use crate::protocol::trust::said;
use crate::protocol::trust::testimony::Testimony;
use crate::store::Store;
use crate::task::status::result_of;
use crate::{Attempt, TaskHandle};

/// Data from a peer or a tool. Give it to another task, and it keeps its sender and its source.
///
/// Each reader works out `sender`, `verified` and `checked` from the signatures that travel with it,
/// and changing these fields changes nothing that is passed on.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Input {
    /// Its name among the task's inputs.
    pub name: String,
    /// What it says.
    pub content: Payload,
    /// The task whose result it is, or that a tool's output was first given to.
    pub source: Option<TaskId>,
    /// The tool that it came from.
    pub tool: Option<String>,
    /// The name that its source's worker gave itself.
    pub worker: Option<String>,
    /// The agent that gave the result, or brought in the tool's output. Only if it is `verified`.
    pub sender: Option<Signer>,
    /// Whether a registered agent's signature shows it to be as that agent gave it. That says who
    /// is answerable for it, and not that it is true.
    pub verified: bool,
    /// Whether a verifier or a caller accepted it.
    pub checked: bool,
    pub(super) record: Box<InputRecord>,
}

/// A task's instructions and inputs, for a handler.
#[derive(Debug, Default)]
pub(crate) struct Briefing {
    pub instructions: Option<String>,
    pub inputs: Vec<Input>,
}

impl Input {
    /// What a tool returned, or anything else from outside. The agent that first gives it to a task
    /// is its sender.
    pub fn from_tool(
        name: impl Into<String>,
        tool: impl Into<String>,
        output: impl IntoPayload,
    ) -> Result<Self> {
        let (content, from) = (
            output.into_payload()?,
            Source::Tool { tool: tool.into(), entered: None, proof: None },
        );
        Ok(Self::unjudged(
            InputRecord { name: name.into(), content: Body::inline(&content), from },
            content,
        ))
    }

    /// The same input under another name.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self.record.name = self.name.clone();
        self
    }

    /// Reads the content into a type.
    pub fn decode<T: FromPayload>(&self) -> Result<T> {
        T::from_payload(self.content.clone())
    }

    fn unjudged(record: InputRecord, content: Payload) -> Self {
        let (tool, worker) = match &record.from {
            Source::Result { worker, .. } => (None, worker.clone()),
            Source::Tool { tool, .. } => (Some(tool.clone()), None),
        };
        let (name, source) = (record.name.clone(), record.source().cloned());
        let record = Box::new(InputRecord { content: Body::inline(&content), ..record });
        Self {
            name,
            content,
            source,
            tool,
            worker,
            sender: None,
            verified: false,
            checked: false,
            record,
        }
    }

    fn judged(store: &Store, record: InputRecord, content: Payload) -> Self {
        let input = Self::unjudged(record, content);
        store.judge(|judge| {
            let (verified, checked) = judge.input(&input.record);
            let sender = Signer::of(judge.charter, input.record.proof().filter(|_| verified));
            Self { sender, verified, checked, ..input }
        })
    }
}

impl TaskHandle {
    /// This task's result, as an input for another. It must have succeeded.
    pub async fn as_input(&self, name: impl Into<String>) -> Result<Input> {
        result_as_input(&self.client.store, self.id(), name.into()).await
    }
}

impl Attempt {
    /// The result of a task that has succeeded, such as a child, as an input for another.
    pub async fn input_from(
        &self,
        name: impl Into<String>,
        task: impl AsRef<str>,
    ) -> Result<Input> {
        result_as_input(&self.owner().0.store, &task.as_ref().parse()?, name.into()).await
    }
}

async fn result_as_input(store: &Store, id: &TaskId, name: String) -> Result<Input> {
    let seen = store.see(id, None).await?;
    let state = &seen.current.record;
    let Some(outcome) = state.outcome()? else {
        let message = format!("{id} has no result to use as an input: it is {}", state.state);
        return Err(Error::new(ErrorKind::WrongState, message));
    };
    let content: Payload = result_of(store, &seen).await?;
    let testimony = Testimony { witnesses: Vec::new(), ..Testimony::of_state(&seen.task, state) };
    let from = Source::Result { testimony, worker: outcome.by };
    Ok(Input::judged(store, InputRecord { name, content: Body::inline(&content), from }, content))
}

impl Store {
    /// The brief as the task `id` will hold it. First signs the tools' outputs that enter here, and
    /// notes beside each source that the task relies on it.
    pub async fn pack_brief(
        &self,
        id: &TaskId,
        brief: &Brief,
        room: usize,
    ) -> Result<Option<Box<Body>>> {
        if brief.is_empty() {
            return Ok(None);
        }
        Box::pin(async {
            let (mut brief, mut sources) = (brief.clone(), std::collections::BTreeSet::new());
            for input in &mut brief.inputs {
                sources.extend(input.source().cloned());
                if let Source::Tool { tool, entered: entered @ None, proof } = &mut input.from {
                    *proof = self
                        .sign(&tool_place(id), said::tool_output(tool, &input.content), &[])
                        .await?;
                    *entered = Some(id.clone());
                }
            }
            for source in sources {
                self.point(Pointer::USED, &source, id).await?;
            }
            Ok(Some(Box::new(self.pack_within(id, &brief.to_payload(), room / 2).await?)))
        })
        .await
    }

    pub async fn unpack_brief(&self, task: &StoredTask) -> Result<Brief> {
        match &task.submission.brief {
            Some(body) => Brief::from_payload(&self.unpack(body).await?),
            None => Ok(Brief::default()),
        }
    }

    /// A verifier's has the result to check as its last input.
    pub async fn briefing(&self, task: &StoredTask) -> Result<Briefing> {
        let Brief { instructions, inputs: mut records } = self.unpack_brief(task).await?;
        if let Some(Role::Check { result, .. }) = task.link().map(|link| &link.role) {
            records.push((**result).clone());
        }
        let mut inputs = Vec::new();
        for record in records {
            let content = self.unpack(&record.content).await?;
            inputs.push(Input::judged(self, record, content));
        }
        Ok(Briefing { instructions, inputs })
    }
}

impl Serialize for Input {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        content(&mut map, "content", Some(&self.content))?;
        optional(&mut map, "source", self.source.as_ref())?;
        optional(&mut map, "tool", self.tool.as_ref())?;
        optional(&mut map, "worker", self.worker.as_ref())?;
        optional(&mut map, "sender", self.sender.as_ref())?;
        map.serialize_entry("verified", &self.verified)?;
        map.serialize_entry("checked", &self.checked)?;
        map.end()
    }
}
