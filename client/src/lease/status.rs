//! Who holds what.

use std::time::SystemTime;

use serde::Serialize;

use crate::error::{Error, ErrorKind, Result, quote};
use crate::json::rfc3339;
use crate::protocol::lease::{Grant, LeaseRecord};
use crate::protocol::time::Time;
use crate::store::Cell;

/// A lease or a semaphore at one moment. Times are the broker's, and RFC 3339 in JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct LeaseStatus {
    /// Its name.
    pub name: String,
    /// The last fence issued under the name; zero if there has been none.
    pub fence: u64,
    /// Who holds it now. A lease has one holder at most.
    pub holders: Vec<Holding>,
    /// How many are queued for it.
    pub waiting: usize,
}

/// One holder of a lease or a permit.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Holding {
    /// The name that the holder gave.
    pub holder: String,
    /// Its fence.
    pub fence: u64,
    /// When it was granted.
    #[serde(serialize_with = "rfc3339")]
    pub since: SystemTime,
    /// When it runs out, unless it is renewed.
    #[serde(serialize_with = "rfc3339")]
    pub expires_at: SystemTime,
}

impl From<&Grant> for Holding {
    fn from(grant: &Grant) -> Self {
        let Grant { holder, fence, since, expires_at, .. } = grant.clone();
        Self { holder, fence, since: since.into(), expires_at: expires_at.into() }
    }
}

/// A lease-like record, and what to call it in messages.
#[derive(Clone)]
pub(crate) struct Named {
    pub cell: Cell,
    pub kind: &'static str,
    pub name: String,
}

impl Named {
    pub fn describe(&self, record: &LeaseRecord, now: Time) -> LeaseStatus {
        let (holders, waiting) =
            (record.live(now).map(Holding::from).collect(), record.waiting(now));
        LeaseStatus { name: self.name.clone(), fence: record.fence, holders, waiting }
    }

    pub async fn status(&self) -> Result<LeaseStatus> {
        Ok(self.describe(&self.cell.read().await?.record, self.cell.store.now()))
    }

    fn held_by(&self, record: &LeaseRecord) -> String {
        let holders: Vec<_> = record.live(self.cell.store.now()).collect();
        match holders[..] {
            [] => "nobody".to_owned(),
            [grant] => format!("{} under fence {}", quote(&grant.holder), grant.fence),
            _ => format!("{} holders", holders.len()),
        }
    }

    pub fn held(&self, record: &LeaseRecord) -> Error {
        let (kind, name, by) = (self.kind, quote(&self.name), self.held_by(record));
        Error::new(ErrorKind::Held, format!("the {kind} {name} is held by {by}"))
    }

    pub fn stale(&self, fence: u64, record: &LeaseRecord) -> Error {
        self.stale_because(fence, &format!("it is now held by {}", self.held_by(record)))
    }

    pub fn stale_because(&self, fence: u64, why: &dyn std::fmt::Display) -> Error {
        let (kind, name) = (self.kind, quote(&self.name));
        Error::new(ErrorKind::Stale, format!("fence {fence} on the {kind} {name} is stale: {why}"))
    }
}
