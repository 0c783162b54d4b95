//! The check of a task's state machine.

mod model;
mod properties;
mod rules;

use self::model::{Flaw, Size, Tasks};
use self::properties::{ATTEMPTS, FENCES_RISE, NO_DEAD_END, NO_OLD_FENCE, ONE_HOLDER, ONE_OUTCOME};
use super::search::{exhaust, is_large, refute};

const BASE: Size = Size {
    workers: 2,
    attempts: 2,
    deadline: 2,
    lag: 0,
    hand_backs: 0,
    operator: false,
    reports: false,
};

fn check(small: Size, large: Size) {
    let size = if is_large() { large } else { small };
    exhaust(size, Tasks::new(size, None));
}

#[test]
fn tune() {
    let Ok(text) = std::env::var("TUNE") else { return };
    let n: Vec<u8> = text.bytes().map(|b| b - b'0').collect();
    let size = Size {
        workers: n[0].into(),
        attempts: n[1].into(),
        deadline: n[2],
        lag: n[3],
        hand_backs: n[4],
        operator: n[5] > 0,
        reports: n[6] > 0,
    };
    check(size, size);
}

#[test]
fn each_property_fails_without_its_protection() {
    for (flaw, property) in [
        (Flaw::NoGuard, ONE_OUTCOME),
        (Flaw::NoGuard, FENCES_RISE),
        (Flaw::NoGuard, ATTEMPTS),
        (Flaw::NoGuard, ONE_HOLDER),
        (Flaw::NoGuard, NO_OLD_FENCE),
        (Flaw::BorrowedFence, NO_OLD_FENCE),
        (Flaw::EarlyAck, NO_DEAD_END),
    ] {
        refute(Tasks::new(BASE, Some(flaw)), property);
    }
}
