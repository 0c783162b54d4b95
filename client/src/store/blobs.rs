//! Payloads and results that are too large for one message.

use std::time::Duration;

use async_nats::jetstream::object_store::{GetErrorKind, ObjectMetadata, ObjectStore};
use async_nats::jetstream::{self, Context};
use bytes::Bytes;
use tokio::io::AsyncReadExt;
use tokio::sync::OnceCell;
use tokio::time::{Instant, sleep, timeout};

use super::api::Api;
use super::{Store, nonce};
use crate::background::Background;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::corrupt;
use crate::protocol::id::TaskId;
use crate::protocol::layout::Namespace;
use crate::protocol::limits::{INLINE_BYTES_MAX, PAYLOAD_BYTES_MAX};
use crate::protocol::payload::{Blob, Body, Payload};

const NAME_BYTES_MAX: usize = 512;
/// A transfer gets the request timeout, and as long again as it would take at this rate.
const SLOWEST_BYTES_PER_SECOND: u64 = 256 * 1024;

pub struct Blobs {
    context: Context,
    bucket: String,
    objects: OnceCell<ObjectStore>,
}

impl Blobs {
    pub fn new(api: &Api, namespace: &Namespace, background: &Background) -> Self {
        // A context starts a task, which must outlive the caller's runtime.
        let _runtime = background.handle().enter();
        let nats = api.link.nats.clone();
        let context = match &api.domain {
            Some(domain) => jetstream::with_domain(nats, domain),
            None => jetstream::new(nats),
        };
        Self { context, bucket: namespace.blob_bucket(), objects: OnceCell::new() }
    }

    async fn objects(&self) -> Result<&ObjectStore> {
        let open = || self.context.get_object_store(&self.bucket);
        self.objects.get_or_try_init(open).await.map_err(interrupted)
    }

    async fn put(&self, name: &str, mut bytes: &[u8], chunk_size: usize) -> Result<()> {
        let meta = ObjectMetadata {
            name: name.to_owned(),
            chunk_size: Some(chunk_size),
            ..Default::default()
        };
        self.objects().await?.put(meta, &mut bytes).await.map(drop).map_err(interrupted)
    }

    async fn get(&self, blob: &Blob) -> Result<Bytes> {
        let object =
            self.objects().await?.get(&blob.name).await.map_err(|cause| match cause.kind() {
                GetErrorKind::NotFound => {
                    corrupt("the stored content is missing from the object store")
                }
                _ => interrupted(cause),
            })?;
        let mut bytes = Vec::with_capacity(blob.size.min(object.info.size as u64) as usize);
        object.take(blob.size).read_to_end(&mut bytes).await.map_err(interrupted)?;
        Ok(bytes.into())
    }
}

fn interrupted(cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unavailable, format!("the object store failed: {cause}"))
}

impl Store {
    /// A quarter of a message, which leaves a state record room for its history.
    fn inline_limit(&self) -> usize {
        (self.api.link.nats.max_payload() / 4).min(INLINE_BYTES_MAX)
    }

    pub fn needs_blob(&self, payload: &Payload) -> bool {
        payload.as_bytes().len() > self.inline_limit()
    }

    /// The payload as a record will hold it. A large one is first stored as a blob.
    pub async fn pack(&self, id: &TaskId, payload: &Payload) -> Result<Body> {
        if !self.needs_blob(payload) {
            return Ok(Body::inline(payload));
        }
        let name = format!("{id}/{}", nonce());
        Box::pin(self.put_blob(&name, payload)).await?;
        Ok(Body::in_blob(payload, name))
    }

    async fn put_blob(&self, name: &str, payload: &Payload) -> Result<()> {
        let bytes = payload.as_bytes();
        self.transfer(bytes.len() as u64, || self.blobs.put(name, bytes, self.inline_limit())).await
    }

    pub async fn unpack(&self, body: &Body) -> Result<Payload> {
        let Some(blob) = &body.blob else { return body.open(body.data.clone()) };
        if blob.name.len() > NAME_BYTES_MAX || blob.size > PAYLOAD_BYTES_MAX as u64 {
            return Err(corrupt("the record names a blob that is over the limits"));
        }
        body.open(Box::pin(self.transfer(blob.size, || self.blobs.get(blob))).await?)
    }

    /// Restarts the retention of the body's blob, if it has one.
    pub async fn keep_blob(&self, body: &Body) -> Result<()> {
        let Some(blob) = &body.blob else { return Ok(()) };
        self.put_blob(&blob.name, &self.unpack(body).await?).await
    }

    /// Removes a blob that no record names. If this fails, the retention removes it.
    pub async fn discard_blob(&self, body: &Body) {
        if let (Some(blob), Some(objects)) = (&body.blob, self.blobs.objects.get()) {
            _ = timeout(self.request_timeout(), objects.delete(&blob.name)).await;
        }
    }

    /// Starts a transfer again while it is interrupted, until the request timeout has passed.
    async fn transfer<T, F>(&self, size: u64, start: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let last_start = self.api.link.deadline();
        let limit = self.request_timeout() + Duration::from_secs(size / SLOWEST_BYTES_PER_SECOND);
        loop {
            let ended = timeout(limit, start()).await;
            match ended.unwrap_or_else(|_| Err(interrupted("the transfer timed out"))) {
                Err(cause) if cause.is_passing() && Instant::now() < last_start => {
                    sleep(Duration::from_millis(500)).await;
                }
                ended => return ended,
            }
        }
    }
}
