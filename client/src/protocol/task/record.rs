//! `task.<id>`: what was asked. Written once per generation.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::policy::Policy;
use super::state::{Current, State};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::config::Config;
use crate::protocol::id::TaskId;
use crate::protocol::layout::task_key;
use crate::protocol::payload::Body;
use crate::protocol::run::after::{self, Reprieve};
use crate::protocol::run::link::{Kin, Link, Role};
use crate::protocol::run::{FEATURE, is_zero};
use crate::protocol::schedule::terms::Scheduled;
use crate::protocol::telemetry::context::{self, TraceContext};
use crate::protocol::time::Time;
use crate::protocol::topic::event::Origin;
use crate::protocol::trust::seal::Proof;
use crate::protocol::trust::{self, Digest, said};

/// 64 random bits that tell one write, or one incarnation of an id, from another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nonce(pub u64);

impl fmt::Display for Nonce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(HEXLOWER.encode_mut_str(&self.0.to_be_bytes(), &mut [0; 16]))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TaskRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    writer: Nonce,
    pub generation: u32,
    /// When this generation began.
    pub queued_at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub not_before: Option<Time>,
    pub deadline: Time,
    /// Groups the notices of the tasks that one submitter is waiting for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listener: Option<Nonce>,
    /// How often in a row it has been dispatched again at its deadline.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub dispatches: u32,
    /// Whether this was written again within its generation, to wake the task.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub woken: bool,
    /// The latest generation that was begun by the task's run, and not by hand.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub renewed: u32,
    /// An encoded [`Submission`]. No rewrite changes these bytes.
    submission: Bytes,
    /// The submitter's seal, once another write has taken its place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub author: Option<Proof>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for TaskRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

/// What the submitter said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub id: TaskId,
    pub incarnation: Nonce,
    pub at: Time,
    pub payload: Body,
    /// The content's digest, stored only under an explicit key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Bytes>,
    pub policy: Policy,
    /// Present on a subscriber group's task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event: Option<Origin>,
    /// Present on a task that another one made.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Box<Link>>,
    /// An encoded [`Brief`](trust::brief::Brief).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub brief: Option<Box<Body>>,
    /// With `event`: its publisher's seal.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub publisher: Option<Proof>,
    /// Present on the task that a schedule made for one of its ticks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tick: Option<Box<Scheduled>>,
    /// See [`bound_incarnation`](Self::bound_incarnation).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub salt: Option<Nonce>,
    /// The span that it continues. No part of its id.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "context::stored"
    )]
    pub trace: Option<TraceContext>,
}

impl Submission {
    pub fn new(Kin { id, incarnation }: Kin, at: Time, payload: Body, policy: Policy) -> Self {
        let (digest, event, link, brief, publisher, tick, salt, trace) = Default::default();
        Self {
            id,
            incarnation,
            at,
            payload,
            digest,
            policy,
            event,
            link,
            brief,
            publisher,
            tick,
            salt,
            trace,
        }
    }

    fn features(&self) -> Vec<String> {
        let trusts =
            self.brief.is_some() || self.policy.check.is_some() || self.policy.vote.is_some();
        let features =
            [(self.is_in_a_run(), FEATURE), (trusts || self.is_warranted(), trust::FEATURE)];
        features
            .into_iter()
            .filter(|(needed, _)| *needed)
            .map(|(_, name)| name.to_owned())
            .collect()
    }

    /// Whether it is a check, a ballot or a reveal, which a worker first compares with its parent.
    pub fn is_warranted(&self) -> bool {
        let role = self.link.as_ref().map(|link| &link.role);
        matches!(role, Some(Role::Check { .. } | Role::Ballot { .. } | Role::Reveal { .. }))
    }

    pub fn is_in_a_run(&self) -> bool {
        self.link.is_some()
            || self.policy.run.is_some()
            || self.policy.escalate
            || self.policy.vote.is_some()
    }
}

/// A task record that was read, or is about to be written, with its submission decoded.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredTask {
    /// Zero until the record is written.
    pub revision: u64,
    pub record: TaskRecord,
    pub submission: Submission,
}

/// What a submitter does about the entry that it found in its task's place.
#[derive(Debug, PartialEq)]
pub enum Admission {
    /// Nothing usable is there, so write over this revision.
    Write(u64),
    Join(Box<StoredTask>),
}

impl StoredTask {
    pub fn new(submission: Submission, delay: Duration, listener: Option<Nonce>) -> Self {
        let now = submission.at;
        let record = TaskRecord {
            v: FORMAT_VERSION,
            requires: submission.features(),
            writer: submission.incarnation,
            generation: 1,
            queued_at: now,
            not_before: (!delay.is_zero()).then(|| now + delay),
            deadline: now + submission.policy.deadline_ms.get(),
            listener,
            dispatches: 0,
            woken: false,
            renewed: 0,
            submission: codec::encode(&submission),
            author: None,
            unknown: Unknown::new(),
        };
        Self { revision: 0, record, submission }
    }

    /// Decodes the entry under `id`'s task key; `None` if it is absent.
    pub fn decode(id: &TaskId, entry: &Entry) -> Result<Option<Self>> {
        let decode = |bytes: &Bytes| {
            let record: TaskRecord = codec::decode(bytes)?;
            let submission: Submission = codec::decode_part(&record.submission)?;
            if submission.id != *id {
                return Err(codec::corrupt("it was written for another task"));
            }
            Ok(Self { revision: entry.revision, record, submission })
        };
        let decoded = entry.value.as_ref().map(decode).transpose();
        decoded.map_err(|cause| codec::unreadable(&task_key(id), &cause))
    }

    pub fn id(&self) -> &TaskId {
        &self.submission.id
    }

    pub fn encoded_submission(&self) -> Bytes {
        self.record.submission.clone()
    }

    /// The SHA-256 of its encoded submission.
    pub fn submission_digest(&self) -> Digest {
        Sha256::digest(&self.record.submission).into()
    }

    /// What its submitter vouches for.
    pub fn said(&self) -> Digest {
        said::submission(&self.submission.payload, &self.submission_digest())
    }

    /// `found` is what the entry at `revision` was read as. A damaged or forged record gives way, so
    /// that it cannot block its id until the retention ends.
    pub fn admit(
        id: &TaskId,
        digest: Option<&Bytes>,
        revision: u64,
        found: Result<Option<Self>>,
    ) -> Result<Admission> {
        match found {
            Ok(Some(task)) if task.submission.digest.as_ref() == digest => {
                Ok(Admission::Join(Box::new(task)))
            }
            // An id is made either from a key or from content, so only a forgery is of the other kind.
            Ok(Some(task)) if task.submission.digest.is_some() != digest.is_some() => {
                Ok(Admission::Write(revision))
            }
            Ok(Some(_)) => Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "conflict: this key already names the task {id}, which has other content; \
                     use a new key for new content"
                ),
            )),
            Err(cause) if !matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Untrusted) => {
                Err(cause)
            }
            Ok(None) | Err(_) => Ok(Admission::Write(revision)),
        }
    }

    /// The next generation, with a fresh deadline, of a task that ended without succeeding.
    pub fn retry(
        &self,
        current: &Current,
        config: &Config,
        now: Time,
        writer: Nonce,
    ) -> Result<Self> {
        let state = current.record.state;
        if !state.is_final() || state == State::Succeeded {
            let message = format!(
                "cannot retry {}: its state is {state}, and only a failed, cancelled or expired \
                 task can be retried",
                self.id()
            );
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        // A wake-up restarts this record's retention, but not that of the steps beside it.
        if self.record.woken && now.since(self.record.queued_at) >= config.retention_ms.get() {
            let message = format!("cannot retry {}: its retention has passed", self.id());
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        let again = after::reprieve(self, &current.record) == Some(Reprieve::Again);
        let span = self.submission.policy.deadline_ms.get().min(config.longest_deadline());
        let record = TaskRecord {
            writer,
            generation: self.record.generation.saturating_add(1),
            queued_at: now,
            not_before: None,
            deadline: now + span,
            dispatches: if again { self.record.dispatches + 1 } else { 0 },
            woken: false,
            ..self.record.clone()
        };
        Ok(Self { revision: 0, record, submission: self.submission.clone() })
    }

    /// Whether its parent must be looked at before it runs. Whoever renewed it may have stopped
    /// before it could see that the parent's cancellation had just passed it by.
    pub fn may_be_disowned(&self) -> bool {
        self.record.renewed == self.record.generation && self.link().is_some()
    }

    /// The same generation again. Writing it makes a new delivery, in place of the parked one.
    pub fn wake_up(&self, writer: Nonce) -> Self {
        Self { record: TaskRecord { writer, woken: true, ..self.record.clone() }, ..self.clone() }
    }

    /// Whether a namespace with these settings would keep the task well past its deadline.
    pub fn fits(&self, config: &Config) -> bool {
        self.record.deadline.since(self.record.queued_at) <= config.longest_deadline()
    }
}
