//! A task's place in its run. It is part of the submission, so it never changes.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::budget::check_unit;
use super::hop::HopRecord;
use super::is_zero;
use super::question::{Asking, Trouble};
use crate::error::{Error, Result};
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::limits::{BUDGET_UNITS_MAX, FLAT_AFTER_MIN};
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::protocol::time::{Millis, Time, spell};
use crate::protocol::trust::brief::InputRecord;

/// One incarnation of a task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kin {
    pub id: TaskId,
    pub incarnation: Nonce,
}

impl Kin {
    /// The task that this one makes on `subject` for a purpose. Making it again finds the same one.
    pub fn derive(&self, subject: &str, purpose: &str, name: &str, number: u64) -> Self {
        let mut hash = Frames::default();
        hash.push("fencepost.child.1")
            .push(self.id.as_str())
            .push(self.incarnation.0.to_be_bytes());
        hash.push(subject).push(purpose).push(name).push(number.to_be_bytes());
        let hash = hash.finish();
        let tail = hash.last_chunk().copied().unwrap_or_default();
        Self { id: TaskId::of_hash(subject, &hash), incarnation: Nonce(u64::from_be_bytes(tail)) }
    }
}

/// What happens when a delegated task reaches its deadline.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum OnExpiry {
    /// The parent fails, if its join can no longer be met.
    #[default]
    Fail,
    /// The join goes on without it.
    Skip,
    /// It is dispatched again with a fresh deadline, up to this many times. Then as `Fail`.
    Again(u32),
    /// A person chooses between those three.
    Escalate,
}

/// The edge from a task to the one that made it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub parent: Kin,
    pub role: Role,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub on_expiry: OnExpiry,
    /// For a task that was handed off, or that redoes a rejected one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hop: Option<HopRecord>,
    /// For a join: the shared task whose outcome it takes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<TaskId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<Asking>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// One of the children of a spawn.
    Member {
        spawn: String,
        index: u32,
    },
    /// Its parent has handed off to it, and will end as it does.
    Successor {
        generation: u32,
    },
    Undo {
        step: String,
    },
    /// Its parent is what it is about.
    Escalation {
        trouble: Trouble,
        /// Tells it from others of its kind about the same task.
        occasion: (String, u64),
    },
    /// It verifies the result that its parent proposed under `fence`.
    Check {
        fence: u64,
        result: Box<InputRecord>,
    },
    Ballot {
        number: u64,
    },
    Reveal {
        number: u64,
    },
}

impl Role {
    /// For a link whose spawn will give it its place.
    pub const UNPLACED: Self = Self::Member { spawn: String::new(), index: 0 };

    pub fn is_successor(&self) -> bool {
        matches!(self, Self::Successor { .. })
    }
}

impl Link {
    pub fn new(parent: Kin, role: Role) -> Self {
        Self { parent, role, on_expiry: OnExpiry::Fail, hop: None, shared: None, question: None }
    }
}

/// What holds for a whole run. Every task in it has a copy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunTerms {
    /// Absent on the root itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root: Option<Kin>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub depth: u32,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub budget: BTreeMap<String, u64>,
    /// Whether running out asks a person, instead of stopping the run.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub escalate: bool,
    /// On the root alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flat_after_ms: Option<Millis>,
}

impl RunTerms {
    pub fn check(&self) -> Result<()> {
        let units = self.budget.keys().try_for_each(|unit| check_unit(unit));
        units.map_err(|cause| cause.about("budget"))?;
        if self.budget.len() > BUDGET_UNITS_MAX {
            let message = format!("a budget can have at most {BUDGET_UNITS_MAX} units");
            return Err(Error::invalid(message).about("budget"));
        }
        if self.flat_after_ms.is_some_and(|span| span.get() < FLAT_AFTER_MIN) {
            let message = format!("flat_after must be at least {}", spell(FLAT_AFTER_MIN));
            return Err(Error::invalid(message).about("flat_after"));
        }
        Ok(())
    }
}

impl StoredTask {
    pub fn kin(&self) -> Kin {
        Kin { id: self.id().clone(), incarnation: self.submission.incarnation }
    }

    pub fn is_same_generation(&self, other: &Self) -> bool {
        self.kin() == other.kin() && self.record.generation == other.record.generation
    }

    pub fn link(&self) -> Option<&Link> {
        self.submission.link.as_deref()
    }

    /// Whether it is the task that `wanted` would be, whoever made it first.
    pub fn is_made_as(&self, wanted: &Self) -> bool {
        let parent = |task: &Self| task.link().map(|link| link.parent.clone());
        self.kin() == wanted.kin() && parent(self) == parent(wanted)
    }

    pub fn terms(&self) -> RunTerms {
        self.submission.policy.run.as_deref().cloned().unwrap_or_default()
    }

    pub fn root(&self) -> Kin {
        let terms = self.submission.policy.run.as_ref();
        terms.and_then(|terms| terms.root.clone()).unwrap_or_else(|| self.kin())
    }

    /// The terms of a task that this one makes, `levels` below itself.
    pub fn terms_below(&self, levels: u32) -> Box<RunTerms> {
        let terms = self.terms();
        let depth = terms.depth.saturating_add(levels);
        Box::new(RunTerms { root: Some(self.root()), depth, flat_after_ms: None, ..terms })
    }

    /// How long something that this task waits for may take from `now`. By default it leaves the
    /// task a tenth of its time, in which to act on the expiry.
    pub fn span_below(&self, wanted: Option<Duration>, now: Time) -> Duration {
        let left = self.record.deadline.since(now);
        let span = wanted.map_or(left - left / 10, |wanted| wanted.min(left));
        Duration::from_millis(span.as_millis() as u64)
    }
}
