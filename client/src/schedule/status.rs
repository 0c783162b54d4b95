//! A schedule as its readers see it, and the tick that a task is for.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::{Missed, Schedule};
use crate::json::{Rfc3339, content, optional, rfc3339};
use crate::protocol::id::TaskId;
use crate::protocol::payload::Payload;
use crate::protocol::schedule::record::Stored;
use crate::protocol::task::record::StoredTask;
use crate::protocol::time::spell;
use crate::trust::Signer;

/// The tick of a schedule that a task was submitted for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Tick {
    /// The schedule's name.
    pub schedule: String,
    /// The time that it was scheduled for, however late it fired.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
}

impl Tick {
    pub(crate) fn of(task: &StoredTask) -> Option<Self> {
        let tick = task.submission.tick.as_ref()?;
        Some(Self { schedule: tick.name.clone(), at: tick.at.into() })
    }
}

/// A tick that has its task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Fired {
    /// The tick's time.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
    /// Its task.
    pub task: TaskId,
}

/// Why a tick has no task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Misfire {
    /// The tick's time. For a schedule that cannot fire at all, that of its next tick.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
    /// The cause.
    pub message: String,
}

/// A schedule at one moment. Times are the broker's.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ScheduleStatus {
    /// Its name.
    pub name: String,
    /// Its expression.
    pub cron: String,
    /// The zone that the expression is read in.
    pub time_zone: String,
    /// Where its tasks are submitted.
    pub subject: String,
    /// Their payload. `None` if the stored copy is damaged.
    pub payload: Option<Payload>,
    /// How many attempts each may have.
    pub max_attempts: u32,
    /// How long after its submission each expires.
    pub task_deadline: Duration,
    /// What happens to the ticks that are later than the grace.
    pub missed: Missed,
    /// How late a tick may be without counting as missed.
    pub grace: Duration,
    /// Whether a tick is skipped while the last task has not ended.
    pub skip_overlap: bool,
    /// Whether it is paused.
    pub paused: bool,
    /// Its next tick, unless it is paused. One in the past is waiting for a keeper.
    pub next_at: Option<SystemTime>,
    /// Whether a tick has waited for longer than the grace, as it does when no keeper runs.
    pub overdue: bool,
    /// The latest tick that fired.
    pub last: Option<Fired>,
    /// The latest tick that was passed over, as missed or as overlapping.
    pub skipped_at: Option<SystemTime>,
    /// The latest failure to fire, unless a tick has fired or the schedule has changed since.
    pub error: Option<Misfire>,
    /// Who signed it.
    pub sender: Option<Signer>,
}

impl Schedule {
    pub(super) fn show(&self, stored @ Stored { record, terms, .. }: &Stored) -> ScheduleStatus {
        let (template, now) = (&record.template, self.store.now());
        let owed = stored.owed().and_then(|(ticks, _)| ticks.first().copied());
        let (next, refusal) = (owed.or_else(|| stored.next_tick()), self.verify(stored).err());
        let proof = template.mandate.proof.as_ref().filter(|_| refusal.is_none());
        let error = refusal.map(|why| (next.unwrap_or(now), format!("it cannot fire: {why}")));
        let error = error.or_else(|| record.error.clone());
        ScheduleStatus {
            name: self.name.clone(),
            cron: terms.cron.clone(),
            time_zone: terms.time_zone.clone(),
            subject: terms.subject.clone(),
            payload: template.payload.open(template.payload.data.clone()).ok(),
            max_attempts: terms.policy.attempts,
            task_deadline: terms.policy.deadline_ms.get(),
            missed: terms.missed,
            grace: terms.grace_ms.get(),
            skip_overlap: terms.skip_overlap,
            paused: record.paused,
            next_at: next.filter(|_| !record.paused).map(Into::into),
            overdue: next.is_some_and(|next| now.since(next) > terms.grace_ms.get()),
            last: record.last.clone().map(|(at, task)| Fired { at: at.into(), task }),
            skipped_at: record.skipped.map(Into::into),
            error: error.map(|(at, message)| Misfire { at: at.into(), message }),
            sender: Signer::of(&self.store.charter(), proof),
        }
    }
}

impl Serialize for ScheduleStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("name", &self.name)?;
        map.serialize_entry("cron", &self.cron)?;
        map.serialize_entry("time_zone", &self.time_zone)?;
        map.serialize_entry("subject", &self.subject)?;
        content(&mut map, "payload", self.payload.as_ref())?;
        map.serialize_entry("max_attempts", &self.max_attempts)?;
        map.serialize_entry("task_deadline", &spell(self.task_deadline))?;
        map.serialize_entry("missed", &self.missed)?;
        map.serialize_entry("grace", &spell(self.grace))?;
        map.serialize_entry("skip_overlap", &self.skip_overlap)?;
        map.serialize_entry("paused", &self.paused)?;
        optional(&mut map, "next_at", self.next_at.map(Rfc3339))?;
        map.serialize_entry("overdue", &self.overdue)?;
        optional(&mut map, "last", self.last.as_ref())?;
        optional(&mut map, "skipped_at", self.skipped_at.map(Rfc3339))?;
        optional(&mut map, "error", self.error.as_ref())?;
        optional(&mut map, "sender", self.sender.as_ref())?;
        map.end()
    }
}
