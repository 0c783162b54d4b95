//! Fences strictly rise, and owe nothing to an agent's wall clock.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use super::{Violation, attempts, group};
use crate::history::{Call, History, Note, Op, Reply, Time};
use crate::store::Store;

/// Far less than any skew.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

/// An agent may be paused before it notes an attempt, so their numbers order them, and not the notes.
pub fn of_tasks_rise(history: &History, store: &Store) -> Vec<Violation> {
    let mut found = Vec::new();
    for (id, attempts) in attempts(history) {
        let last = attempts.last().map(|attempt| attempt.fence);
        if !attempts.is_sorted_by(|a, b| a.fence < b.fence && a.number <= b.number) {
            found.push(format!("the attempts of {id} repeat a fence or go back: {attempts:?}"));
        } else if let Some(stored) = store.get(id).filter(|stored| stored.view.fence < last) {
            found.push(format!("{id} was begun under {last:?}, and went back to {stored:?}"));
        }
    }
    for (id, stored) in store {
        let failed = stored.failures.iter().map(|(fence, _)| *fence);
        let all = failed.chain(stored.view.result.as_ref().map(|result| result.fence));
        if !all.is_sorted_by(|earlier, later| earlier < later) {
            found.push(format!("the stored fences of {id} do not rise: {stored:?}"));
        }
    }
    found
}

fn grants(history: &History) -> impl Iterator<Item = (&str, (u64, &Op))> {
    history.ops.iter().filter_map(|op| match (&op.call, op.outcome.reply()?) {
        (Call::Acquire { lease }, Reply::Fence(fence)) => Some((&**lease, (*fence, op))),
        _ => None,
    })
}

/// No fence is granted twice, and none after a higher one.
pub fn of_leases_rise(history: &History) -> Vec<Violation> {
    let mut found = Vec::new();
    for mut grants in group(grants(history)).into_values() {
        grants.sort_by_key(|(fence, _)| *fence);
        let (mut previous, mut latest_call): (_, Time) = (None, 0);
        for (fence, op) in grants {
            if previous.replace(fence) == Some(fence) {
                found.push(format!("a fence was granted twice: {}", history.describe(op)));
            } else if op.ended < latest_call {
                found.push(format!("a lower fence came later than {}", history.describe(op)));
            }
            latest_call = latest_call.max(op.invoked);
        }
    }
    found
}

/// A fence is the brokers' time in microseconds, so each lies within the run.
pub fn are_timely(history: &History, run: &Range<SystemTime>) -> Vec<Violation> {
    let of_tasks = (history.notes.iter()).filter_map(|(_, note)| {
        if let Note::Began { fence, .. } = note { Some(*fence) } else { None }
    });
    let fences = of_tasks.chain(grants(history).map(|(_, (fence, _))| fence));
    let run = run.start - CLOCK_SLACK..run.end + CLOCK_SLACK;
    let strays = fences
        .filter(|fence| !run.contains(&(SystemTime::UNIX_EPOCH + Duration::from_micros(*fence))));
    strays.map(|fence| format!("the fence {fence} is from outside the run")).collect()
}

mod tests {
    use fencepost_client::Cause;

    use super::*;
    use crate::check::sketch::*;

    #[test]
    fn a_tasks_fence_that_repeats_or_falls_is_found() {
        let second = |fence| Sketch::new().began(9, "a", 5, 1).began(1, "a", fence, 2);
        passes(second(6).stored(plain("a"), succeeded("a", 6)).check(of_tasks_rise));
        finds(second(5).check(of_tasks_rise), "repeat a fence or go back");
        finds(second(4).check(of_tasks_rise), "repeat a fence or go back");
        finds(second(6).stored(plain("a"), succeeded("a", 5)).check(of_tasks_rise), "went back");
        let mut stored = Sketch::new().stored(plain("a"), succeeded("a", 5));
        stored.store.get_mut("a").unwrap().failures.push((5, Cause::LeaseLost));
        finds(stored.check(of_tasks_rise), "do not rise");
    }

    #[test]
    fn a_leases_fence_that_repeats_or_falls_is_found() {
        let second = |lease: &str, span, fence| {
            let first =
                Sketch::new().ok(0..10, Call::Acquire { lease: "a".into() }, Reply::Fence(5));
            let both = first.ok(span, Call::Acquire { lease: lease.into() }, Reply::Fence(fence));
            of_leases_rise(&both.history)
        };
        passes(second("a", 11..12, 6));
        passes(second("a", 9..12, 4));
        passes(second("b", 11..12, 4));
        finds(second("a", 11..12, 5), "twice");
        finds(second("a", 11..12, 4), "a lower fence came later");
    }

    #[test]
    fn a_fence_from_a_skewed_clock_is_found() {
        let at = |seconds| SystemTime::UNIX_EPOCH + Duration::from_secs(seconds);
        let check = |seconds: u64| {
            let sketch = Sketch::new().began(0, "a", seconds * 1_000_000, 1);
            are_timely(&sketch.history, &(at(10_000)..at(10_100)))
        };
        passes(check(10_050));
        finds(check(10_050 + 7200), "outside the run");
        finds(check(10_050 - 7200), "outside the run");
    }
}
