//! What has become of the lines so far.

use std::cell::Cell;
use std::fmt;

use crate::cli::output::Progress;

#[derive(Clone, Copy)]
pub enum Count {
    New,
    Duplicate,
    Refused,
    Succeeded,
    Unsuccessful,
}

/// Counts, and shows them on a progress bar.
pub struct Tally {
    counts: [Cell<u64>; 5],
    waits: bool,
    pub progress: Progress,
}

impl Tally {
    pub fn new(total_bytes: Option<u64>, waits: bool) -> Self {
        Self { counts: Default::default(), waits, progress: Progress::start(total_bytes) }
    }

    pub fn add(&self, count: Count) {
        self.counts[count as usize].update(|count| count + 1);
        self.progress.set_message(self);
    }

    pub fn has(&self, count: Count) -> bool {
        self.counts[count as usize].get() > 0
    }

    pub fn all_went_well(&self) -> bool {
        !self.has(Count::Refused) && !self.has(Count::Unsuccessful)
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [new, duplicate, refused, succeeded, unsuccessful] =
            self.counts.each_ref().map(Cell::get);
        write!(f, "{new} new, {duplicate} duplicate, {refused} refused")?;
        if self.waits {
            write!(f, "; {succeeded} succeeded, {unsuccessful} did not")?;
        }
        Ok(())
    }
}
