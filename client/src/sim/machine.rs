//! What simulated code finds around it. A simulation has one thread, so this is per thread.

use std::cell::{Cell, RefCell};
use std::ops::RangeInclusive;
use std::time::SystemTime;

use rand::distr::{Distribution, StandardUniform};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// A protection that a simulation can go without, to show that the checks then fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    /// A holder writes only while the state has its own fence.
    FenceCheck,
    /// The broker refuses a fenced write once its lease has changed.
    FencedWrite,
    /// A delivery is acked only once the outcome is stored.
    AckAfterStore,
    /// A refused write has won if the key holds its nonce.
    OwnNonce,
    /// A refused write has lost if the key holds another nonce.
    OtherNonce,
    /// What an earlier incarnation has left counts as absent.
    IncarnationCheck,
    /// Whoever meets a final state does the follow-ups that it still names.
    FollowUpReplay,
}

thread_local! {
    static DICE: RefCell<Xoshiro256PlusPlus> = RefCell::new(SeedableRng::seed_from_u64(0));
    static WALL_CLOCK: Cell<SystemTime> = const { Cell::new(SystemTime::UNIX_EPOCH) };
    static LACKING: Cell<Option<Protection>> = const { Cell::new(None) };
}

pub(super) fn reset(seed: u64, lacking: Option<Protection>) {
    DICE.set(SeedableRng::seed_from_u64(seed));
    LACKING.set(lacking);
}

pub fn lacks(protection: Protection) -> bool {
    LACKING.get() == Some(protection)
}

pub fn wall_clock() -> SystemTime {
    WALL_CLOCK.get()
}

pub(super) fn set_wall_clock(time: SystemTime) {
    WALL_CLOCK.set(time);
}

pub fn random<T>() -> T
where
    StandardUniform: Distribution<T>,
{
    DICE.with_borrow_mut(RngExt::random)
}

pub(super) fn chance(probability: f64) -> bool {
    probability > 0.0 && random::<f64>() < probability
}

pub(super) fn within(range: RangeInclusive<u64>) -> u64 {
    DICE.with_borrow_mut(|dice| dice.random_range(range))
}

pub(super) fn one_of<T: Clone>(choices: &[T]) -> T {
    choices[within(0..=choices.len() as u64 - 1) as usize].clone()
}
