//! The broker's clock: sampled now and then, and advanced by the local monotonic clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::time::Instant;

use crate::machine::wall_clock;
use crate::protocol::time::Time;

/// A sample is behind by up to its round trip, so a slower one is used only for want of a better.
const ROUND_TRIP_MAX: Duration = Duration::from_millis(500);
/// A monotonic clock stands still while its machine is suspended. A wall clock that has moved this
/// much further is a hint of that, and a reason to sample again; it is never used as the time.
const DRIFT_MAX: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Clock {
    origin: Instant,
    /// The broker's time at `origin`. Reading the time takes no lock.
    origin_us: AtomicU64,
    /// When the last good sample was taken, by both local clocks.
    sampled: Mutex<Option<(Instant, SystemTime)>>,
}

impl Default for Clock {
    fn default() -> Self {
        Self { origin: Instant::now(), origin_us: AtomicU64::new(0), sampled: Mutex::new(None) }
    }
}

impl Clock {
    /// Zero until the first sample.
    pub fn now(&self) -> Time {
        match self.origin_us.load(Ordering::Relaxed) {
            0 => Time(0),
            origin => Time(origin) + self.origin.elapsed(),
        }
    }

    /// Takes the time from a reply that has just arrived.
    pub fn observe(&self, broker: Time, round_trip: Duration) {
        let tight = round_trip <= ROUND_TRIP_MAX;
        if tight || broker > self.now() {
            let origin = broker.0.saturating_sub((Time(0) + self.origin.elapsed()).0);
            self.origin_us.store(origin, Ordering::Relaxed);
            *self.sampled.lock().unwrap_or_else(PoisonError::into_inner) =
                tight.then(|| (Instant::now(), wall_clock()));
        }
    }

    pub fn is_doubtful(&self) -> bool {
        let sampled = *self.sampled.lock().unwrap_or_else(PoisonError::into_inner);
        sampled.is_none_or(|(monotonic, wall)| {
            wall_clock().duration_since(wall).unwrap_or_default() > monotonic.elapsed() + DRIFT_MAX
        })
    }
}
