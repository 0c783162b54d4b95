//! When each schedule next needs a keeper.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use crate::protocol::time::Time;

/// The most schedules that are not paused, and that a keeper follows.
pub const SCHEDULES_MAX: usize = 100_000;

/// What one revision of a schedule's record asks for.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    /// Zero if the key is absent.
    pub revision: u64,
    pub due: Option<Time>,
}

#[derive(Debug, Default)]
pub struct Agenda {
    /// Has those that are being fired too, which `order` lacks.
    known: HashMap<Arc<str>, Reading>,
    order: BTreeSet<(Time, Arc<str>)>,
}

impl Agenda {
    /// Takes in a write. False if there is no room for one more schedule.
    pub fn note(&mut self, key: &str, reading: Reading) -> bool {
        let Some((key, known)) = self.known.get_key_value(key) else {
            let has_room = self.known.len() < SCHEDULES_MAX;
            if has_room {
                self.put(key.into(), reading);
            }
            return has_room || reading.due.is_none();
        };
        let (key, known) = (key.clone(), *known);
        if reading.revision > known.revision {
            match known.due.is_some_and(|due| self.order.remove(&(due, key.clone()))) {
                true => self.put(key, reading),
                false => _ = self.known.insert(key, reading),
            }
        }
        true
    }

    pub fn next_due(&self) -> Option<Time> {
        self.order.first().map(|(due, _)| *due)
    }

    /// A schedule that is due. It is not given out again until it is handed back.
    pub fn take(&mut self, now: Time) -> Option<Arc<str>> {
        self.next_due().filter(|due| *due <= now)?;
        self.order.pop_first().map(|(_, key)| key)
    }

    /// Hands back a schedule with what its firing left, unless a later write is known.
    pub fn done(&mut self, key: Arc<str>, left: Reading) {
        let is_later = |known: &Reading| left.revision > 0 && known.revision > left.revision;
        let reading = self.known.get(&key).copied().filter(is_later).unwrap_or(left);
        self.put(key, reading);
    }

    /// Hands back a schedule whose firing failed.
    pub fn retry(&mut self, key: Arc<str>, at: Time) {
        let revision = self.known.get(&key).map_or(0, |known| known.revision);
        self.put(key, Reading { revision, due: Some(at) });
    }

    fn put(&mut self, key: Arc<str>, reading: Reading) {
        match reading.due {
            Some(due) => {
                self.order.insert((due, key.clone()));
                self.known.insert(key, reading);
            }
            None => _ = self.known.remove(&key),
        }
    }
}
