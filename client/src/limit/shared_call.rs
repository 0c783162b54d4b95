//! One call whose answer everyone who asks for the same thing shares.

use std::time::Duration;

use super::Permit;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::lease::acquire::OUTAGE_PAUSE;
use crate::lease::fenced::Grip;
use crate::lease::hold::Hold;
use crate::lease::status::Named;
use crate::protocol::layout::call_keys;
use crate::protocol::lease::value::ValueRecord;
use crate::protocol::lease::{LeaseRecord, Terms};
use crate::protocol::payload::{Body, FromPayload, IntoPayload, Payload};
use crate::protocol::time::{Time, spell};
use crate::store::{Cell, View};

const WAIT_DEFAULT: Duration = Duration::from_secs(300);

impl Client {
    /// A call whose answer is good for `ttl`. The name must say all that the answer depends on.
    pub fn shared_call(&self, name: impl Into<String>, ttl: Duration) -> SharedCall {
        SharedCall {
            client: self.clone(),
            name: name.into(),
            ttl,
            wait: WAIT_DEFAULT,
            terms: crate::lease::terms(1),
        }
    }
}

/// A shared call that is yet to be run.
#[derive(Clone, Debug)]
#[must_use]
pub struct SharedCall {
    client: Client,
    name: String,
    ttl: Duration,
    wait: Duration,
    terms: Terms,
}

/// A shared call's answer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Shared<T> {
    /// The answer.
    pub value: T,
    /// Whether someone else's call gave it.
    pub hit: bool,
}

/// What [`SharedCall::begin`] found.
#[derive(Debug)]
#[must_use = "dropping the permit lets another make the call"]
#[non_exhaustive]
pub enum Turn {
    /// Someone else's call gave this answer.
    Hit(Payload),
    /// Make the call while holding this, then [`answer`](SharedCall::answer) under its fence.
    Call(Permit),
}

impl SharedCall {
    /// How long to wait for another process's call before failing as `Held`. Default: 5 minutes.
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wait = wait;
        self
    }

    /// How long after a caller dies another makes the call. Default: 15 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.terms.ttl = lease;
        self
    }

    /// Returns a fresh enough answer, waits for a call that is under way, or makes the call.
    ///
    /// An error is not shared: it goes to this caller alone, and one of the waiters tries next.
    pub async fn run<T, E, F>(&self, call: impl FnOnce() -> F) -> Result<Shared<T>, E>
    where
        T: IntoPayload + FromPayload,
        E: From<Error>,
        F: Future<Output = Result<T, E>>,
    {
        let (payload, hit) = match self.begin().await? {
            Turn::Hit(payload) => (payload, true),
            Turn::Call(Permit(hold)) => {
                let answer = call().await.and_then(|value| Ok(value.into_payload()?));
                if let Ok(payload) = &answer {
                    // The call was made, so its answer is worth having even if it can't be shared.
                    if let Err(cause) = self.share(&hold, payload).await {
                        tracing::warn!("cannot share a call's answer: {cause}");
                    }
                }
                _ = hold.release().await;
                (answer?, false)
            }
        };
        Ok(Shared { value: T::from_payload(payload)?, hit })
    }

    /// The first half of [`run`](Self::run), for a call that is made elsewhere.
    pub async fn begin(&self) -> Result<Turn> {
        let store = &self.client.store;
        let asked = store.now();
        loop {
            match self.try_turn(asked).await {
                Err(cause)
                    if cause.kind() == ErrorKind::Unavailable
                        && store.now() < asked + self.wait =>
                {
                    tokio::time::sleep(OUTAGE_PAUSE).await
                }
                turn => return turn,
            }
        }
    }

    /// The second half, from any process: stores the answer and wakes the waiters. Safe to repeat.
    ///
    /// Fails as `Stale` if the permit of this fence was lost first.
    pub async fn answer(&self, fence: u64, value: impl IntoPayload) -> Result<()> {
        let ((named, key), payload) = (self.place()?, value.into_payload()?);
        let bucket = named.cell.bucket.clone();
        let mut grip = Grip::read(named, fence).await?;
        let stored = ValueRecord::decode(&key, &bucket.get_surely(&key).await?).ok().flatten();
        if stored.is_none_or(|answer| answer.fence != fence) {
            // A stale fence is refused before any upload.
            grip.renew().await?;
            grip.put(&key, Some(self.pack(&payload).await?)).await?;
        }
        match grip.release().await {
            Err(cause) if cause.kind() == ErrorKind::Stale => Ok(()),
            released => released,
        }
    }

    /// The call's lease, and the key of its answer.
    fn place(&self) -> Result<(Named, String)> {
        let (lease_key, key) = call_keys(&self.name)?;
        let cell = Cell::passing(&self.client.store, lease_key);
        Ok((Named { cell, kind: "shared call", name: self.name.clone() }, key))
    }

    async fn try_turn(&self, asked: Time) -> Result<Turn> {
        let store = &self.client.store;
        let retention = store.config().retention_ms.get();
        if self.ttl.is_zero() || self.ttl > retention {
            let (most, given) = (spell(retention), spell(self.ttl));
            let why = format!("a call's ttl must be 1ms to {most}, the retention, not {given}");
            return Err(Error::invalid(why).about("ttl"));
        }
        self.terms.check(store.lease_room()).map_err(|cause| cause.about("lease"))?;
        let (named, key) = self.place()?;
        let fresh = async || {
            let record =
                ValueRecord::decode(&key, &named.cell.bucket.get(&key).await?).ok().flatten();
            // Judged by when it was asked for, so an answer that was waited for always counts.
            let body = record
                .filter(|record| asked < record.at + self.ttl)
                .and_then(|record| record.value);
            match body {
                Some(body) => match store.unpack(&body).await {
                    Err(cause) if cause.kind() == ErrorKind::Corrupt => Ok(None),
                    unpacked => unpacked.map(Some),
                },
                None => Ok(None),
            }
        };
        let mut notices = named.cell.notices().await?;
        loop {
            if let Some(payload) = fresh().await? {
                return Ok(Turn::Hit(payload));
            }
            match named.acquire(&self.terms, Duration::ZERO, None).await {
                // The last caller may have finished between the read and the lease.
                Ok(hold) => {
                    return Ok(fresh().await?.map_or(Turn::Call(Permit(hold)), Turn::Hit));
                }
                Err(cause) if cause.kind() != ErrorKind::Held => return Err(cause),
                Err(_) => {}
            }
            // Waiters don't queue: they all wake when the call ends, and read its answer.
            let mut view: View<LeaseRecord> = named.cell.read().await?;
            let caller = view.record.fence;
            while let Some(expiry) =
                view.record.held(caller, store.now()).map(|grant| grant.expires_at)
            {
                if store.now() >= asked + self.wait {
                    return Err(named.held(&view.record));
                }
                named.next_view(&mut notices, &mut view, expiry.min(asked + self.wait)).await?;
            }
        }
    }

    async fn pack(&self, payload: &Payload) -> Result<Body> {
        let store = &self.client.store;
        let limit = store.config().max_payload_bytes;
        payload.check_size("answer", limit).map_err(|cause| cause.about("value"))?;
        store.pack("call", payload).await
    }

    async fn share(&self, hold: &Hold, payload: &Payload) -> Result<()> {
        let ((_, key), body) = (self.place()?, self.pack(payload).await?);
        hold.with_grip(|grip| Box::pin(async move { grip.put(&key, Some(body)).await })).await
    }
}
