//! The limits that a task must pass before it is claimed, so that waiting costs it no attempt.

use std::time::Duration;

use futures::future::{join_all, select_all};
use tokio::time::sleep;

use super::Shared;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::status::Named;
use crate::limit::{Permit, RateLimit, Semaphore};
use crate::protocol::layout::concurrency_key;
use crate::protocol::lease::Terms;
use crate::protocol::task::record::StoredTask;
use crate::store::{Cell, Delivery};

/// Bounds on how long a task whose key is busy is parked. A release usually wakes it sooner.
const BUSY_PAUSE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(8));
/// How far ahead a delivery is parked while its task waits in a slot.
const WAITING_PARK: Duration = Duration::from_secs(3);

/// The limits on every task of one worker.
#[derive(Clone, Debug, Default)]
pub(super) struct Limits {
    pub semaphores: Vec<Semaphore>,
    pub rates: Vec<RateLimit>,
}

impl Limits {
    pub fn check(&self) -> Result<()> {
        self.semaphores.iter().try_for_each(Semaphore::check)?;
        self.rates.iter().try_for_each(|rate| rate.check().map(drop))
    }

    pub fn apply_to(&self, task: &StoredTask) -> bool {
        task.submission.policy.concurrency.is_some()
            || !self.semaphores.is_empty()
            || !self.rates.is_empty()
    }
}

/// The permits that an attempt runs under.
#[derive(Default)]
pub(super) struct Permits(Vec<Permit>);

impl Permits {
    pub fn any_lost(&self) -> bool {
        self.0.iter().any(|permit| permit.0.loss().is_some())
    }

    pub async fn lost(&self) {
        if self.0.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.0.iter().map(|permit| Box::pin(permit.lost()))).await;
    }

    pub async fn release(self) {
        if !self.0.is_empty() {
            Box::pin(join_all(self.0.into_iter().map(Permit::release))).await;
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
    let passed = tokio::select! {
        passed = take(shared, task, delivery, &mut permits) => passed,
        () = keep_parked(shared, delivery) => Ok(Some(Duration::ZERO)),
    };
    let pause = match passed {
        Ok(None) => return Ok(Some(permits)),
        Ok(Some(pause)) => pause,
        // The fault is the limit's, so it must not be taken for a fault of the task's record.
        Err(cause) => return Err(Error::new(ErrorKind::Other, cause.to_string())),
    };
    permits.release().await;
    delivery.park((store.now() + pause).min(task.record.deadline)).await;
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
    if let Some((name, limit)) = &task.submission.policy.concurrency {
        let cell = Cell::passing(store, concurrency_key(name)?);
        let named = Named { cell, kind: "concurrency key", name: name.clone() };
        let terms =
            Terms { holder: settings.name.clone(), ttl: settings.lease, ..Terms::new(*limit) };
        match named.acquire(&terms, Duration::ZERO, Some(delivery.ack_subject())).await {
            Err(cause) if held(&cause) => {
                let pause = (BUSY_PAUSE.0 * (1 << delivery.count.min(8))).min(BUSY_PAUSE.1);
                return Ok(Some(pause.mul_f64(0.5 + rand::random::<f64>() / 2.0)));
            }
            hold => permits.0.push(Permit(hold?)),
        }
    }
    // These hold back all of the worker's tasks alike, so waiting in the slot delays no other.
    let left = || task.record.deadline.since(store.now());
    for semaphore in &settings.limits.semaphores {
        let semaphore = semaphore.clone().holder(&settings.name).ttl(settings.lease);
        match semaphore.acquire(left()).await {
            Err(cause) if held(&cause) => return Ok(Some(left())),
            permit => permits.0.push(permit?),
        }
    }
    for rate in &settings.limits.rates {
        match rate.acquire(left()).await {
            Err(cause) if held(&cause) => return Ok(Some(left())),
            taken => taken?,
        }
    }
    Ok(None)
}

/// Keeps the delivery from going to another worker. Returns when this one begins to drain.
async fn keep_parked(shared: &Shared, delivery: &Delivery) {
    let park = async {
        sleep(WAITING_PARK / 10).await;
        loop {
            delivery.park(shared.store.now() + WAITING_PARK).await;
            sleep(WAITING_PARK / 3).await;
        }
    };
    shared.draining.run_until_cancelled(park).await;
}
