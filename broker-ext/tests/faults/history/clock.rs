//! The clock of the histories: the monotonic one, which all processes and containers of a machine
//! share, and which no skew touches.

use std::sync::LazyLock;
use std::time::{Duration, Instant, SystemTime};

/// Nanoseconds, as Python's `time.monotonic_ns` gives them.
pub type Time = u64;

/// An `Instant` shows its own reading only in its debug form: seconds, and then nanoseconds.
static ORIGIN: LazyLock<(Instant, Time)> = LazyLock::new(|| {
    let origin = Instant::now();
    let shown = format!("{origin:?}");
    let numbers: Vec<u64> =
        shown.split(|c: char| !c.is_ascii_digit()).flat_map(str::parse).collect();
    let [seconds, nanos] = numbers[..] else { panic!("cannot read the clock from {shown}") };
    (origin, seconds * 1_000_000_000 + nanos)
});

pub fn now() -> Time {
    let (origin, reading) = *ORIGIN;
    reading + nanos(origin.elapsed())
}

pub const fn nanos(span: Duration) -> Time {
    span.as_nanos() as Time
}

pub fn wall_ms(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).expect("it is after 1970").as_millis() as i64
}
