//! A pull consumer: its open pulls, and the deliveries that await an ack.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;
use serde_json::{Value, json};

use crate::Micros;
use crate::message::Message;
use crate::stream::{Log, PRESENT, Record};

#[derive(Clone, Debug)]
pub(crate) struct Consumer {
    pub config: Value,
    /// What its ack subjects begin with.
    ack_prefix: String,
    filter: String,
    /// `None` if it wants no acks.
    ack_wait: Option<Micros>,
    /// The revision up to which it has gone through the stream.
    cursor: u64,
    deliveries: u64,
    /// By revision.
    pending: BTreeMap<u64, Pending>,
    /// The acked revisions, with when they were acked.
    acked: Vec<(Micros, u64)>,
    pulls: VecDeque<Pull>,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    due: Micros,
    count: u64,
}

#[derive(Clone, Debug)]
struct Pull {
    inbox: String,
    wanted: u64,
    has_had_some: bool,
    /// `None` if it takes only what is there.
    ends_at: Option<Micros>,
}

/// Messages for subscribers, each with the subject by which it is routed.
pub(crate) type Outgoing = Vec<(String, Message)>;

impl Consumer {
    pub fn new(stream: &str, name: &str, config: Value) -> Self {
        let wait = config["ack_wait"].as_u64().unwrap_or(30_000_000_000) / 1000;
        let (pending, acked, pulls) = Default::default();
        Self {
            ack_prefix: format!("$JS.ACK.{stream}.{name}"),
            filter: config["filter_subject"].as_str().unwrap_or(">").to_owned(),
            ack_wait: (config["ack_policy"] != "none").then_some(wait),
            cursor: config["opt_start_seq"].as_u64().unwrap_or(1).saturating_sub(1),
            deliveries: 0,
            config,
            pending,
            acked,
            pulls,
        }
    }

    pub fn info(&self) -> Value {
        let floor = self.pending.keys().next().map_or(self.cursor, |first| first - 1);
        json!({
            "config": self.config,
            "delivered": { "stream_seq": self.cursor },
            "ack_floor": { "stream_seq": floor },
            "num_ack_pending": self.pending.len(),
        })
    }

    pub fn pull(&mut self, inbox: String, request: &[u8], now: Micros) {
        let request: Value = serde_json::from_slice(request).expect("a pull in JSON");
        let ends_at = match request["expires"].as_u64() {
            Some(nanos) => Some(now + nanos / 1000),
            None if request["no_wait"] == true => None,
            None => Some(Micros::MAX),
        };
        let wanted = request["batch"].as_u64().unwrap_or(1);
        self.pulls.push_back(Pull { inbox, wanted, has_had_some: false, ends_at });
    }

    /// Applies an ack or a NAK, whichever delivery of the revision it answers. True if that has
    /// removed the revision for good.
    pub fn answer(&mut self, revision: u64, body: &[u8], now: Micros) -> bool {
        let Some(pending) = self.pending.get_mut(&revision) else { return false };
        if let Some(options) = body.strip_prefix(b"-NAK") {
            let options: Value = serde_json::from_slice(options).unwrap_or_default();
            pending.due = now + options["delay"].as_u64().unwrap_or(0) / 1000;
            return false;
        }
        assert!(matches!(body, b"" | b"+ACK" | b"+TERM"), "the model has no ack {body:?}");
        self.pending.remove(&revision);
        self.acked.push((now, revision));
        true
    }

    /// Has all that is pending, and all that was acked since `time`, come again.
    pub fn forget(&mut self, time: Micros, now: Micros) {
        let kept = self.acked.partition_point(|(acked_at, _)| *acked_at < time);
        for (_, revision) in self.acked.drain(kept..) {
            self.pending.insert(revision, Pending { due: now, count: 0 });
        }
        self.pending.values_mut().for_each(|pending| pending.due = now);
    }

    /// Ends every open pull, with a 409 of this description or else with no word.
    pub fn drop_pulls(&mut self, why: Option<&'static str>, out: &mut Outgoing) {
        for Pull { inbox, .. } in self.pulls.drain(..) {
            out.extend(why.map(|why| (inbox.clone(), Message::status(&inbox, 409, why))));
        }
    }

    pub fn next_timer(&self) -> Option<Micros> {
        let first_end = self.pulls.iter().filter_map(|pull| pull.ends_at).min()?;
        Some(self.pending.values().map(|pending| pending.due).fold(first_end, Micros::min))
    }

    /// Fills the open pulls in turn, redeliveries first, and ends those whose time is up.
    pub fn serve(
        &mut self,
        log: &Log,
        now: Micros,
        has_interest: impl Fn(&str) -> bool,
        out: &mut Outgoing,
    ) {
        while !self.pulls.is_empty()
            && let Some((record, count)) = self.next(log, now)
        {
            self.pulls.retain(|pull| has_interest(&pull.inbox));
            let Some(mut pull) = self.pulls.pop_front() else { break };
            out.push((pull.inbox.clone(), self.deliver(log, record, count, now)));
            (pull.wanted, pull.has_had_some) = (pull.wanted - 1, true);
            self.pulls.extend((pull.wanted > 0).then_some(pull));
        }
        self.pulls.retain(|Pull { inbox, wanted, has_had_some, ends_at }| {
            let end = match ends_at {
                Some(time) if now < *time => return true,
                None if !has_had_some => Message::status(inbox, 404, "No Messages"),
                _ => Message::status(inbox, 408, "Request Timeout")
                    .with("Nats-Pending-Messages", wanted)
                    .with("Nats-Pending-Bytes", 0),
            };
            out.push((inbox.clone(), end));
            false
        });
    }

    /// The next record to deliver, and how often it will then have been.
    fn next<'a>(&mut self, log: &'a Log, now: Micros) -> Option<(&'a Record, u64)> {
        self.pending.retain(|revision, _| log.get(*revision).is_some());
        let due = self.pending.iter().filter(|(_, pending)| pending.due <= now);
        if let Some((revision, pending)) = due.min_by_key(|(_, pending)| pending.due) {
            return Some((log.get(*revision)?, pending.count + 1));
        }
        let fresh = log.after(self.cursor, &self.filter, PRESENT).next().map(|it| it.revision);
        if fresh.is_none() {
            self.cursor = self.cursor.max(log.last_revision(PRESENT));
        }
        Some((log.get(fresh?)?, 1))
    }

    fn deliver(&mut self, log: &Log, record: &Record, count: u64, now: Micros) -> Message {
        let (revision, mut message) = (record.revision, record.message.clone());
        (self.cursor, self.deliveries) = (self.cursor.max(revision), self.deliveries + 1);
        if let Some(wait) = self.ack_wait {
            self.pending.insert(revision, Pending { due: now + wait, count });
        }
        let left = log.after(self.cursor, &self.filter, PRESENT).count();
        let Self { ack_prefix, deliveries, .. } = self;
        let nanos = record.stamp * 1000;
        message.reply =
            Some(format!("{ack_prefix}.{count}.{revision}.{deliveries}.{nanos}.{left}"));
        if self.config["headers_only"] == true {
            let size = std::mem::replace(&mut message.payload, Bytes::new()).len();
            message = message.with("Nats-Msg-Size", size);
        }
        message
    }
}
