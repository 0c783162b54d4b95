//! Payloads and results that are too large for one message, in NATS's object store format.
//!
//! async-nats' own client of that format leaves the chunks of a failed upload behind, where they
//! can fill the broker, and its reader hangs if the object is replaced meanwhile.

use std::sync::Arc;

use bytes::Bytes;
use data_encoding::BASE64URL;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Semaphore;

use super::bucket::{Bucket, Swap};
use super::gauge::Gauge;
use super::{Store, nonce};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::corrupt;
use crate::protocol::id::TaskId;
use crate::protocol::limits::{INLINE_BYTES_MAX, PAYLOAD_BYTES_MAX};
use crate::protocol::payload::{Blob, Body, Payload};
use crate::protocol::room::Work;

const NAME_BYTES_MAX: usize = 512;
/// More chunks than this on their way would hold up the renewals on the same connection.
const CHUNKS_IN_FLIGHT: usize = 8;
const REPLACEMENTS_MAX: usize = 10;

pub struct Blobs {
    pub(super) bucket: Arc<Bucket>,
    gauge: Arc<Gauge>,
    chunks: Semaphore,
}

/// The part of an object's metadata that says where its chunks are.
#[derive(Deserialize)]
struct Meta {
    nuid: String,
}

/// Chunks that no object names yet. They are removed if this is dropped.
struct Upload<'a>(&'a Store, Option<String>);

impl Drop for Upload<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.1.take() {
            let bucket = self.0.blobs.bucket.clone();
            self.0.clean_up(async move { purge(&bucket, &key).await });
        }
    }
}

/// If this fails, the retention removes the key.
async fn purge(bucket: &Bucket, key: &str) {
    let filter = json!({ "filter": format!("{}{key}", bucket.key_prefix) });
    _ = bucket.api.call::<IgnoredAny>(&format!("STREAM.PURGE.{}", bucket.stream), &filter).await;
}

fn meta_key(blob: &Blob) -> String {
    format!("M.{}", BASE64URL.encode(blob.name.as_bytes()))
}

fn missing() -> Error {
    corrupt("the stored content is missing from the object store")
}

impl Blobs {
    pub fn new(gauge: Arc<Gauge>) -> Self {
        Self { bucket: gauge.bucket.clone(), gauge, chunks: Semaphore::new(CHUNKS_IN_FLIGHT) }
    }

    /// The revision of the object's metadata, and the key of its chunks. One who `doubts` gets proof.
    async fn locate(&self, blob: &Blob, doubts: bool) -> Result<(u64, String)> {
        if blob.name.len() > NAME_BYTES_MAX || blob.size > PAYLOAD_BYTES_MAX as u64 {
            return Err(corrupt("the record names a blob that is over the limits"));
        }
        let entry = match doubts {
            true => self.bucket.get_latest(&meta_key(blob)).await?,
            false => self.bucket.get_surely(&meta_key(blob)).await?,
        };
        let meta = entry.value.and_then(|json| serde_json::from_slice::<Meta>(&json).ok());
        let plain = |meta: &Meta| {
            (1..=64).contains(&meta.nuid.len())
                && meta.nuid.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        Ok((entry.revision, format!("C.{}", meta.filter(plain).ok_or_else(missing)?.nuid)))
    }

    async fn get(&self, blob: &Blob) -> Result<Bytes> {
        let mut tried = None;
        for _ in 0..REPLACEMENTS_MAX {
            // Chunks vanish when a retry replaces the object; then its metadata names new ones.
            let (_, key) = self.locate(blob, tried.is_some()).await?;
            if tried.replace(key.clone()) == Some(key.clone()) {
                break;
            }
            let (mut bytes, mut after) = (Vec::new(), 0);
            while let Some(chunk) = self.next_chunk(&key, &mut after).await? {
                bytes.extend_from_slice(&chunk);
                if bytes.len() as u64 >= blob.size {
                    return Ok(bytes.into());
                }
            }
        }
        Err(missing())
    }

    async fn next_chunk(&self, key: &str, after: &mut u64) -> Result<Option<Bytes>> {
        let _turn = self.chunks.acquire().await;
        let Some((_, entry)) = self.bucket.next_surely(key, *after).await? else { return Ok(None) };
        *after = entry.revision;
        Ok(entry.value.filter(|chunk| !chunk.is_empty()))
    }
}

impl Store {
    /// A quarter of a message, which leaves a state record room for its history.
    pub fn inline_limit(&self) -> usize {
        (self.message_limit() / 4).clamp(1, INLINE_BYTES_MAX)
    }

    pub fn needs_blob(&self, payload: &Payload) -> bool {
        payload.as_bytes().len() > self.inline_limit()
    }

    /// The payload as a record will hold it. A large one is first stored as a blob.
    pub async fn pack(&self, owner: impl AsRef<str>, payload: &Payload) -> Result<Body> {
        self.pack_within(owner, payload, self.inline_limit()).await
    }

    /// Like [`pack`](Self::pack), for a record that has less room.
    pub async fn pack_within(
        &self,
        owner: impl AsRef<str>,
        payload: &Payload,
        room: usize,
    ) -> Result<Body> {
        self.pack_for(owner.as_ref(), payload, room, None).await
    }

    /// Like [`pack`](Self::pack), for a new task or event, which may not use the headroom.
    pub async fn pack_new(&self, work: Work, id: &TaskId, payload: &Payload) -> Result<Body> {
        if work == Work::Owed {
            return self.pack(id, payload).await;
        }
        if self.needs_blob(payload) {
            drop(self.room_for(work, id, 0).await?);
            self.expect_blob(payload.as_bytes().len()).await?;
        }
        self.pack_for(id.as_str(), payload, self.inline_limit(), Some(&self.blobs.gauge)).await
    }

    /// Refuses new content of this size if it needs a blob, and the object store has no room.
    pub async fn expect_blob(&self, bytes: usize) -> Result<()> {
        if bytes <= self.inline_limit() {
            return Ok(());
        }
        self.blobs.gauge.admit(bytes as u64).await.map(drop)
    }

    async fn pack_for(
        &self,
        owner: &str,
        payload: &Payload,
        room: usize,
        gauge: Option<&Arc<Gauge>>,
    ) -> Result<Body> {
        if payload.as_bytes().len() <= room {
            return Ok(Body::inline(payload));
        }
        let body = Body::in_blob(payload, format!("{owner}/{}", nonce()));
        if let Some(blob) = &body.blob {
            Box::pin(self.put_blob(blob, payload, 0, gauge)).await?;
        }
        Ok(body)
    }

    pub async fn unpack(&self, body: &Body) -> Result<Payload> {
        match &body.blob {
            Some(blob) => match body.open(Box::pin(self.blobs.get(blob)).await?) {
                // A restore renumbers the chunks, so a read across one can meet a chunk twice.
                Err(_) => body.open(Box::pin(self.blobs.get(blob)).await?),
                opened => opened,
            },
            None => body.open(body.data.clone()),
        }
    }

    /// Restarts the retention of the body's blob, if it has one, by writing it again.
    pub async fn keep_blob(&self, body: &Body) -> Result<()> {
        let Some(blob) = &body.blob else { return Ok(()) };
        let (revision, old_chunks) = self.blobs.locate(blob, false).await?;
        if self.put_blob(blob, &self.unpack(body).await?, revision, None).await? {
            purge(&self.blobs.bucket, &old_chunks).await;
        }
        Ok(())
    }

    /// Removes a blob that no record names.
    pub async fn discard_blob(&self, body: &Body) {
        let Some(blob) = &body.blob else { return };
        if let Ok((_, chunks)) = self.blobs.locate(blob, false).await {
            purge(&self.blobs.bucket, &chunks).await;
            purge(&self.blobs.bucket, &meta_key(blob)).await;
        }
    }

    /// Writes the object over the metadata at `expected`. False if another write came first.
    async fn put_blob(
        &self,
        blob: &Blob,
        payload: &Payload,
        expected: u64,
        gauge: Option<&Arc<Gauge>>,
    ) -> Result<bool> {
        let (bucket, nuid, chunk_size) = (&self.blobs.bucket, nonce(), 2 * self.inline_limit());
        let key = format!("C.{nuid}");
        let mut upload = Upload(self, Some(key.clone()));
        let put = async {
            let mut last = 0;
            for chunk in payload.as_bytes().chunks(chunk_size) {
                // Chunk by chunk, so that uploads which began together see each other.
                let _pass = match gauge {
                    Some(gauge) => Some(gauge.admit(chunk.len() as u64).await?),
                    None => None,
                };
                let _turn = self.blobs.chunks.acquire().await;
                match bucket.swap(&key, last, None, &Bytes::copy_from_slice(chunk)).await? {
                    Swap::Won(revision) => last = revision,
                    Swap::Lost(_) => {
                        let message = "a restore or a purge cut the upload short; try again";
                        return Err(Error::new(ErrorKind::Unavailable, message));
                    }
                }
            }
            let meta = json!({
                "name": blob.name,
                "bucket": self.namespace.blob_bucket(),
                "nuid": nuid.to_string(),
                "size": blob.size,
                "chunks": payload.as_bytes().len().div_ceil(chunk_size),
                "digest": format!("SHA-256={}", BASE64URL.encode(&blob.sha256)),
                "options": { "max_chunk_size": chunk_size },
            });
            // From here on the metadata may land even if no reply does, so the chunks must stay.
            upload.1 = None;
            let rollup = Some(("Nats-Rollup", "sub".to_owned()));
            let swap =
                bucket.swap(&meta_key(blob), expected, rollup, &meta.to_string().into()).await?;
            Ok(matches!(swap, Swap::Won(_)))
        };
        let put: Result<bool> = put.await;
        if put.as_ref().map_or_else(Error::is_refusal, |won| !won) {
            purge(bucket, &key).await;
        }
        put
    }
}
