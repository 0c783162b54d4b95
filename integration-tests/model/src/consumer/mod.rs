//! A pull consumer: its open pulls, and the deliveries that await an ack.

mod settings;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use serde_json::{Value, json};

use crate::Micros;
use crate::message::Message;
use crate::stream::{Log, PRESENT, Record};
use settings::Settings;

#[derive(Clone, Debug)]
pub(crate) struct Consumer {
    pub settings: Settings,
    /// What its ack subjects begin with.
    ack_prefix: String,
    /// Revisions that it leaves out, since it began with the last of each subject.
    superseded: BTreeSet<u64>,
    /// The revision up to which it has gone through the stream.
    cursor: u64,
    deliveries: u64,
    /// By revision.
    pending: BTreeMap<u64, Pending>,
    /// The acked revisions, each between when it was acked and what it was until then.
    acked: Vec<(Micros, u64, Pending)>,
    pulls: VecDeque<Pull>,
    used_at: Micros,
}

#[derive(Clone, Copy, Debug)]
struct Pending {
    due: Micros,
    count: u64,
    /// The consumer's number for its first delivery.
    first: u64,
}

#[derive(Clone, Debug)]
struct Pull {
    inbox: String,
    wanted: u64,
    /// `None` if it takes only what is there.
    ends_at: Option<Micros>,
}

/// Messages for subscribers, each with the subject by which it is routed.
pub(crate) type Outgoing = Vec<(String, Message)>;

impl Consumer {
    pub fn new(stream: &str, name: &str, config: Value, log: &Log, now: Micros) -> Self {
        let cursor = config["opt_start_seq"].as_u64().unwrap_or(1).saturating_sub(1);
        let mut superseded = BTreeSet::new();
        if config["deliver_policy"] == "last_per_subject" {
            let mut last = BTreeMap::new();
            let records = log.after(0, ">", PRESENT);
            superseded
                .extend(records.filter_map(|it| last.insert(&it.message.subject, it.revision)));
        }
        let (pending, acked, pulls) = Default::default();
        Self {
            settings: Settings::new(config),
            ack_prefix: format!("$JS.ACK.{stream}.{name}"),
            superseded,
            cursor,
            deliveries: 0,
            pending,
            acked,
            pulls,
            used_at: now,
        }
    }

    pub fn info(&self, log: &Log) -> Value {
        let floor = self.unacked(log).next().map_or(self.cursor, |(first, _)| first - 1);
        json!({
            "config": self.settings.config,
            "delivered": { "consumer_seq": self.deliveries, "stream_seq": self.cursor },
            "ack_floor": { "stream_seq": floor },
            "num_ack_pending": self.unacked(log).count(),
            "num_pending": self.fresh(log).count(),
            "num_waiting": self.pulls.len(),
        })
    }

    /// The deliveries that await an ack, and whose records are still there.
    fn unacked(&self, log: &Log) -> impl Iterator<Item = (&u64, &Pending)> {
        self.pending.iter().filter(|(revision, _)| log.get(**revision).is_some())
    }

    /// The records that it has yet to deliver for the first time.
    fn fresh<'a>(&'a self, log: &'a Log) -> impl Iterator<Item = &'a Record> {
        let later = log.after(self.cursor, &self.settings.filter, PRESENT);
        later.filter(|record| !self.superseded.contains(&record.revision))
    }

    /// Whether it has gone unused for as long as it may.
    pub fn is_abandoned(&self, now: Micros) -> bool {
        self.settings
            .idle_limit
            .is_some_and(|limit| self.pulls.is_empty() && self.used_at + limit <= now)
    }

    /// Opens a pull, or returns the status that turns it away.
    pub fn pull(
        &mut self,
        log: &Log,
        inbox: String,
        request: &[u8],
        now: Micros,
    ) -> Option<Message> {
        let request: Value = serde_json::from_slice(request).expect("a pull in JSON");
        let ends_at = match request["expires"].as_u64() {
            Some(nanos) => Some(now + nanos / 1000),
            None if request["no_wait"] == true => None,
            None => Some(Micros::MAX),
        };
        self.used_at = now;
        if ends_at.is_none() && !self.pulls.is_empty() {
            let due = self.unacked(log).filter(|(_, pending)| pending.due <= now);
            let ready = (due.count() + self.fresh(log).count()) as u64;
            if ready == 0 {
                return Some(Message::status(&inbox, 404, "No Messages"));
            }
            if ready < self.pulls.iter().map(|pull| pull.wanted).sum() {
                return Some(Message::status(&inbox, 408, "Requests Pending"));
            }
        }
        if self.pulls.len() >= self.settings.max_waiting {
            return Some(Message::status(&inbox, 409, "Exceeded MaxWaiting"));
        }
        let wanted = request["batch"].as_u64().unwrap_or(1);
        self.pulls.push_back(Pull { inbox, wanted, ends_at });
        None
    }

    /// Applies an ack or a NAK, whichever delivery of the revision it answers. True if that has
    /// removed the revision for good.
    pub fn answer(
        &mut self,
        log: &Log,
        revision: u64,
        delivery: u64,
        body: &[u8],
        now: Micros,
    ) -> bool {
        self.used_at = now;
        let oldest = self.unacked(log).next().map_or(u64::MAX, |(_, pending)| pending.first);
        let Some(pending) = self.pending.get_mut(&revision) else { return false };
        if let Some(options) = body.strip_prefix(b"-NAK") {
            // Unlike an ack, it needs a number that an open delivery could have. One from a deleted
            // consumer of the same name may not.
            if (oldest..=self.deliveries + 1).contains(&delivery) {
                let options: Value = serde_json::from_slice(options).unwrap_or_default();
                pending.due = now + options["delay"].as_u64().unwrap_or(0) / 1000;
            }
            return false;
        }
        if body == b"+WPI" {
            if pending.due > now {
                pending.due = now + self.settings.ack_wait.unwrap_or(0);
            }
            return false;
        }
        assert!(matches!(body, b"" | b"+ACK" | b"+TERM"), "the model has no ack {body:?}");
        self.acked.push((now, revision, *pending));
        self.pending.remove(&revision);
        true
    }

    /// Has all that is pending, and all that was acked since `time`, come again.
    pub fn forget(&mut self, time: Micros, now: Micros) {
        let kept = self.acked.partition_point(|(acked_at, ..)| *acked_at < time);
        for (_, revision, pending) in self.acked.drain(kept..) {
            self.pending.insert(revision, Pending { count: 0, ..pending });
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
        if self.pulls.is_empty() {
            return;
        }
        self.used_at = now;
        while !self.pulls.is_empty()
            && let Some((record, count)) = self.next(log, now)
        {
            self.pulls.retain(|pull| has_interest(&pull.inbox));
            let Some(mut pull) = self.pulls.pop_front() else { break };
            out.push((pull.inbox.clone(), self.deliver(log, record, count, now)));
            pull.wanted -= 1;
            self.pulls.extend((pull.wanted > 0).then_some(pull));
        }
        self.pulls.retain(|Pull { inbox, wanted, ends_at }| {
            let end = match ends_at {
                Some(time) if now < *time => return true,
                None => Message::status(inbox, 404, "No Messages"),
                Some(_) => Message::status(inbox, 408, "Request Timeout")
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
        if self.pending.len() >= self.settings.max_ack_pending {
            return None;
        }
        let fresh = self.fresh(log).next().map(|it| it.revision);
        if fresh.is_none() {
            self.cursor = self.cursor.max(log.last_revision(PRESENT));
        }
        Some((log.get(fresh?)?, 1))
    }

    fn deliver(&mut self, log: &Log, record: &Record, count: u64, now: Micros) -> Message {
        let (revision, mut message) = (record.revision, record.message.clone());
        (self.cursor, self.deliveries) = (self.cursor.max(revision), self.deliveries + 1);
        if let Some(wait) = self.settings.ack_wait {
            let first = self.pending.get(&revision).map_or(self.deliveries, |it| it.first);
            self.pending.insert(revision, Pending { due: now + wait, count, first });
        }
        let left = self.fresh(log).count();
        let Self { ack_prefix, deliveries, .. } = self;
        let nanos = record.stamp * 1000;
        message.reply =
            Some(format!("{ack_prefix}.{count}.{revision}.{deliveries}.{nanos}.{left}"));
        if self.settings.headers_only {
            let size = std::mem::take(&mut message.payload).len();
            message = message.with("Nats-Msg-Size", size);
        }
        message
    }
}
