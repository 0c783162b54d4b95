//! The limits that are in use, for operators.

use std::future::ready;
use std::time::Duration;

use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use serde::Serialize;

use crate::client::Client;
use crate::error::Result;
use crate::lease::LeaseStatus;
use crate::lease::status::Named;
use crate::protocol::layout::{RATE_PREFIX, SEMAPHORE_PREFIX};
use crate::protocol::lease::LeaseRecord;
use crate::protocol::name;
use crate::protocol::rate::RateRecord;
use crate::store::Cell;

const READS_IN_FLIGHT: usize = 32;

/// A semaphore at one moment. In JSON the fields of `status` stand beside `permits`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct SemaphoreStatus {
    /// Its name, its holders and how many wait.
    #[serde(flatten)]
    pub status: LeaseStatus,
    /// How many may hold it at once, according to the latest to ask.
    pub permits: u32,
}

/// A rate limit at one moment.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct RateStatus {
    /// Its name.
    pub name: String,
    /// The time between two turns, according to the latest to take one.
    pub interval_seconds: f64,
    /// How long it takes until the turns given out so far are paid for. Zero if it is idle.
    pub booked_seconds: f64,
}

impl Client {
    /// Every semaphore that has ever been used. An unreadable one is an error item.
    pub fn semaphores(&self) -> BoxStream<'static, Result<SemaphoreStatus>> {
        let read = async |(name, cell): (String, Cell)| {
            let (record, now) = (cell.read::<LeaseRecord>().await?.record, cell.store.now());
            let status = Named { cell, kind: "semaphore", name }.describe(&record, now);
            Ok(SemaphoreStatus { status, permits: record.permits })
        };
        self.cells(SEMAPHORE_PREFIX).map_ok(read).try_buffered(READS_IN_FLIGHT).boxed()
    }

    /// Every rate limit that has ever been used. An unreadable one is an error item.
    pub fn rate_limits(&self) -> BoxStream<'static, Result<RateStatus>> {
        let read = async |(name, cell): (String, Cell)| {
            let record = cell.read::<RateRecord>().await?.record;
            Ok(RateStatus {
                name,
                interval_seconds: Duration::from_micros(record.interval_us).as_secs_f64(),
                booked_seconds: record.paid_at.since(cell.store.now()).as_secs_f64(),
            })
        };
        self.cells(RATE_PREFIX).map_ok(read).try_buffered(READS_IN_FLIGHT).boxed()
    }

    fn cells(&self, prefix: &'static str) -> BoxStream<'static, Result<(String, Cell)>> {
        let store = self.store.clone();
        let named = move |token: String| {
            let cell = Cell::lasting(&store, format!("{prefix}{token}"));
            ready(Ok(name::name(&token).map(|name| (name, cell))))
        };
        self.store.lasting.keys(prefix).try_filter_map(named).boxed()
    }
}
