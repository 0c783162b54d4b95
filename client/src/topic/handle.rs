//! What anyone can do with an event, given its id.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::status::EventStatus;
use crate::client::Client;
use crate::error::Result;
use crate::protocol::payload::FromPayload;
use crate::protocol::topic::event::EventId;
use crate::store::READ_AFTER;

/// How long the broker gets for the reading at the end of a wait.
const LAST_READ: Duration = Duration::from_secs(1);

impl Client {
    /// A handle on the event with this id, whichever process published it.
    ///
    /// This only checks the id's form; the handle's methods report an event that doesn't exist.
    pub fn event(&self, id: impl AsRef<str>) -> Result<EventHandle> {
        Ok(EventHandle::new(self, &id.as_ref().parse()?))
    }
}

/// Names one event. Dropping it, or any of its futures, does nothing to the event.
#[derive(Clone, Debug)]
pub struct EventHandle {
    client: Client,
    id: EventId,
    named: BTreeSet<String>,
}

impl EventHandle {
    pub(super) fn new(client: &Client, id: &EventId) -> Self {
        Self { client: client.clone(), id: id.clone(), named: BTreeSet::new() }
    }

    /// The event's id.
    pub fn id(&self) -> &EventId {
        &self.id
    }

    /// A handle that asks only about these groups, which need not exist yet. With no names, it asks
    /// about every group that takes the event.
    #[must_use]
    pub fn groups(&self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { named: names.into_iter().map(Into::into).collect(), ..self.clone() }
    }

    /// What was published.
    pub async fn payload<P: FromPayload>(&self) -> Result<P> {
        let store = &self.client.store;
        P::from_payload(store.unpack(&store.read_event(&self.id).await?.said.payload).await?)
    }

    /// Where each group stands now.
    pub async fn status(&self) -> Result<EventStatus> {
        let store = &self.client.store;
        EventStatus::read(store, &store.read_event(&self.id).await?, &self.named).await
    }

    /// Waits until every group has acknowledged the event or failed on it, but no longer than
    /// `limit`. While there is no group, or a named one is missing, it goes on waiting.
    ///
    /// Running out of time is not an error, since the status says who is late: check
    /// [`EventStatus::acknowledged`]. Only the first reading can outlast the limit by more than a
    /// second, and that up to the request timeout.
    pub async fn wait_up_to(&self, limit: Duration) -> Result<EventStatus> {
        let (store, start) = (&self.client.store, Instant::now());
        let event = store.read_event(&self.id).await?;
        let mut notices = store.listener_notices(event.said.incarnation).await?;
        let read = || EventStatus::read(store, &event, &self.named);
        let mut status = read().await?;
        let left = || limit.saturating_sub(start.elapsed());
        let mut pause = READ_AFTER.0;
        while !status.has_ended() && !left().is_zero() {
            tokio::select! {
                _ = notices.after(0) => while notices.after(0).now_or_never().is_some() {},
                () = store.reconnected() => {}
                () = sleep(pause.min(left())) => pause = (pause * 2).min(READ_AFTER.1),
            }
            match timeout(left().saturating_add(LAST_READ), read()).await {
                Ok(Ok(newer)) => status = newer,
                Ok(Err(cause)) if !cause.is_passing() => return Err(cause),
                Ok(Err(_)) | Err(_) => {}
            }
        }
        Ok(status)
    }
}
