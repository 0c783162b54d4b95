//! The broker's clock: sampled now and then, and advanced by the local monotonic clock.

use std::sync::{PoisonError, RwLock};
use std::time::{Duration, Instant, SystemTime};

use crate::protocol::time::Time;

/// A sample is behind by up to its round trip, so a slower one is used only for want of a better.
const ROUND_TRIP_MAX: Duration = Duration::from_millis(500);
/// A monotonic clock stands still while its machine is suspended. A wall clock that has moved this
/// much further is a hint of that, and a reason to sample again; it is never used as the time.
const DRIFT_MAX: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub struct Clock(RwLock<Option<Sample>>);

#[derive(Clone, Copy, Debug)]
struct Sample {
    broker: Time,
    monotonic: Instant,
    wall: SystemTime,
    tight: bool,
}

impl Clock {
    fn sample(&self) -> Option<Sample> {
        *self.0.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Time {
        self.sample().map_or(Time(0), |sample| sample.broker + sample.monotonic.elapsed())
    }

    /// Takes the time from a reply that has just arrived.
    pub fn observe(&self, broker: Time, round_trip: Duration) {
        let tight = round_trip <= ROUND_TRIP_MAX;
        if tight || broker > self.now() {
            let sample =
                Sample { broker, monotonic: Instant::now(), wall: SystemTime::now(), tight };
            *self.0.write().unwrap_or_else(PoisonError::into_inner) = Some(sample);
        }
    }

    pub fn is_doubtful(&self) -> bool {
        self.sample().is_none_or(|sample| {
            let wall = sample.wall.elapsed().unwrap_or_default();
            !sample.tight || wall > sample.monotonic.elapsed() + DRIFT_MAX
        })
    }
}
