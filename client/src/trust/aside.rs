//! Listing the records that readers have refused.

use std::future::ready;
use std::time::SystemTime;

use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::Serialize;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::json::rfc3339;
use crate::protocol::codec;
use crate::protocol::trust::note::{ASIDE_PREFIX, AsideRecord};

/// A record that was not acted on. The note is unsigned, and is kept for the retention.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SetAside {
    /// Its key in the bucket, such as `task.<id>` or `state.<id>`.
    pub key: String,
    /// Its revision there.
    pub revision: u64,
    /// When it was first refused.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
    /// Why.
    pub reason: String,
    /// Its size in bytes.
    pub size: usize,
    /// Its bytes, or as many as fit in three quarters of a message. JSON leaves them out.
    #[serde(skip)]
    pub copy: Bytes,
}

impl Client {
    /// The unsigned, forged and unauthorised records that readers have met, oldest first within
    /// each partition.
    pub fn set_aside(&self) -> BoxStream<'static, Result<SetAside>> {
        let walk = |bucket| {
            stream::try_unfold(
                (bucket, 0),
                async |(bucket, after): (std::sync::Arc<crate::store::Bucket>, _)| {
                    let next = bucket.next_keyed(&format!("{ASIDE_PREFIX}*"), after).await?;
                    Ok::<_, Error>(next.map(|(_, entry)| (entry.value, (bucket, entry.revision))))
                },
            )
        };
        let read = |value: Option<Bytes>| {
            let AsideRecord { key, revision, at, reason, size, copy, .. } =
                codec::decode(&value?).ok()?;
            Some(SetAside { key, revision, at: at.into(), reason, size, copy })
        };
        stream::iter(self.store.partitions.clone())
            .flat_map(walk)
            .try_filter_map(move |value| ready(Ok(read(value))))
            .boxed()
    }
}
