//! The public face of named leases.

use std::fmt;
use std::future::ready;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};

use super::fenced::{FencedLease, unpack};
use super::hold::{Hold, Loss};
use super::status::{Holding, LeaseStatus, Named};
use crate::client::Client;
use crate::error::{ErrorKind, Result};
use crate::protocol::layout::LEASE_PREFIX;
use crate::protocol::lease::value::ValueRecord;
use crate::protocol::lease::{LeaseRecord, Terms};
use crate::protocol::name;
use crate::protocol::payload::{Body, FromPayload, IntoPayload};
use crate::store::{Cell, Haste, View};

const READS_IN_FLIGHT: usize = 32;

impl Client {
    /// The lease on a name: a path, a row, a role, or any other text of up to 512 bytes.
    pub fn lease(&self, name: impl Into<String>) -> LeaseBuilder {
        LeaseBuilder { client: self.clone(), name: name.into(), terms: super::terms(1) }
    }

    /// Every lease that has ever been taken, held or not. An unreadable one is an error item.
    pub fn leases(&self) -> BoxStream<'static, Result<LeaseStatus>> {
        let client = self.clone();
        // Renewals keep moving the held leases to the end of the bucket, so ask for the keys alone.
        (self.store.lasting.keys(LEASE_PREFIX))
            .try_filter_map(|token| ready(Ok(name::name(&token))))
            .map_ok(move |name| {
                let lease = client.lease(name);
                async move { lease.status().await }
            })
            .try_buffered(READS_IN_FLIGHT)
            .boxed()
    }
}

/// A lease's name, and the terms on which to take it.
#[derive(Clone, Debug)]
#[must_use]
pub struct LeaseBuilder {
    client: Client,
    name: String,
    terms: Terms,
}

impl LeaseBuilder {
    /// How long after its holder dies the lease is free. It is renewed every third of this.
    /// Default: 15 seconds.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.ttl = ttl;
        self
    }

    /// Ends the lease this long after it was granted, even if its holder is alive but stuck.
    pub fn longest_hold(mut self, longest: Duration) -> Self {
        self.terms.longest_hold = Some(longest);
        self
    }

    /// The name that others see as the holder. Cut to 64 bytes. Default: `process-<id>`, and
    /// `@<host>` where `HOSTNAME` is set.
    pub fn holder(mut self, holder: impl Into<String>) -> Self {
        self.terms.holder = holder.into();
        self
    }

    pub(super) fn named(&self) -> Result<Named> {
        let key = format!("{LEASE_PREFIX}{}", name::token("lease name", &self.name)?);
        Ok(Named {
            cell: Cell::lasting(&self.client.store, key),
            kind: "lease",
            name: self.name.clone(),
        })
    }

    /// Takes the lease if it is free and nobody is waiting. Otherwise fails as [`ErrorKind::Held`].
    pub async fn try_acquire(&self) -> Result<Lease> {
        self.acquire(Duration::ZERO).await
    }

    /// Waits in turn for the lease, and fails as [`ErrorKind::Held`] after `wait`.
    ///
    /// Dropping the future leaves the queue. A lease is not re-entrant.
    pub async fn acquire(&self, wait: Duration) -> Result<Lease> {
        self.named()?.acquire(&self.terms, wait, None).await.map(Lease)
    }

    /// Who holds it, and how many wait.
    pub async fn status(&self) -> Result<LeaseStatus> {
        self.named()?.status().await
    }

    /// Takes the lease from its holder, whom this returns, and passes it to the first waiter.
    ///
    /// The holder may act for a moment more, but its fence is stale. This also clears a record that
    /// cannot be read.
    pub async fn break_lease(&self) -> Result<Option<Holding>> {
        let cell = self.named()?.cell;
        let entry = cell.bucket.get_surely(&cell.key).await?;
        let (mut view, damaged) = match cell.view::<LeaseRecord>(&entry) {
            Err(cause) if cause.kind() == ErrorKind::Corrupt => {
                (View { revision: entry.revision, record: LeaseRecord::default() }, true)
            }
            view => (view?, false),
        };
        // Only the holder that was seen is broken, never its successor.
        let holder = view.record.live(cell.store.now()).next().cloned();
        let evict = |record: &mut LeaseRecord, now| {
            damaged || holder.as_ref().is_some_and(|grant| record.release(grant.fence, now))
        };
        cell.update(&mut view, Haste::Urgent, evict).await?;
        Ok(holder.as_ref().map(Holding::from))
    }

    /// Reads one of the lease's values without holding it. A holder may change it at any moment.
    pub async fn value<T: FromPayload>(&self, key: &str) -> Result<Option<T>> {
        let key = self.named()?.value_key(key)?;
        let entry = self.client.store.lasting.get_surely(&key).await?;
        unpack(ValueRecord::decode(&key, &entry)?.and_then(|record| record.value))
    }

    /// Acts for whoever holds the lease under this fence, such as a parent process.
    pub fn under(&self, fence: u64) -> FencedLease {
        FencedLease { named: self.named(), fence }
    }
}

/// A lease that this process holds. It renews itself, even while your threads are blocked.
///
/// Dropping it releases it in the background.
#[must_use = "dropping a lease releases it"]
pub struct Lease(pub(crate) Hold);

impl Lease {
    /// The lease's name.
    pub fn name(&self) -> &str {
        &self.0.named().name
    }

    /// A number above that of every earlier holder of this name. Renewals don't change it.
    pub fn fence(&self) -> u64 {
        self.0.fence()
    }

    /// Resolves once the lease is lost. If it can't be renewed, that is by this process's own timer,
    /// shortly before anyone else may take it. Cancel safe.
    pub async fn lost(&self) -> Loss {
        self.0.lost().await
    }

    /// Whether it is lost. It can be lost just after this says no, so only a fence makes a write safe.
    pub fn is_lost(&self) -> bool {
        self.0.loss().is_some()
    }

    /// How long until it is lost, if no further renewal gets through.
    pub fn remaining(&self) -> Duration {
        self.0.remaining()
    }

    /// Stops renewing it without giving it back, and returns the fence for [`LeaseBuilder::under`].
    ///
    /// Renew or resume it within [`remaining`](Self::remaining). For a lease that was just waited
    /// for, that may be under 3 seconds.
    pub fn detach(self) -> u64 {
        self.0.detach()
    }

    /// Gives the lease back, to the first waiter if there is one. Fails as [`ErrorKind::Stale`] if
    /// it was lost first.
    pub async fn release(self) -> Result<()> {
        self.0.release().await
    }

    /// Reads one of the lease's values. It sees all that earlier holders wrote, and fails as
    /// [`ErrorKind::Stale`] if the lease is lost.
    pub async fn get<T: FromPayload>(&self, key: &str) -> Result<Option<T>> {
        let key = self.0.named().value_key(key)?;
        unpack(self.0.with_grip(|grip| Box::pin(async move { grip.get(&key).await })).await?)
    }

    /// Stores a value under the lease, for good. The broker itself refuses this from an old holder.
    ///
    /// After an error the value may have been stored, but never over a later holder's.
    pub async fn put(&self, key: &str, value: impl IntoPayload) -> Result<()> {
        self.write(key, Some(self.0.named().pack(value)?)).await
    }

    /// Removes a value, on the same terms as [`put`](Self::put).
    pub async fn delete(&self, key: &str) -> Result<()> {
        self.write(key, None).await
    }

    async fn write(&self, key: &str, value: Option<Body>) -> Result<()> {
        let key = self.0.named().value_key(key)?;
        self.0.with_grip(|grip| Box::pin(async move { grip.put(&key, value).await })).await
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lease").field("name", &self.name()).field("fence", &self.fence()).finish()
    }
}
