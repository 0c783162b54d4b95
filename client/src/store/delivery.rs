//! What a pull brings, and the ways to answer a delivery.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject};
use bytes::Bytes;
use tokio::time::sleep;

use super::bucket::{self, Bucket};
use crate::protocol::codec::Entry;
use crate::protocol::task::lifecycle;
use crate::protocol::task::priority::{Priority, parse_ticket_key, queue_of_tickets};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::time::Time;

const ACK_SUBJECT_BYTES_MAX: usize = 512;
/// Each delayed NAK puts the queue's one timer off by 10 ms, so a steady flow of them would stop
/// all redelivery. No client sends any for the first span of every second span, by the broker's clock.
const HUSH: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(1));
/// How long after a hush the NAKs that it held back may still be on their way.
const HUSH_TAIL: Duration = Duration::from_millis(25);

/// What a pull brings.
pub enum Pulled {
    Delivery(Delivery),
    /// A pull ended with this many deliveries still to come.
    Unfilled(usize),
    /// The consumer is gone or has changed its leader, and every open pull with it.
    Broken,
}

/// The means to answer a delivery.
#[derive(Clone)]
pub struct Slip {
    bucket: Arc<Bucket>,
    ack: Subject,
    /// For a ticket: the ack subject of its task's own delivery, which is acked with it.
    backstop: Option<Subject>,
}

pub struct Delivery {
    pub slip: Slip,
    subject: Subject,
    pub entry: Entry,
    /// How often the broker has sent it. This is not a count of attempts.
    pub count: u64,
    /// Whether more tasks wait behind it.
    pub more: bool,
}

/// The numbers at the end of an ack subject.
pub struct AckInfo {
    count: u64,
    pub revision: u64,
    pub consumer_sequence: u64,
    pub stored_at_ns: u64,
    pending: u64,
}

impl AckInfo {
    pub fn parse(subject: &str) -> Option<Self> {
        let mut tokens = subject.strip_prefix("$JS.ACK.")?.split(['.']);
        // The longer form has a domain and an account before the stream and the consumer.
        let short = subject.bytes().filter(|byte| *byte == b'.').count() == 8;
        tokens.nth(if short { 1 } else { 3 })?;
        let mut numbers = tokens.map(|token| token.parse().ok());
        let (count, revision, consumer_sequence) =
            (numbers.next()??, numbers.next()??, numbers.next()??);
        let (stored_at_ns, pending) = (numbers.next()??, numbers.next()??);
        Some(Self { count, revision, consumer_sequence, stored_at_ns, pending })
    }
}

impl Pulled {
    pub(super) fn new(bucket: &Arc<Bucket>, message: Message) -> Self {
        bucket.api.hear_status(&message);
        let Message { subject, reply, payload, headers, status, description, .. } = message;
        // A stored message can pose as a status, but only a real delivery has an ack subject.
        if let Some((info, ack)) = reply.and_then(|ack| Some((AckInfo::parse(&ack)?, ack))) {
            let entry = bucket::entry(info.revision, headers.as_ref(), payload);
            let (bucket, count, more) = (bucket.clone(), info.count, info.pending > 0);
            return Self::Delivery(Delivery {
                slip: Slip { bucket, ack, backstop: None },
                subject,
                entry,
                count,
                more,
            });
        }
        let unfilled = headers.as_ref().and_then(|headers| headers.get("Nats-Pending-Messages"));
        match (status, unfilled.and_then(|count| count.as_str().parse().ok())) {
            (Some(StatusCode::TIMEOUT), Some(count)) => Self::Unfilled(count),
            // A pull that doesn't wait has found nothing, or only what earlier pulls will take.
            (Some(StatusCode::NOT_FOUND), _) => Self::Unfilled(usize::MAX),
            (Some(StatusCode::TIMEOUT), _)
                if description.as_deref() == Some("Requests Pending") =>
            {
                Self::Unfilled(usize::MAX)
            }
            _ => Self::Broken,
        }
    }
}

impl Delivery {
    fn key(&self) -> &str {
        self.subject.get(self.slip.bucket.key_prefix.len()..).unwrap_or_default()
    }

    /// What follows the key's prefix: an id, unless the record is foreign.
    pub fn name(&self) -> &str {
        match parse_ticket_key(self.key()) {
            Some((_, id)) => id,
            None => self.key().split_once('.').unwrap_or_default().1,
        }
    }

    /// `None` unless it is a ticket.
    pub fn level(&self) -> Option<Priority> {
        parse_ticket_key(self.key()).map(|(level, _)| level)
    }
}

impl Deref for Delivery {
    type Target = Slip;

    fn deref(&self) -> &Slip {
        &self.slip
    }
}

impl Slip {
    /// Answers to match the state, which must have been stored.
    pub async fn answer(&self, task: &StoredTask, state: &StateRecord) {
        if state.state.is_final() {
            self.ack().await;
        } else {
            self.park(lifecycle::wake_at(task, state)).await;
        }
    }

    /// A copy to keep for long, which shares no buffer with the connection.
    pub(super) fn detached(&self) -> Self {
        Self { ack: self.ack.as_str().to_owned().into(), ..self.clone() }
    }

    /// Makes this the slip of the task's ticket. A low task's own delivery is parked for long, so
    /// it is acked with the ticket. A high task's may not have been delivered yet.
    pub fn stand_for(&mut self, task: &StoredTask) {
        let (stream, revision) = (&self.bucket.stream, task.revision);
        let queue =
            self.bucket.queue_of_ticket(&self.ack).filter(|_| task.priority() == Priority::Low);
        // The broker finds a delivery by its revision alone.
        self.backstop =
            queue.map(|queue| format!("$JS.ACK.{stream}.{queue}.1.{revision}.1.0.0").into());
    }

    pub fn ack_subject(&self) -> &str {
        &self.ack
    }

    /// Removes the delivery for good. If this is lost, it comes back and is acked again.
    pub async fn ack(&self) {
        for ack in self.backstop.iter().chain([&self.ack]) {
            self.bucket.api.link.tell(ack.clone(), None, Bytes::new()).await;
        }
    }

    /// Has the delivery come back at `time`, or at once if that has passed.
    pub async fn park(&self, time: Time) {
        if time > self.bucket.api.link.clock.now() {
            self.until_it_may_park().await;
        }
        self.park_at_once(time).await;
    }

    /// One who may be woken as soon as it has asked to be waits for this before it asks, so that
    /// its [NAK](Self::park_at_once) does not come after the wake-up.
    pub async fn until_it_may_park(&self) {
        self.bucket.sit_out(HUSH.0).await;
    }

    pub async fn park_at_once(&self, time: Time) {
        self.bucket.park(self.ack.clone(), time).await;
    }
}

impl Bucket {
    async fn park(&self, ack: Subject, time: Time) {
        let link = &self.api.link;
        let nak = match time.since(link.clock.now()).as_nanos() {
            0 => "-NAK".to_owned(),
            delay => format!(r#"-NAK {{"delay":{}}}"#, delay.min(1 << 60)),
        };
        link.tell(ack, None, nak.into()).await;
    }

    /// Waits until this much has passed since the latest hush began.
    async fn sit_out(&self, span: Duration) {
        let past = self.api.link.clock.now().0 % HUSH.1.as_micros() as u64;
        if let Some(left) = span.checked_sub(Duration::from_micros(past)) {
            Box::pin(sleep(left)).await;
        }
    }

    /// Brings back the delivery that a state record names, after any NAK that a hush holds back.
    pub async fn wake(&self, hint: &str) {
        self.sit_out(HUSH.0 + HUSH_TAIL).await;
        self.wake_at_once(hint).await;
    }

    /// For a delivery that was [parked at once](Slip::park_at_once).
    pub async fn wake_at_once(&self, hint: &str) {
        if self.check_hint(hint).is_some() {
            self.park(hint.into(), Time(0)).await;
        }
    }

    /// The slip that the state names, if it is for a delivery of this very task, or a ticket.
    pub fn slip(self: &Arc<Self>, task: &StoredTask, state: &StateRecord) -> Option<Slip> {
        let hint = state.ack.as_deref()?;
        let revision = self.check_hint(hint)?.revision;
        let mut slip = Slip { bucket: self.clone(), ack: hint.into(), backstop: None };
        if task.ticket_level().is_some() && self.queue_of_ticket(hint).is_some() {
            slip.stand_for(task);
            return (revision > task.revision).then_some(slip);
        }
        (revision == task.revision).then_some(slip)
    }

    /// If the ack subject is a ticket's: the queue that delivers its task.
    fn queue_of_ticket(&self, ack: &str) -> Option<String> {
        queue_of_tickets(ack.split('.').skip_while(|token| *token != self.stream).nth(1)?)
    }

    /// `None` unless the hint is an ack subject of this bucket.
    fn check_hint(&self, hint: &str) -> Option<AckInfo> {
        let plain =
            hint.len() <= ACK_SUBJECT_BYTES_MAX && hint.bytes().all(|byte| byte.is_ascii_graphic());
        AckInfo::parse(hint).filter(|_| plain && hint.split('.').any(|token| token == self.stream))
    }
}
