//! At most so many turns in a period, by name.

use std::time::Duration;

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::layout::rate_key;
use crate::protocol::rate::{Rate, RateRecord};
use crate::protocol::time::{Time, spell};
use crate::store::{Cell, Haste};

impl Client {
    /// A limit of `count` turns in each `per`, across every process. Turns are evenly spaced.
    pub fn rate_limit(&self, name: impl Into<String>, count: u32, per: Duration) -> RateLimit {
        RateLimit { client: self.clone(), name: name.into(), rate: Rate { count, per, burst: 1 } }
    }
}

/// A rate limit's name and rate.
#[derive(Clone, Debug)]
#[must_use]
pub struct RateLimit {
    client: Client,
    name: String,
    rate: Rate,
}

impl RateLimit {
    /// How many turns may come at once after a quiet time. Default: 1.
    pub fn burst(mut self, burst: u32) -> Self {
        self.rate.burst = burst;
        self
    }

    pub(crate) fn check(&self) -> Result<Cell> {
        self.rate.check()?;
        Ok(Cell::lasting(&self.client.store, rate_key(&self.name)?))
    }

    /// Reserves the next turn and sleeps until it comes.
    ///
    /// If that is more than `wait` away, this fails as `Held` at once and reserves nothing. A turn
    /// whose future is dropped goes unused.
    pub async fn acquire(&self, wait: Duration) -> Result<()> {
        self.take(wait).await.map(drop)
    }

    /// Returns when the turn lapses. One that has lapsed during the sleep is replaced.
    pub(crate) async fn take(&self, wait: Duration) -> Result<Time> {
        let store = &self.client.store;
        let until = store.now() + wait;
        loop {
            let turn = self.reserve(until).await?;
            store.sleep_until(turn).await;
            let lapses = self.rate.lapses(turn);
            if store.now() < lapses || store.now() >= until {
                return Ok(lapses);
            }
        }
    }

    async fn reserve(&self, until: Time) -> Result<Time> {
        let (cell, store) = (self.check()?, &self.client.store);
        let mut turn = Err(until);
        let reserve = |record: &mut RateRecord, now| {
            turn = record.reserve(self.rate, now, until);
            turn.is_ok()
        };
        cell.update(&mut cell.read().await?, Haste::Patient, reserve).await?;
        turn.map_err(|next| {
            let (name, left) = (
                quote(&self.name),
                spell(Duration::from_secs(next.since(store.now()).as_secs() + 1)),
            );
            Error::new(
                ErrorKind::Held,
                format!("the rate limit {name} is used up for another {left}"),
            )
        })
    }
}
