//! Requests over one NATS connection, repeated until they are answered.
//!
//! Every request that Fencepost makes is safe to repeat. A repeat keeps its reply subject, so an
//! answer to any copy counts, and a slow broker is not mistaken for a dead one.

use std::fmt::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

#[cfg(not(test))]
use async_nats::client::traits::Publisher;
use async_nats::connection::State;
use async_nats::message::OutboundMessage;
use async_nats::{HeaderMap, HeaderName, Message, StatusCode, Subject, SubscribeError};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryFutureExt};
use tokio::runtime::Handle;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::clock::Clock;
use super::denials::{Denial, Pending};
use super::wire::{Connection, Subscriber};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::time::{Time, spell};

const REPEAT_AFTER: Duration = Duration::from_secs(1);
/// The pause while disconnected, or while nothing listens on the subject (a leader election).
const RECHECK_AFTER: Duration = Duration::from_millis(50);

pub struct Link {
    pub nats: Connection,
    /// The background runtime.
    pub runtime: Handle,
    pub clock: Clock,
    pub timeout: Duration,
    /// How many times the connection was made, and when that was last noticed.
    pub connection: watch::Sender<(u64, Time)>,
    inbox: String,
    next_token: AtomicU64,
    pending: Arc<Pending>,
}

pub struct Request<'a> {
    pub subject: &'a Subject,
    pub headers: &'a [(&'static str, String)],
    pub body: &'a Bytes,
    /// Whether it or its reply is large, so that repeating it soon could flood a slow link.
    pub bulky: bool,
}

pub struct Reply {
    pub body: Bytes,
    /// Whether the request had to wait for the broker or be sent again.
    pub late: bool,
}

/// Why a request got no answer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Silence {
    Disconnected,
    NoResponders,
    NoAnswer,
    Unsendable(String),
    Denied(Denial),
}

struct Token<'a>(&'a Pending, u64);

impl Token<'_> {
    fn listen(&self, subject: &Subject) -> oneshot::Receiver<Result<Message, Denial>> {
        let (sender, receiver) = oneshot::channel();
        self.0.waiting.insert(self.1, (subject.clone(), sender));
        receiver
    }
}

impl Drop for Token<'_> {
    fn drop(&mut self) {
        self.0.waiting.remove(&self.1);
    }
}

impl Link {
    /// Must run on the background runtime, which then routes the replies.
    pub async fn open(nats: Connection, pending: Arc<Pending>, timeout: Duration) -> Result<Self> {
        let link = Self {
            inbox: nats.new_inbox(),
            nats,
            runtime: Handle::current(),
            clock: Clock::default(),
            timeout,
            connection: watch::Sender::default(),
            next_token: AtomicU64::new(0),
            pending,
        };
        let subject = link.pending.replies.get_or_init(|| format!("{}.*", link.inbox));
        let mut replies = link.subscribe(subject.clone()).await?;
        let (pending, token_at) = (link.pending.clone(), link.inbox.len() + 1);
        tokio::spawn(async move {
            while let Some(reply) = replies.next().await {
                let token = reply.subject.get(token_at..).and_then(|token| token.parse().ok());
                if let Some((_, (_, sender))) =
                    token.and_then(|token| pending.waiting.remove(&token))
                {
                    _ = sender.send(Ok(reply));
                }
            }
        });
        Ok(link)
    }

    pub fn is_connected(&self) -> bool {
        self.nats.connection_state() == State::Connected
    }

    /// The current value of `connection`, brought up to date first.
    pub fn connected(&self) -> (u64, Time) {
        let count = self.nats.statistics().connects.load(Ordering::Relaxed);
        if self.connection.borrow().0 != count {
            self.connection.send_replace((count, self.clock.now()));
        }
        *self.connection.borrow()
    }

    /// The error, if the broker has lately denied a message to this subject.
    pub fn denied(&self, subject: &str) -> Option<Error> {
        self.pending.lately(subject).map(|denial| denial.to_error())
    }

    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    pub async fn subscribe(&self, subject: String) -> Result<Subscriber> {
        self.subscribed(self.nats.subscribe(subject)).await
    }

    /// Each message goes to one of those who subscribe in this `group`.
    pub async fn subscribe_in_turn(&self, subject: String, group: &str) -> Result<Subscriber> {
        self.subscribed(self.nats.queue_subscribe(subject, group.to_owned())).await
    }

    async fn subscribed(
        &self,
        subscribing: impl Future<Output = Result<Subscriber, SubscribeError>>,
    ) -> Result<Subscriber> {
        match timeout(self.timeout, subscribing).await {
            Ok(subscribed) => {
                subscribed.map_err(|cause| self.unanswered(&Silence::Unsendable(cause.to_string())))
            }
            Err(_) => Err(self.unanswered(&Silence::Disconnected)),
        }
    }

    /// Publishes something whose loss is harmless. While disconnected it is dropped, because a
    /// queued copy would leave after the reconnect, when it is no longer true.
    pub async fn tell(&self, subject: Subject, reply: Option<Subject>, body: Bytes) {
        if self.is_connected() {
            let message = OutboundMessage { subject, reply, payload: body, headers: None };
            _ = timeout(REPEAT_AFTER, self.publish(message)).await;
        }
    }

    /// Sends a request once, with no reply subject. Says whether the connection has taken it.
    pub async fn mention(&self, request: &Request<'_>, deadline: Instant) -> bool {
        self.is_connected() && timeout_at(deadline, self.send(request, None)).await == Ok(Ok(()))
    }

    pub async fn request(
        &self,
        request: &Request<'_>,
        deadline: Instant,
    ) -> Result<Reply, Silence> {
        let token = Token(&self.pending, self.next_token.fetch_add(1, Ordering::Relaxed));
        let patience = if request.bulky { 5 * REPEAT_AFTER } else { REPEAT_AFTER };
        let mut answer = token.listen(request.subject);
        let (mut late, mut last) = (false, None);
        loop {
            // The subscription to replies may have been denied before this request was there to hear.
            if (late || token.1 == 0)
                && let Some(denial) = self.pending.deafness()
            {
                return Err(Silence::Denied(denial));
            }
            let connected = self.is_connected();
            let round = async {
                if connected {
                    self.send(request, Some(self.reply_subject(token.1))).await?;
                }
                (&mut answer).await.map_err(|_| Silence::Disconnected)?.map_err(Silence::Denied)
            };
            let wait = if connected { patience } else { RECHECK_AFTER };
            let end = deadline.min(Instant::now() + wait);
            let silence = match timeout_at(end, round).await {
                Ok(Ok(reply)) if reply.status == Some(StatusCode::NO_RESPONDERS) => {
                    answer = token.listen(request.subject);
                    sleep(RECHECK_AFTER).await;
                    Silence::NoResponders
                }
                Ok(reply) => return reply.map(|reply| Reply { body: reply.payload, late }),
                // A round that the deadline has cut short says no more than the one before it.
                Err(_) if connected && end == deadline && last == Some(Silence::NoResponders) => {
                    Silence::NoResponders
                }
                Err(_) if connected => Silence::NoAnswer,
                Err(_) => Silence::Disconnected,
            };
            if Instant::now() >= deadline {
                return Err(silence);
            }
            (late, last) = (true, Some(silence));
        }
    }

    fn reply_subject(&self, token: u64) -> Subject {
        let digits = token.checked_ilog10().unwrap_or(0) as usize + 1;
        // With no room to spare, it becomes a subject without a second allocation.
        let mut subject = String::with_capacity(self.inbox.len() + 1 + digits);
        _ = write!(subject, "{}.{token}", self.inbox);
        subject.into()
    }

    fn send(
        &self,
        request: &Request<'_>,
        reply: Option<Subject>,
    ) -> BoxFuture<'_, Result<(), Silence>> {
        let mut headers = HeaderMap::new();
        for (name, value) in request.headers {
            headers.insert(HeaderName::from_static(name), value.clone());
        }
        let (subject, payload) = (request.subject.clone(), request.body.clone());
        let headers = (!headers.is_empty()).then_some(headers);
        self.publish(OutboundMessage { subject, reply, payload, headers })
    }

    /// Boxed, because every future above this one would otherwise be copied with it inside.
    fn publish(&self, message: OutboundMessage) -> BoxFuture<'_, Result<(), Silence>> {
        let sent = self.nats.publish_message(message);
        sent.map_err(|cause| Silence::Unsendable(cause.to_string())).boxed()
    }

    pub fn unanswered(&self, silence: &Silence) -> Error {
        let why = match silence {
            Silence::Disconnected => "the connection is down",
            Silence::NoResponders => "no server has the bucket: it has no leader, or was deleted",
            Silence::NoAnswer => {
                "it may be overloaded or have no leader, or this user may lack permission"
            }
            Silence::Denied(denial) => return denial.to_error(),
            Silence::Unsendable(cause) => {
                return Error::new(
                    ErrorKind::Unavailable,
                    format!("cannot send to the broker: {cause}"),
                );
            }
        };
        let message = format!("no answer from the broker within {} ({why})", spell(self.timeout));
        Error::new(ErrorKind::Unavailable, message)
    }
}
