//! When writes are worth storing as one atomic batch, and which may share one.
//!
//! An unreplicated stream that syncs each write pays for a batch about as for four writes, and some
//! milliseconds to stage it. One that doesn't sync only loses by batches. A client cannot read that
//! setting, so it goes by what a write costs.

use std::collections::HashSet;
use std::time::Duration;

use super::time::Time;

/// Before this release a batch syncs once for each member.
pub const SERVER_VERSION_MIN: (u32, u32, u32) = (2, 15, 1);
/// A larger write gains little, and goes alone.
pub const MEMBER_BYTES_MAX: usize = 16 * 1024;
/// The stream serves nobody else while it stores a batch.
const MEMBERS_MAX: usize = 512;
const BATCH_BYTES_MAX: usize = 1024 * 1024;

const STAGING: Duration = Duration::from_millis(3);
const SYNCS_IN_A_BATCH: u32 = 4;
const MEMBER_COST: Duration = Duration::from_micros(25);
/// A write that costs less waits for no disk.
const SYNCED_COST_MIN: Duration = Duration::from_micros(70);

/// What one write costs the stream, from the revisions and stored times of some that were sent
/// together. Anything else that the broker did between two of them only adds, so the least counts.
pub fn write_cost(stored: &[(u64, Time)]) -> Option<Duration> {
    let neighbours = stored.windows(2).filter(|pair| pair[1].0.checked_sub(pair[0].0) == Some(1));
    let gaps: Vec<_> = neighbours.map(|pair| pair[1].1.since(pair[0].1)).collect();
    gaps.iter().copied().min().filter(|_| gaps.len() > 1)
}

/// The fewest writes that are stored sooner as a batch, if any are.
pub fn smallest_batch(write_cost: Duration) -> Option<usize> {
    let saving = (write_cost >= SYNCED_COST_MIN).then(|| write_cost - MEMBER_COST)?;
    let batch_cost = STAGING.saturating_add(write_cost.saturating_mul(SYNCS_IN_A_BATCH));
    Some(batch_cost.div_duration_f64(saving).ceil() as usize)
}

/// A batch that is being filled.
#[derive(Default)]
pub struct Batch<'a> {
    written: HashSet<&'a str>,
    bytes: usize,
}

impl<'a> Batch<'a> {
    pub fn len(&self) -> usize {
        self.written.len()
    }

    pub fn is_full(&self) -> bool {
        self.len() >= MEMBERS_MAX || self.bytes >= BATCH_BYTES_MAX
    }

    /// Takes a write of `key` that is conditional on `guard`, unless the batch writes either
    /// already. The broker would refuse the whole batch for such a condition.
    pub fn takes(&mut self, key: &'a str, guard: &str, bytes: usize) -> bool {
        let takes = !self.written.contains(guard) && self.written.insert(key);
        self.bytes += if takes { bytes } else { 0 };
        takes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slower_the_disk_the_smaller_a_batch_that_pays() {
        let smallest = |micros| smallest_batch(Duration::from_micros(micros));
        assert_eq!([0, 15, 69].map(smallest), [None; 3]);
        assert_eq!([70, 200, 1000, 10_000].map(smallest), [73, 22, 8, 5].map(Some));
        assert_eq!(smallest_batch(Duration::MAX), Some(1));
    }

    #[test]
    fn a_stall_or_another_writer_is_not_taken_for_a_slow_disk() {
        let cost = |stored: [(u64, u64); 4]| write_cost(&stored.map(|(n, at)| (n, Time(at))));
        let micros = |count| Some(Duration::from_micros(count));
        assert_eq!(cost([(1, 0), (2, 900), (3, 912), (4, 5000)]), micros(12));
        assert_eq!(cost([(1, 0), (9, 10), (10, 210), (11, 400)]), micros(190));
        assert_eq!(cost([(1, 0), (2, 900), (7, 912), (9, 930)]), None);
    }

    #[test]
    fn a_batch_leaves_out_a_write_that_depends_on_it() {
        let mut batch = Batch::default();
        assert!(batch.takes("step.a", "state.a", 10));
        assert!(batch.takes("state.a", "state.a", 10));
        assert!(!batch.takes("step.b", "state.a", 10));
        assert!(!batch.takes("step.a", "state.b", 10));
        assert!(!batch.is_full() && batch.takes("large", "large", BATCH_BYTES_MAX));
        assert!(batch.is_full() && batch.len() == 3);
    }
}
