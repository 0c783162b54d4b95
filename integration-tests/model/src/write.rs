//! Publishing to a stream: the conditions of a write, and what it replaces.

use crate::broker::{Broker, Connection, Event, Fault};
use crate::message::{Message, Refusal};
use crate::stream::{PRESENT, Stream};

const EXPECTED: &str = "Nats-Expected-Last-Subject-Sequence";
const EXPECTED_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence-Subject";
const MODELLED: [&str; 6] = [
    EXPECTED,
    EXPECTED_SUBJECT,
    "Nats-Rollup",
    "Nats-Batch-Id",
    "Nats-Batch-Sequence",
    "Nats-Batch-Commit",
];

impl Stream {
    /// Judges a write by the stream as it was at `time`, after the `earlier` ones of its batch.
    fn check(&self, write: &Message, earlier: &[Message], time: u64) -> Result<(), Refusal> {
        for (name, _) in write.headers.iter().filter(|(name, _)| name.starts_with("Nats-")) {
            assert!(MODELLED.contains(&name.as_str()), "the model has no header {name}");
        }
        if write.header("Nats-Rollup").is_some() && self.config["allow_rollup_hdrs"] != true {
            return Err(Refusal::NO_ROLLUP);
        }
        let Some(expected) = write.header(EXPECTED).filter(|text| !text.is_empty()) else {
            return Ok(());
        };
        let subject = write.header(EXPECTED_SUBJECT).unwrap_or(&write.subject);
        // It overlooks writes in flight, which matters unless it only proves a read.
        let is_atomic = !subject.contains(['*', '>']);
        assert!(is_atomic || write.payload.is_empty(), "a condition on a wildcard is not atomic");
        if earlier.iter().any(|other| other.subject == subject) {
            return Err(Refusal::IN_FLIGHT);
        }
        let actual = self.log.last(subject, time).map_or(0, |record| record.revision);
        if expected.parse() == Ok(actual) { Ok(()) } else { Err(Refusal::WRONG_REVISION) }
    }
}

impl Broker {
    /// Returns the body of the answer, if there is one.
    pub(crate) fn write(
        &mut self,
        name: &str,
        by: Connection,
        write: &Message,
        fault: Fault,
    ) -> Option<String> {
        let refuse = |refusal: Refusal| Some(refusal.to_json().to_string());
        let (now, stream) = (self.now, self.streams.get_mut(name)?);
        let batch = write.header("Nats-Batch-Id");
        let writes = match batch.map(|id| stream.stage(id, write, now)) {
            None => vec![write.clone()],
            Some(Ok(Some(members))) => members,
            Some(Ok(None)) => return Some(String::new()),
            Some(Err(refusal)) => return refuse(refusal),
        };
        let check = |time| {
            (0..writes.len()).try_for_each(|at| stream.check(&writes[at], &writes[..at], time))
        };
        let checked = match fault {
            Fault::NoLeader => Err(Refusal::NO_LEADER),
            Fault::InFlight if stream.is_replicated() => Err(Refusal::IN_FLIGHT),
            // It can refuse, but what it accepts is never committed.
            Fault::ExLeader(time) if stream.is_replicated() => Err(check(time).err()?),
            Fault::Full => check(PRESENT).and(Err(Refusal::FULL)),
            _ => check(PRESENT),
        };
        if let Err(refusal) = checked {
            return refuse(refusal);
        }
        let count = writes.len();
        let last = writes.into_iter().map(|write| self.store(name, by, write)).last()?;
        let batch = batch.map(|id| format!(r#","batch":"{id}","count":{count}"#));
        Some(format!(r#"{{"stream":"{name}","seq":{last}{}}}"#, batch.unwrap_or_default()))
    }

    /// Stores a message with no check, and returns its revision.
    ///
    /// # Panics
    ///
    /// If there is no such stream.
    pub fn store(&mut self, name: &str, by: Connection, mut message: Message) -> u64 {
        let (now, stamp) = (self.now, self.clock());
        let stream = self.streams.get_mut(name).expect("the stream exists");
        if stream.config["max_msgs_per_subject"] == 1 || message.header("Nats-Rollup").is_some() {
            let old = stream.log.under(&message.subject, PRESENT).map(|record| record.revision);
            for revision in old.collect::<Vec<_>>() {
                stream.log.remove(revision, now);
            }
        }
        message.reply = None;
        let record = stream.log.append(message, now, stamp).clone();
        let (revision, route) = (record.revision, &stream.config["republish"]);
        if let Some((from, to)) = route["src"].as_str().zip(route["dest"].as_str()) {
            let key = &record.message.subject[from.len() - 1..];
            let copy = Message { subject: to.replace('>', key), ..record.message.clone() };
            self.route(&copy.subject.clone(), copy.with("Nats-Sequence", revision));
        }
        self.journal.push(Event::Stored { by, record });
        revision
    }
}
