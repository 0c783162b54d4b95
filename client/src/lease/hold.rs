//! Keeping a lease or a permit: renewing it, noticing its loss, and giving it back.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{Mutex, SetOnce};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::acquire::OUTAGE_PAUSE;
use super::fenced::Grip;
use super::status::Named;
use crate::error::{ErrorKind, Result};
use crate::protocol::lease::{Grant, LeaseRecord};
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;
use crate::store::{Notices, View};

/// Why a lease or a permit is no longer held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Loss {
    /// It could not be renewed in time: this process was frozen or cut off, or the broker was away.
    Expired,
    /// It reached its longest hold.
    LongestHold,
    /// Someone broke it, or released it with its fence.
    Broken,
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Expired => "it ran out before it could be renewed",
            Self::LongestHold => "it reached its longest hold",
            Self::Broken => "it was broken or released by someone else",
        })
    }
}

/// A grant that renews itself on the library's own thread, and is given back when dropped.
pub(crate) struct Hold {
    inner: Arc<Inner>,
    _keeper: AbortOnDropHandle<()>,
}

struct Inner {
    fence: u64,
    token: Nonce,
    named: Named,
    /// Renewals and fenced writes take turns, since each renewal moves the revision that guards them.
    grip: Mutex<Grip>,
    good_until: AtomicU64,
    renewable: AtomicBool,
    released: AtomicBool,
    loss: SetOnce<Loss>,
}

impl Hold {
    pub fn start(
        named: Named,
        grant: Grant,
        view: View<LeaseRecord>,
        notices: Option<Notices>,
    ) -> Self {
        let store = named.cell.store.clone();
        let renew_at = grant.first_renewal(store.now());
        let inner = Arc::new(Inner {
            fence: grant.fence,
            token: grant.token,
            grip: Mutex::new(Grip::new(named.clone(), grant.fence, view, false)),
            named,
            good_until: AtomicU64::new(grant.good_until().0),
            renewable: AtomicBool::new(renew_at.is_some()),
            released: AtomicBool::new(false),
            loss: SetOnce::new(),
        });
        let keeper = store.background.handle().spawn(inner.clone().keep(renew_at, notices));
        Self { inner, _keeper: AbortOnDropHandle::new(keeper) }
    }

    /// Takes over the renewals of a grant that another process got. If that one still has a
    /// hold on it, dropping that hold no longer gives it back.
    pub async fn resume(named: Named, fence: u64) -> Result<Self> {
        let notices = named.cell.notices().await?;
        let mut grip = Grip::read(named.clone(), fence).await?;
        let grant = grip.resume().await?;
        let view = grip.into_view();
        let notices = (view.record.permits == 1).then_some(notices);
        Ok(Self::start(named, grant, view, notices))
    }

    /// Stops renewing it without giving it back, and returns its fence.
    pub fn detach(self) -> u64 {
        self.inner.released.store(true, Ordering::Relaxed);
        self.inner.fence
    }

    pub fn named(&self) -> &Named {
        &self.inner.named
    }

    pub fn fence(&self) -> u64 {
        self.inner.fence
    }

    pub fn loss(&self) -> Option<Loss> {
        self.inner.loss()
    }

    pub fn remaining(&self) -> Duration {
        let good_until = Time(self.inner.good_until.load(Ordering::Relaxed));
        self.loss().map_or(good_until.since(self.named().cell.store.now()), |_| Duration::ZERO)
    }

    pub async fn lost(&self) -> Loss {
        *self.inner.loss.wait().await
    }

    /// Runs a fenced read or write, unless the lease is lost first.
    ///
    /// It runs on the library's thread, so that a caller who stops polling cannot block renewals.
    pub async fn with_grip<T, F>(&self, work: F) -> Result<T>
    where
        T: Send + 'static,
        F: for<'a> FnOnce(&'a mut Grip) -> futures::future::BoxFuture<'a, Result<T>>
            + Send
            + 'static,
    {
        let inner = self.inner.clone();
        let guarded = async move {
            let stale = |loss: &Loss| inner.named.stale_because(inner.fence, loss);
            if let Some(loss) = inner.loss() {
                return Err(stale(&loss));
            }
            let done = tokio::select! {
                done = async { work(&mut *inner.grip.lock().await).await } => done,
                loss = inner.loss.wait() => Err(stale(loss)),
            };
            if done.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::Stale) {
                inner.refused();
            }
            done
        };
        self.inner.named.cell.store.background.run(guarded).await
    }

    /// Fails as `Stale` if it was lost first. Even then, whatever is left of it is given back.
    pub async fn release(self) -> Result<()> {
        let inner = self.inner.clone();
        let loss = inner.loss();
        inner.released.store(loss.is_none(), Ordering::Relaxed);
        drop(self);
        if let Some(loss) = loss {
            return Err(inner.named.stale_because(inner.fence, &loss));
        }
        // Spawned, so that it goes through even if this future is dropped.
        let store = inner.named.cell.store.clone();
        let release = store.clean_up(inner.give_back(None));
        release.await.unwrap_or(Ok(()))
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if !self.inner.released.load(Ordering::Relaxed) {
            let give_back = self.inner.clone().give_back(Some(self.inner.token));
            self.inner.named.cell.store.clean_up(give_back);
        }
    }
}

impl Inner {
    /// Looks at the clock, since a process that has just woken may be ahead of its own timers.
    fn loss(&self) -> Option<Loss> {
        if self.named.cell.store.now().0 >= self.good_until.load(Ordering::Relaxed) {
            let renewable = self.renewable.load(Ordering::Relaxed);
            _ = self.loss.set(if renewable { Loss::Expired } else { Loss::LongestHold });
        }
        self.loss.get().copied()
    }

    fn refused(&self) {
        _ = self.loss.set(self.loss().unwrap_or(Loss::Broken));
    }

    async fn give_back(self: Arc<Self>, keeper: Option<Nonce>) -> Result<()> {
        self.grip.lock().await.release_as(keeper).await
    }

    async fn keep(self: Arc<Self>, renew_at: Option<Time>, notices: Option<Notices>) {
        let timer = async {
            while self.loss().is_none() {
                self.named
                    .cell
                    .store
                    .sleep_until(Time(self.good_until.load(Ordering::Relaxed)))
                    .await;
            }
        };
        tokio::select! {
            biased;
            () = timer => {}
            () = self.renew(renew_at) => self.refused(),
            () = self.follow(notices) => self.refused(),
        }
    }

    /// Returns once a renewal is refused.
    async fn renew(&self, mut renew_at: Option<Time>) {
        let store = &self.named.cell.store;
        while let Some(due) = renew_at {
            store.sleep_until(due).await;
            let renewed = self.grip.lock().await.renew().await;
            match renewed {
                // A renewal that is acknowledged after the loss doesn't undo it.
                Ok(_) if self.loss().is_some() => return,
                Ok(grant) => {
                    renew_at = grant.renew_at(store.now());
                    self.renewable.store(renew_at.is_some(), Ordering::Relaxed);
                    self.good_until.store(grant.good_until().0, Ordering::Relaxed);
                }
                Err(cause) if cause.is_passing() => sleep(OUTAGE_PAUSE).await,
                Err(_) => return,
            }
        }
        std::future::pending().await
    }

    /// Tracks others' writes, so that a release needs no read. Returns once one ends this grant.
    async fn follow(&self, notices: Option<Notices>) {
        let Some(mut notices) = notices else { return std::future::pending().await };
        loop {
            let entry = notices.after(0).await;
            if !self.grip.lock().await.notice(&entry) {
                return;
            }
        }
    }
}
