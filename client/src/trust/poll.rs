//! Runs a vote: makes its ballots and reveals, and does a voter's part in each.

use std::sync::Arc;

use futures::future::try_join_all;

use crate::Failure;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::corrupt;
use crate::protocol::payload::Payload;
use crate::protocol::run::link::{Kin, Link, Role};
use crate::protocol::task::record::StoredTask;
use crate::protocol::trust::count::{self, Cast, Move};
use crate::protocol::trust::forbidden;
use crate::protocol::trust::lock::Locked;
use crate::protocol::trust::vote::{self, Signed, VOTERS_MAX, VoteTerms};
use crate::run::tend::Next;
use crate::step::owner::FencedTask;
use crate::store::{Seen, Store};

pub(super) fn terms(vote: &StoredTask) -> Result<&VoteTerms> {
    let not_one = || Error::invalid(format!("{} is not a vote", vote.id())).about("id");
    let terms = vote.submission.policy.vote.as_deref().ok_or_else(not_one)?;
    terms.check().map(|()| terms).map_err(|cause| corrupt(&cause.to_string()))
}

/// One entry for each of the poll's ballots. With `makes`, the tasks that are missing are made.
pub(super) async fn casts(
    store: &Store,
    seen @ Seen { task, current }: &Seen,
    makes: bool,
) -> Result<Vec<Cast>> {
    let (terms, poll) = (terms(task)?, current.record.ties().poll.clone().unwrap_or_default());
    let look = async |kin: Kin, role, makes: bool| -> Result<_> {
        let seen = match makes {
            true => Some(store.ensure_below(seen, kin, Link::new(task.kin(), role)).await?),
            false => store.find_kin(&kin).await?,
        };
        let read = |Seen { task, current }: Seen| {
            (current.record.state.is_final(), Signed::of(&store.charter(), &task, &current.record))
        };
        Ok(seen.map(read).unwrap_or_default())
    };
    let cast = async |index: u32| -> Result<_> {
        let (number, subject) = (vote::number(task, index), &terms.subject);
        let (has_ended, commit) = look(
            vote::ballot(&task.kin(), subject, number),
            Role::Ballot { number },
            makes && poll.closed.is_none(),
        )
        .await?;
        let (reveal_has_ended, reveal) =
            match poll.closed.as_ref().filter(|(_, committed)| committed.contains_key(&index)) {
                Some(_) => {
                    look(vote::reveal(&task.kin(), subject, number), Role::Reveal { number }, makes)
                        .await?
                }
                None => (false, None),
            };
        Ok(Cast { has_ended, commit, reveal_has_ended, reveal })
    };
    try_join_all((0..poll.ballots.min(2 * VOTERS_MAX)).map(cast)).await
}

pub(crate) async fn follow(store: &Arc<Store>, seen: &Seen) -> Result<Next> {
    let casts = casts(store, seen, true).await?;
    Ok(
        match count::decide(
            &store.charter(),
            &seen.task,
            terms(&seen.task)?,
            &seen.current.record,
            &casts,
            store.now(),
        ) {
            Move::Write(next) => Next::Write(next),
            Move::Wait(time) => Next::Until(time),
        },
    )
}

/// A ballot's result, in place of the voter's answer.
pub(super) fn commit(store: &Store, ballot: &StoredTask, answer: &Payload) -> Result<Payload> {
    let voter = store.signer.as_ref().zip(store.agent());
    let (signer, agent) = voter.ok_or_else(|| forbidden("only a registered agent can vote"))?;
    let locked = Locked::new(&signer.secret, ballot.id(), &agent, answer, rand::random());
    crate::IntoPayload::into_payload(locked.map_err(|cause| cause.as_kind(ErrorKind::Rejected))?)
}

/// The commitment that a reveal is for.
pub(super) async fn committed(store: &Store, reveal: &StoredTask) -> Result<Option<Signed>> {
    let Some(Link { parent, role: Role::Reveal { number }, .. }) = reveal.link() else {
        return Ok(None);
    };
    let ballot = store.find_kin(&vote::ballot(parent, reveal.id().subject(), *number)).await?;
    Ok(ballot.and_then(|seen| Signed::of(&store.charter(), &seen.task, &seen.current.record)))
}

/// Ends a reveal that this client has claimed. No handler is called for it.
pub(crate) async fn reveal(store: &Arc<Store>, task: Arc<StoredTask>, fence: u64) {
    let opened = async {
        let locked =
            committed(store, &task).await?.and_then(|commit| Locked::parse(&commit.result));
        let (locked, signer) =
            locked.zip(store.signer.as_ref()).ok_or_else(|| corrupt("its commitment is gone"))?;
        locked.open(&signer.secret)
    };
    let (opened, id) = (opened.await, task.id().clone());
    let owner = FencedTask::new(store.clone(), id.clone(), fence, Some(task));
    let ended = match opened {
        Ok(opening) => owner.complete(opening).await,
        Err(cause) => owner.fail(Failure::retry(cause)).await,
    };
    if let Err(cause) = ended {
        tracing::warn!("cannot reveal the answer in {id}: {cause}");
    }
}
