//! At most so many holders at once, by name.

use std::fmt;
use std::time::Duration;

use crate::client::Client;
use crate::error::Result;
use crate::lease::hold::Hold;
use crate::lease::status::Named;
use crate::lease::{FencedLease, Holding, LeaseStatus, Loss};
use crate::protocol::layout::semaphore_key;
use crate::protocol::lease::Terms;
use crate::store::Cell;

impl Client {
    /// A semaphore with this many permits across every process.
    ///
    /// If its users disagree on the number, the latest to ask sets it.
    pub fn semaphore(&self, name: impl Into<String>, permits: u32) -> Semaphore {
        Semaphore { client: self.clone(), name: name.into(), terms: crate::lease::terms(permits) }
    }
}

/// A semaphore's name, and the terms on which to take a permit.
#[derive(Clone, Debug)]
#[must_use]
pub struct Semaphore {
    client: Client,
    name: String,
    terms: Terms,
}

impl Semaphore {
    /// How long after its holder dies a permit comes back. Default: 15 seconds.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.terms.ttl = ttl;
        self
    }

    /// The name that others see as the holder. Cut to 64 bytes.
    pub fn holder(mut self, holder: impl Into<String>) -> Self {
        self.terms.holder = holder.into();
        self
    }

    fn named(&self) -> Result<Named> {
        let cell = Cell::lasting(&self.client.store, semaphore_key(&self.name)?);
        Ok(Named { cell, kind: "semaphore", name: self.name.clone() })
    }

    pub(crate) fn check(&self) -> Result<()> {
        self.terms.check(self.named()?.cell.store.lease_room())
    }

    /// Takes a permit if one is free and nobody is waiting. Otherwise fails as `Held`.
    pub async fn try_acquire(&self) -> Result<Permit> {
        self.acquire(Duration::ZERO).await
    }

    /// Waits in turn for a permit, and fails as `Held` after `wait`. Dropping the future leaves
    /// the queue.
    pub async fn acquire(&self, wait: Duration) -> Result<Permit> {
        self.named()?.acquire(&self.terms, wait, None).await.map(Permit)
    }

    /// Who holds its permits, and how many wait.
    pub async fn status(&self) -> Result<LeaseStatus> {
        self.named()?.status().await
    }

    /// Acts for whoever holds a permit under this fence. The terms are those it was taken on.
    pub fn under(&self, fence: u64) -> FencedPermit {
        FencedPermit(FencedLease { named: self.named(), fence })
    }
}

/// Acts for a permit's holder from any process, as [`FencedLease`] does for a lease's.
#[derive(Clone, Debug)]
pub struct FencedPermit(FencedLease);

impl FencedPermit {
    /// Extends the permit by its ttl.
    pub async fn renew(&self) -> Result<Holding> {
        self.0.renew().await
    }

    /// Gives the permit back.
    pub async fn release(&self) -> Result<()> {
        self.0.release().await
    }

    /// See [`FencedLease::resume`].
    pub async fn resume(&self) -> Result<Permit> {
        Ok(Permit(self.0.resume().await?.0))
    }
}

/// One permit. It renews itself, and dropping it gives it back in the background.
#[must_use = "dropping a permit gives it back"]
pub struct Permit(pub(crate) Hold);

impl Permit {
    /// Tells this permit from every other of its name.
    pub fn fence(&self) -> u64 {
        self.0.fence()
    }

    /// How long until it is lost, if no further renewal gets through.
    pub fn remaining(&self) -> Duration {
        self.0.remaining()
    }

    /// See [`Lease::detach`](crate::lease::Lease::detach).
    pub fn detach(self) -> u64 {
        self.0.detach()
    }

    /// Resolves once the permit is lost, shortly before anyone else may get it. Cancel safe.
    pub async fn lost(&self) -> Loss {
        self.0.lost().await
    }

    /// Gives the permit back. Fails as `Stale` if it was lost first.
    pub async fn release(self) -> Result<()> {
        self.0.release().await
    }
}

impl fmt::Debug for Permit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Permit").field(&self.0.named().name).finish()
    }
}
