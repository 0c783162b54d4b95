//! The check of the state machine behind leases and semaphores.

mod model;
mod properties;
mod rules;

use self::model::{Flaw, Leases, Size};
use self::properties::{FENCES_RISE, FEW_HOLDERS, NO_OLD_FENCE};
use super::search::{exhaust, is_large, refute};

/// At 3,700 the first grant has ended on the clock that is ahead, and not on the other.
const BASE: Size = Size { agents: 2, permits: 1, calls: 2, instants: &[3700], breaks: false };

fn check(small: Size, large: Size) {
    let size = if is_large() { large } else { small };
    exhaust(size, Leases::new(size, None));
}

#[test]
fn tune() {
    let Ok(text) = std::env::var("TUNE") else { return };
    let n: Vec<u64> = text.split(',').map(|b| b.parse().unwrap()).collect();
    let size = Size {
        agents: n[0] as usize,
        permits: n[1] as u32,
        calls: n[2],
        breaks: n[3] > 0,
        instants: n[4..].to_vec().leak(),
    };
    check(size, size);
}

#[test]
fn each_safety_property_fails_without_its_protection() {
    for (flaw, property) in [
        (Flaw::NoGuard, FEW_HOLDERS),
        (Flaw::NoGuard, FENCES_RISE),
        (Flaw::NoMargin, FEW_HOLDERS),
        (Flaw::UnfencedValue, NO_OLD_FENCE),
    ] {
        refute(Leases::new(BASE, Some(flaw)), property);
    }
}
