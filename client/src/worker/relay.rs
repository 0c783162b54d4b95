//! Runs beside a subscriber's worker, and turns each of its group's events into a task.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Mutex, watch};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::{Shared, intake};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::Entry;
use crate::protocol::layout::task_key;
use crate::protocol::payload::Body;
use crate::protocol::task::record::Admission;
use crate::protocol::topic::event::StoredEvent;
use crate::protocol::topic::group::{GroupRecord, Request, group_key, has_lapsed, needs_own_blob};
use crate::protocol::trust::judge::Intent;
use crate::store::{Delivery, Notices, Opened, Store};

const EVENTS_IN_FLIGHT: usize = 16;
/// A notice can be lost, so the group is also read this often.
const READ_EVERY: Duration = Duration::from_secs(10);
/// How long other relays leave an event alone while this one copies its blob.
const COPY_TIME: Duration = Duration::from_secs(15);
const PUT_OFF_MAX: Duration = Duration::from_secs(60);

pub(super) struct Relay {
    pub group: GroupRecord,
    revision: u64,
    notices: Notices,
    queues: Vec<Opened>,
}

struct Context {
    shared: Arc<Shared>,
    group: watch::Sender<Arc<GroupRecord>>,
    /// A blob is copied through memory, so one at a time.
    copying: Mutex<()>,
}

impl Relay {
    pub async fn open(store: &Store, request: &Request) -> Result<Self> {
        let notices = store.lasting_notices(&group_key(&request.name)?).await?;
        let (revision, group) = store.ensure_group(request).await?;
        Ok(Self { queues: store.open_relays(&group).await?, group, revision, notices })
    }

    /// Relays until the worker drains, and drains the worker if the group is removed.
    pub async fn run(self, shared: Arc<Shared>, worker: impl Future<Output = ()>) {
        let Self { group, revision, notices, queues } = self;
        let latest = watch::Sender::new(Arc::new(group.clone()));
        let context =
            Arc::new(Context { shared: shared.clone(), group: latest, copying: Mutex::new(()) });
        let relaying = async {
            let relay = |delivery| context.clone().handle(delivery);
            // The events that are cut short here are not acked, so they come back.
            let (_control, slots) = intake::slots(EVENTS_IN_FLIGHT);
            drop(intake::take(&shared, queues, None, slots, relay).await);
        };
        let following = shared.draining.run_until_cancelled(context.follow(notices, revision));
        let removal = async { following.await.inspect(|()| shared.draining.cancel()) };
        if let ((), (), Some(())) = tokio::join!(worker, relaying, removal) {
            tracing::warn!("the group {} was removed, so its subscriber stops", quote(&group.name));
            // This worker may have mended them after the remover deleted them.
            shared.store.delete_queues(&group).await;
        }
    }
}

impl Context {
    /// Keeps the group's options current, until it is removed.
    async fn follow(&self, mut notices: Notices, mut revision: u64) {
        let (store, first) = (&self.shared.store, self.group.borrow().clone());
        loop {
            tokio::select! {
                _ = notices.after(revision) => {}
                () = store.reconnected() => {}
                () = sleep(READ_EVERY) => {}
            }
            match store.read_group(&first.name).await {
                // A leader that has lost its place answered from the past.
                Ok((read, _)) if (1..=revision).contains(&read) => {}
                Ok((read, Some(group))) if group.incarnation == first.incarnation => {
                    revision = read;
                    self.group.send_replace(Arc::new(group));
                }
                Ok(_) => return,
                Err(cause) => tracing::warn!("cannot check the subscriber's group: {cause}"),
            }
        }
    }

    async fn handle(self: Arc<Self>, delivery: Delivery) {
        let read = async {
            self.shared
                .store
                .open_event(&delivery.name().parse()?, &delivery.entry, Intent::Act)
                .await
        };
        let relayed = match read.await {
            Ok(Some(event)) => self.relay(&event, &delivery).await,
            Ok(None) => Ok(()),
            Err(cause) if cause.kind() == ErrorKind::Unsupported || cause.is_circumstantial() => {
                Err(cause)
            }
            Err(cause) => {
                tracing::warn!("skipping the foreign record {}: {cause}", quote(delivery.name()));
                Ok(())
            }
        };
        let Err(cause) = relayed else { return delivery.ack().await };
        tracing::warn!("leaving the event {} for later: {cause}", quote(delivery.name()));
        if cause.kind() != ErrorKind::Unavailable {
            let pause = Duration::from_secs(1 << delivery.count.saturating_sub(1).min(16));
            delivery.park(self.shared.store.now() + pause.min(PUT_OFF_MAX)).await;
        }
    }

    /// Returns once the group's task for the event is known to be stored.
    async fn relay(&self, event: &StoredEvent, delivery: &Delivery) -> Result<()> {
        let (store, group) = (&self.shared.store, self.group.borrow().clone());
        let (id, config) = (group.task_id(event), store.config());
        if has_lapsed(event, &config, store.now()) {
            return Ok(());
        }
        let (mut found, mut copy) = (Entry::default(), None);
        if needs_own_blob(event, &config, store.now()) {
            delivery.park(store.now() + COPY_TIME).await;
            let _turn = self.copying.lock().await;
            found = store.bucket(&id).get(&task_key(&id)).await?;
            if let Admission::Write(_) = store.admit(&id, None, &found).await? {
                copy = self.copy_blob(event, &group).await?;
            }
        }
        let payload = copy.as_ref().unwrap_or(&event.said.payload);
        let task = group.task(event, payload.clone(), &config, store.now())?;
        let stored = async {
            loop {
                match store.admit(&id, None, &found).await? {
                    Admission::Join(other) => return Ok(other.submission.payload == *payload),
                    Admission::Write(expected) => match store.create_task(&task, expected).await? {
                        Ok(_) => return Ok(true),
                        Err(entry) => found = entry,
                    },
                }
            }
        };
        let names_the_copy: Result<bool> = stored.await;
        let unused = names_the_copy.as_ref().map_or_else(Error::is_refusal, |named| !named);
        if let Some(copy) = copy.as_ref().filter(|_| unused) {
            store.discard_blob(copy).await;
        }
        names_the_copy.map(drop)
    }

    /// `None` if the event's blob is damaged. The task then fails on it, as a dead letter.
    async fn copy_blob(&self, event: &StoredEvent, group: &GroupRecord) -> Result<Option<Body>> {
        let (store, id) = (self.shared.store.clone(), group.task_id(event));
        let body = event.said.payload.clone();
        // Hashing and checking a large payload must not hold up the renewals.
        let copy = async move { store.pack(&id, &store.unpack(&body).await?).await };
        match AbortOnDropHandle::new(self.shared.runtime.spawn(copy)).await {
            Ok(Err(cause)) if cause.kind() == ErrorKind::Corrupt => Ok(None),
            Ok(copied) => copied.map(Some),
            Err(cause) => Err(Error::new(ErrorKind::Other, cause.to_string())),
        }
    }
}
