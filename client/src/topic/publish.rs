//! Publishing events.

use std::future::IntoFuture;
use std::ops::Deref;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::handle::EventHandle;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::protocol::codec::Entry;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::payload::{IntoPayload, Payload};
use crate::protocol::room::Work;
use crate::protocol::topic::event::{EventId, Publication, StoredEvent};
use crate::protocol::trust::judge::Intent;
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::said;
use crate::store::{Store, Swap, nonce};
use crate::telemetry::record::Sending;
use crate::telemetry::{TraceContext, ambient};

impl Client {
    /// Prepares an event. Await the builder to publish it. A topic is spelled like a subject.
    ///
    /// The same content on the same topic is the same event, and no group handles it twice. So
    /// after an error or a crash, just publish again.
    pub fn publish(&self, topic: impl Into<String>, payload: impl IntoPayload) -> Publish {
        let (topic, payload) = (topic.into(), payload.into_payload());
        Publish {
            client: self.clone(),
            topic,
            payload,
            key: Key::new(),
            trace: ambient::current(),
            work: Work::New,
        }
    }
}

/// An event that is yet to be published.
///
/// Dropping its future part-way leaves either the whole event stored or none of it.
#[derive(Clone, Debug)]
#[must_use = "an event is published only when this is awaited"]
pub struct Publish {
    client: Client,
    topic: String,
    payload: Result<Payload>,
    key: Key,
    trace: Option<TraceContext>,
    work: Work,
}

impl Publish {
    /// Keys the event by this text instead of by its content; see [`Key::explicit`].
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = self.key.explicit(key);
        self
    }

    /// Keys the event by chosen fields, each a JSON pointer; see [`Key::field`].
    pub fn key_field(mut self, pointer: impl Into<String>) -> Self {
        self.key = self.key.field(pointer);
        self
    }

    /// Says the same thing again as a new event; see [`Key::scope`].
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.key = self.key.scope(scope);
        self
    }

    /// Replaces the key, its fields and its scope at once.
    pub fn keyed_by(mut self, key: Key) -> Self {
        self.key = key;
        self
    }

    /// Has the event's handlers continue this trace; see [`Submit::trace_context`](crate::Submit::trace_context).
    pub fn trace_context(mut self, context: TraceContext) -> Self {
        self.trace = Some(context);
        self
    }

    /// Lets it into the headroom of a bucket that refuses new work.
    pub(crate) fn owed(self) -> Self {
        Self { work: Work::Owed, ..self }
    }

    async fn publish(mut self) -> Result<Published> {
        let Self { client, topic, payload, key, trace, .. } = &mut self;
        let (store, payload) = (&client.store, payload.clone()?);
        let limit = store.config().max_payload_bytes;
        payload.check_size("payload", limit).map_err(|cause| cause.about("payload"))?;
        let (id, digest) =
            TaskId::derive_with_digest(topic, &payload, None, key).map_err(|cause| {
                if cause.field() == Some("subject") { cause.about("topic") } else { cause }
            })?;
        let sending = Sending::begin(store, ("publish", topic.as_str()), &id, trace);
        let published = self.store(id, digest, payload).await;
        if let Some(mut sending) = sending {
            sending.end(published.as_ref().map(Published::is_duplicate));
        }
        published
    }

    async fn store(self, id: TaskId, digest: Option<Bytes>, payload: Payload) -> Result<Published> {
        let Self { client, topic, key, trace, work, .. } = self;
        let store = &client.store;
        store.permit(|charter, me| charter.may_submit(me, &topic, NOW)).await?;
        store.check_payload(&topic, &payload).await?;
        let (bucket, id) = (store.bucket(&id), EventId(id));
        let reply = |duplicate| Published { handle: EventHandle::new(&client, &id), duplicate };

        // Assume that the event is new, unless being wrong would waste an upload.
        let mut found = Entry::default();
        if store.needs_blob(&payload) {
            found = bucket.get(&id.key()).await?;
            if is_repeated(store, (&id, digest.as_ref()), &key, &found).await? {
                return Ok(reply(true));
            }
        }
        let payload = store.pack_new(work, &id.0, &payload).await?;
        let said = Publication {
            id: id.clone(),
            incarnation: nonce(),
            at: store.now(),
            payload,
            digest,
            trace,
        };
        let store_it = async {
            let vouched = said::event(said.incarnation, &said.payload);
            let (record, _) = store.seal(&id.key(), vouched, said.encode()).await?;
            loop {
                let swap = match store.room_for(work, &id.0, said.payload.data.len()).await {
                    Ok(_pass) => bucket.swap(&id.key(), found.revision, None, &record).await?,
                    Err(full) => Swap::Lost(
                        store.found_despite(full, &id.0, &id.key(), found.revision).await?,
                    ),
                };
                let Swap::Lost(entry) = swap else { return Ok(false) };
                if is_repeated(store, (&id, said.digest.as_ref()), &key, &entry).await? {
                    return Ok(true);
                }
                found = entry;
            }
        };
        let duplicate: Result<bool> = store_it.await;
        if duplicate.as_ref().map_or_else(Error::is_refusal, |duplicate| *duplicate) {
            store.discard_blob(&said.payload).await;
        }
        duplicate.map(reply)
    }
}

/// An agent that may publish can sign anything under any id, so what was found must give this one.
async fn is_repeated(
    store: &Store,
    (id, digest): (&EventId, Option<&Bytes>),
    key: &Key,
    found: &Entry,
) -> Result<bool> {
    let event = store.open_event(id, found, Intent::Act).await;
    let is_repeated = StoredEvent::is_repeated(id, digest, event.clone())?;
    let Some(event) = event.ok().flatten().filter(|_| is_repeated && store.requires_signatures())
    else {
        return Ok(is_repeated);
    };
    let content = store.unpack(&event.said.payload).await;
    match content.and_then(|content| TaskId::derive_with_digest(id.topic(), &content, None, key)) {
        Ok(derived) if derived == (id.0.clone(), digest.cloned()) => Ok(true),
        Err(cause) if cause.is_circumstantial() => Err(cause),
        _ => {
            store
                .set_aside(&id.0, &id.key(), found, "its content is not what its id stands for")
                .await;
            Ok(false)
        }
    }
}

impl IntoFuture for Publish {
    type Output = Result<Published>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.publish())
    }
}

/// The reply to a publication. It dereferences to the event's [`EventHandle`].
#[derive(Clone, Debug)]
pub struct Published {
    handle: EventHandle,
    duplicate: bool,
}

impl Published {
    /// Whether the event was there already.
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }
}

impl Deref for Published {
    type Target = EventHandle;

    fn deref(&self) -> &EventHandle {
        &self.handle
    }
}
