//! Notices: copies of what has just been stored.
//!
//! The broker republishes the writes to the lasting bucket. A task's state is sent by its writer
//! instead, since republishing would cost the broker a seventh of all its work on a short task.
//! Any notice can be lost, so those who wait for one also read on a timer.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_nats::Message;
use bytes::{Buf, Bytes};
use dashmap::DashMap;
use futures::StreamExt;
use tokio::sync::{Notify, OnceCell};

use super::wire::Subscriber;
use super::{Store, bucket, nonce};
use crate::error::Result;
use crate::protocol::barrier::Place;
use crate::protocol::codec::Entry;
use crate::protocol::task::record::{Nonce, StoredTask};

/// A notice can be lost, so a waiter also reads: after the first span, then at doubling intervals
/// up to the second.
pub const READ_AFTER: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));

/// The waiting submitters, by their tasks' incarnations.
type Routes = DashMap<u64, Arc<Mailbox>, foldhash::fast::RandomState>;

/// One subscription for all the tasks that this client submits and waits for.
#[derive(Default)]
pub struct Listener {
    name: OnceCell<Nonce>,
    routes: Arc<Routes>,
}

#[derive(Default)]
struct Mailbox {
    latest: Mutex<Entry>,
    changed: Notify,
}

/// The notices about one task, or about keys of the lasting bucket.
pub struct Notices(Source);

enum Source {
    Subscription(Subscriber),
    Republished(Subscriber),
    Route { incarnation: Nonce, mailbox: Arc<Mailbox>, routes: Arc<Routes> },
}

fn parse(mut notice: Bytes) -> Option<Entry> {
    Some(Entry { revision: notice.try_get_u64().ok()?, value: Some(notice) })
}

fn parse_republished(copy: Message) -> Option<Entry> {
    let revision = copy.headers.as_ref()?.get_last("Nats-Sequence")?.as_str().parse().ok()?;
    Some(bucket::entry(revision, copy.headers.as_ref(), copy.payload))
}

impl Store {
    /// Call only once the broker has acknowledged `state` at `revision`.
    pub async fn announce(&self, task: &StoredTask, revision: u64, state: &[u8]) {
        self.announce_on(self.namespace.notices_of(task), revision, state).await;
    }

    pub(super) async fn announce_on(&self, subject: String, revision: u64, record: &[u8]) {
        let notice = [&revision.to_be_bytes(), record].concat();
        self.api.link.tell(subject.into(), None, notice.into()).await;
    }

    /// Subscribes to the notices about a task that exists.
    pub async fn notices(&self, task: &StoredTask) -> Result<Notices> {
        self.notices_on(self.namespace.notices_of(task)).await
    }

    pub(super) async fn notices_on(&self, subject: String) -> Result<Notices> {
        Ok(Notices(Source::Subscription(self.api.link.subscribe(subject).await?)))
    }

    /// Subscribes to the notices about all the tasks that name this listener, or will.
    pub async fn listener_notices(&self, listener: Nonce) -> Result<Notices> {
        self.notices_on(format!("{}>", self.namespace.notice_prefix(Some(listener)))).await
    }

    /// Subscribes to the writes to a key of the lasting bucket. The key may have wildcards.
    pub async fn lasting_notices(&self, key: &str) -> Result<Notices> {
        let subscriber = self.api.link.subscribe(self.namespace.lasting_notices(key)).await?;
        Ok(Notices(Source::Republished(subscriber)))
    }

    /// Says that a barrier has been opened or has ended, as of `revision`.
    pub async fn announce_barrier(&self, place: &Place, revision: u64) {
        let notice = Bytes::copy_from_slice(&revision.to_be_bytes());
        self.api.link.tell(place.notices(&self.namespace).into(), None, notice).await;
    }

    pub async fn barrier_notices(&self, place: &Place) -> Result<Notices> {
        let subscriber = self.api.link.subscribe(place.notices(&self.namespace)).await?;
        Ok(Notices(Source::Subscription(subscriber)))
    }

    /// Prepares for the notices about a task that is yet to be stored, at no cost to the broker.
    /// The task's record must name the listener that this returns.
    pub async fn expect_notices(&self, incarnation: Nonce) -> Result<(Nonce, Notices)> {
        let name = *self.listener.name.get_or_try_init(|| Box::pin(self.listen())).await?;
        let (mailbox, routes) = (Arc::<Mailbox>::default(), self.listener.routes.clone());
        routes.insert(incarnation.0, mailbox.clone());
        Ok((name, Notices(Source::Route { incarnation, mailbox, routes })))
    }

    async fn listen(&self) -> Result<Nonce> {
        let (name, routes) = (nonce(), self.listener.routes.clone());
        let prefix = self.namespace.notice_prefix(Some(name));
        let mut notices = self.api.link.subscribe(format!("{prefix}>")).await?;
        self.background.handle().spawn(async move {
            while let Some(notice) = notices.next().await {
                let hex = notice.subject.get(prefix.len()..).and_then(|rest| rest.get(..16));
                let incarnation = hex.and_then(|hex| u64::from_str_radix(hex, 16).ok());
                let mailbox = incarnation.and_then(|key| routes.get(&key));
                if let Some((mailbox, entry)) = mailbox.zip(parse(notice.payload)) {
                    let mut latest = mailbox.latest.lock().unwrap_or_else(PoisonError::into_inner);
                    if entry.revision > latest.revision {
                        *latest = entry;
                        mailbox.changed.notify_one();
                    }
                }
            }
        });
        Ok(name)
    }
}

impl Notices {
    /// The next entry that is newer than `revision`. Cancel safe.
    pub async fn after(&mut self, revision: u64) -> Entry {
        loop {
            let entry = match &mut self.0 {
                Source::Subscription(subscriber) => match subscriber.next().await {
                    Some(notice) => parse(notice.payload),
                    None => std::future::pending().await,
                },
                Source::Republished(subscriber) => match subscriber.next().await {
                    Some(copy) => parse_republished(copy),
                    None => std::future::pending().await,
                },
                Source::Route { mailbox, .. } => {
                    mailbox.changed.notified().await;
                    Some(mailbox.latest.lock().unwrap_or_else(PoisonError::into_inner).clone())
                }
            };
            if let Some(entry) = entry.filter(|entry| entry.revision > revision) {
                return entry;
            }
        }
    }
}

impl Drop for Notices {
    fn drop(&mut self) {
        if let Source::Route { incarnation, routes, .. } = &self.0 {
            routes.remove(&incarnation.0);
        }
    }
}
