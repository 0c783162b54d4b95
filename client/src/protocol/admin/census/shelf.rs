//! One subject's tasks, by where they stand and since when.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::time::Duration;

use crate::protocol::id::{Hash, TaskId};
use crate::protocol::task::header::{Sighting, Stamp};
use crate::protocol::task::state::State;
use crate::protocol::time::Time;

/// A state, with the tasks that have handed off kept apart from the others that wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Queued,
    Running,
    Waiting,
    HandedOff,
    Succeeded,
    Failed,
    Cancelled,
    Expired,
}

impl Place {
    pub const ALL: [Self; 8] = [
        Self::Queued,
        Self::Running,
        Self::Waiting,
        Self::HandedOff,
        Self::Succeeded,
        Self::Failed,
        Self::Cancelled,
        Self::Expired,
    ];

    pub fn of(state: State, handed_off: bool) -> Self {
        match state {
            State::Queued => Self::Queued,
            State::Running => Self::Running,
            State::Waiting if handed_off => Self::HandedOff,
            State::Waiting => Self::Waiting,
            State::Succeeded => Self::Succeeded,
            State::Failed => Self::Failed,
            State::Cancelled => Self::Cancelled,
            State::Expired => Self::Expired,
        }
    }

    pub fn state(self) -> State {
        match self {
            Self::Queued => State::Queued,
            Self::Running => State::Running,
            Self::Waiting | Self::HandedOff => State::Waiting,
            Self::Succeeded => State::Succeeded,
            Self::Failed => State::Failed,
            Self::Cancelled => State::Cancelled,
            Self::Expired => State::Expired,
        }
    }
}

#[derive(Clone, Copy)]
pub struct Row {
    pub incarnation: u64,
    pub generation: u32,
    pub place: Place,
    /// That of the task record, which the retention removes first.
    pub revision: u64,
    pub queued_at: Time,
    /// When it came to its place. For a queued task, when it may run.
    pub since: Time,
}

impl Row {
    pub fn new((incarnation, generation): Stamp, place: Place, seen: &Sighting) -> Self {
        let since = seen.header.from.unwrap_or(seen.at);
        Self { incarnation, generation, place, revision: seen.revision, queued_at: seen.at, since }
    }

    pub fn stamp(&self) -> Stamp {
        (self.incarnation, self.generation)
    }

    pub fn moved_to(self, place: Place, seen: &Sighting) -> Moved {
        let stays = (place == self.place).then_some(self.since);
        let since = seen.header.from.or(stays).unwrap_or(seen.at);
        Moved { row: Self { place, since, ..self }, until: seen.header.until }
    }
}

/// A row after a write of its state, and the end of its lease.
#[derive(Clone, Copy)]
pub struct Moved {
    pub row: Row,
    pub until: Option<Time>,
}

/// Orders the tasks of one place.
pub type Position = (Time, Hash);

pub struct Shelves {
    pub subject: Box<str>,
    // A tree, because a hash table would need three times its size while it grows.
    rows: BTreeMap<Hash, Row>,
    places: [BTreeSet<Position>; Place::ALL.len()],
    leases: BTreeMap<Hash, Time>,
    /// By the time of their submission: the last revision among them, and how many are in each place.
    folded: BTreeMap<u64, (u64, [u64; Place::ALL.len()])>,
    /// No row has a lower revision.
    oldest: u64,
}

impl Shelves {
    pub fn new(subject: &str) -> Self {
        let (rows, places, leases, folded) = Default::default();
        Self { subject: subject.into(), rows, places, leases, folded, oldest: u64::MAX }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.folded.is_empty()
    }

    pub fn get(&self, hash: &Hash) -> Option<Row> {
        self.rows.get(hash).copied()
    }

    pub fn take(&mut self, hash: &Hash) -> Option<Row> {
        let row = self.rows.remove(hash)?;
        self.places[row.place as usize].remove(&(row.since, *hash));
        self.leases.remove(hash);
        Some(row)
    }

    pub fn put(&mut self, hash: Hash, Moved { row, until }: Moved) {
        self.places[row.place as usize].insert((row.since, hash));
        self.leases.extend(until.map(|until| (hash, until)));
        self.rows.insert(hash, row);
        self.oldest = self.oldest.min(row.revision);
    }

    /// Keeps only a count of the task, if it has ended.
    pub fn fold(&mut self, hash: &Hash, grain: Duration) -> bool {
        let Some(row) = self.get(hash).filter(|row| row.place.state().is_final()) else {
            return false;
        };
        self.take(hash);
        let lot = row.queued_at.0 / (grain.as_micros() as u64).max(1);
        let (last, counts) = self.folded.entry(lot).or_default();
        *last = row.revision.max(*last);
        counts[row.place as usize] += 1;
        true
    }

    /// Removes all that lies before this revision, and says where each row stood.
    pub fn sweep(&mut self, first: u64) -> Vec<Place> {
        self.folded.retain(|_, (last, _)| *last >= first);
        if self.oldest >= first {
            return Vec::new();
        }
        let gone = self.rows.iter().filter(|(_, row)| row.revision < first);
        let gone: Vec<_> = gone.map(|(hash, _)| *hash).collect();
        let places = gone.iter().filter_map(|hash| Some(self.take(hash)?.place)).collect();
        self.oldest = self.rows.values().map(|row| row.revision).min().unwrap_or(u64::MAX);
        places
    }

    pub fn count(&self, place: Place) -> u64 {
        let folded: u64 = self.folded.values().map(|(_, counts)| counts[place as usize]).sum();
        self.places[place as usize].len() as u64 + folded
    }

    /// The queued tasks that may not run yet.
    pub fn delayed(&self, now: Time) -> u64 {
        let later = (Bound::Excluded((now, [u8::MAX; _])), Bound::Unbounded);
        self.places[Place::Queued as usize].range(later).count() as u64
    }

    /// Since when the first of the queued tasks could have run.
    pub fn ready_since(&self, now: Time) -> Option<Time> {
        self.places[Place::Queued as usize].first().map(|(since, _)| *since).filter(|it| *it <= now)
    }

    /// The running tasks whose leases ran out before this time.
    pub fn lapsed(&self, time: Time) -> u64 {
        self.leases.values().filter(|until| **until < time).count() as u64
    }

    /// Oldest first, without either end.
    pub fn within(
        &self,
        place: Place,
        start: Option<Position>,
        end: Option<Position>,
    ) -> impl DoubleEndedIterator<Item = Position> {
        let [start, end] = [start, end].map(|it| it.map_or(Bound::Unbounded, Bound::Excluded));
        self.places[place as usize].range((start, end)).copied()
    }

    /// The tasks whose hashes lie between these two, and where they stand.
    pub fn between(&self, (low, high): (Hash, Hash)) -> impl Iterator<Item = (Place, Position)> {
        self.rows.range(low..=high).map(|(hash, row)| (row.place, (row.since, *hash)))
    }

    pub fn id(&self, hash: &Hash) -> TaskId {
        TaskId::of_hash(&self.subject, hash)
    }
}
