//! Where to cut a handler short.

use std::time::Duration;

/// A handler with more await points than this is killed at an even spread of them.
const AWAITS_MAX: u64 = 64;

#[derive(Clone, Copy)]
pub(super) enum Kills {
    AtAwaits,
    Timed(u16),
}

#[derive(Clone, Copy)]
pub(super) enum Kill {
    /// When it is woken from this wait: what it awaited has happened, but it never learns so.
    AtAwait(u64),
    After(Duration),
}

/// The length of one whole run.
#[derive(Clone, Copy)]
pub(super) struct Length {
    pub time: Duration,
    pub awaits: u64,
}

impl Kills {
    pub(super) fn across(self, run: Length) -> Vec<Kill> {
        match self {
            Self::AtAwaits => {
                let count = run.awaits.min(AWAITS_MAX);
                (1..=count).map(|nth| Kill::AtAwait(nth * run.awaits / count)).collect()
            }
            Self::Timed(count) => {
                let count = u32::from(count);
                (0..count).map(|nth| Kill::After(run.time * (2 * nth + 1) / (2 * count))).collect()
            }
        }
    }
}
