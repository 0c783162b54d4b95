//! What a worker pulls: by credit alone, until the tasks on its pattern have priorities.

use tokio::time::Instant;

use super::credit::{Credit, WINDOW};
use crate::protocol::task::ladder::{Ladder, Pull};
use crate::store::Delivery;

pub(super) enum Plan {
    Plain(Credit),
    ByLevel(Ladder),
}

impl Plan {
    pub fn pulls(&mut self, free: usize) -> Vec<Pull> {
        match self {
            Self::Plain(credit) => credit.pulls(free, Instant::now()),
            Self::ByLevel(ladder) => ladder.pulls(free, WINDOW, Instant::now().into_std()),
        }
    }

    /// Whether the delivery gets a slot.
    pub fn admit(&mut self, line: usize, delivery: &Delivery, has_slot: bool) -> bool {
        match self {
            Self::Plain(credit) => {
                credit.settle(line, 1, delivery.more || !has_slot);
                has_slot
            }
            Self::ByLevel(ladder) => ladder.admit(line, has_slot),
        }
    }

    pub fn unfilled(&mut self, line: usize, count: usize) {
        match self {
            Self::Plain(credit) => credit.settle(line, count, false),
            Self::ByLevel(ladder) => ladder.unfilled(line),
        }
    }

    pub fn suspend(&mut self, line: usize) -> bool {
        match self {
            Self::Plain(credit) => credit.suspend(line),
            Self::ByLevel(ladder) => ladder.suspend(line),
        }
    }

    pub fn resume(&mut self, line: usize) {
        match self {
            Self::Plain(credit) => credit.resume(line),
            Self::ByLevel(ladder) => ladder.resume(line),
        }
    }

    pub fn next_loss(&self) -> Option<(Instant, usize)> {
        match self {
            Self::Plain(credit) => credit.next_loss(),
            Self::ByLevel(ladder) => ladder.next_loss().map(|(time, line)| (time.into(), line)),
        }
    }
}
