//! Publishing to a stream: the conditions of a write, and what it replaces.

use crate::broker::{Broker, Connection, Event, Fault};
use crate::message::Message;
use crate::refusal::Refusal;
use crate::rfc3339;
use crate::stream::{PRESENT, Record, Stream};

const EXPECTED: &str = "Nats-Expected-Last-Subject-Sequence";
const EXPECTED_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence-Subject";
const MODELLED: [&str; 7] = [
    EXPECTED,
    EXPECTED_SUBJECT,
    "Nats-Rollup",
    "Nats-Sequence",
    "Nats-Batch-Id",
    "Nats-Batch-Sequence",
    "Nats-Batch-Commit",
];

/// An empty header is as good as none.
fn expectation(write: &Message) -> Option<&str> {
    write.header(EXPECTED).filter(|text| !text.is_empty())
}

impl Stream {
    /// Judges a write by the stream as it was at `time`, after the `earlier` ones of its batch.
    fn check(&self, write: &Message, earlier: &[Message], time: u64) -> Result<(), Refusal> {
        for (name, _) in write.headers.iter().filter(|(name, _)| name.starts_with("Nats-")) {
            assert!(MODELLED.contains(&name.as_str()), "the model has no header {name}");
        }
        if write.header_size() > usize::from(u16::MAX) {
            return Err(Refusal::LONG_HEADERS);
        }
        if write.header("Nats-Rollup").is_some() && self.config["allow_rollup_hdrs"] != true {
            return Err(Refusal::NO_ROLLUP);
        }
        let guard = write.header(EXPECTED_SUBJECT);
        let Some(expected) = expectation(write) else {
            return guard.map_or(Ok(()), |_| Err(Refusal::GUARD_WITHOUT_REVISION));
        };
        let subject = guard.unwrap_or(&write.subject);
        // It overlooks writes in flight, which matters unless it only proves a read.
        let is_atomic = !subject.contains(['*', '>']);
        assert!(is_atomic || write.payload.is_empty(), "a condition on a wildcard is not atomic");
        if earlier.iter().any(|other| other.subject == subject) {
            return Err(Refusal::IN_FLIGHT);
        }
        let actual = self.log.last(subject, time).map_or(0, |record| record.revision);
        if expected.parse() == Ok(actual) {
            Ok(())
        } else {
            Err(Refusal::WRONG_REVISION.naming(actual))
        }
    }

    /// Only a lone write to an unreplicated stream may take the room of the record that it replaces.
    fn check_room(&self, writes: &[Message], is_batch: bool) -> Result<(), Refusal> {
        let Some(limit) = self.config["max_bytes"].as_u64().filter(|limit| *limit > 0) else {
            return Ok(());
        };
        let added: u64 = writes.iter().map(Message::stored_size).sum();
        let held: u64 = self.records().map(|record| record.message.stored_size()).sum();
        let replaces =
            !is_batch && !self.is_replicated() && self.config["max_msgs_per_subject"] == 1;
        let old = self.log.under(&writes[0].subject, PRESENT).next().filter(|_| replaces);
        let fits =
            held + added <= limit || old.is_some_and(|old| added <= old.message.stored_size());
        if fits { Ok(()) } else { Err(Refusal::FULL) }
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
        let refuse = |refusal: Refusal| Some(refusal.of_write(name));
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
        let is_conditional = || writes.iter().any(|write| expectation(write).is_some());
        let checked = match fault {
            Fault::InFlight if stream.is_replicated() && is_conditional() => {
                Err(Refusal::IN_FLIGHT)
            }
            // It can refuse, but what it accepts is never committed.
            Fault::ExLeader(time) if stream.is_replicated() => Err(check(time).err()?),
            Fault::Full => check(PRESENT).and(Err(Refusal::FULL)),
            _ => check(PRESENT).and_then(|()| stream.check_room(&writes, batch.is_some())),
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
        let previous = stream.log.under(&message.subject, PRESENT).next().map(|it| it.revision);
        match (message.header("Nats-Rollup"), previous) {
            (Some("all"), _) => {
                self.journal.extend(stream.purge(">", now).into_iter().map(Event::Removed));
            }
            (Some(_), Some(_)) => _ = stream.purge(&message.subject, now),
            (None, Some(previous)) if stream.config["max_msgs_per_subject"] == 1 => {
                stream.log.remove(previous, now);
            }
            _ => {}
        }
        message.reply = None;
        let record = stream.log.append(message, now, stamp).clone();
        let (revision, route) = (record.revision, &stream.config["republish"]);
        if let Some((from, to)) = route["src"].as_str().zip(route["dest"].as_str()) {
            let subject = to.replace('>', &record.message.subject[from.len() - 1..]);
            self.republish(name, &subject, &record, previous.unwrap_or(0));
        }
        self.journal.push(Event::Stored { by, record });
        revision
    }

    fn republish(&mut self, stream: &str, subject: &str, record: &Record, previous: u64) {
        if self.has_interest(subject) {
            let copy = Message { subject: subject.to_owned(), ..record.message.clone() }
                .with("Nats-Stream", stream)
                .with("Nats-Subject", &record.message.subject)
                .with("Nats-Sequence", record.revision)
                .with("Nats-Time-Stamp", rfc3339(record.stamp))
                .with("Nats-Last-Sequence", previous);
            self.route(subject, copy);
        }
    }
}
