//! A stream: its records, also as they were at any earlier time.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::Micros;
use crate::batch::Batch;
use crate::consumer::{Consumer, Outgoing};
use crate::message::{Message, matches};

/// A stored message.
#[derive(Clone, Debug)]
pub struct Record {
    /// Its sequence in the stream.
    pub revision: u64,
    /// Its subject, headers and body.
    pub message: Message,
    /// Its timestamp, by the leader's clock.
    pub stamp: Micros,
    stored_at: Micros,
    removed_at: Micros,
}

impl Record {
    fn was_there(&self, time: Micros) -> bool {
        (self.stored_at..self.removed_at).contains(&time)
    }
}

/// A stream and its consumers.
#[derive(Clone, Debug)]
pub struct Stream {
    pub(crate) config: Value,
    pub(crate) log: Log,
    pub(crate) consumers: BTreeMap<String, Consumer>,
    pub(crate) batches: BTreeMap<String, Batch>,
    pub(crate) subjects: Vec<String>,
    /// Zero for none.
    max_age: Micros,
    /// How many of the first records the retention has passed.
    aged: usize,
}

/// Every record that a stream has ever had.
#[derive(Clone, Debug, Default)]
pub(crate) struct Log {
    /// The revision before the first record's.
    base: u64,
    records: Vec<Record>,
    by_subject: BTreeMap<String, Vec<u64>>,
}

/// Reads as of this time show the present.
pub(crate) const PRESENT: Micros = Micros::MAX - 1;

impl Stream {
    pub(crate) fn new(config: Value) -> Self {
        let base = config["first_seq"].as_u64().unwrap_or(1).saturating_sub(1);
        let (consumers, batches, subjects, max_age, aged) = Default::default();
        let log = Log { base, ..Log::default() };
        let mut stream =
            Self { config: Value::Null, log, consumers, batches, subjects, max_age, aged };
        stream.configure(config);
        stream
    }

    pub(crate) fn configure(&mut self, config: Value) {
        assert!(config["max_msgs_per_subject"].as_i64() <= Some(1), "the model keeps no history");
        assert!(config["allow_direct"] != true, "the model has no direct gets");
        assert!(config["discard"] == "new", "the model evicts nothing to make room");
        let subjects = config["subjects"].as_array().into_iter().flatten();
        self.subjects = subjects.filter_map(Value::as_str).map(str::to_owned).collect();
        self.max_age = config["max_age"].as_u64().unwrap_or(0) / 1000;
        self.config = config;
    }

    /// Its settings.
    pub fn config(&self) -> &Value {
        &self.config
    }

    /// The records that it holds, oldest first.
    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.log.after(0, ">", PRESENT)
    }

    /// The revision of its last write.
    pub fn last_revision(&self) -> u64 {
        self.log.last_revision(PRESENT)
    }

    pub(crate) fn is_replicated(&self) -> bool {
        self.config["num_replicas"].as_u64() > Some(1)
    }

    /// Ends every consumer, and tells those who pull from it.
    pub(crate) fn delete_consumers(&mut self, out: &mut Outgoing) {
        for mut consumer in std::mem::take(&mut self.consumers).into_values() {
            consumer.drop_pulls(Some("Consumer Deleted"), out);
        }
    }

    /// Removes what matches `filter`, and returns it.
    pub(crate) fn purge(&mut self, filter: &str, now: Micros) -> Vec<Record> {
        let found: Vec<_> = self.log.after(0, filter, PRESENT).cloned().collect();
        for record in &found {
            self.log.remove(record.revision, now);
        }
        found
    }

    /// When the retention next removes a record.
    pub(crate) fn next_expiry(&self) -> Option<Micros> {
        let oldest = self.log.records.get(self.aged).filter(|_| self.max_age > 0)?;
        Some(oldest.stored_at + self.max_age)
    }

    /// Applies the retention, and returns what it has removed.
    pub(crate) fn expire(&mut self, now: Micros) -> Vec<Record> {
        let mut removed = Vec::new();
        while self.next_expiry().is_some_and(|time| time <= now) {
            self.aged += 1;
            removed.extend(self.log.remove(self.log.base + self.aged as u64, now).cloned());
        }
        removed
    }
}

impl Log {
    fn index(&self, revision: u64) -> usize {
        revision.saturating_sub(self.base + 1) as usize
    }

    pub fn append(&mut self, message: Message, now: Micros, stamp: Micros) -> &Record {
        let revision = self.base + self.records.len() as u64 + 1;
        self.by_subject.entry(message.subject.clone()).or_default().push(revision);
        let (stored_at, removed_at) = (now, Micros::MAX);
        self.records.push(Record { revision, message, stamp, stored_at, removed_at });
        &self.records[self.records.len() - 1]
    }

    /// `None` if it was gone already.
    pub fn remove(&mut self, revision: u64, now: Micros) -> Option<&Record> {
        let index = self.index(revision);
        let record = self.records.get_mut(index).filter(|record| record.was_there(PRESENT))?;
        record.removed_at = now;
        Some(record)
    }

    pub fn get(&self, revision: u64) -> Option<&Record> {
        let record = self.records.get(self.index(revision))?;
        (record.revision == revision && record.was_there(PRESENT)).then_some(record)
    }

    /// What a literal subject held at `time`, newest first.
    pub fn under(&self, subject: &str, time: Micros) -> impl Iterator<Item = &Record> {
        let revisions = self.by_subject.get(subject).into_iter().flatten().rev();
        let records = revisions.map(|revision| &self.records[self.index(*revision)]);
        records.filter(move |record| record.was_there(time))
    }

    /// The latest of what matched `filter` at `time`.
    pub fn last(&self, filter: &str, time: Micros) -> Option<&Record> {
        if !filter.contains(['*', '>']) {
            return self.under(filter, time).next();
        }
        self.records.iter().rfind(|it| it.was_there(time) && matches(filter, &it.message.subject))
    }

    /// What matched `filter` at `time`, from after a revision.
    pub fn after<'a>(
        &'a self,
        revision: u64,
        filter: &'a str,
        time: Micros,
    ) -> impl Iterator<Item = &'a Record> {
        let later = self.records.get(self.index(revision + 1)..).unwrap_or_default();
        later.iter().filter(move |it| it.was_there(time) && matches(filter, &it.message.subject))
    }

    pub fn last_revision(&self, time: Micros) -> u64 {
        self.base + self.records.partition_point(|record| record.stored_at <= time) as u64
    }
}
