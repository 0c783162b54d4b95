//! Why each attempt failed, within a bound.

use std::fmt;

use serde::de::IntoDeserializer;
use serde::{Deserialize, Serialize};

use crate::protocol::codec::Unknown;
use crate::protocol::limits::{HISTORY_ENTRIES_MAX, HISTORY_TEXT_BYTES_MAX, OLD_REASON_BYTES_MAX};
use crate::protocol::time::Time;

/// How an attempt failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Cause {
    /// The handler returned an error.
    Error,
    /// The handler gave up.
    GaveUp,
    /// The handler panicked.
    Panicked,
    /// The attempt outlasted its timeout.
    TimedOut,
    /// The worker stopped renewing its lease.
    LeaseLost,
    /// The payload could not be read, or the result could not be stored.
    BadContent,
    /// The task was cancelled during the attempt.
    Cancelled,
    /// The task's deadline passed during the attempt.
    Expired,
    /// A step that is unsafe to repeat may have taken effect, and must be settled.
    OutcomeUnknown,
    /// A step or a spawn was called again with other input.
    StepMismatch,
    /// A child that the task needed reached its deadline.
    ChildExpired,
    /// The run's budget ran out.
    BudgetSpent,
    /// A check refused its result.
    Rejected,
    /// A cause that only a newer release knows.
    #[serde(other)]
    Unknown,
}

impl Cause {
    /// Whether another attempt could end differently.
    pub(crate) fn allows_retry(self) -> bool {
        !matches!(self, Self::GaveUp | Self::BadContent) && !self.is_halt()
    }

    /// Whether a step or the run, and not the worker, ends the task for it.
    pub(crate) fn is_halt(self) -> bool {
        matches!(
            self,
            Self::OutcomeUnknown | Self::StepMismatch | Self::ChildExpired | Self::BudgetSpent
        )
    }

    pub(crate) fn parse(name: &str) -> Self {
        let name = IntoDeserializer::<serde::de::value::Error>::into_deserializer(name);
        Self::deserialize(name).unwrap_or(Self::Unknown)
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failed {
    pub generation: u32,
    pub attempt: u32,
    pub fence: u64,
    pub holder: String,
    pub started_at: Time,
    pub ended_at: Time,
    /// A [`Cause`]'s name, kept as text so that an unknown one survives a rewrite.
    pub cause: String,
    pub reason: String,
    #[serde(flatten)]
    pub unknown: Unknown,
}

/// The failed attempts, oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct History(pub Vec<Failed>);

impl History {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds an attempt. Past the bounds, the oldest reasons are shortened and then the oldest
    /// entries go, but for the first, which often names the root cause.
    pub fn push(&mut self, failed: Failed) {
        self.0.push(failed);
        let excess = self.0.len().saturating_sub(HISTORY_ENTRIES_MAX);
        self.0.drain(1..1 + excess);
        let mut total: usize = self.0.iter().map(|entry| entry.reason.len()).sum();
        for entry in &mut self.0 {
            if total <= HISTORY_TEXT_BYTES_MAX {
                break;
            }
            let short = shorten(&entry.reason, OLD_REASON_BYTES_MAX);
            total -= entry.reason.len() - short.len();
            entry.reason = short;
        }
    }
}

/// The text within `limit` bytes. The middle goes, since errors put their point at either end.
pub fn shorten(text: &str, limit: usize) -> String {
    if text.len() <= limit {
        return text.to_owned();
    }
    let half = limit.saturating_sub('…'.len_utf8()) / 2;
    let head = &text[..text.floor_char_boundary(half)];
    let tail = &text[text.ceil_char_boundary(text.len() - half)..];
    format!("{head}…{tail}")
}
