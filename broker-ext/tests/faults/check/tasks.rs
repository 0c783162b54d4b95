//! Nothing accepted is lost, and the same content is the same task.

use std::collections::{HashMap, HashSet};

use super::{Violation, group};
use crate::agent::Job;
use crate::history::{Call, History, Op, Outcome, Reply};
use crate::store::Store;

/// Each accepted submission: its content, the id, and whether it was called a duplicate.
pub(super) fn acceptances(history: &History) -> impl Iterator<Item = (&Op, &Job, &str, bool)> {
    history.ops.iter().filter_map(|op| match (&op.call, op.outcome.reply()?) {
        (Call::Submit(job), Reply::Accepted { id, duplicate }) => {
            Some((op, job, &**id, *duplicate))
        }
        _ => None,
    })
}

pub fn none_lost(history: &History, store: &Store) -> Vec<Violation> {
    let accepted: HashSet<_> = acceptances(history).map(|(_, _, id, _)| id).collect();
    let missing = accepted.into_iter().filter(|id| !store.contains_key(*id));
    let missing = missing.map(|id| format!("{id} was accepted, and is not stored"));
    let stuck = store.iter().filter(|(_, stored)| !stored.view.state.is_final());
    let stuck = stuck.map(|(id, stored)| format!("{id} has not ended: {stored:?}"));
    // An agent knows an id only from an acceptance or an attempt.
    let denied = history.ops.iter().filter(|op| op.outcome.error() == Some(Outcome::NOT_FOUND));
    let denied = denied.map(|op| format!("a task was not found: {}", history.describe(op)));
    missing.chain(stuck).chain(denied).collect()
}

pub fn same_content_same_task(history: &History, store: &Store) -> Vec<Violation> {
    let mut found = Vec::new();
    let by_content = group(acceptances(history).map(|(op, job, id, again)| (job, (op, id, again))));
    let mut contents = HashMap::new();
    for (job, replies) in by_content {
        let id = replies[0].1;
        let first_reply = replies.iter().map(|(op, ..)| op.ended).min().expect("there is one");
        let new = Vec::from_iter(replies.iter().filter(|(.., duplicate)| !duplicate));
        if replies.iter().any(|(_, other, _)| *other != id) {
            found.push(format!("{job:?} has several ids"));
        } else if new.len() > 1 || new.iter().any(|(op, ..)| op.invoked > first_reply) {
            found.push(format!("{id} was new to a submission after the first"));
        } else if let Some(other) = contents.insert(id, job) {
            found.push(format!("{id} is both {job:?} and {other:?}"));
        } else if let Some(stored) = store.get(id).filter(|stored| stored.job != *job) {
            found.push(format!("{id} was submitted as {job:?}, and holds {:?}", stored.job));
        }
    }
    let submitted: HashSet<_> = (history.ops.iter())
        .filter_map(|op| if let Call::Submit(job) = &op.call { Some(job) } else { None })
        .collect();
    for (job, ids) in group(store.iter().map(|(id, stored)| (&stored.job, id))) {
        if ids.len() > 1 {
            found.push(format!("{job:?} is stored more than once: {ids:?}"));
        } else if !submitted.contains(job) {
            found.push(format!("nobody submitted {job:?}"));
        }
    }
    found
}

pub fn copies_agree(buckets: &[(&str, Vec<[Option<u64>; 3]>)]) -> Vec<Violation> {
    let differ = buckets
        .iter()
        .filter(|(_, copies)| copies.iter().any(|copy| copy.contains(&None) || *copy != copies[0]));
    differ
        .map(|(name, copies)| format!("{name}: messages, bytes and revision {copies:?}"))
        .collect()
}

mod tests {
    use fencepost_client::State;

    use super::*;
    use crate::check::sketch::*;

    fn accepted() -> Sketch {
        Sketch::new().accepted(0..10, plain("a"), "a", false)
    }

    #[test]
    fn a_task_that_is_missing_stuck_or_denied_is_lost() {
        let done = || accepted().stored(plain("a"), succeeded("a", 1));
        passes(done().error(0..1, Call::Submit(plain("b")), "Unavailable").check(none_lost));
        finds(accepted().check(none_lost), "is not stored");
        let stuck = accepted().stored(plain("a"), without_result(State::Running));
        finds(stuck.check(none_lost), "has not ended");
        let denied = done().error(11..12, Call::Read { id: "a".into() }, "NotFound");
        finds(denied.check(none_lost), "was not found");
    }

    #[test]
    fn content_and_ids_must_pair_off() {
        let check = |sketch: Sketch| sketch.check(same_content_same_task);
        passes(check(accepted().accepted(1..2, plain("a"), "a", true)));
        finds(check(accepted().accepted(1..2, plain("a"), "b", true)), "several ids");
        finds(check(accepted().accepted(1..2, plain("b"), "a", true)), "is both");
        finds(check(accepted().accepted(1..2, plain("a"), "a", false)), "after the first");
        let forgotten = Sketch::new().accepted(0..1, plain("a"), "a", true);
        finds(check(forgotten.accepted(2..3, plain("a"), "a", false)), "after the first");
    }

    #[test]
    fn the_store_must_hold_what_was_submitted_and_only_once() {
        let check = |sketch: Sketch| sketch.check(same_content_same_task);
        finds(check(accepted().stored(plain("b"), succeeded("b", 1))), "nobody submitted");
        let mut twice = accepted().stored(plain("a"), succeeded("a", 1));
        twice.store.insert("b".into(), twice.store["a"].clone());
        finds(check(twice), "more than once");
        let mut swapped = accepted().error(0..1, Call::Submit(plain("b")), "Unavailable");
        swapped = swapped.stored(plain("a"), succeeded("a", 1));
        swapped.store.get_mut("a").unwrap().job = plain("b");
        finds(check(swapped), "and holds");
    }

    #[test]
    fn a_copy_that_differs_or_is_gone_is_found() {
        let whole = [Some(5), Some(900), Some(7)];
        passes(copies_agree(&[("work", vec![whole; 3])]));
        finds(copies_agree(&[("work", vec![whole, whole, [Some(4), Some(900), Some(7)]])]), "work");
        finds(copies_agree(&[("work", vec![[None; 3]; 3])]), "work");
    }
}
