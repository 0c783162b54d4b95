//! Decides how many deliveries to ask each partition for, so that only free slots are filled.
//!
//! A delivery doesn't say which pull it answers, and a pull can be lost without a word. So all of a
//! partition's open pulls expire together, at the end of a window. Whatever is still owed a little
//! after that was lost.

use std::time::Duration;

use tokio::time::Instant;

use crate::protocol::task::ladder::{OWED_MAX, Pull};

pub const WINDOW: Duration = Duration::from_secs(1);
const SLACK: Duration = Duration::from_secs(1);
const EXPIRY_MIN: Duration = Duration::from_millis(5);

#[derive(Debug)]
pub struct Credit {
    partitions: Vec<Partition>,
    /// Who is served first, so that the partitions take turns at scarce slots.
    turn: usize,
}

#[derive(Clone, Debug)]
struct Partition {
    owed: usize,
    window_end: Instant,
    /// Whether a pull would be filled at once.
    backlog: bool,
    suspended: bool,
}

impl Credit {
    pub fn new(partitions: usize, now: Instant) -> Self {
        let idle = Partition { owed: 0, window_end: now, backlog: false, suspended: false };
        Self { partitions: vec![idle; partitions], turn: 0 }
    }

    /// The pulls to send for this many free slots.
    ///
    /// Each idle partition keeps a pull open for its share, even if that is more than the slots
    /// between them: any of them may get the next task. Those with a backlog split the slots.
    pub fn pulls(&mut self, free: usize, now: Instant) -> Vec<Pull> {
        let count = self.partitions.len();
        let share = free.min(OWED_MAX).div_ceil(count);
        let promised = self.partitions.iter().filter(|p| p.backlog).map(|p| p.owed).sum();
        let mut unpromised = free.saturating_sub(promised);
        let mut pulls = Vec::new();
        for index in (self.turn..count).chain(0..self.turn) {
            let partition = &mut self.partitions[index];
            let mut wanted = share.saturating_sub(partition.owed);
            if partition.backlog {
                wanted = wanted.min(unpromised);
            }
            if partition.owed == 0 {
                partition.window_end = now + WINDOW;
            }
            // While most of its slots are still asked for, one more pull only costs the broker time.
            if wanted < (partition.owed / 4).max(1)
                || partition.suspended
                || now >= partition.window_end
            {
                continue;
            }
            if partition.backlog {
                unpromised -= wanted;
                self.turn = (index + 1) % count;
            }
            partition.owed += wanted;
            let expires = (partition.window_end - now).max(EXPIRY_MIN);
            pulls.push(Pull { line: index, count: wanted, expires });
        }
        pulls
    }

    /// Records `count` deliveries, or that many given up by a pull that expired.
    pub fn settle(&mut self, partition: usize, count: usize, backlog: bool) {
        let partition = &mut self.partitions[partition];
        partition.owed = partition.owed.saturating_sub(count);
        partition.backlog = backlog;
    }

    /// Writes off the partition's pulls and sends no more. False if that is so already.
    pub fn suspend(&mut self, partition: usize) -> bool {
        self.settle(partition, usize::MAX, false);
        !std::mem::replace(&mut self.partitions[partition].suspended, true)
    }

    pub fn resume(&mut self, partition: usize) {
        self.partitions[partition].suspended = false;
    }

    /// The partition whose pulls will be the first to count as lost, and when.
    pub fn next_loss(&self) -> Option<(Instant, usize)> {
        let owing = self.partitions.iter().enumerate().filter(|(_, partition)| partition.owed > 0);
        owing.map(|(index, partition)| (partition.window_end + SLACK, index)).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(pulls: &[Pull]) -> Vec<(usize, usize)> {
        pulls.iter().map(|pull| (pull.line, pull.count)).collect()
    }

    #[test]
    fn one_partition_is_never_owed_more_than_the_free_slots() {
        let now = Instant::now();
        let mut credit = Credit::new(1, now);
        assert_eq!(counts(&credit.pulls(4, now)), [(0, 4)]);
        credit.settle(0, 1, true);
        assert_eq!(counts(&credit.pulls(3, now)), []);
        assert_eq!(counts(&credit.pulls(4, now)), [(0, 1)]);
    }

    #[test]
    fn many_slots_are_filled_a_part_at_a_time() {
        let now = Instant::now();
        let mut credit = Credit::new(1, now);
        assert_eq!(counts(&credit.pulls(1000, now)), [(0, OWED_MAX)]);
        credit.settle(0, 100, true);
        assert_eq!(counts(&credit.pulls(900, now)), [(0, 100)]);
    }

    #[test]
    fn slots_that_free_up_one_by_one_share_a_pull() {
        let now = Instant::now();
        let mut credit = Credit::new(1, now);
        credit.pulls(100, now);
        let mut pulls = Vec::new();
        for _ in 0..42 {
            credit.settle(0, 1, false);
            pulls.extend(counts(&credit.pulls(100, now)));
        }
        assert_eq!(pulls, [(0, 20), (0, 20)]);
    }

    #[test]
    fn partitions_with_a_backlog_take_turns_at_one_slot() {
        let now = Instant::now();
        let mut credit = Credit::new(3, now);
        assert_eq!(counts(&credit.pulls(1, now)), [(0, 1), (1, 1), (2, 1)]);
        (0..3).for_each(|partition| credit.settle(partition, 1, true));
        for partition in [0, 1, 2, 0] {
            assert_eq!(counts(&credit.pulls(1, now)), [(partition, 1)]);
            credit.settle(partition, 1, true);
        }
    }

    #[test]
    fn a_lost_pull_is_noticed_even_while_others_are_served() {
        let start = Instant::now();
        let mut credit = Credit::new(1, start);
        credit.pulls(2, start);
        for tenth in 1..10 {
            credit.settle(0, 1, true);
            assert_eq!(counts(&credit.pulls(2, start + WINDOW * tenth / 10)), [(0, 1)]);
        }
        assert_eq!(credit.next_loss(), Some((start + WINDOW + SLACK, 0)));
    }
}
