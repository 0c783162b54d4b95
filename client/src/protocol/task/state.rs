//! `state.<id>`: where a task stands. Written only by compare-and-swap.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::history::History;
use super::record::{Nonce, StoredTask};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::id::TaskId;
use crate::protocol::layout::state_key;
use crate::protocol::payload::Body;
use crate::protocol::run::ties::Ties;
use crate::protocol::run::{FEATURE, is_zero};
use crate::protocol::subject::is_internal;
use crate::protocol::telemetry::attempt::AttemptSpan;
use crate::protocol::time::{Millis, Time};
use crate::protocol::trust::flag::FlagRecord;
use crate::protocol::trust::testimony::Testimony;
#[cfg(test)]
use crate::sim::{Protection, lacks};

/// Where a task stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum State {
    /// Waiting for a worker, for its delay, or for its next attempt.
    Queued,
    /// A worker holds its lease.
    Running,
    /// Parked with no lease: on children, an answer, a sleep, or the task that it handed off to.
    Waiting,
    /// Final: it has a result.
    Succeeded,
    /// Final: its attempts are used up, or its handler gave up.
    Failed,
    /// Final: someone cancelled it.
    Cancelled,
    /// Final: its deadline passed.
    Expired,
}

impl State {
    const NAMES: [(Self, &str); 7] = [
        (Self::Queued, "queued"),
        (Self::Running, "running"),
        (Self::Waiting, "waiting"),
        (Self::Succeeded, "succeeded"),
        (Self::Failed, "failed"),
        (Self::Cancelled, "cancelled"),
        (Self::Expired, "expired"),
    ];

    /// Whether only an explicit retry can change it.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running | Self::Waiting)
    }

    /// The name used in JSON and on the command line.
    pub fn as_str(self) -> &'static str {
        Self::NAMES[self as usize].1
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for State {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let found = Self::NAMES.iter().find(|(_, name)| *name == text);
        found.map(|(state, _)| *state).ok_or_else(|| {
            let names = Self::NAMES.map(|(_, name)| name).join(", ");
            Error::invalid(format!("unknown state {}: use one of {names}", quote(text)))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StateRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    /// Fresh for each write, so that a writer can recognise its own.
    pub writer: Nonce,
    pub incarnation: Nonce,
    pub generation: u32,
    /// The revision of the task record that this state is about. It orders incarnations.
    pub task_revision: u64,
    pub state: State,
    pub at: Time,
    /// The attempts charged to this generation, the running one included.
    pub attempts: u32,
    /// The highest fence ever issued for this id.
    pub fence: u64,
    /// Present exactly while the state is `running`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub lease: Option<Lease>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    /// The ack subject of a delivery, so that any process can wake it. Only a hint.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ack: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Body>,
    #[serde(default, skip_serializing_if = "History::is_empty")]
    pub history: History,
    /// An encoded [`Outcome`], present exactly when the state is final.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Bytes>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ties: Option<Box<Ties>>,
    /// For the outcome or the proposed result, unless this write's own seal says it all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub testimony: Option<Box<Testimony>>,
    /// The retractions of its result, and of those that it relied on, in any generation.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub flags: Vec<FlagRecord>,
    /// That of the latest attempt which had one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span: Option<Box<AttemptSpan>>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for StateRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: String,
    pub started_at: Time,
    pub expires_at: Time,
    pub ttl_ms: Millis,
    /// The `writer` of the claim, which a bystander's write may replace before the claimant sees it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claim: Option<Nonce>,
    /// How many progress reports have come by fence, since one may say the same as the last.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reports: u64,
    /// What the attempt runs under, so that any process can keep them and give them back.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub permits: Vec<HeldPermit>,
    #[serde(flatten)]
    pub unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldPermit {
    /// Absent for the task's own concurrency key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub semaphore: Option<String>,
    pub fence: u64,
}

/// What the one who ended a generation said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub id: TaskId,
    pub incarnation: Nonce,
    pub generation: u32,
    pub state: State,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Body>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The holder whose result this is, or who answered the question.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

/// The state of one generation of a task, and the revision that a change must be swapped for.
#[derive(Clone, Debug, PartialEq)]
pub struct Current {
    pub revision: u64,
    pub record: StateRecord,
    /// Why the stored state is unreadable. `record` is then only a stand-in.
    pub damage: Option<Error>,
}

impl StateRecord {
    /// The state of a task that has no state record.
    fn queued(task: &StoredTask) -> Self {
        Self {
            v: FORMAT_VERSION,
            requires: Vec::new(),
            writer: Nonce::default(),
            incarnation: task.submission.incarnation,
            generation: task.record.generation,
            task_revision: task.revision,
            state: if is_internal(task.id().as_str()) { State::Waiting } else { State::Queued },
            at: task.record.queued_at,
            attempts: 0,
            fence: 0,
            lease: None,
            not_before: task.record.not_before,
            ack: None,
            progress: None,
            history: History::default(),
            outcome: None,
            ties: None,
            testimony: None,
            flags: Vec::new(),
            span: None,
            unknown: Unknown::new(),
        }
    }

    /// Stamps this as one writer's write over `before`.
    pub fn stamp(&mut self, writer: Nonce, before: &Self) {
        self.writer = writer;
        if let Some(lease) = self.lease.as_mut().filter(|_| self.fence != before.fence) {
            lease.claim = Some(writer);
        }
    }

    /// Whether this shows that the write with this stamp has landed.
    pub fn shows(&self, writer: Nonce) -> bool {
        self.writer == writer || self.lease.as_ref().is_some_and(|it| it.claim == Some(writer))
    }

    pub fn ties(&self) -> &Ties {
        static NONE: LazyLock<Ties> = LazyLock::new(Ties::default);
        self.ties.as_deref().unwrap_or(&NONE)
    }

    pub fn ties_mut(&mut self) -> &mut Ties {
        if self.ties.is_none() {
            self.requires.push(FEATURE.to_owned());
        }
        self.ties.get_or_insert_default()
    }

    pub fn outcome(&self) -> Result<Option<Outcome>> {
        self.outcome.as_deref().map(codec::decode_part).transpose()
    }

    fn decode(id: &TaskId, bytes: &[u8]) -> Result<Self> {
        let record: Self = codec::decode(bytes)?;
        let whole = match record.outcome()? {
            None => !record.state.is_final(),
            Some(outcome) => {
                record.state.is_final()
                    && outcome.id == *id
                    && outcome.incarnation == record.incarnation
                    && outcome.generation == record.generation
                    && outcome.state == record.state
                    && outcome.result.is_some() == (record.state == State::Succeeded)
            }
        };
        let whole = whole && (record.state.is_final() || record.stage().is_none());
        if !whole || record.lease.is_some() != (record.state == State::Running) {
            return Err(codec::corrupt("its state, lease and outcome do not agree"));
        }
        Ok(record)
    }
}

impl Current {
    /// What to assume before reading: that nobody has touched the task.
    pub fn untouched(task: &StoredTask) -> Self {
        Self { revision: 0, record: StateRecord::queued(task), damage: None }
    }

    /// What the entry under the task's state key means for `task`.
    ///
    /// `None` means that the state is about a later generation or incarnation, so `task` is out of
    /// date. An error means that a newer release wrote the state, and it must be left alone.
    pub fn of(task: &StoredTask, entry: &Entry) -> Result<Option<Self>> {
        let mut current = Self { revision: entry.revision, ..Self::untouched(task) };
        let Some(bytes) = &entry.value else { return Ok(Some(current)) };
        let stored = match StateRecord::decode(task.id(), bytes) {
            Ok(stored) => stored,
            Err(cause) => {
                let cause = codec::unreadable(&state_key(task.id()), &cause);
                if cause.kind() != ErrorKind::Corrupt {
                    return Err(cause);
                }
                // Whatever was written before the task record cannot be about it.
                current.damage = (entry.revision > task.revision).then_some(cause);
                return Ok(Some(current));
            }
        };
        let same_incarnation = stored.incarnation == task.submission.incarnation;
        #[cfg(test)]
        let same_incarnation = same_incarnation || lacks(Protection::IncarnationCheck);
        let age = if same_incarnation {
            stored.generation.cmp(&task.record.generation)
        } else {
            // A state can only be about a task record written before it.
            let later = (task.revision + 1..entry.revision).contains(&stored.task_revision);
            if later { std::cmp::Ordering::Greater } else { std::cmp::Ordering::Less }
        };
        if age.is_gt() {
            return Ok(None);
        }
        if age.is_eq() {
            current.record = stored;
        } else {
            current.record.fence = stored.fence;
            if same_incarnation {
                if let Some(ties) = &stored.ties {
                    *current.record.ties_mut() = ties.carry();
                }
                current.record.history = stored.history;
                current.record.flags = stored.flags;
            }
        }
        Ok(Some(current))
    }
}
