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
fn rival_workers() {
    check(BASE, Size { workers: 3, attempts: 3, deadline: 3, ..BASE });
}

#[test]
fn clocks_that_lag_and_a_hand_back() {
    let small = Size { attempts: 1, deadline: 1, lag: 1, hand_backs: 1, ..BASE };
    check(small, Size { attempts: 2, deadline: 2, ..small });
}

#[test]
fn cancelling_and_retrying() {
    let small = Size { attempts: 1, deadline: 1, operator: true, ..BASE };
    check(small, Size { attempts: 2, deadline: 2, ..small });
}

#[test]
fn reports_by_fence() {
    let small =
        Size { workers: 1, attempts: 1, deadline: 1, operator: true, reports: true, ..BASE };
    check(small, Size { workers: 2, attempts: 2, deadline: 2, operator: false, ..small });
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
