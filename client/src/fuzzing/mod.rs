//! The fuzz targets. `fuzz/` hands them to libFuzzer, and the tests here run each for a moment.
//!
//! A target takes any bytes. It hands what decodes to the code that would act on it, and panics
//! only if that code does, or breaks a promise.

pub mod backup;
pub mod calendar;
pub mod checkpoint;
mod checks;
pub mod export;
mod fixtures;
mod golden;
pub mod json;
mod mutate;
mod parts;
pub mod record;
pub mod schedule;
pub mod task;
#[cfg(test)]
mod tests;
pub mod text;
pub mod trust;

use std::sync::OnceLock;

use self::mutate::Mutator;

/// What to do with an input, and the inputs to begin from.
pub struct Target {
    run: fn(&[u8]),
    seeds: fn() -> Vec<Vec<u8>>,
    mutator: OnceLock<Mutator>,
}

impl Target {
    const fn new(run: fn(&[u8]), seeds: fn() -> Vec<Vec<u8>>) -> Self {
        Self { run, seeds, mutator: OnceLock::new() }
    }

    pub fn run(&self, input: &[u8]) {
        (self.run)(input);
    }

    pub fn seeds(&self) -> Vec<Vec<u8>> {
        (self.seeds)()
    }

    /// A variant of `input`. The same `seed` gives the same one.
    pub fn mutate(&self, input: &[u8], seed: u64) -> Vec<u8> {
        self.mutator.get_or_init(|| Mutator::new(&self.seeds())).mutate(input, seed)
    }
}
