//! Priorities. A task above or below normal is started through a *ticket*: a record under a key
//! of its level, which a queue of that level delivers. The task's own delivery is its backstop.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::lifecycle::Step;
use super::record::StoredTask;
use super::state::StateRecord;
use crate::error::{Error, Result, quote};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record};
use crate::protocol::layout::queue_name;
use crate::protocol::subject::{Pattern, is_groups, is_internal};
use crate::protocol::time::Time;

const TICKET_PREFIX: &str = "priority.";
/// The levels that have tickets.
pub const TICKETED: [Priority; 2] = [Priority::High, Priority::Low];
/// The least that a backstop is parked for. A low task's is acked along with its ticket, and a
/// high task's must come back to be acked.
const BACKSTOP_HIGH: Duration = Duration::from_secs(1);
const BACKSTOP_LOW: Duration = Duration::from_secs(300);
const BACKSTOP_MAX: Duration = Duration::from_secs(3600);

/// Which of the tasks that are ready a worker starts first. It never stops a running one.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Priority {
    /// Starts only when no other task is ready.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Starts before any other.
    High,
}

impl Priority {
    /// Its name: `low`, `normal` or `high`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::Normal => "normal",
            Self::High => "high",
        }
    }

    /// As it is stored. Only the sign is read, which leaves room for more levels.
    pub(crate) fn rank(self) -> i8 {
        self as i8 - 1
    }

    pub(crate) fn of_rank(rank: i8) -> Self {
        match rank {
            ..0 => Self::Low,
            0 => Self::Normal,
            1.. => Self::High,
        }
    }
}

impl fmt::Display for Priority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl FromStr for Priority {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let known = [Self::Low, Self::Normal, Self::High];
        known.into_iter().find(|level| level.as_str() == name).ok_or_else(|| {
            let message = format!("there is no priority {}: use low, normal or high", quote(name));
            Error::invalid(message).about("priority")
        })
    }
}

/// Whether the tasks on a subject or pattern can have tickets.
pub fn has_levels(subject: &str) -> bool {
    !is_groups(subject) && !is_internal(subject)
}

/// For an id or a pattern of ids. With no level, it matches both.
pub fn ticket_key(level: Option<Priority>, ids: &str) -> String {
    format!("{TICKET_PREFIX}{}.{ids}", level.map_or("*", Priority::as_str))
}

/// The level and the id or ids in a ticket's key.
pub fn parse_ticket_key(key: &str) -> Option<(Priority, &str)> {
    let (level, ids) = key.strip_prefix(TICKET_PREFIX)?.split_once('.')?;
    Some((TICKETED.into_iter().find(|known| known.as_str() == level)?, ids))
}

/// The consumers of a queue's tickets, in the order of [`TICKETED`].
pub fn ticket_queues(queue: &str) -> impl Iterator<Item = String> {
    let rest = queue.strip_prefix("work_");
    TICKETED.into_iter().filter_map(move |level| Some(format!("{level}_{}", rest?)))
}

/// The queue whose tickets a consumer with this name delivers.
pub fn queue_of_tickets(consumer: &str) -> Option<String> {
    let (level, rest) = consumer.split_once('_')?;
    TICKETED.iter().any(|known| known.as_str() == level).then(|| format!("work_{rest}"))
}

/// The names of all the consumers that a pattern's workers may use.
pub fn consumers_of(pattern: &Pattern) -> Vec<String> {
    let queue = queue_name(pattern);
    ticket_queues(&queue).chain([queue.clone()]).collect()
}

/// `priority.<level>.<id>`. It is only a wake-up, so it is not signed and any content will do.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ticket {
    v: u32,
    /// The task record that it was written after.
    task_revision: u64,
}

impl Record for Ticket {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &[])
    }
}

/// What a delivered ticket is worth.
#[derive(Debug, PartialEq, Eq)]
pub enum Worth {
    /// It serves as the task's delivery.
    Valid,
    /// Ack it. If the task needs one, its own delivery will see to that.
    Void,
    /// The task was read from a leader that is behind.
    Early,
}

impl Worth {
    /// No leader is behind for this many deliveries, so the ticket has lied about its task record.
    pub fn after(self, deliveries: u64) -> Self {
        if self == Self::Early && deliveries > 5 { Self::Valid } else { self }
    }
}

impl Ticket {
    pub fn new(task_revision: u64) -> Self {
        Self { v: FORMAT_VERSION, task_revision }
    }

    /// Whether the entry is a ticket for the task record at this revision.
    pub fn is_current(entry: &Entry, task_revision: u64) -> bool {
        entry.value.is_some() && entry.revision > task_revision
    }

    pub fn worth(entry: &Entry, level: Priority, task: &StoredTask) -> Worth {
        let ticket = entry.value.as_deref().and_then(|bytes| codec::decode::<Self>(bytes).ok());
        let named = ticket.map_or(0, |ticket| ticket.task_revision);
        if task.revision < named && named < entry.revision {
            Worth::Early
        } else if task.ticket_level() == Some(level) && Self::is_current(entry, task.revision) {
            Worth::Valid
        } else {
            Worth::Void
        }
    }
}

impl StoredTask {
    pub fn priority(&self) -> Priority {
        self.submission.policy.priority.map(Priority::of_rank).unwrap_or_default()
    }

    /// The priority of a task that this one makes.
    pub fn priority_below(&self, own: Option<Priority>) -> Option<Priority> {
        own.or(self.submission.policy.priority.map(Priority::of_rank))
    }

    /// `None` if it is started through its own delivery.
    pub fn ticket_level(&self) -> Option<Priority> {
        let level = self.priority();
        (level != Priority::Normal && has_levels(self.id().as_str())).then_some(level)
    }
}

/// For a task's own delivery: until when to park it, if the step is one for the task's ticket.
///
/// Only the ticket starts or wakes the task, so the two never compete for a permit or a turn.
/// Whatever ends the task, such as its deadline, either of them may do.
pub fn backstop(task: &StoredTask, state: &StateRecord, step: &Step, now: Time) -> Option<Time> {
    let least = if task.ticket_level()? == Priority::Low { BACKSTOP_LOW } else { BACKSTOP_HIGH };
    let waited = now.since(task.record.queued_at).clamp(least, BACKSTOP_MAX);
    // It comes back well before the deadline, in case no worker serves the ticket any more.
    let waited = waited.min((task.record.deadline.since(now) / 2).max(BACKSTOP_HIGH));
    (!state.state.is_final() && !matches!(step, Step::Settle(_)))
        .then(|| (now + waited).min(task.record.deadline))
}
