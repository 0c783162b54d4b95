//! The limits that a task must pass before it is claimed, so that waiting costs it no attempt.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{join_all, select_all};
use tokio::time::sleep;

use super::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::fenced::Grip;
use crate::lease::hold::Hold;
use crate::lease::status::Named;
use crate::limit::{Permit, RateLimit, Semaphore};
use crate::machine;
use crate::protocol::codec;
use crate::protocol::layout::{concurrency_key, semaphore_key};
use crate::protocol::lease::Terms;
use crate::protocol::limits::WORKER_SEMAPHORES_MAX;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::HeldPermit;
use crate::protocol::time::Time;
use crate::store::{Cell, Delivery, Store};
use crate::task::watch::Watch;

/// Bounds on how long a task whose key is busy is parked. A release usually wakes it sooner.
const BUSY_PAUSE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(8));
/// How far ahead a delivery is parked while its task waits in a slot.
const WAITING_PARK: Duration = Duration::from_secs(3);

/// The limits on every task of one worker.
#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    /// Taken in the order of their names, so that no two workers hold what the other waits for.
    pub semaphores: BTreeMap<String, Semaphore>,
    pub rates: BTreeMap<String, RateLimit>,
}

impl Limits {
    pub fn check(&self) -> Result<()> {
        if self.semaphores.len() > WORKER_SEMAPHORES_MAX {
            let message =
                format!("a worker can run under at most {WORKER_SEMAPHORES_MAX} semaphores");
            return Err(Error::invalid(message).about("semaphores"));
        }
        let semaphores = self.semaphores.values().try_for_each(Semaphore::check);
        semaphores.map_err(|cause| cause.about("semaphores"))?;
        let rates = self.rates.values().try_for_each(|rate| rate.check().map(drop));
        rates.map_err(|cause| cause.about("rate_limits"))
    }

    pub fn apply_to(&self, task: &StoredTask) -> bool {
        task.submission.policy.concurrency.is_some()
            || !self.semaphores.is_empty()
            || !self.rates.is_empty()
    }
}

/// The permits that an attempt runs under.
#[derive(Default)]
pub(super) struct Permits {
    held: Vec<Permit>,
    recorded: Vec<HeldPermit>,
    /// When its turn under a rate limit lapses.
    start_by: Option<Time>,
}

/// The record of a permit that a task's state names.
fn named(store: &Arc<Store>, task: &StoredTask, semaphore: Option<&String>) -> Result<Named> {
    let (cell, kind, name) = match (semaphore, &task.submission.policy.concurrency) {
        (Some(name), _) => (Cell::lasting(store, semaphore_key(name)?), "semaphore", name),
        (None, Some((name, _))) => {
            (Cell::passing(store, concurrency_key(name)?), "concurrency key", name)
        }
        (None, None) => {
            return Err(codec::corrupt("it names a concurrency key that its task lacks"));
        }
    };
    Ok(Named { cell, kind, name: name.clone() })
}

/// Reads each of the permits that another process got for the task.
pub(super) fn grips(
    store: &Arc<Store>,
    task: &StoredTask,
    permits: &[HeldPermit],
) -> Vec<impl Future<Output = Result<Grip>> + use<>> {
    let grip = |permit: &HeldPermit| {
        let (named, fence) = (named(store, task, permit.semaphore.as_ref()), permit.fence);
        async move { Grip::read(named?, fence).await }
    };
    permits.iter().map(grip).collect()
}

impl Permits {
    /// Takes over the renewal of the permits that another process got for the task.
    pub async fn adopt(
        store: &Arc<Store>,
        task: &StoredTask,
        recorded: &[HeldPermit],
    ) -> Result<Self> {
        let mut permits = Self::default();
        for HeldPermit { semaphore, fence } in recorded {
            let resumed =
                async { Hold::resume(named(store, task, semaphore.as_ref())?, *fence).await };
            match resumed.await {
                Ok(hold) => permits.add(semaphore.clone(), Permit(hold)),
                Err(cause) => {
                    permits.detach();
                    return Err(cause);
                }
            }
        }
        Ok(permits)
    }

    fn add(&mut self, semaphore: Option<String>, permit: Permit) {
        self.recorded.push(HeldPermit { semaphore, fence: permit.0.fence() });
        self.held.push(permit);
    }

    pub fn recorded(&self) -> &[HeldPermit] {
        &self.recorded
    }

    /// Stops renewing them, without giving them back.
    pub fn detach(self) {
        self.held.into_iter().for_each(|permit| _ = permit.0.detach());
    }

    pub fn allow_a_start(&self, now: Time) -> bool {
        self.start_by.is_none_or(|time| now < time)
            && self.held.iter().all(|permit| permit.0.loss().is_none())
    }

    pub async fn lost(&self) {
        if self.held.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.held.iter().map(|permit| Box::pin(permit.lost()))).await;
    }

    pub async fn release(self) {
        if !self.held.is_empty() {
            Box::pin(join_all(self.held.into_iter().map(Permit::release))).await;
        }
    }
}

/// `None` if the task is held back, in which case its delivery has been parked.
pub(super) async fn pass(
    shared: &Shared,
    task: &StoredTask,
    delivery: &Delivery,
) -> Result<Option<Permits>> {
    let store = &shared.store;
    let mut permits = Permits::default();
    let has_key = task.submission.policy.concurrency.is_some();
    if has_key {
        delivery.until_it_may_park().await;
    }
    let passed = tokio::select! {
        passed = take(shared, task, delivery, &mut permits) => passed,
        _ = shared.draining.run_until_cancelled(while_wanted(shared, task, delivery)) => Ok(Some(Duration::ZERO)),
    };
    let pause = match passed {
        Ok(None) => return Ok(Some(permits)),
        Ok(Some(pause)) => pause,
        // The fault is the limit's, so it must not be taken for a fault of the task's record.
        Err(cause) => return Err(Error::new(ErrorKind::Other, cause.to_string())),
    };
    permits.release().await;
    let due = (store.now() + pause).min(task.record.deadline);
    if has_key {
        delivery.park_at_once(due).await
    } else {
        delivery.park(due).await
    }
    Ok(None)
}

/// Collects the permits, or says how long to put the task off.
async fn take(
    shared: &Shared,
    task: &StoredTask,
    delivery: &Delivery,
    permits: &mut Permits,
) -> Result<Option<Duration>> {
    let (store, settings) = (&shared.store, &shared.settings);
    let held = |cause: &Error| cause.kind() == ErrorKind::Held;
    // A busy key must not hold a slot, or the tasks of other keys would wait behind it.
    if let Some((_, limit)) = &task.submission.policy.concurrency {
        let terms =
            Terms { holder: settings.name.clone(), ttl: settings.lease, ..Terms::new(*limit) };
        match named(store, task, None)?
            .acquire(&terms, Duration::ZERO, Some((task.revision, delivery.ack_subject())))
            .await
        {
            Err(cause) if held(&cause) => {
                let pause = (BUSY_PAUSE.0 * (1 << delivery.count.min(8))).min(BUSY_PAUSE.1);
                return Ok(Some(pause.mul_f64(0.5 + machine::random::<f64>() / 2.0)));
            }
            hold => permits.add(None, Permit(hold?)),
        }
    }
    // These hold back all of the worker's tasks alike, so waiting in the slot delays no other.
    let left = || task.record.deadline.since(store.now());
    for (name, semaphore) in &settings.limits.semaphores {
        let semaphore = semaphore.clone().holder(&settings.name).ttl(settings.lease);
        match semaphore.acquire(left()).await {
            Err(cause) if held(&cause) => return Ok(Some(left())),
            permit => permits.add(Some(name.clone()), permit?),
        }
    }
    if settings.limits.rates.is_empty() {
        return Ok(None);
    }
    // One reservation at a time, so that a worker which stops wastes one turn, not one for each slot.
    let _alone = shared.reserving.lock().await;
    for rate in settings.limits.rates.values() {
        match rate.take(left()).await {
            Err(cause) if held(&cause) => return Ok(Some(left())),
            lapses => permits.start_by = Some(lapses?),
        }
    }
    Ok(None)
}

/// Keeps the delivery from going to another worker, until the task is cancelled or expires.
async fn while_wanted(shared: &Shared, task: &StoredTask, delivery: &Delivery) {
    sleep(WAITING_PARK / 10).await;
    let park = async {
        loop {
            delivery.park(shared.store.now() + WAITING_PARK).await;
            sleep(WAITING_PARK / 3).await;
        }
    };
    let ended = async { Watch::start(shared.store.clone(), task.id(), None).await?.end().await };
    tokio::select! {
        () = park => {}
        _ = ended => {}
    }
}
