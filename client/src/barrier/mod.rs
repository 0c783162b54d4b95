//! A barrier with a deadline. Arrivals are a record that anyone can read, so no agent ever waits
//! for another's confirmation.
//!
//! ```no_run
//! # use std::time::Duration;
//! # async fn run(client: fencepost_client::Client) -> fencepost_client::Result<()> {
//! let review = client.barrier("release-7").party_names(["legal", "qa"]);
//! let review = review.deadline(Duration::from_secs(600));
//! review.arrive_with("qa", "all green").await?;
//! let outcome = review.wait().await?;
//! println!("{}; missing: {:?}", outcome.state, outcome.missing);
//! # Ok(())
//! # }
//! ```

mod status;
mod wait;

use std::time::Duration;

pub use self::status::{Arrival, BarrierStatus};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
pub use crate::protocol::barrier::BarrierState;
use crate::protocol::barrier::terms::{Parties, Room, Terms};
use crate::protocol::barrier::{BarrierRecord, Place, Step, Wish, decide};
use crate::protocol::codec::{self, Entry};
use crate::protocol::payload::IntoPayload;
use crate::store::Contention;
use crate::store::{Swap, nonce};

impl Client {
    /// The barrier of this name, which may be any text of 1 to 512 bytes. A name serves once, until
    /// the retention removes its record.
    pub fn barrier(&self, name: impl Into<String>) -> Barrier {
        Barrier { client: self.clone(), name: name.into(), terms: Terms::default() }
    }
}

/// A barrier, and the terms that this caller takes it to have.
///
/// Opening one takes both the parties and the deadline. After that they may be left out, but any
/// that are given must be the barrier's, or the call fails as `Conflict`.
#[derive(Clone, Debug)]
#[must_use]
pub struct Barrier {
    client: Client,
    name: String,
    terms: Terms,
}

impl Barrier {
    /// It is complete once this many different parties have arrived: 1 to 256.
    pub fn parties(mut self, count: u32) -> Self {
        self.terms.parties = Some(Parties::Count(count));
        self
    }

    /// It is complete once these parties have arrived, and it admits no others. Order and repeats
    /// don't matter.
    pub fn party_names(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.terms.parties = Some(Parties::Names(names.into_iter().map(Into::into).collect()));
        self
    }

    /// It expires this long after it is opened. At most half the retention.
    pub fn deadline(mut self, after: Duration) -> Self {
        self.terms.span = Some(after);
        self
    }

    /// Opens it without arriving, unless that has been done. The first arrival also opens it.
    pub async fn open(&self) -> Result<BarrierStatus> {
        self.grant(Wish::Open).await
    }

    /// Records that `party` (1 to 128 bytes) has arrived, and does not wait. Safe to repeat.
    ///
    /// Fails as `WrongState` if the barrier has ended without this party.
    pub async fn arrive(&self, party: impl Into<String>) -> Result<BarrierStatus> {
        self.grant(Wish::Arrive { party: party.into(), value: None }).await
    }

    /// Like [`arrive`](Self::arrive), with a value for the others to read: up to 4 KiB, and less
    /// beyond 59 parties. A repeat with another value is a `Conflict`.
    pub async fn arrive_with(
        &self,
        party: impl Into<String>,
        value: impl IntoPayload,
    ) -> Result<BarrierStatus> {
        self.grant(Wish::Arrive { party: party.into(), value: Some(value.into_payload()?) }).await
    }

    /// The barrier as it stands. If its deadline has passed, this records that it has expired.
    pub async fn status(&self) -> Result<BarrierStatus> {
        self.grant(Wish::Look).await
    }

    async fn grant(&self, wish: Wish) -> Result<BarrierStatus> {
        let record = self.settle(&Place::of(&self.name)?, &wish).await;
        let status = record.and_then(|record| BarrierStatus::of(&self.name, &record));
        status.map_err(|cause| self.about(&cause))
    }

    /// Reads and swaps until the stored record answers the wish.
    async fn settle(&self, place: &Place, wish: &Wish) -> Result<BarrierRecord> {
        let store = &self.client.store;
        let room = Room {
            longest_span: store.config().longest_deadline(),
            record_bytes: 2 * store.inline_limit(),
        };
        self.terms.check(room)?;
        let bucket = &store.partitions[place.partition(store.partitions.len())];
        let mut contention = Contention::new(store);
        let mut entry = bucket.get_surely(&place.key).await?;
        loop {
            let found = entry.value.as_deref().map(codec::decode).transpose();
            let found = found.map_err(|cause| codec::unreadable(&place.key, &cause))?;
            let mut next = match decide(found, &self.terms, wish, room, store.now())? {
                Step::Done(record) => return Ok(record),
                Step::Write(next) => next,
            };
            next.writer = nonce();
            let value = codec::encode(&next);
            entry = match bucket.swap(&place.key, entry.revision, None, &value).await? {
                Swap::Won(revision) => {
                    if entry.value.is_none() || next.state != BarrierState::Open {
                        store.announce_barrier(place, revision).await;
                    }
                    Entry { revision, value: Some(value) }
                }
                Swap::Lost(_) if contention.pause().await => bucket.get_surely(&place.key).await?,
                Swap::Lost(_) => {
                    let why = "other writers kept this one from its turn; it is safe to repeat";
                    return Err(Error::new(ErrorKind::Unavailable, why));
                }
            };
        }
    }

    fn about(&self, cause: &Error) -> Error {
        cause.reworded(format!("barrier {}: {cause}", quote(&self.name)))
    }
}
