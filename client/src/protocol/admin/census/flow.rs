//! What has happened lately on each subject, in steps of time, and in all since the count began.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{Number, Place};
use crate::protocol::task::state::State;
use crate::protocol::time::Time;

pub const STEP: Duration = Duration::from_secs(10);
pub const STEPS: u64 = 360;
/// With many busy subjects, the history is shorter than an hour.
const CELLS_MAX: usize = 50_000;
const BUCKETS: usize = 28;

pub fn step_of(time: Time) -> u64 {
    time.0 / STEP.as_micros() as u64
}

pub fn start_of(step: u64) -> Time {
    Time(step.saturating_mul(STEP.as_micros() as u64))
}

/// How long tasks took. Each bucket's bound is twice the last, from one millisecond.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spread {
    counts: [u64; BUCKETS],
    pub seconds: f64,
}

impl Spread {
    fn bound(bucket: usize) -> f64 {
        f64::from(1_u32 << bucket) / 1000.0
    }

    fn note(&mut self, span: Duration) {
        let seconds = span.as_secs_f64();
        let bucket = (0..BUCKETS).find(|bucket| seconds <= Self::bound(*bucket));
        self.counts[bucket.unwrap_or(BUCKETS - 1)] += 1;
        self.seconds += seconds;
    }

    /// Each bucket's bound in seconds, and its count. The last takes all that is longer too.
    pub fn buckets(&self) -> impl Iterator<Item = (f64, u64)> {
        self.counts.iter().enumerate().map(|(bucket, count)| (Self::bound(bucket), *count))
    }

    /// In seconds, by interpolation within a bucket.
    pub fn quantile(&self, share: f64) -> Option<f64> {
        let mut rank = share * self.counts.iter().sum::<u64>() as f64;
        self.buckets().filter(|(_, count)| *count > 0).find_map(|(bound, count)| {
            rank -= count as f64;
            (rank <= 0.0).then(|| bound * (1.0 + rank / count as f64 / 2.0))
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Moves {
    /// New tasks, and retries.
    pub submitted: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub cancelled: u64,
    pub expired: u64,
    /// How many more are queued than before.
    pub growth: i64,
    /// From being queued to success.
    pub took: Spread,
}

impl Moves {
    pub fn add(&mut self, other: &Self) {
        self.submitted += other.submitted;
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.cancelled += other.cancelled;
        self.expired += other.expired;
        self.growth += other.growth;
        self.took.seconds += other.took.seconds;
        self.took.counts.iter_mut().zip(other.took.counts).for_each(|(own, more)| *own += more);
    }
}

pub struct Flow {
    began: Time,
    /// The first step that is still whole.
    pub horizon: u64,
    cells: BTreeMap<(u64, Number), Box<Moves>>,
    totals: HashMap<Number, Moves>,
}

impl Flow {
    pub fn new(now: Time) -> Self {
        let (cells, totals) = Default::default();
        Self { began: now, horizon: step_of(now).saturating_sub(STEPS), cells, totals }
    }

    fn change(&mut self, subject: Number, at: Time, change: impl Fn(&mut Moves)) {
        if at >= self.began {
            change(self.totals.entry(subject).or_default());
        }
        if step_of(at) >= self.horizon {
            change(self.cells.entry((step_of(at), subject)).or_default());
        }
        if self.cells.len() > CELLS_MAX
            && let Some(((step, _), _)) = self.cells.pop_first()
        {
            self.horizon = self.horizon.max(step + 1);
        }
    }

    pub fn submitted(&mut self, subject: Number, at: Time) {
        self.change(subject, at, |moves| moves.submitted += 1);
    }

    pub fn moved(&mut self, subject: Number, at: Time, from: Option<Place>, to: Option<Place>) {
        let queued = |place| i64::from(place == Some(Place::Queued));
        let growth = queued(to) - queued(from);
        if growth != 0 {
            self.change(subject, at, |moves| moves.growth += growth);
        }
    }

    pub fn ended(&mut self, subject: Number, at: Time, state: State, took: Duration) {
        self.change(subject, at, |moves| match state {
            State::Succeeded => {
                moves.succeeded += 1;
                moves.took.note(took);
            }
            State::Cancelled => moves.cancelled += 1,
            State::Expired => moves.expired += 1,
            _ => moves.failed += 1,
        });
    }

    pub fn sweep(&mut self, now: Time) {
        self.horizon = self.horizon.max(step_of(now).saturating_sub(STEPS));
        self.cells = self.cells.split_off(&(self.horizon, 0));
    }

    pub fn retain(&mut self, keep: impl Fn(Number) -> bool) {
        self.totals.retain(|subject, _| keep(*subject));
    }

    /// Each step from this one on, for each subject on which something happened in it.
    pub fn since(&self, step: u64) -> impl Iterator<Item = (u64, Number, &Moves)> {
        self.cells.range((step, 0)..).map(|((step, subject), moves)| (*step, *subject, &**moves))
    }

    pub fn total(&self, subject: Number) -> Moves {
        self.totals.get(&subject).copied().unwrap_or_default()
    }
}
