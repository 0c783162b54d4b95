//! Pacing for writers that race for one key, where each round has a winner.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Store;
use crate::machine;

/// How many request timeouts a writer may spend on losing.
const PATIENCE: u32 = 4;
const PAUSE_MAX: Duration = Duration::from_millis(64);

pub(crate) struct Contention {
    pub deadline: Instant,
    longest_pause: Duration,
}

impl Contention {
    pub fn new(store: &Store) -> Self {
        let deadline = Instant::now() + store.request_timeout() * PATIENCE;
        Self { deadline, longest_pause: Duration::ZERO }
    }

    /// Call after a lost round. It spreads the losers out, and says whether to try again.
    pub async fn pause(&mut self) -> bool {
        if !self.longest_pause.is_zero() {
            sleep(self.longest_pause.mul_f64(machine::random())).await;
        }
        self.longest_pause = (self.longest_pause * 2).clamp(Duration::from_millis(2), PAUSE_MAX);
        Instant::now() < self.deadline
    }
}
