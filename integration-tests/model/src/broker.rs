//! The broker: routes messages, keeps the time, and suffers the faults that it is given.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::consumer::{Consumer, Outgoing};
use crate::message::{Message, matches};
use crate::stream::{Record, Stream};
use crate::{MAX_PAYLOAD, Micros};

/// Names a client's connection. The driver picks the numbers.
pub type Connection = u32;

/// What goes wrong with one request. Losing, delaying and repeating it is up to the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Fault {
    /// Nothing.
    #[default]
    None,
    /// No server listens for it.
    NoResponders,
    /// A request under `$JS.API` is refused with 10008, and no server listens for a write.
    NoLeader,
    /// A conditional write to a replicated stream is refused with 10164, whatever the revision.
    InFlight,
    /// A write is refused with 10077.
    Full,
    /// On a replicated stream it reaches a leader that was cut off at this time. That one reads,
    /// and refuses writes, by what it had then. It stores and delivers nothing.
    ExLeader(Micros),
}

/// A change in what the broker holds.
#[derive(Clone, Debug)]
pub enum Event {
    /// A write was stored.
    Stored {
        /// Who sent it.
        by: Connection,
        /// What was stored.
        record: Record,
    },
    /// The retention or a purge removed a record.
    Removed(Record),
    /// An ack took a record out of a queue for good.
    Acked(Record),
}

#[derive(Clone, Debug)]
struct Subscription {
    filter: String,
    group: Option<String>,
}

/// A whole cluster, as its clients see it.
#[derive(Clone, Debug, Default)]
pub struct Broker {
    /// How many microseconds the leader's clock is ahead.
    pub skew: i64,
    pub(crate) now: Micros,
    pub(crate) streams: BTreeMap<String, Stream>,
    pub(crate) journal: Vec<Event>,
    pub(crate) unrouted: Outgoing,
    subscriptions: BTreeMap<(Connection, u64), Subscription>,
    outbox: Vec<(Connection, u64, Message)>,
}

impl Broker {
    /// An empty broker at this time.
    pub fn new(now: Micros) -> Self {
        Self { now, ..Self::default() }
    }

    /// The time by the leader's clock.
    pub fn clock(&self) -> Micros {
        self.now.saturating_add_signed(self.skew)
    }

    /// Its streams, by name.
    pub fn streams(&self) -> &BTreeMap<String, Stream> {
        &self.streams
    }

    /// Of a `group`, one subscription gets each message.
    pub fn subscribe(&mut self, by: Connection, id: u64, filter: String, group: Option<String>) {
        self.subscriptions.insert((by, id), Subscription { filter, group });
    }

    /// Ends a subscription.
    pub fn unsubscribe(&mut self, by: Connection, id: u64) {
        self.subscriptions.remove(&(by, id));
    }

    /// Ends all of a connection's subscriptions.
    pub fn disconnect(&mut self, connection: Connection) {
        self.subscriptions.retain(|(by, _), _| *by != connection);
    }

    /// Takes a client's message.
    ///
    /// # Panics
    ///
    /// If its [size](Message::size) is over [`MAX_PAYLOAD`]. A client's library refuses to send that.
    pub fn publish(&mut self, by: Connection, message: Message, fault: Fault) {
        assert!(message.size() <= MAX_PAYLOAD, "a message to {} is too large", message.subject);
        let reply = message.reply.clone();
        match self.jetstream(by, &message, fault) {
            Heard::No => {
                let subject = message.subject.clone();
                let heard = self.route(&subject, message);
                if let Some(reply) = reply.filter(|_| !heard) {
                    self.route(
                        &reply,
                        Message::status(&reply, 503, "").with("Nats-Subject", subject),
                    );
                }
            }
            Heard::Yes(answer) => {
                if let Some((subject, body)) = reply.zip(answer) {
                    let (to, payload) = (subject.clone(), body.into());
                    self.route(&to, Message { subject, payload, ..Message::default() });
                }
            }
        }
        self.advance(self.now);
    }

    fn jetstream(&mut self, by: Connection, message: &Message, fault: Fault) -> Heard {
        let (subject, now) = (message.subject.as_str(), self.now);
        let reaches_consumers = !matches!(fault, Fault::NoLeader | Fault::ExLeader(_));
        if fault == Fault::NoResponders && subject.starts_with('$') {
            Heard::No
        } else if let Some(names) = subject.strip_prefix("$JS.API.CONSUMER.MSG.NEXT.") {
            let Some((consumer, log)) = self.consumer(names) else { return Heard::No };
            if let Some(inbox) = message.reply.clone().filter(|_| reaches_consumers) {
                let refusal = consumer.pull(log, inbox, &message.payload, now);
                self.unrouted.extend(refusal.map(|status| (status.subject.clone(), status)));
            }
            Heard::Yes(None)
        } else if let Some(rest) = subject.strip_prefix("$JS.ACK.") {
            let mut numbers = rest.split('.').skip(3).map_while(|token| token.parse().ok());
            let numbers = numbers.next().zip(numbers.next());
            let Some(((consumer, log), (revision, delivery))) = self.consumer(rest).zip(numbers)
            else {
                return Heard::No;
            };
            if reaches_consumers && consumer.answer(log, revision, delivery, &message.payload, now)
            {
                let acked = log.get(revision).cloned();
                self.journal.extend(acked.map(Event::Acked));
            }
            Heard::Yes(reaches_consumers.then(String::new))
        } else if let Some(endpoint) = subject.strip_prefix("$JS.API.") {
            Heard::Yes(Some(self.api(endpoint, &message.payload, fault)))
        } else if fault == Fault::NoLeader {
            Heard::No
        } else {
            let takes = |stream: &Stream| stream.subjects.iter().any(|it| matches(it, subject));
            match self.streams.iter().find(|(_, stream)| takes(stream)) {
                Some((name, _)) => Heard::Yes(self.write(&name.clone(), by, message, fault)),
                None => Heard::No,
            }
        }
    }

    /// The consumer that the first two tokens name, and its stream's records.
    fn consumer(&mut self, names: &str) -> Option<(&mut Consumer, &crate::stream::Log)> {
        let mut names = names.split('.');
        let stream = self.streams.get_mut(names.next()?)?;
        Some((stream.consumers.get_mut(names.next()?)?, &stream.log))
    }

    pub(crate) fn has_interest(&self, subject: &str) -> bool {
        self.subscriptions.values().any(|it| matches(&it.filter, subject))
    }

    /// Hands a message to the subscribers of `subject`. False if there are none.
    pub(crate) fn route(&mut self, subject: &str, message: Message) -> bool {
        let (before, mut groups) = (self.outbox.len(), Vec::new());
        for (&(connection, id), Subscription { filter, group }) in &self.subscriptions {
            if matches(filter, subject) && !(group.is_some() && groups.contains(&group)) {
                groups.push(group);
                self.outbox.push((connection, id, message.clone()));
            }
        }
        self.outbox.len() > before
    }

    /// When something next happens by itself, if ever.
    pub fn next_timer(&self) -> Option<Micros> {
        let of_consumers = self.streams.values().flat_map(|stream| stream.consumers.values());
        let expiries = self.streams.values().filter_map(Stream::next_expiry);
        of_consumers.filter_map(Consumer::next_timer).chain(expiries).min()
    }

    /// Moves the time on, and does all that is due.
    pub fn advance(&mut self, now: Micros) {
        self.now = now;
        let subscriptions = &self.subscriptions;
        let has_interest =
            |inbox: &str| subscriptions.values().any(|it| matches(&it.filter, inbox));
        for stream in self.streams.values_mut() {
            self.journal.extend(stream.expire(now).into_iter().map(Event::Removed));
            if stream.consumers.values().any(|consumer| consumer.is_abandoned(now)) {
                stream.consumers.retain(|_, consumer| !consumer.is_abandoned(now));
            }
            for consumer in stream.consumers.values_mut() {
                consumer.serve(&stream.log, now, has_interest, &mut self.unrouted);
            }
        }
        for (subject, message) in std::mem::take(&mut self.unrouted) {
            self.route(&subject, message);
        }
    }

    /// Takes the messages for clients, each with its connection and its subscription's id.
    pub fn take_messages(&mut self) -> Vec<(Connection, u64, Message)> {
        std::mem::take(&mut self.outbox)
    }

    /// Takes what has happened since the last call.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.journal)
    }

    /// A new leader knows of no open pull or batch. The old one tells the pullers if it `can_speak`.
    pub fn change_leader(&mut self, can_speak: bool) {
        for stream in self.streams.values_mut() {
            stream.batches.clear();
            for consumer in stream.consumers.values_mut() {
                consumer.drop_pulls(can_speak.then_some("Leadership Change"), &mut self.unrouted);
            }
        }
    }

    /// The consumers lose their timers, and the acks since `time`, as after a `kill -9`.
    pub fn forget_acks(&mut self, time: Micros) {
        for consumer in self.streams.values_mut().flat_map(|it| it.consumers.values_mut()) {
            consumer.forget(time, self.now);
        }
    }

    /// Deletes every consumer.
    pub fn delete_consumers(&mut self) {
        for stream in self.streams.values_mut() {
            stream.delete_consumers(&mut self.unrouted);
        }
    }

    /// Puts an empty stream with these settings in the place of any of that name.
    pub fn recreate(&mut self, name: &str, config: Value) {
        self.delete_stream(name);
        self.streams.insert(name.to_owned(), Stream::new(config));
    }

    pub(crate) fn delete_stream(&mut self, name: &str) {
        if let Some(mut stream) = self.streams.remove(name) {
            stream.delete_consumers(&mut self.unrouted);
        }
    }
}

/// Whether JetStream listens for a message, and then the body of its answer, if it gives one.
enum Heard {
    No,
    Yes(Option<String>),
}
