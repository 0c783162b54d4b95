//! Whether this worker may take a task, where the task's own record cannot show that.

use std::sync::Arc;
use std::time::Duration;

use super::poll;
use crate::error::{Error, Result};
use crate::machine;
use crate::protocol::payload::Body;
use crate::protocol::run::link::Role;
use crate::protocol::step::step_key;
use crate::protocol::task::record::StoredTask;
use crate::protocol::trust::check::{self, Check};
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::seats::{Seats, seats_key};
use crate::protocol::trust::vote::Signed;
use crate::protocol::trust::{count, said, vote};
use crate::run::saga;
use crate::run::tend::{By, tend};
use crate::store::{Cell, Haste, Seen, Store};

/// A task that is for another agent is passed on up to this many times in a row.
const ROUND: u64 = 64;
/// Bounds on the pause between those rounds.
const PAUSE: (Duration, Duration) = (Duration::from_millis(4), Duration::from_secs(3));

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
    task.submission.is_warranted()
        || is_barred()
        || outlawed(store, task).is_some()
        || store.requires_signatures() && undoes()
}

/// Why a policy that came after the task doesn't let it run.
fn outlawed(store: &Store, task: &StoredTask) -> Option<Error> {
    store.judge(|judge| {
        let author = judge
            .agent(task.record.author.as_ref().filter(|_| store.requires_signatures()))
            .ok()?;
        let setter = task.submission.tick.as_ref().and(task.submitter());
        let publisher = judge.agent(task.submission.publisher.as_ref().or(setter)).ok().flatten();
        let published = || {
            publisher.map_or(Ok(()), |_| judge.charter.may_submit(publisher, task.ruled_by(), NOW))
        };
        author.and_then(|_| {
            judge.charter.may_make(author, task, NOW).and_then(|()| published()).err()
        })
    })
}

/// The broker gives waiting workers a delivery in turn, but after a pause it may well start with the
/// same one. So the task goes round them at once, and rests only between rounds.
pub(crate) fn pause(deliveries: u64) -> Duration {
    let ends_a_round =
        deliveries >= 8 && deliveries.is_power_of_two() || deliveries.is_multiple_of(ROUND);
    let pause = PAUSE.0.saturating_mul(u32::try_from(deliveries).unwrap_or(u32::MAX)).min(PAUSE.1);
    if ends_a_round { pause.mul_f64(0.5 + machine::random::<f64>() / 2.0) } else { Duration::ZERO }
}

/// `worker` is the name that it gives itself.
pub(crate) async fn check(store: &Arc<Store>, task: &StoredTask, worker: &str) -> Result<Warrant> {
    if let Err(cause) =
        store.permit(|charter, me| charter.may_serve(me, task.ruled_by(), NOW)).await
    {
        tracing::debug!("leaving {} for another agent: {cause}", task.id());
        return Ok(Warrant::ForAnother);
    }
    if let Some(why) = outlawed(store, task) {
        return Ok(Warrant::Refused(why.to_string()));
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
        Role::Check { .. } => {
            review(store, task, &parent, &*chooser(store, &parent).await?, worker)
        }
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
    let entry = store.bucket(parent.task.id()).get(&key).await?;
    let allowed = store.judge(|judge| match judge.beside(&parent.task, &key, &entry)? {
        Some(agent) if judge.charter.is_administrator(agent) => Ok(()),
        agent => judge.charter.may_submit(agent, task.id().subject(), NOW),
    });
    Ok(Some(
        allowed.map_or_else(|cause| Warrant::Refused(cause.to_string()), |()| Warrant::Granted),
    ))
}

/// The task for which the check was chosen, before any handoffs passed it on.
async fn chooser(store: &Store, checked: &Seen) -> Result<Arc<StoredTask>> {
    let mut task = checked.task.clone();
    for _ in 0..crate::protocol::limits::HOPS_MAX {
        let giver = if task.link().is_some_and(|link| link.role.is_successor()) {
            store.find_parent(&task).await?
        } else {
            None
        };
        match giver
            .filter(|giver| giver.task.submission.policy.check == task.submission.policy.check)
        {
            Some(giver) => task = giver.task,
            None => break,
        }
    }
    Ok(task)
}

fn review(
    store: &Store,
    task: &StoredTask,
    parent: &Seen,
    chooser: &StoredTask,
    worker: &str,
) -> Option<Warrant> {
    let (state, check) = (&parent.current.record, Check::Verifier(task.id().subject().to_owned()));
    parent.task.submission.policy.check.as_ref().filter(|own| **own == check)?;
    let asked = check::review_of(&parent.task, state).zip(state.proposal());
    let Some(((_, role), proposed)) = asked.filter(|((kin, _), _)| *kin == task.kin()) else {
        return unwanted(parent);
    };
    task.link().filter(|link| link.role == role)?;
    store.judge(|judge| {
        let asker = judge.agent(chooser.submitter());
        if let Err(cause) = asker.and_then(|asker| {
            judge.charter.may_choose(asker, chooser.ruled_by(), &check, chooser.when())
        }) {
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
    // Its claim of the ballot where it sits may have lost to another's.
    let (mut lost, seat) = (None, view.record.of(&voice).filter(|seat| *seat != number));
    if let Some(seat) = seat
        && let Some(other) =
            store.find_kin(&vote::ballot(&task.kin(), &poll::terms(task)?.subject, seat)).await?
    {
        let (charter, terms) = (store.charter(), poll::terms(task)?);
        let winner = Signed::of(&charter, &other.task, &other.current.record);
        lost = winner.filter(|winner| terms.voice(&charter, &winner.agent) != voice).map(|_| seat);
    }
    let take = |seats: &mut Seats, now| {
        lost.inspect(|seat| seats.leave(*seat, &voice));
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
    // Only the key that locked the answer can open it.
    if store.signer.as_ref().is_none_or(|signer| signer.key != commit.proof.key()) {
        return Ok(Some(Warrant::ForAnother));
    }
    // Whoever closed the poll may want to see the others' answers early.
    let casts = poll::casts(store, vote, false).await?;
    let is_time = count::may_close(
        &store.charter(),
        &vote.task,
        poll::terms(&vote.task)?,
        &casts,
        store.now(),
    );
    Ok(Some(if is_time { Warrant::Granted } else { Warrant::ForAnother }))
}
