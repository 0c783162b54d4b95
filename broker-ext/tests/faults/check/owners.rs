//! What a task's old owner writes does not count.

use super::{Violation, attempts, group};
use crate::history::{Call, History, Note, Outcome, Reply};
use crate::store::Store;

/// A result names the fence that it was made under, which must be the last that anyone was given.
pub fn no_old_result(history: &History, store: &Store) -> Vec<Violation> {
    let (attempts, mut found) = (attempts(history), Vec::new());
    for (id, stored) in store {
        let Some(result) = &stored.view.result else { continue };
        let last = attempts.get(&**id).and_then(|all| all.last()).map(|attempt| attempt.fence);
        if last != Some(result.fence) || stored.view.fence != last {
            found.push(format!("{id} was last begun under {last:?}, and has {:?}", stored.view));
        }
    }
    for op in &history.ops {
        let Call::Finish { id, fence } = &op.call else { continue };
        let result = store.get(id).and_then(|stored| stored.view.result.as_ref());
        let counts = result.is_some_and(|result| result.fence == *fence);
        if matches!((&op.outcome, counts), (Outcome::Ok(_), false) | (Outcome::Fail(_), true)) {
            found.push(format!("{}, but the result is {result:?}", history.describe(op)));
        }
    }
    found
}

/// A step records the fence that its effect ran under. Every attempt must get the same one, and that
/// effect must have run before any later attempt began.
pub fn no_old_step(history: &History) -> Vec<Violation> {
    let effects = group(history.notes.iter().filter_map(|(at, note)| match note {
        Note::Effect { id, fence } => Some(((id, *fence), *at)),
        _ => None,
    }));
    let steps = group(history.ops.iter().filter_map(|op| match (&op.call, op.outcome.reply()?) {
        (Call::Step { id, .. }, Reply::Fence(recorded)) => Some((id, *recorded)),
        _ => None,
    }));
    let attempts = attempts(history);
    let judge = |(id, results): (&String, Vec<u64>)| {
        let fence = results[0];
        if results.iter().any(|other| *other != fence) {
            return Some(format!("the step of {id} has several results: {results:?}"));
        }
        let Some(&[ran, ..]) = effects.get(&(id, fence)).map(Vec::as_slice) else {
            return Some(format!("the step of {id} has the result {fence}, of no effect"));
        };
        let mut later = attempts.get(&**id)?.iter().filter(|attempt| attempt.fence > fence);
        let owner = later.find(|attempt| attempt.began < ran)?;
        Some(format!("the step of {id} was recorded under {fence}, after {owner:?} took over"))
    };
    steps.into_iter().filter_map(judge).collect()
}

mod tests {
    use super::*;
    use crate::check::sketch::*;

    fn taken_over() -> Sketch {
        Sketch::new().began(0, "a", 1, 1).began(10, "a", 2, 2)
    }

    #[test]
    fn an_old_owners_result_is_found() {
        let won_by = |fence| taken_over().stored(plain("a"), succeeded("a", fence));
        let finish = |fence| Call::Finish { id: "a".into(), fence };
        passes(won_by(2).error(11..12, finish(1), "Stale").check(no_old_result));
        passes(won_by(2).error(11..12, finish(2), "Unavailable").check(no_old_result));
        finds(won_by(1).check(no_old_result), "last begun under Some(2)");
        finds(won_by(3).check(no_old_result), "last begun under Some(2)");
        finds(won_by(2).ok(11..12, finish(1), Reply::Done).check(no_old_result), "the result is");
        finds(won_by(2).error(11..12, finish(2), "Stale").check(no_old_result), "the result is");
    }

    #[test]
    fn an_old_owners_step_is_found() {
        let step = |fence| Call::Step { id: "a".into(), fence };
        let effect = |fence| Note::Effect { id: "a".into(), fence };
        let replayed = || taken_over().ok(20..21, step(2), Reply::Fence(1));
        passes(no_old_step(&replayed().note(5, effect(1)).history));
        finds(no_old_step(&replayed().note(15, effect(1)).history), "took over");
        finds(no_old_step(&replayed().history), "of no effect");
        let both = taken_over().note(5, effect(1)).ok(1..6, step(1), Reply::Fence(1));
        let both = both.note(15, effect(2)).ok(11..16, step(2), Reply::Fence(2));
        finds(no_old_step(&both.history), "several results");
    }
}
