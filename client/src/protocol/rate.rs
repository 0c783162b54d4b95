//! A rate limit's record. Each caller reserves the next free moment, so none polls or starves.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::codec::{FORMAT_VERSION, Record, Unknown};
use super::task::record::Nonce;
use super::time::{Time, spell};
use crate::error::{Error, Result};

const PERIOD_MAX: Duration = Duration::from_secs(366 * 86_400);

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
    pub burst: u32,
}

impl Rate {
    pub fn check(&self) -> Result<()> {
        let field = match self {
            Self { count: 0, .. } => "count",
            Self { burst: 0, .. } => "burst",
            Self { per, .. } if per.is_zero() || *per > PERIOD_MAX => "per",
            _ => return Ok(()),
        };
        let why = format!(
            "a rate needs a count and a burst of at least 1, and a period from 1ms to {}",
            spell(PERIOD_MAX)
        );
        Err(Error::invalid(why).about(field))
    }

    /// A turn that is used later than this, after a freeze or an outage, would crowd the next ones.
    pub fn lapses(&self, turn: Time) -> Time {
        turn + self.interval().max(Duration::from_secs(1))
    }

    fn interval(&self) -> Duration {
        Duration::from_micros(self.per.as_micros().div_ceil(self.count.into()).max(1) as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RateRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    pub writer: Nonce,
    /// When all the turns given out so far will have been paid for.
    pub paid_at: Time,
    /// The interval that they were priced at.
    pub interval_us: u64,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Default for RateRecord {
    fn default() -> Self {
        let (requires, writer, paid_at, interval_us, unknown) = Default::default();
        Self { v: FORMAT_VERSION, requires, writer, paid_at, interval_us, unknown }
    }
}

impl Record for RateRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl RateRecord {
    /// Reserves the next turn and returns its time. If that is after `until`, it reserves nothing
    /// and returns the time as the error.
    pub fn reserve(&mut self, rate: Rate, now: Time, until: Time) -> Result<Time, Time> {
        // A higher rate reprices what is owed, so that a mistyped one doesn't block the name.
        let interval_us = rate.interval().as_micros() as u64;
        let mut owed = self.paid_at.since(now);
        if interval_us < self.interval_us {
            let repriced =
                owed.as_micros() * u128::from(interval_us) / u128::from(self.interval_us);
            owed = Duration::from_micros(repriced as u64);
        }
        let ahead = rate.interval().saturating_mul(rate.burst.saturating_sub(1));
        let turn = now + owed.saturating_sub(ahead);
        if turn > until.max(now) {
            return Err(turn);
        }
        (self.paid_at, self.interval_us) = (now + owed + rate.interval(), interval_us);
        Ok(turn)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_higher_rate_is_not_blocked_by_a_mistyped_one() {
        let rate = |per| Rate { count: 1, per, burst: 1 };
        let mut record = RateRecord::default();
        record.reserve(rate(PERIOD_MAX), Time(0), Time(0)).unwrap();
        assert_eq!(
            record.reserve(rate(Duration::from_millis(1)), Time(0), Time(5000)),
            Ok(Time(1000))
        );
    }

    #[test]
    fn turns_are_evenly_spaced_after_the_burst_and_idle_time_saves_only_a_burst() {
        let rate = Rate { count: 10, per: Duration::from_millis(1), burst: 3 };
        let mut record = RateRecord::default();
        let mut take = |now, until| record.reserve(rate, Time(now), Time(until)).map(|turn| turn.0);
        assert_eq!([(); 5].map(|()| take(1000, 1200).unwrap()), [1000, 1000, 1000, 1100, 1200]);
        assert_eq!([take(1000, 1200), take(1000, 1300)], [Err(Time(1300)), Ok(1300)]);
        assert_eq!(
            [(); 4].map(|()| take(90_000, 0).ok()),
            [Some(90_000), Some(90_000), Some(90_000), None]
        );
    }
}
