//! Tells the namespace which workers this client has. A lost message only shows a worker late.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::time::Instant;

use super::{Store, nonce};
use crate::protocol::admin::roster::{BEAT, LiveWorker, PRESENCE, WORKER_HEADER};
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

/// More of one client's workers than this are not shown.
const SHOWN_MAX: usize = 2000;

/// A pattern, and a worker's name.
type Who = (String, String);

pub struct Presence {
    client: Nonce,
    workers: Mutex<HashMap<Who, Entry>>,
}

struct Entry {
    users: usize,
    slots: u64,
    /// `None` if a change is yet to be told.
    told_at: Option<Instant>,
}

impl Default for Presence {
    fn default() -> Self {
        Self { client: nonce(), workers: Mutex::default() }
    }
}

impl Presence {
    fn workers(&self) -> MutexGuard<'_, HashMap<Who, Entry>> {
        self.workers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Shows a worker as alive until it is dropped.
pub struct Attendance {
    store: Arc<Store>,
    who: Option<Who>,
    slots: u64,
}

impl Store {
    /// `slots` is zero for a single claim, whose worker is expected back and so stays shown a while.
    pub fn attend(self: &Arc<Self>, pattern: &str, name: &str, slots: u64) -> Attendance {
        let (who, mut workers) = ((pattern.to_owned(), name.to_owned()), self.presence.workers());
        let who = (workers.len() < SHOWN_MAX || workers.contains_key(&who)).then_some(who);
        if let Some(who) = &who {
            let entry =
                workers.entry(who.clone()).or_insert(Entry { users: 0, slots: 0, told_at: None });
            (entry.users, entry.slots) = (entry.users + 1, entry.slots + slots);
            if entry.told_at.is_none() || slots > 0 {
                entry.told_at = Some(Instant::now());
                self.show(who, entry.slots, self.now() + PRESENCE);
            }
        }
        Attendance { store: self.clone(), who, slots }
    }

    /// Repeats what is due. `all` is for a connection that was just made again.
    pub(super) fn beat(self: &Arc<Self>, all: bool) {
        self.presence.workers().retain(|who, entry| {
            let is_due = all || entry.told_at.is_none_or(|time| time.elapsed() >= BEAT);
            if is_due && entry.users > 0 {
                entry.told_at = Some(Instant::now());
                self.show(who, entry.slots, self.now() + PRESENCE);
            }
            !is_due || entry.users > 0
        });
    }

    fn show(self: &Arc<Self>, (subject, name): &Who, slots: u64, until: Time) {
        let worker =
            LiveWorker { subject: subject.clone(), name: name.clone(), slots: Some(slots) };
        let (key, header) = (worker.key(self.presence.client), worker.header(until));
        let bucket = self.partitions[0].clone();
        self.clean_up(async move { bucket.mention(&key, (WORKER_HEADER, header)).await });
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        let (Some(who), mut workers) = (self.who.take(), self.store.presence.workers()) else {
            return;
        };
        let Some(entry) = workers.get_mut(&who) else { return };
        (entry.users, entry.slots) = (entry.users - 1, entry.slots - self.slots);
        if self.slots > 0 {
            entry.told_at = None;
            if entry.users == 0 {
                workers.remove(&who);
                self.store.show(&who, 0, Time(0));
            }
        }
    }
}
