//! One record that many processes change by compare-and-swap: a lease, a semaphore or a rate.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::link::Silence;
use super::{Bucket, Notices, Store, Swap, nonce};
use crate::error::{Error, ErrorKind, Result};
use crate::machine;
use crate::protocol::codec::{self, Entry, Record};
use crate::protocol::layout::partition_of_key;
use crate::protocol::lease::{LeaseRecord, Terms};
use crate::protocol::rate::RateRecord;
use crate::protocol::run::tally::Tally;
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;
use crate::protocol::trust::seats::Seats;

const CONTENTION_PAUSE_MAX: Duration = Duration::from_millis(64);

/// A record whose absence means its default.
pub trait Shared: Record + Clone + Default {
    fn set_writer(&mut self, writer: Nonce);
}

impl Shared for LeaseRecord {
    fn set_writer(&mut self, writer: Nonce) {
        self.writer = writer;
    }
}

impl Shared for RateRecord {
    fn set_writer(&mut self, writer: Nonce) {
        self.writer = writer;
    }
}

impl Shared for Seats {
    fn set_writer(&mut self, writer: Nonce) {
        self.writer = writer;
    }
}

impl Shared for Tally {
    fn set_writer(&mut self, writer: Nonce) {
        self.writer = writer;
    }
}

#[derive(Clone)]
pub struct Cell {
    pub store: Arc<Store>,
    pub bucket: Arc<Bucket>,
    pub key: String,
    lasting: bool,
}

/// A cell's record as last seen.
#[derive(Clone, Debug, Default)]
pub struct View<R> {
    pub revision: u64,
    pub record: R,
}

/// How a writer behaves when another has come first.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    /// Tries again at once. For holders, whose renewals and releases must get through a crowd.
    Urgent,
    /// Backs off at random.
    Patient,
}

impl Store {
    /// The most holders, and the most waiters, that one lease record may have on this broker.
    pub fn lease_room(&self) -> usize {
        Terms::room(self.message_limit() / 2)
    }
}

impl Cell {
    /// A key in the lasting bucket, which is kept for good.
    pub fn lasting(store: &Arc<Store>, key: String) -> Self {
        Self { store: store.clone(), bucket: store.lasting.clone(), key, lasting: true }
    }

    /// A key in a work bucket, which the retention removes once it is no longer used.
    pub fn passing(store: &Arc<Store>, key: String) -> Self {
        let bucket = store.partitions[partition_of_key(&key, store.partitions.len())].clone();
        Self { store: store.clone(), bucket, key, lasting: false }
    }

    pub async fn notices(&self) -> Result<Notices> {
        match self.lasting {
            true => self.store.lasting_notices(&self.key).await,
            false => self.store.notices_on(self.store.namespace.passing_notices(&self.key)).await,
        }
    }

    /// A damaged record counts as absent only where no operator could be asked to clear it.
    pub fn view<R: Shared>(&self, entry: &Entry) -> Result<View<R>> {
        let record = match entry.value.as_deref().map(codec::decode).transpose() {
            Ok(record) => record.unwrap_or_default(),
            Err(cause) if cause.kind() == ErrorKind::Corrupt && !self.lasting => R::default(),
            Err(cause) => {
                let cause = codec::unreadable(&self.key, &cause);
                let advice = match cause.kind() {
                    ErrorKind::Corrupt => "; break the lease, or delete the key",
                    _ => "",
                };
                return Err(Error::new(cause.kind(), format!("{cause}{advice}")));
            }
        };
        Ok(View { revision: entry.revision, record })
    }

    pub async fn read<R: Shared>(&self) -> Result<View<R>> {
        self.view(&self.bucket.get(&self.key).await?)
    }

    /// Applies `change` to the record until that sticks, and leaves the outcome in `view`.
    ///
    /// `change` says whether there is anything to write. It may see its own earlier write, if that
    /// landed unseen and was then built upon, so it must be safe to repeat.
    pub async fn update<R: Shared>(
        &self,
        view: &mut View<R>,
        haste: Haste,
        mut change: impl FnMut(&mut R, Time) -> bool,
    ) -> Result<()> {
        let deadline = self.store.api.link.deadline();
        let mut pause = Duration::ZERO;
        loop {
            let mut record = view.record.clone();
            if !change(&mut record, self.store.now()) {
                return Ok(());
            }
            if !pause.is_zero() && haste == Haste::Patient {
                sleep(pause.mul_f64(machine::random())).await;
                *view = self.read().await?;
                record = view.record.clone();
                if !change(&mut record, self.store.now()) {
                    return Ok(());
                }
            }
            record.set_writer(nonce());
            let value = codec::encode(&record);
            match self.bucket.swap(&self.key, view.revision, None, &value).await? {
                Swap::Won(revision) => {
                    *view = View { revision, record };
                    if !self.lasting {
                        let subject = self.store.namespace.passing_notices(&self.key);
                        self.store.announce_on(subject, revision, &value).await;
                    }
                    return Ok(());
                }
                Swap::Lost(entry) => *view = self.view(&entry)?,
            }
            if Instant::now() >= deadline {
                return Err(self.store.api.link.unanswered(&Silence::NoAnswer));
            }
            pause = (pause * 2).clamp(Duration::from_millis(2), CONTENTION_PAUSE_MAX);
        }
    }
}
