//! Which workers are alive. Each says so every few seconds, in the header of an empty record.
//!
//! This is for people to read. No task's fate depends on it.

use std::collections::HashMap;
use std::time::Duration;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};

use crate::protocol::id::Frames;
use crate::protocol::name;
use crate::protocol::subject::{self, Pattern};
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

/// In the first work bucket.
pub const WORKER_PREFIX: &str = "worker.";
pub const WORKER_HEADER: &str = "Fencepost-Worker";
pub const BEAT: Duration = Duration::from_secs(5);
/// How long after its last beat a worker still counts.
pub const PRESENCE: Duration = Duration::from_secs(15);
const WORKERS_MAX: usize = 20_000;

/// A worker that has lately said that it takes tasks.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct LiveWorker {
    /// What it serves, which may have wildcards.
    pub subject: String,
    /// Workers name themselves.
    pub name: String,
    /// How many tasks it runs at once. `None` for one that claims them one by one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slots: Option<u64>,
}

impl LiveWorker {
    /// Whether it takes the tasks on this subject.
    #[doc(hidden)]
    pub fn serves(&self, subject: &str) -> bool {
        let reserved = |text| (subject::is_groups(text), subject::is_internal(text));
        reserved(subject) == reserved(&self.subject) && subject::matches(&self.subject, subject)
    }

    /// `client` keeps apart two processes that use one name.
    pub(crate) fn key(&self, client: Nonce) -> String {
        let mut hash = Frames::default();
        hash.push(client.0.to_be_bytes()).push(&self.subject).push(&self.name);
        format!("{WORKER_PREFIX}{}", HEXLOWER.encode(&hash.digest()[..12]))
    }

    /// `<until> <slots> <pattern> <name>`
    pub(crate) fn header(&self, until: Time) -> String {
        let name = name::token("", &self.name).unwrap_or_else(|_| "unnamed".to_owned());
        format!("{} {} {} {name}", until.0, self.slots.unwrap_or(0), self.subject)
    }

    fn parse(header: &str) -> Option<(Time, Self)> {
        let mut words = header.split(' ');
        let (until, slots): (u64, u64) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        let subject = Pattern::parse(words.next()?).ok()?.as_str().to_owned();
        let (name, slots) = (name::name(words.next()?)?, (slots > 0).then_some(slots));
        Some((Time(until), Self { subject, name, slots }))
    }
}

#[derive(Default)]
pub struct Roster(HashMap<String, (Time, LiveWorker)>);

impl Roster {
    /// `at` is when the broker stored the record, which bounds how long it can count.
    pub fn note(&mut self, key: &str, header: Option<&str>, at: Time, now: Time) {
        self.0.remove(key);
        let said = header.and_then(LiveWorker::parse);
        let said = said.map(|(until, worker)| (until.min(at + PRESENCE), worker));
        if let Some(said) = said.filter(|(until, _)| now < *until && self.0.len() < WORKERS_MAX) {
            self.0.insert(key.to_owned(), said);
        }
    }

    /// By subject and name.
    pub fn live(&mut self, now: Time) -> Vec<LiveWorker> {
        self.sweep(now);
        let mut live: Vec<_> = self.0.values().map(|(_, worker)| worker.clone()).collect();
        live.sort();
        live
    }

    pub fn sweep(&mut self, now: Time) {
        self.0.retain(|_, (until, _)| now < *until);
    }
}
