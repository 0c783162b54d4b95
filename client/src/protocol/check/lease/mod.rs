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
fn a_lease_that_runs_out() {
    check(BASE, Size { calls: 3, ..BASE });
}

#[test]
fn a_lease_that_an_outsider_breaks() {
    check(Size { instants: &[], breaks: true, ..BASE }, Size { breaks: true, ..BASE });
}

#[test]
fn a_semaphore() {
    check(
        Size { permits: 2, calls: 3, instants: &[], ..BASE },
        Size { agents: 3, permits: 2, calls: 3, instants: &[], ..BASE },
    );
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
