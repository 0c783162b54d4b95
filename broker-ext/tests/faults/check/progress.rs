//! A run in which nothing was contested proves nothing, so each of these must have happened.

use std::collections::HashSet;

use fencepost_client::{Cause, State};

use super::tasks::acceptances;
use super::{Violation, group};
use crate::history::{Call, History, Op, Reply};
use crate::store::Store;

pub fn counts(history: &History, store: &Store) -> Vec<(&'static str, usize)> {
    let ops = |picks: &dyn Fn(&Op) -> bool| history.ops.iter().filter(|op| picks(op)).count();
    let ended = |state| store.values().filter(|stored| stored.view.state == state).count();
    let failures = store.values().flat_map(|stored| &stored.failures);
    let failed = |wanted| failures.clone().filter(|(_, cause)| *cause == wanted).count();

    let language = |op: &Op| history.lives[op.life].agent.split('-').next();
    let languages: HashSet<_> = acceptances(history).map(|(op, ..)| language(op)).collect();
    let submitters = group(acceptances(history).map(|(op, _, id, _)| (id, language(op))));
    let by_all = submitters.values().filter(|of_one| {
        of_one.len() > 1 && languages.iter().all(|language| of_one.contains(language))
    });

    let is_put = |op: &Op| matches!(op.call, Call::Put { .. });
    let is_replay = |op: &Op| {
        matches!((&op.call, op.outcome.reply()),
            (Call::Step { fence, .. }, Some(Reply::Fence(recorded))) if recorded != fence)
    };
    let released: HashSet<_> = (history.ops.iter())
        .filter_map(|op| match (&op.call, op.outcome.reply()?) {
            (Call::Release { lease, fence }, _) => Some((lease, *fence)),
            _ => None,
        })
        .collect();
    let was_released = |op: &Op| match (&op.call, op.outcome.reply()?) {
        (Call::Acquire { lease }, Reply::Fence(fence)) => Some(released.contains(&(lease, *fence))),
        _ => None,
    };
    vec![
        ("tasks succeeded", ended(State::Succeeded)),
        ("tasks cancelled", ended(State::Cancelled)),
        ("tasks expired", ended(State::Expired)),
        ("tasks submitted from each language", by_all.count()),
        ("attempts failed and repeated", failed(Cause::Error)),
        ("attempts taken over", failed(Cause::LeaseLost)),
        ("steps replayed", ops(&is_replay)),
        (
            "results of old owners refused",
            ops(&|op| matches!(op.call, Call::Finish { .. }) && op.outcome.is_stale()),
        ),
        ("leases released", ops(&|op| was_released(op) == Some(true))),
        ("leases lost or abandoned", ops(&|op| was_released(op) == Some(false))),
        ("values written", ops(&|op| is_put(op) && op.outcome.reply().is_some())),
        ("values read", ops(&|op| matches!(op.outcome.reply(), Some(Reply::Value(Some(_)))))),
        ("values of old holders refused", ops(&|op| is_put(op) && op.outcome.is_stale())),
    ]
}

pub fn enough(history: &History, store: &Store) -> Vec<Violation> {
    let lacking = counts(history, store).into_iter().filter(|(_, times)| *times == 0);
    lacking.map(|(what, _)| format!("there were no {what}")).collect()
}

mod tests {
    use super::*;
    use crate::check::sketch::*;

    #[test]
    fn a_run_with_no_contest_is_not_enough() {
        let calm = Sketch::new().accepted(0..1, plain("a"), "a", false);
        let found = calm.stored(plain("a"), succeeded("a", 1)).check(enough);
        assert!(found.contains(&"there were no attempts taken over".to_owned()), "{found:?}");
        assert!(!found.contains(&"there were no tasks succeeded".to_owned()), "{found:?}");
    }
}
