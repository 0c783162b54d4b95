//! How many of one partition's tasks stand where, from the records' headers alone.
//!
//! Reading it costs the same however many tasks have ended. Its memory is bounded: past a limit,
//! the tasks that ended first are folded into counts, and can no longer be searched for.

pub mod flow;
mod shelf;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use self::flow::Flow;
use self::shelf::{Moved, Row};
pub use self::shelf::{Place, Position, Shelves};
use crate::protocol::id::{Hash, TaskId};
use crate::protocol::subject::is_internal;
use crate::protocol::task::header::{Kind, Sighting};
use crate::protocol::task::state::State;
use crate::protocol::time::Time;

pub const SUBJECTS_MAX: usize = 10_000;
/// States that came before their task's record, as they do around a wake-up.
const EARLY_MAX: usize = 4096;

/// A subject's number within one census.
type Number = u32;

pub struct Census {
    room: Room,
    numbers: HashMap<Box<str>, Number>,
    subjects: BTreeMap<Number, Shelves>,
    next_number: Number,
    rows: usize,
    /// In the order of their ends: those that succeeded, and the others.
    ended: [VecDeque<(Number, Hash)>; 2],
    early: (HashMap<TaskId, Sighting>, VecDeque<TaskId>),
    /// The last revision that was noted, and the one below which all has been swept.
    revisions: (u64, u64),
    pub flow: Flow,
    /// The latest revision of a task that there was no room for.
    overflowed_at: Option<u64>,
}

#[derive(Clone, Copy)]
pub struct Room {
    /// How many tasks are known one by one.
    pub tasks: usize,
    /// How many of those may have succeeded.
    pub succeeded: usize,
    /// Folded tasks leave the counts in lots that span this long.
    pub grain: Duration,
}

impl Census {
    /// Running totals count what happens after `now`.
    pub fn new(room: Room, now: Time) -> Self {
        let (numbers, subjects, ended, early) = Default::default();
        let (flow, revisions) = (Flow::new(now), (0, 0));
        Self {
            room,
            numbers,
            subjects,
            next_number: 0,
            rows: 0,
            ended,
            early,
            revisions,
            flow,
            overflowed_at: None,
        }
    }

    pub fn subjects(&self) -> impl Iterator<Item = (Number, &Shelves)> {
        self.ever_seen().filter(|(_, shelves)| !shelves.is_empty())
    }

    /// With those that have no task left, whose running totals must not fall.
    pub fn ever_seen(&self) -> impl Iterator<Item = (Number, &Shelves)> {
        self.subjects.iter().map(|(number, shelves)| (*number, shelves))
    }

    /// Whether some retained task is missing from the counts.
    pub fn is_truncated(&self) -> bool {
        self.overflowed_at.is_some()
    }

    /// Takes the writes in the order of their revisions. One that comes again is ignored.
    pub fn note(&mut self, seen: &Sighting) {
        if seen.revision <= self.revisions.0 {
            return;
        }
        self.revisions.0 = seen.revision;
        match seen.kind {
            Kind::Task => self.note_task(seen),
            Kind::State if self.note_state(seen) => {}
            Kind::State => self.keep_early(seen),
        }
        self.fold();
    }

    fn note_task(&mut self, seen: &Sighting) {
        let (subject, hash) = (seen.id.subject(), seen.id.hash_bytes());
        let Some(number) = self.number(subject) else {
            return self.overflowed_at = Some(seen.revision);
        };
        let Some(shelves) = self.subjects.get_mut(&number) else { return };
        let known = shelves.take(&hash);
        let row = match (known, seen.header.stamp) {
            (Some(row), Some(stamp)) if row.stamp() == stamp => {
                Some(Row { revision: seen.revision, ..row })
            }
            (None, Some(_)) if self.rows >= self.room.tasks => {
                self.overflowed_at = Some(seen.revision);
                None
            }
            (_, Some(stamp)) => {
                self.flow.submitted(number, seen.at);
                let place = if is_internal(subject) { Place::Waiting } else { Place::Queued };
                Some(Row::new(stamp, place, seen))
            }
            // It was deleted, or no client wrote it.
            (_, None) => None,
        };
        self.flow.moved(number, seen.at, known.map(|row| row.place), row.map(|row| row.place));
        self.rows = self.rows + usize::from(row.is_some()) - usize::from(known.is_some());
        row.inspect(|row| shelves.put(hash, Moved { row: *row, until: None }));
        if let Some(early) = self.early.0.remove(&seen.id) {
            self.note_state(&Sighting { at: seen.at, ..early });
        }
    }

    /// False if it is about no task that is known.
    fn note_state(&mut self, seen: &Sighting) -> bool {
        let hash = seen.id.hash_bytes();
        let Some(&number) = self.numbers.get(seen.id.subject()) else { return false };
        let Some(shelves) = self.subjects.get_mut(&number) else { return false };
        let Some(state) = seen.header.state else { return true };
        let is_its = |row: &Row| Some(row.stamp()) == seen.header.stamp;
        let Some(known) = shelves.get(&hash).filter(is_its) else { return false };
        let moved @ Moved { row, .. } =
            known.moved_to(Place::of(state, seen.header.handed_off), seen);
        shelves.take(&hash);
        shelves.put(hash, moved);
        self.flow.moved(number, seen.at, Some(known.place), Some(row.place));
        if state.is_final() && !known.place.state().is_final() {
            self.flow.ended(number, seen.at, state, seen.at.since(row.queued_at));
            self.ended[usize::from(state != State::Succeeded)].push_back((number, hash));
        }
        true
    }

    fn keep_early(&mut self, seen: &Sighting) {
        let (states, order) = &mut self.early;
        if states.insert(seen.id.clone(), seen.clone()).is_none() {
            order.push_back(seen.id.clone());
        }
        if order.len() > EARLY_MAX {
            order.pop_front().map(|id| states.remove(&id));
        }
    }

    fn number(&mut self, subject: &str) -> Option<Number> {
        if let Some(number) = self.numbers.get(subject) {
            return Some(*number);
        }
        let number = (self.numbers.len() < SUBJECTS_MAX).then_some(self.next_number)?;
        self.next_number = number.wrapping_add(1);
        self.numbers.insert(subject.into(), number);
        self.subjects.insert(number, Shelves::new(subject));
        Some(number)
    }

    /// Makes room for one more task, at the cost of those that succeeded before any other.
    fn fold(&mut self) {
        loop {
            let [succeeded, others] = &mut self.ended;
            let is_full = self.rows >= self.room.tasks;
            let next =
                if succeeded.len() > self.room.succeeded || (is_full && !succeeded.is_empty()) {
                    succeeded.pop_front()
                } else if is_full || others.len() > self.room.tasks {
                    others.pop_front()
                } else {
                    None
                };
            let Some((number, hash)) = next else { return };
            let shelves = self.subjects.get_mut(&number);
            self.rows -= usize::from(shelves.is_some_and(|it| it.fold(&hash, self.room.grain)));
        }
    }

    /// Forgets the tasks whose records lay before `first`, the bucket's oldest revision.
    pub fn sweep(&mut self, first: u64, now: Time) {
        self.flow.sweep(now);
        if first <= std::mem::replace(&mut self.revisions.1, first) {
            return;
        }
        self.overflowed_at.take_if(|revision| *revision < first);
        for (number, shelves) in &mut self.subjects {
            for place in shelves.sweep(first) {
                self.rows -= 1;
                self.flow.moved(*number, now, Some(place), None);
            }
        }
        if self.subjects.len() > SUBJECTS_MAX / 2 {
            self.subjects.retain(|_, shelves| !shelves.is_empty());
            self.numbers.retain(|_, number| self.subjects.contains_key(number));
            self.flow.retain(|number| self.subjects.contains_key(&number));
        }
        let is_gone = |(number, hash): &(Number, Hash)| {
            self.subjects.get(number).is_none_or(|shelves| shelves.get(hash).is_none())
        };
        // Those further in are skipped when their turn comes.
        for ended in &mut self.ended {
            while ended.pop_front_if(|next| is_gone(next)).is_some() {}
        }
    }
}
