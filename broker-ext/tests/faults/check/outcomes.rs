//! Each task has one outcome, and no fault is the cause of it.

use std::collections::HashSet;
use std::time::Duration;

use fencepost_client::State;

use super::{Violation, group};
use crate::agent::{Kind, SHORT_DEADLINE};
use crate::history::{Call, History, Op, Outcome, Reply, View, nanos};
use crate::store::Store;

/// How far the promises let the clocks behind a deadline be apart.
const CLOCK_BOUND: Duration = Duration::from_secs(1);
const OF_AN_OUTAGE: [&str; 7] =
    ["Unavailable", "Timeout", "Draining", "Overloaded", "Full", "StepFailed", Outcome::UNANSWERED];

fn views(history: &History) -> impl Iterator<Item = (&Op, &str, &View)> {
    history.ops.iter().filter_map(|op| match (&op.call, op.outcome.reply()?) {
        (Call::Wait { id } | Call::Read { id } | Call::Cancel { id }, Reply::Task(view)) => {
            Some((op, &**id, view))
        }
        _ => None,
    })
}

/// A read may show a task that has ended as unfinished, but never with another end.
pub fn one_each(history: &History, store: &Store) -> Vec<Violation> {
    let judge = |(op, id, view): (&Op, &str, &View)| {
        let stored = &store.get(id)?.view;
        let is_wrong = match op.call {
            Call::Cancel { .. } => view.state != State::Cancelled || view != stored,
            Call::Wait { .. } => !view.state.is_final() || view != stored,
            _ => view.state.is_final() && view != stored,
        };
        is_wrong.then(|| format!("{}, but the store has {stored:?}", history.describe(op)))
    };
    views(history).filter_map(judge).collect()
}

pub fn each_has_its_cause(history: &History, store: &Store) -> Vec<Violation> {
    let may_cancel = history.ops.iter().filter(|op| !matches!(op.outcome, Outcome::Fail(_)));
    let cancelled: HashSet<_> = may_cancel
        .filter_map(|op| if let Call::Cancel { id } = &op.call { Some(id) } else { None })
        .collect();
    let mut found = Vec::new();
    for (id, stored) in store {
        let (job, result) = (&stored.job, stored.view.result.as_ref());
        let has_cause = match stored.view.state {
            State::Succeeded => {
                job.kind != Kind::Doomed && result.is_some_and(|it| it.name == job.name)
            }
            State::Failed => job.kind == Kind::Doomed,
            State::Cancelled => cancelled.contains(id),
            State::Expired => job.kind == Kind::Expiring,
            _ => true,
        };
        if !has_cause {
            found.push(format!("{id} has no reason to end so: {stored:?}"));
        }
    }

    let submitted = group(history.ops.iter().filter_map(|op| match &op.call {
        Call::Submit(job) if job.kind == Kind::Expiring => Some((job, op.invoked)),
        _ => None,
    }));
    for (op, id, _) in views(history).filter(|(.., view)| view.state == State::Expired) {
        let first = store.get(id).and_then(|stored| submitted.get(&stored.job)?.iter().min());
        if first.is_some_and(|first| op.ended < first + nanos(SHORT_DEADLINE - CLOCK_BOUND)) {
            found.push(format!("a task expired early: {}", history.describe(op)));
        }
    }
    found
}

pub fn no_strange_errors(history: &History) -> Vec<Violation> {
    let is_strange = |op: &&Op| match (&op.outcome, &op.call) {
        (Outcome::Unknown(name), _) => !OF_AN_OUTAGE.contains(&&**name),
        (
            Outcome::Fail(_),
            Call::Submit(_) | Call::Wait { .. } | Call::Read { .. } | Call::Claim,
        ) => true,
        _ => false,
    };
    history.ops.iter().filter(is_strange).map(|op| history.describe(op)).collect()
}

mod tests {
    use super::*;
    use crate::check::sketch::*;

    #[test]
    fn a_reader_that_saw_another_end_is_found() {
        let seen = |call, view| {
            let sketch = Sketch::new().stored(plain("a"), succeeded("a", 2));
            sketch.ok(0..1, call, Reply::Task(view)).check(one_each)
        };
        let (read, wait) = (|| Call::Read { id: "a".into() }, || Call::Wait { id: "a".into() });
        passes(seen(wait(), succeeded("a", 2)));
        passes(seen(read(), without_result(State::Running)));
        finds(seen(read(), succeeded("a", 1)), "but the store has");
        finds(seen(wait(), without_result(State::Running)), "but the store has");
        finds(seen(wait(), without_result(State::Failed)), "but the store has");
        let cancel = Call::Cancel { id: "a".into() };
        finds(seen(cancel, without_result(State::Cancelled)), "but the store has");
    }

    #[test]
    fn an_end_with_no_cause_is_found() {
        let ended = |kind, view| Sketch::new().stored(job("a", kind), view);
        passes(ended(Kind::Doomed, without_result(State::Failed)).check(each_has_its_cause));
        for (kind, view) in [
            (Kind::Plain, without_result(State::Failed)),
            (Kind::Plain, without_result(State::Expired)),
            (Kind::Cancelled, without_result(State::Cancelled)),
            (Kind::Plain, succeeded("another", 1)),
            (Kind::Doomed, succeeded("a", 1)),
        ] {
            finds(ended(kind, view).check(each_has_its_cause), "no reason");
        }
        let cancelled = |error| {
            let sketch = ended(Kind::Cancelled, without_result(State::Cancelled));
            sketch.error(0..1, Call::Cancel { id: "a".into() }, error).check(each_has_its_cause)
        };
        passes(cancelled("Unavailable"));
        finds(cancelled("WrongState"), "no reason");
    }

    #[test]
    fn an_early_expiry_is_found() {
        let expired_by = |time| {
            let (job, view) = (job("a", Kind::Expiring), without_result(State::Expired));
            let sketch = Sketch::new().accepted(0..1, job.clone(), "a", false);
            let sketch =
                sketch.ok(1..time, Call::Wait { id: "a".into() }, Reply::Task(view.clone()));
            sketch.stored(job, view).check(each_has_its_cause)
        };
        passes(expired_by(3000));
        finds(expired_by(500), "expired early");
    }

    #[test]
    fn an_error_that_no_outage_explains_is_found() {
        let failed = |name| Sketch::new().error(0..1, Call::Submit(plain("a")), name).history;
        passes(no_strange_errors(&failed("Unavailable")));
        finds(no_strange_errors(&failed("Corrupt")), "Corrupt");
        finds(no_strange_errors(&failed("Stale")), "Stale");
    }
}
