//! Whether this worker may take a task, where the task's own record cannot show that.

use std::sync::Arc;
use std::time::Duration;

use super::poll;
use crate::error::Result;
use crate::protocol::payload::Body;
use crate::protocol::run::link::Role;
use crate::protocol::step::step_key;
use crate::protocol::task::record::StoredTask;
use crate::protocol::trust::check::{self, Check};
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::seats::{Seats, seats_key};
use crate::protocol::trust::{said, vote};
use crate::run::saga;
use crate::run::tend::{By, tend};
use crate::store::{Cell, Haste, Seen, Store};

/// Bounds on how long a task that is for another agent is put off.
const PAUSE: (Duration, Duration) = (Duration::from_millis(10), Duration::from_secs(1));

pub(crate) enum Warrant {
    Granted,
    ForAnother,
    /// It is not what its parent asked for, and has been set aside.
    Forged,
    /// It is what was asked for, but must fail.
    Refused(String),
}

pub(crate) fn is_reveal(task: &StoredTask) -> bool {
    task.link().is_some_and(|link| matches!(link.role, Role::Reveal { .. }))
}

/// False for nearly every task, which then costs no further read.
pub(crate) fn is_needed(store: &Store, task: &StoredTask) -> bool {
    let undoes = || task.link().is_some_and(|link| matches!(link.role, Role::Undo { .. }));
    let is_barred =
        || store.permit_now(|charter, me| charter.may_serve(me, task.ruled_by(), NOW)).is_err();
    task.submission.is_warranted() || is_barred() || store.requires_signatures() && undoes()
}

/// At random, so that the agent which it is for gets its turn.
pub(crate) fn pause(deliveries: u64) -> Duration {
    (PAUSE.0 * deliveries.min(100) as u32).min(PAUSE.1).mul_f64(0.5 + rand::random::<f64>())
}

/// `worker` is the name that it gives itself.
pub(crate) async fn check(store: &Arc<Store>, task: &StoredTask, worker: &str) -> Result<Warrant> {
    if let Err(cause) =
        store.permit(|charter, me| charter.may_serve(me, task.ruled_by(), NOW)).await
    {
        tracing::debug!("leaving {} for another agent: {cause}", task.id());
        return Ok(Warrant::ForAnother);
    }
    let Some(link) = task.link().filter(|_| is_needed(store, task)) else {
        return Ok(Warrant::Granted);
    };
    let Some(parent) = store.find_kin(&link.parent).await? else {
        return Ok(Warrant::Refused(format!("its parent {} is gone", link.parent.id)));
    };
    let (own, given) = (&task.submission, &parent.task.submission);
    let shares_content = own.payload == given.payload && own.brief == given.brief;
    let asks_here =
        given.policy.vote.as_ref().is_some_and(|terms| terms.subject == task.id().subject());
    let warrant = match &link.role {
        Role::Undo { step } => undo(store, task, &parent, step).await?,
        _ if !shares_content || own.policy.check.is_some() => None,
        Role::Check { .. } => review(store, task, &parent, worker),
        Role::Ballot { number } if asks_here => ballot(store, &parent, *number).await?,
        Role::Reveal { number } if asks_here => reveal(store, task, &parent, *number).await?,
        _ => None,
    };
    if let Some(warrant) = warrant {
        return Ok(warrant);
    }
    store.evict(task, &format!("its parent {} did not ask for it", link.parent.id)).await?;
    // The one that it did ask for may have been kept from its place.
    tend(store, parent, By::Other).await?;
    Ok(Warrant::Forged)
}

fn unwanted(parent: &Seen) -> Option<Warrant> {
    Some(Warrant::Refused(format!("its parent {} no longer waits for it", parent.task.id())))
}

async fn undo(
    store: &Store,
    task: &StoredTask,
    parent: &Seen,
    step: &str,
) -> Result<Option<Warrant>> {
    let due = saga::due_payload(store, parent, &task.kin())
        .await?
        .map(|payload| said::content(&Body::inline(&payload)));
    if due != Some(said::content(&task.submission.payload)) || task.submission.brief.is_some() {
        return Ok(None);
    }
    let key = step_key(parent.task.id(), step)?;
    let value = store.read_beside(&parent.task, &key).await?.value.unwrap_or_default();
    let allowed = store.judge(|judge| match judge.beside(&parent.task, &key, &value)? {
        Some(agent) if judge.charter.is_administrator(agent) => Ok(()),
        agent => judge.charter.may_submit(agent, task.id().subject(), NOW),
    });
    Ok(Some(
        allowed.map_or_else(|cause| Warrant::Refused(cause.to_string()), |()| Warrant::Granted),
    ))
}

fn review(store: &Store, task: &StoredTask, parent: &Seen, worker: &str) -> Option<Warrant> {
    let (state, check) = (&parent.current.record, Check::Verifier(task.id().subject().to_owned()));
    parent.task.submission.policy.check.as_ref().filter(|own| **own == check)?;
    let asked = check::review_of(&parent.task, state).zip(state.proposal());
    let Some(((_, role), proposed)) = asked.filter(|((kin, _), _)| *kin == task.kin()) else {
        return unwanted(parent);
    };
    task.link().filter(|link| link.role == role)?;
    store.judge(|judge| {
        let asker = judge.agent(parent.task.record.author.as_ref());
        if let Err(cause) =
            asker.and_then(|asker| judge.charter.may_choose(asker, parent.task.ruled_by(), &check))
        {
            return Some(Warrant::Refused(cause.to_string()));
        }
        let author =
            judge.agent(state.testimony.as_ref().and_then(|testimony| testimony.proof.as_ref()));
        let is_own = match author {
            Ok(Some(author)) => store.agent().as_deref() == Some(author),
            _ => proposed.holder == worker,
        };
        Some(if is_own { Warrant::ForAnother } else { Warrant::Granted })
    })
}

async fn ballot(store: &Arc<Store>, vote: &Seen, number: u64) -> Result<Option<Warrant>> {
    let (task, state) = (&vote.task, &vote.current.record);
    let is_open = !state.state.is_final() && vote::generation(number) == task.record.generation;
    if is_open && state.ties().poll.is_none() {
        // Its state was set aside, and the poll with it.
        return tend(store, vote.clone(), By::Other).await.map(|_| Some(Warrant::ForAnother));
    }
    let Some(poll) = state.ties().poll.as_ref().filter(|poll| is_open && poll.closed.is_none())
    else {
        return Ok(unwanted(vote));
    };
    if number as u32 >= poll.ballots {
        return Ok(None);
    }
    let Some(agent) = store.agent() else {
        tracing::warn!(
            "leaving a ballot of {} to others: only a registered agent can vote",
            task.id()
        );
        return Ok(Some(Warrant::ForAnother));
    };
    let (voice, cell) =
        (poll::terms(task)?.voice(&store.charter(), &agent), Cell::passing(store, seats_key(task)));
    let (mut view, mut seated) = (cell.read::<Seats>().await?, false);
    let take = |seats: &mut Seats, now| {
        seated = seats.take(number, &voice, now);
        seated
    };
    cell.update(&mut view, Haste::Urgent, take).await?;
    Ok(Some(if seated { Warrant::Granted } else { Warrant::ForAnother }))
}

async fn reveal(
    store: &Store,
    task: &StoredTask,
    vote: &Seen,
    number: u64,
) -> Result<Option<Warrant>> {
    let closed = vote.current.record.ties().poll.as_ref().and_then(|poll| poll.closed.as_ref());
    if vote.current.record.state.is_final()
        || vote::generation(number) != vote.task.record.generation
    {
        return Ok(unwanted(vote));
    }
    if closed.is_none_or(|(_, committed)| !committed.contains_key(&(number as u32))) {
        return Ok(None);
    }
    let Some(commit) = poll::committed(store, task).await? else {
        return Ok(Some(Warrant::Refused("its commitment is gone".to_owned())));
    };
    if store.agent() != Some(commit.agent) {
        return Ok(Some(Warrant::ForAnother));
    }
    // Whoever closed the poll may want to see the others' answers early.
    let casts = poll::casts(store, vote, false).await?;
    let is_time = vote::may_close(
        &store.charter(),
        &vote.task,
        poll::terms(&vote.task)?,
        &casts,
        store.now(),
    );
    Ok(Some(if is_time { Warrant::Granted } else { Warrant::ForAnother }))
}
