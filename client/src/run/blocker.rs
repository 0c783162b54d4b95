//! Which other task a task is waiting for.

use std::sync::Arc;

use super::{escalate, saga, tally};
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::run::after::Stage;
use crate::protocol::run::tally::Tally;
use crate::protocol::run::ties::{Until, Wait};
use crate::protocol::task::state::State;
use crate::protocol::trust::vote;
use crate::store::{Seen, Store, Walk};

const CANDIDATES_MAX: usize = 32;

/// One that has not ended, or whose end is held up in turn.
pub(crate) async fn blocker(store: &Arc<Store>, seen: &Seen) -> Result<Option<Seen>> {
    for id in candidates(store, seen).await?.iter().take(CANDIDATES_MAX) {
        let found = store.find(id).await?;
        if let Some(found) = found.filter(|found| !found.current.record.is_settled()) {
            return Ok(Some(found));
        }
    }
    Ok(None)
}

async fn candidates(store: &Arc<Store>, seen: &Seen) -> Result<Vec<TaskId>> {
    let (kin, state, ties) = (seen.task.kin(), &seen.current.record, seen.current.record.ties());
    let mut ids = Vec::from_iter(escalate::holding(seen).map(|question| question.id));
    if ties.after == Some(Stage::Undoing) {
        ids.extend(saga::undoable(store, &seen.task).await?.into_iter().map(|(kin, ..)| kin.id));
    }
    if state.state != State::Waiting {
        return Ok(ids);
    }
    if let Some(Wait(Until::Join { spawn: name, .. })) = &ties.wait {
        let tally = tally::cell(store, &kin, name)?.read::<Tally>().await?.record;
        for spawn in
            store.spawns(seen, Walk::ToShow).await?.iter().filter(|spawn| spawn.name == *name)
        {
            let open = (0..spawn.count).filter(|index| tally.is_open(*index)).take(CANDIDATES_MAX);
            ids.extend(open.map(|index| spawn.member(&kin, index).id));
        }
    }
    ids.extend(ties.handoff.as_ref().map(|handoff| handoff.to.clone()));
    ids.extend(seen.task.link().and_then(|link| link.shared.clone()));
    let checks = Box::pin(store.reviews(seen)).await?.into_iter().rev();
    ids.extend(checks.chain(vote::tasks(&seen.task, state)).map(|kin| kin.id));
    Ok(ids)
}
