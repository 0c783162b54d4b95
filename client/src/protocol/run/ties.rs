//! The part of a state record that only a task in a run has.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use data_encoding::BASE64URL_NOPAD;
use serde::{Deserialize, Serialize};

use super::after::Stage;
use super::is_zero;
use super::question::{Answerer, With};
use super::tally::Need;
use crate::error::{Error, Result};
use crate::protocol::codec::{self, Unknown};
use crate::protocol::id::TaskId;
use crate::protocol::name::token;
use crate::protocol::task::state::StateRecord;
use crate::protocol::time::Time;
use crate::protocol::trust::check::Proposed;
use crate::protocol::trust::seal::Proof;
use crate::protocol::trust::testimony::Leg;
use crate::protocol::trust::vote::Poll;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ties {
    #[serde(skip_serializing_if = "is_zero")]
    pub has: Has,
    /// The revision of the last question that it has dealt with.
    #[serde(skip_serializing_if = "is_zero")]
    pub heard: u64,
    /// What it waits for. While it is queued, this means that its wake-up is still to be written.
    #[serde(skip_serializing_if = "is_zero")]
    pub wait: Option<Wait>,
    #[serde(skip_serializing_if = "is_zero")]
    pub handoff: Option<HandedOff>,
    /// A result that has been neither accepted nor rejected.
    #[serde(skip_serializing_if = "is_zero")]
    pub proposed: Option<Box<Proposed>>,
    #[serde(skip_serializing_if = "is_zero")]
    pub poll: Option<Poll>,
    /// For a question: who has it, once it has been passed up.
    #[serde(skip_serializing_if = "is_zero")]
    pub with: Option<With>,
    /// For a question or a join: whether the other side has been told of it.
    #[serde(skip_serializing_if = "is_zero")]
    pub delivered: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub answerer: Option<Answerer>,
    /// How far the follow-ups of its end have come. Absent if it has none, or none left.
    #[serde(skip_serializing_if = "is_zero")]
    pub after: Option<Stage>,
    /// Its parent goes on without it.
    #[serde(skip_serializing_if = "is_zero")]
    pub skipped: bool,
    /// It was cancelled after it had ended, so its children end, and it gets no reprieve.
    #[serde(skip_serializing_if = "is_zero")]
    pub disowned: bool,
    /// The fence of a holder that may still be acting, and the end of its lease.
    #[serde(skip_serializing_if = "is_zero")]
    pub unstopped: Option<(u64, Time)>,
    #[serde(skip_serializing_if = "is_zero")]
    pub times: Times,
    #[serde(flatten)]
    unknown: Unknown,
}

/// Which records there may be beside the task. Each is set before the first of them is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Has {
    #[serde(skip_serializing_if = "is_zero")]
    pub spawns: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub undos: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub charges: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub waiters: bool,
    #[serde(skip_serializing_if = "is_zero")]
    pub questions: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HandedOff {
    pub to: TaskId,
    /// The successor's encoded submission, until it has ended.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    pub submission: Bytes,
    /// The giver's signature on that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

impl HandedOff {
    pub fn leg(&self, giver: &StateRecord) -> Leg {
        Leg {
            subject: self.to.subject().to_owned(),
            generation: giver.generation,
            proof: self.proof.clone(),
        }
    }
}

/// For this generation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Times {
    #[serde(skip_serializing_if = "is_zero")]
    pub claimed_at: Option<Time>,
    #[serde(skip_serializing_if = "is_zero")]
    pub parked_at: Option<Time>,
    #[serde(skip_serializing_if = "is_zero")]
    pub fetched_at: Option<Time>,
    #[serde(skip_serializing_if = "is_zero")]
    pub worked_us: u64,
    #[serde(skip_serializing_if = "is_zero")]
    pub waited_us: u64,
}

impl Times {
    pub fn work(&mut self, since: Time, now: Time) {
        self.claimed_at.get_or_insert(since);
        self.worked_us = (Time(self.worked_us) + now.since(since)).0;
    }

    pub fn stop_waiting(&mut self, now: Time) {
        let waited = self.parked_at.take().map_or(Duration::ZERO, |since| now.since(since));
        self.waited_us = (Time(self.waited_us) + waited).0;
    }
}

impl Ties {
    /// What a later generation keeps.
    pub fn carry(&self) -> Self {
        Self { has: self.has, heard: self.heard, unstopped: self.unstopped, ..Self::default() }
    }
}

/// What a parked task waits for. As text it is an opaque token, which [`FromStr`] reads back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Wait(pub(crate) Until);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Until {
    Time(Time),
    Join {
        spawn: String,
        need: Need,
        count: u32,
        /// The first of the children's deadlines.
        due: Time,
        /// Whether a child's question wakes it too. Otherwise the question is passed up.
        questions: bool,
    },
}

impl fmt::Display for Wait {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64URL_NOPAD.encode(&codec::encode(self)))
    }
}

impl FromStr for Wait {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let bytes = BASE64URL_NOPAD.decode(text.as_bytes()).ok();
        let wait = bytes.and_then(|bytes| codec::decode_part::<Self>(&bytes).ok());
        let named = |wait: &Self| match &wait.0 {
            Until::Join { spawn, .. } => token("", spawn).is_ok(),
            Until::Time(_) => true,
        };
        let refusal = "this is not a wait; pass on the one that the refused call gave, unchanged";
        wait.filter(named).ok_or_else(|| Error::invalid(refusal).about("wait"))
    }
}
