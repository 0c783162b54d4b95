//! An entry of a run's log. It is made from a statement alone, so an export's reader can make it again.

use std::time::SystemTime;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use crate::error::Result;
use crate::json::{content, rfc3339};
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::payload::{Body, IntoPayload, Payload};
use crate::protocol::run::link::Link;
use crate::protocol::task::record::Submission;
use crate::protocol::task::state::State;
use crate::protocol::trust::brief::{Brief, InputRecord, Source};
use crate::protocol::trust::judge::Judge;
use crate::protocol::trust::key::PublicKey;
use crate::protocol::trust::seal::Proof;
use crate::protocol::trust::statement::{EntryKind, Said, Statement, abridged, measure};

/// One thing that was said in a run.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RunLogEntry {
    /// When, by the broker's clock as its writer knew it.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
    /// The task that it is about.
    pub task: TaskId,
    /// What it tells.
    pub kind: EntryKind,
    /// The registered agent that signed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The key that signed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<PublicKey>,
    /// The name that its worker, or the person who answered, gave themselves.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// For a submission: the task that made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<TaskId>,
    /// The task that handed off, was sent back, is shared, gave the result, or was retracted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<TaskId>,
    /// The attempt that failed or was rejected.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
    /// How a task ended without a result.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<State>,
    /// The agent that was caught.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub voter: Option<String>,
    /// Why.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// The payload, result or answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub content: Option<LoggedContent>,
    /// The assigner's instructions, as a JSON string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<LoggedContent>,
    /// What the task was given from peers and tools.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<LoggedInput>,
    /// The encoded statement, if it is signed.
    #[serde(skip)]
    pub(super) evidence: Option<Bytes>,
}

/// Content in a log.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LoggedContent {
    /// In bytes.
    pub size: u64,
    /// In hex.
    pub sha256: String,
    /// The content itself, unless it is over 4 KiB.
    pub value: Option<Payload>,
}

/// An [`Input`](crate::trust::Input) in a log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LoggedInput {
    /// Its name among the task's inputs.
    pub name: String,
    /// What it says.
    pub content: LoggedContent,
    /// The task whose result it is, or that a tool's output was first given to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<TaskId>,
    /// The tool that it came from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    /// The name that its source's worker gave itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    /// The agent that gave it or brought it in. Only if it is `verified`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// Whether a registered agent's signature shows it to be as that agent gave it.
    pub verified: bool,
    /// Whether a verifier or a caller accepted it.
    pub checked: bool,
}

impl LoggedContent {
    fn of(body: &Body) -> Self {
        let (body, (size, sha256)) = (abridged(body), measure(body));
        let value = body.blob.is_none().then(|| body.open(body.data.clone()).ok()).flatten();
        Self { size, sha256: HEXLOWER.encode(&sha256), value }
    }
}

impl Serialize for LoggedContent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("size", &self.size)?;
        map.serialize_entry("sha256", &self.sha256)?;
        content(&mut map, "value", self.value.as_ref())?;
        map.end()
    }
}

impl LoggedInput {
    pub(super) fn of(judge: &Judge<'_>, input: &InputRecord) -> Self {
        let (verified, checked) = judge.input(input);
        let (tool, worker) = match &input.from {
            Source::Result { worker, .. } => (None, worker.clone()),
            Source::Tool { tool, .. } => (Some(tool.clone()), None),
        };
        let agent = judge.agent(input.proof()).ok().flatten().filter(|_| verified);
        Self {
            name: input.name.clone(),
            content: LoggedContent::of(&input.content),
            source: input.source().cloned(),
            tool,
            worker,
            agent: agent.map(str::to_owned),
            verified,
            checked,
        }
    }
}

impl RunLogEntry {
    /// Fails unless the statement's signature, if it has one, bears it out.
    pub(crate) fn of(judge: &Judge<'_>, statement: &Statement) -> Result<Self> {
        let Statement { task, at, said, proof, worker, attempt } = statement;
        let base = Self {
            at: (*at).into(),
            task: task.id.clone(),
            kind: EntryKind::Submitted,
            agent: judge.speaker(statement)?.map(str::to_owned),
            key: proof.as_ref().map(Proof::key),
            worker: worker.clone(),
            parent: None,
            from: None,
            attempt: *attempt,
            state: None,
            voter: None,
            reason: None,
            content: None,
            instructions: None,
            inputs: Vec::new(),
            evidence: proof.is_some().then(|| codec::encode(statement)),
        };
        Ok(match said.clone() {
            Said::Submission { encoded, brief } => {
                base.submitting(judge, codec::decode_part(&encoded)?, brief)?
            }
            Said::Result { kind, origin, result, reason } => {
                let from = Some(origin.id).filter(|origin| *origin != task.id);
                Self { kind, from, reason, content: Some(LoggedContent::of(&result)), ..base }
            }
            Said::Acceptance { result } => Self {
                kind: EntryKind::Accepted,
                content: Some(LoggedContent::of(&result)),
                ..base
            },
            Said::Ending { state, error } => {
                Self { kind: EntryKind::Ended, state: Some(state), reason: error, ..base }
            }
            Said::Retraction { reason } => {
                Self { kind: EntryKind::Retracted, reason: Some(reason), ..base }
            }
            Said::Note { kind, from, voter, reason, content } => Self {
                kind,
                from,
                voter,
                reason,
                content: content.as_ref().map(LoggedContent::of),
                ..base
            },
        })
    }

    fn submitting(
        self,
        judge: &Judge<'_>,
        submission: Submission,
        stand_in: Option<Brief>,
    ) -> Result<Self> {
        let Submission { id, at, payload, link, brief, event, .. } = submission;
        let base =
            Self { task: id, at: at.into(), content: Some(LoggedContent::of(&payload)), ..self };
        // An event's publisher signs its payload alone.
        if event.is_some() {
            return Ok(base);
        }
        let brief = match brief {
            Some(body) if body.blob.is_some() => stand_in.unwrap_or_default(),
            Some(body) => codec::decode_part(&body.data).unwrap_or_default(),
            None => Brief::default(),
        };
        let instructions = brief.instructions.map(IntoPayload::into_payload).transpose()?;
        let base = Self {
            parent: link.as_ref().map(|link| link.parent.id.clone()),
            instructions: instructions.map(|text| LoggedContent::of(&Body::inline(&text))),
            inputs: brief.inputs.iter().map(|input| LoggedInput::of(judge, input)).collect(),
            ..base
        };
        Ok(match link.map(|link| *link) {
            Some(Link { question: Some(_), .. }) => Self { kind: EntryKind::Question, ..base },
            Some(Link { shared: from @ Some(_), .. }) => {
                Self { kind: EntryKind::Joined, from, content: None, ..base }
            }
            Some(Link { hop: Some(hop), role, .. }) => {
                let kind =
                    if role.is_successor() { EntryKind::Handoff } else { EntryKind::SentBack };
                Self { kind, from: Some(hop.from), reason: Some(hop.reason), ..base }
            }
            _ => base,
        })
    }
}
