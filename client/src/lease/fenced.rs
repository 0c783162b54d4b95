//! What a fence allows: renewing, releasing, and reading and writing values.

use std::fmt;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::hold::Hold;
use super::named::Lease;
use super::status::{Holding, Named};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry};
use crate::protocol::layout::value_key;
use crate::protocol::lease::value::ValueRecord;
use crate::protocol::lease::{Grant, LeaseRecord};
use crate::protocol::payload::{Body, FromPayload, IntoPayload};
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;
use crate::store::{Guarded, Haste, View, nonce};

/// A fence, and the lease's record as its holder last saw it.
pub(crate) struct Grip {
    named: Named,
    fence: u64,
    view: View<LeaseRecord>,
    /// Whether an earlier write under the current revision may still land.
    unsettled: bool,
}

impl Grip {
    pub fn new(named: Named, fence: u64, view: View<LeaseRecord>, unsettled: bool) -> Self {
        Self { named, fence, view, unsettled }
    }

    pub async fn read(named: Named, fence: u64) -> Result<Self> {
        let view = named.cell.view(&named.cell.bucket.get_surely(&named.cell.key).await?)?;
        Ok(Self::new(named, fence, view, true))
    }

    pub fn into_view(self) -> View<LeaseRecord> {
        self.view
    }

    fn grant(&self) -> Result<&Grant> {
        let grant = self.view.record.held(self.fence, self.named.cell.store.now());
        grant.ok_or_else(|| self.named.stale(self.fence, &self.view.record))
    }

    /// Takes in another process's write, and says whether the fence still holds.
    pub fn notice(&mut self, entry: &Entry) -> bool {
        if entry.revision <= self.view.revision {
            return true;
        }
        let Ok(view) = self.named.cell.view(entry) else { return false };
        // That process may be writing values under this same fence.
        (self.view, self.unsettled) = (view, true);
        self.grant().is_ok()
    }

    pub async fn renew(&mut self) -> Result<Grant> {
        let fence = self.fence;
        self.extend(|record, now| record.renew(fence, now)).await
    }

    /// Renews it as its new keeper.
    pub async fn resume(&mut self) -> Result<Grant> {
        let (fence, token) = (self.fence, nonce());
        self.extend(|record, now| record.resume(fence, token, now)).await
    }

    async fn extend(&mut self, renew: impl FnMut(&mut LeaseRecord, Time) -> bool) -> Result<Grant> {
        let before = self.view.revision;
        self.named.cell.update(&mut self.view, Haste::Urgent, renew).await?;
        self.unsettled &= self.view.revision == before;
        self.grant().cloned()
    }

    pub async fn release(&mut self) -> Result<()> {
        self.release_as(None).await
    }

    /// Given a `keeper`'s token, this does nothing once another process has resumed the grant.
    pub async fn release_as(&mut self, keeper: Option<Nonce>) -> Result<()> {
        let (fence, mut parked) = (self.grant()?.fence, Vec::new());
        let release = |record: &mut LeaseRecord, now| {
            parked = record.unpark();
            match keeper {
                Some(token) => record.leave(token, now),
                None => record.release(fence, now),
            }
        };
        let cell = &self.named.cell;
        cell.update(&mut self.view, Haste::Urgent, release).await?;
        // A hint names its own stream, and only that one's bucket acts on it.
        for hint in &parked {
            for bucket in &cell.store.partitions {
                bucket.wake_at_once(hint).await;
            }
        }
        Ok(())
    }

    /// Writes a key of the lease's bucket, which the broker allows only while the lease is unchanged.
    async fn write(&mut self, key: &str, value: &Bytes) -> Result<()> {
        let cell = self.named.cell.clone();
        let deadline = Instant::now() + cell.store.request_timeout();
        while Instant::now() < deadline {
            if self.unsettled {
                self.renew().await?;
            }
            self.grant()?;
            // This stays set if the write fails or is dropped.
            self.unsettled = true;
            match cell.bucket.put_under(key, (&cell.key, self.view.revision), value).await? {
                Guarded::Stored { repeated, .. } => {
                    self.unsettled = repeated;
                    return Ok(());
                }
                Guarded::Refused => sleep(std::time::Duration::from_millis(1)).await,
            }
        }
        let message = format!("cannot write {key}: others keep changing its lease; try again");
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    pub async fn put(&mut self, key: &str, value: Option<Body>) -> Result<()> {
        let record = ValueRecord::new(self.fence, self.named.cell.store.now(), value);
        self.write(key, &codec::encode(&record)).await
    }

    /// The acknowledged probe proves that the fence holds, and that every earlier owner's writes
    /// are in. A value under a higher fence means that it was lost just after.
    pub async fn get(&mut self, key: &str) -> Result<Option<Body>> {
        let bucket = self.named.cell.bucket.clone();
        self.write(bucket.probe_key(), &Bytes::new()).await?;
        match ValueRecord::decode(key, &bucket.get_latest(key).await?)? {
            Some(record) if record.fence > self.fence => {
                Err(self.named.stale_because(self.fence, &"a later holder has written"))
            }
            record => Ok(record.and_then(|record| record.value)),
        }
    }
}

impl Named {
    pub(super) fn value_key(&self, key: &str) -> Result<String> {
        value_key(&self.name, key)
    }

    /// Values never expire, so they cannot go to the object store, which does.
    pub(super) fn pack(&self, value: impl IntoPayload) -> Result<Body> {
        let payload = value.into_payload()?;
        let limit = self.cell.store.message_limit() / 2;
        payload.check_size("value", limit).map_err(|cause| cause.about("value"))?;
        Ok(Body::inline(&payload))
    }
}

pub(super) fn unpack<T: FromPayload>(body: Option<Body>) -> Result<Option<T>> {
    body.map(|body| T::from_payload(body.open(body.data.clone())?)).transpose()
}

/// Acts for a lease's holder from any process, given only the name and the fence.
///
/// Nothing here renews by itself, though each call extends the lease by its ttl. Every method fails
/// as [`ErrorKind::Stale`] once the fence no longer holds.
#[derive(Clone)]
pub struct FencedLease {
    pub(crate) named: Result<Named>,
    pub(crate) fence: u64,
}

impl FencedLease {
    async fn grip(&self) -> Result<Grip> {
        Grip::read(self.named.clone()?, self.fence).await
    }

    /// Extends the lease by its ttl.
    pub async fn renew(&self) -> Result<Holding> {
        Ok(Holding::from(&self.grip().await?.renew().await?))
    }

    /// Gives the lease back, to the first waiter if there is one.
    pub async fn release(&self) -> Result<()> {
        self.grip().await?.release().await
    }

    /// Renews the lease from this process from now on, as after [`Lease::detach`] or the death of
    /// the process that took it. Dropping an earlier [`Lease`] of this fence no longer releases it.
    pub async fn resume(&self) -> Result<Lease> {
        Hold::resume(self.named.clone()?, self.fence).await.map(Lease)
    }

    /// See [`Lease::get`].
    pub async fn get<T: FromPayload>(&self, key: &str) -> Result<Option<T>> {
        let key = self.named.as_ref().map_err(Error::clone)?.value_key(key)?;
        unpack(self.grip().await?.get(&key).await?)
    }

    /// See [`Lease::put`].
    pub async fn put(&self, key: &str, value: impl IntoPayload) -> Result<()> {
        let named = self.named.as_ref().map_err(Error::clone)?;
        let (key, body) = (named.value_key(key)?, named.pack(value)?);
        self.grip().await?.put(&key, Some(body)).await
    }

    /// See [`Lease::delete`].
    pub async fn delete(&self, key: &str) -> Result<()> {
        let key = self.named.as_ref().map_err(Error::clone)?.value_key(key)?;
        self.grip().await?.put(&key, None).await
    }
}

impl fmt::Debug for FencedLease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("FencedLease").field("fence", &self.fence).finish_non_exhaustive()
    }
}
