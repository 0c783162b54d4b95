//! `schedule.<name>`, and each change to it.
//!
//! A firing is three steps: note the ticks in the record, submit their tasks, and move the cursor.
//! The note fixes which ticks fire and under which terms, so whoever finds it makes the same tasks,
//! even after an edit that changes their subject.

use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::missed::TICKS_MAX;
use super::terms::{Template, Terms};
use crate::error::Result;
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::id::TaskId;
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

const ERROR_BYTES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScheduleRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    pub writer: Nonce,
    pub template: Template,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// No tick up to this time is still to be decided.
    pub cursor: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub firing: Option<Firing>,
    /// The latest tick that has a task, and that task.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last: Option<(Time, TaskId)>,
    /// The latest tick that was passed over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub skipped: Option<Time>,
    /// The latest tick whose task could not be submitted, and why. A later success clears it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<(Time, String)>,
    #[serde(flatten)]
    unknown: Unknown,
}

/// Ticks that have been chosen, and may or may not have their tasks yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    /// Oldest first.
    pub ticks: Vec<Time>,
    /// The template that they were chosen under, once an edit has replaced it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub under: Option<Template>,
}

impl Record for ScheduleRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

/// A record, with its terms decoded.
#[derive(Clone, Debug)]
pub struct Stored {
    pub record: ScheduleRecord,
    pub terms: Terms,
    calendar: Calendar,
}

impl Stored {
    /// Its first tick is the one after its terms' `since`.
    pub fn new(template: Template) -> Result<Self> {
        let (terms, calendar) = template.mandate.open()?;
        let (requires, writer, paused, firing, last, skipped, error, unknown) = Default::default();
        let (v, cursor) = (FORMAT_VERSION, terms.since);
        let record = ScheduleRecord {
            v,
            requires,
            writer,
            template,
            paused,
            cursor,
            firing,
            last,
            skipped,
            error,
            unknown,
        };
        Ok(Self { record, terms, calendar })
    }

    pub fn decode(key: &str, entry: &Entry) -> Result<Option<Self>> {
        let decode = |bytes: &[u8]| {
            let record: ScheduleRecord = codec::decode(bytes)?;
            if record.firing.as_ref().is_some_and(|firing| firing.ticks.len() > TICKS_MAX) {
                return Err(codec::corrupt("it fires too many ticks at once"));
            }
            let (terms, calendar) = record.template.mandate.open()?;
            Ok(Self { record, terms, calendar })
        };
        let decoded = entry.value.as_deref().map(decode).transpose();
        decoded.map_err(|cause| codec::unreadable(key, &cause))
    }

    /// The time up to which every tick is noted, fired or passed over.
    fn decided(&self) -> Time {
        let noted = self.record.firing.as_ref().and_then(|firing| firing.ticks.last());
        self.record.cursor.max(self.terms.since).max(noted.copied().unwrap_or_default())
    }

    /// The first tick that is yet to be decided. It may be past.
    pub fn next_tick(&self) -> Option<Time> {
        (!self.record.paused).then(|| self.calendar.after(self.decided()))?
    }

    /// When a keeper next has something to do.
    pub fn due(&self) -> Option<Time> {
        if self.record.firing.is_some() { Some(Time(0)) } else { self.next_tick() }
    }

    /// The task that must have ended for the next tick to fire.
    pub fn blocker(&self) -> Option<&TaskId> {
        self.record.last.as_ref().filter(|_| self.terms.skip_overlap).map(|(_, id)| id)
    }

    /// Decides the ticks that are due. `is_blocked` says that the blocker is unfinished.
    pub fn begin(&mut self, now: Time, is_blocked: bool) {
        let (terms, decided) = (&self.terms, self.decided());
        let (mut ticks, mut passed) =
            terms.missed.choose(&self.calendar, terms.grace_ms.get(), decided, now);
        let noted = self.record.firing.as_ref().map_or(0, |firing| firing.ticks.len());
        let room = match terms.skip_overlap {
            true => usize::from(!is_blocked && noted == 0),
            false => TICKS_MAX.saturating_sub(noted),
        };
        passed = passed.max(ticks.drain(..ticks.len().saturating_sub(room)).next_back());
        self.record.skipped = self.record.skipped.max(passed);
        if ticks.is_empty() {
            self.record.cursor = self.record.cursor.max(now);
        } else {
            let fresh = Firing { ticks: Vec::new(), under: None };
            self.record.firing.get_or_insert(fresh).ticks.extend(ticks);
        }
    }

    /// The noted ticks, and what their tasks are made from.
    pub fn owed(&self) -> Option<(&[Time], &Template)> {
        let firing = self.record.firing.as_ref()?;
        Some((&firing.ticks, firing.under.as_ref().unwrap_or(&self.record.template)))
    }

    pub fn fired(&mut self, tick: Time, task: TaskId) {
        (self.record.last, self.record.error) = (Some((tick, task)), None);
    }

    pub fn failed(&mut self, tick: Time, why: &str) {
        let why = why[..why.floor_char_boundary(ERROR_BYTES_MAX)].to_owned();
        self.record.error = Some((tick, why));
    }

    /// Moves the cursor past the noted ticks.
    pub fn finish(&mut self) {
        self.record.cursor = self.decided();
        self.record.firing = None;
    }

    /// The ticks that pass during a pause are not missed ones: none of them fires.
    pub fn set_paused(&mut self, paused: bool, now: Time) {
        if self.record.paused && !paused {
            self.record.cursor = self.record.cursor.max(now);
        }
        self.record.paused = paused;
    }

    /// The `since` of terms that are to replace these. If the ticks stay the same, those that are due
    /// already are theirs.
    pub fn handover(&self, to: &Terms, now: Time) -> Time {
        if self.terms.ticks_alike(to) { self.decided().min(now) } else { now }
    }

    /// Replaces the template. Noted ticks keep the old one, and so do those that are due if the
    /// calendar changes.
    pub fn replace(&mut self, template: Template, now: Time, is_blocked: bool) -> Result<()> {
        let (terms, calendar) = template.mandate.open()?;
        let has_room = self.record.firing.as_ref().is_none_or(|firing| firing.under.is_none());
        let is_due = self.next_tick().is_some_and(|tick| tick <= now);
        if is_due && has_room && !self.terms.ticks_alike(&terms) {
            self.begin(now, is_blocked);
        }
        let old = std::mem::replace(&mut self.record.template, template);
        if let Some(firing) = &mut self.record.firing {
            firing.under.get_or_insert(old);
        }
        (self.terms, self.calendar, self.record.error) = (terms, calendar, None);
        Ok(())
    }
}
