//! Random choices that a seed repeats, whatever the version of `rand`.

use crate::fuzzing::fixtures::NOW;

pub struct Dice(u64);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(seed)
    }

    /// SplitMix64.
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    /// Zero if `end` is.
    pub fn below(&mut self, end: usize) -> usize {
        (self.roll() % end.max(1) as u64) as usize
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    /// A number at or next to one where arithmetic tends to go wrong.
    pub fn edge(&mut self) -> u64 {
        let power = 1 << self.below(64);
        let last_of_year_9999 = 253_402_300_799_000_000;
        let (small, wide) = (self.roll() % 64, u32::MAX.into());
        let edges = [1, small, wide, NOW.0, last_of_year_9999, power, 1 << 63];
        let edge = if self.one_in(4) { u64::MAX } else { *self.pick(&edges) };
        edge.saturating_add_signed(*self.pick(&[-1, 0, 0, 1]))
    }
}
