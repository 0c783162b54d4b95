//! The idempotency checker, on futures.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::time::Duration;

use fencepost_client::testing::Outcome::{Differs, Failed, Same, Skipped, Warning};
use fencepost_client::testing::{BoxError, Idempotency, Outcome, Report, TestAttempt, Verdict};
use futures::FutureExt;
use tokio::task::yield_now;

/// Lines that the observer sees, and a flag that it doesn't.
#[derive(Default)]
struct World {
    lines: RefCell<String>,
    flag: Cell<bool>,
}

impl World {
    fn append(&self) -> Result<(), BoxError> {
        self.lines.borrow_mut().push_str("x\n");
        Ok(())
    }

    fn ensure(&self) -> Result<(), BoxError> {
        if self.is_empty() { self.append() } else { Ok(()) }
    }

    fn is_empty(&self) -> bool {
        self.lines.borrow().is_empty()
    }

    async fn reset(&self) -> Result<(), BoxError> {
        self.lines.take();
        self.flag.take();
        Ok(())
    }

    async fn observe(&self) -> Result<String, BoxError> {
        Ok(self.lines.borrow().clone())
    }

    async fn check(&self, handler: impl AsyncFn(TestAttempt) -> Result<(), BoxError>) -> Report {
        let check = Idempotency::new(|| self.reset(), handler, || self.observe());
        check.timeout(Duration::from_millis(500)).check().await
    }
}

fn outcomes(report: &Report) -> Vec<Outcome> {
    report.scenarios.iter().map(|scenario| scenario.outcome).collect()
}

#[tokio::test]
async fn each_scenario_catches_its_own_fault() {
    let world = World::default();
    let appends = world.check(async |_| world.append()).await;
    assert_eq!(outcomes(&appends), [Differs, Differs, Skipped]);
    assert_eq!(appends.scenarios[0].diff, ["  x", "+ x"]);
    assert_eq!(appends.verdict, Verdict::NotIdempotent);

    let ensures = world.check(async |_| yield_now().map(|()| world.ensure()).await).await;
    assert_eq!((outcomes(&ensures), ensures.passed()), (vec![Same; 3], true));

    let races = async |_| match world.is_empty() {
        true => yield_now().map(|()| world.append()).await,
        false => Ok(()),
    };
    assert_eq!(outcomes(&world.check(races).await), [Same, Differs, Same]);
    let lenient = Idempotency::new(|| world.reset(), races, || world.observe());
    let lenient = lenient.ignore_races_under(Duration::from_millis(20)).assert_holds().await;
    assert_eq!(outcomes(&lenient), [Same, Warning, Same]);

    let marks_first = world.check(async |_| {
        yield_now().await;
        match world.flag.replace(true) {
            false => yield_now().map(|()| world.append()).await,
            true => Ok(()),
        }
    });
    let marks_first = marks_first.await;
    assert_eq!(outcomes(&marks_first), [Same, Same, Differs]);
    assert!(marks_first.to_string().contains("dropped at await 2, then run again\n    - x\n"));

    // Its lock turns a rival away, which is fine, and outlives a kill, which is not.
    let locks = world.check(async |_| {
        assert!(!world.flag.replace(true), "locked");
        yield_now().await;
        world.flag.set(false);
        world.ensure()
    });
    let locks = locks.await;
    assert_eq!(outcomes(&locks), [Same, Same, Failed]);
    assert!(locks.scenarios[2].detail.ends_with("attempt 3 panicked: locked"), "{locks}");
}

#[tokio::test]
async fn a_check_that_can_tell_nothing_does_not_pass() {
    let (world, runs) = (World::default(), Cell::new(0));
    let counts = async |_| {
        world.lines.replace(runs.replace(runs.get() + 1).to_string());
        Ok(())
    };
    let no_reset = Idempotency::new(async || Ok(()), async |_| world.append(), || world.observe());
    for (report, reason) in [
        (no_reset.check().await, "did not bring the state back"),
        (world.check(counts).await, "two single runs left different states"),
        (world.check(async |_| Ok(())).await, "saw no effect"),
        (world.check(async |_| Err("no \u{1b}".into())).await, "handler failed: no \\u{1b}"),
        (world.check(async |_| pending().await).await, "did not end within the timeout of 500ms"),
    ] {
        assert_eq!(report.verdict, Verdict::Inconclusive);
        assert!(report.to_string().contains(reason), "{report}");
    }
    assert!(std::panic::AssertUnwindSafe(no_reset.assert_holds()).catch_unwind().await.is_err());
}
