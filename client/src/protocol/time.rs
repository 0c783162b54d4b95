//! Instants on the broker's clock.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize, Serializer};

/// Microseconds since the Unix epoch. Arithmetic saturates, so stored values cannot cause a panic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub u64);

impl Time {
    /// The last instant that RFC 3339 can spell on every platform.
    const LAST: u64 = 253_402_207_200_000_000;

    /// How long after `earlier` this is; zero if it is not after it.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }

    /// The fence after `previous`. The count makes fences rise, and the clock keeps them rising
    /// after a bucket is recreated or restored.
    pub fn next_fence(self, previous: u64) -> u64 {
        previous.saturating_add(1).max(self.0)
    }

    pub fn parse(rfc3339: &str) -> Option<Self> {
        let stamp: jiff::Timestamp = rfc3339.parse().ok()?;
        u64::try_from(stamp.as_microsecond()).ok().map(Self)
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

impl From<Time> for SystemTime {
    fn from(time: Time) -> Self {
        Self::UNIX_EPOCH + Duration::from_micros(time.0.min(Time::LAST))
    }
}

/// A span in whole milliseconds, as records store it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Millis(u64);

impl Millis {
    pub fn get(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl From<Duration> for Millis {
    fn from(span: Duration) -> Self {
        Self(u64::try_from(span.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX))
    }
}

/// Spells a span in the largest unit that divides it: `500ms`, `15s`, `2h`, `14d`.
pub fn spell(span: Duration) -> String {
    let millis = span.as_millis();
    let units = [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1_000, "s")];
    let fits = units.into_iter().find(|(size, _)| millis > 0 && millis.is_multiple_of(*size));
    let (size, unit) = fits.unwrap_or((1, "ms"));
    format!("{}{unit}", millis / size)
}

/// Spells a span in its largest unit, rounded down.
pub fn roughly(span: Duration) -> String {
    let seconds = span.as_secs();
    let unit = [86_400, 3600, 60, 1].into_iter().find(|unit| seconds >= 2 * unit);
    spell(unit.map_or(span, |unit| Duration::from_secs(seconds / unit * unit)))
}

pub fn rfc3339<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    let stamp = jiff::Timestamp::try_from(*time).map_err(serde::ser::Error::custom)?;
    serializer.collect_str(&format_args!("{stamp:.6}"))
}
