//! Having a proposed result verified, and the record of those that were rejected.

use std::sync::Arc;
use std::time::Duration;

use crate::error::{Error, Result};
use crate::protocol::codec;
use crate::protocol::payload::Body;
use crate::protocol::run::after;
use crate::protocol::run::link::{Kin, Link, Role};
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::{StoredTask, Submission};
use crate::protocol::task::state::StateRecord;
use crate::protocol::telemetry::attempt;
use crate::protocol::trust::check::{self, Check, Proposed, Review};
use crate::protocol::trust::note::RejectedRecord;
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::said::NOTHING;
use crate::protocol::trust::testimony::{Acceptance, Testimony};
use crate::run::tend::{By, FAILURE_PAUSE, Next, tend};
use crate::store::{Seen, Store};

impl Store {
    pub async fn note_rejected(
        &self,
        task: &StoredTask,
        fence: u64,
        result: Body,
        testimony: Testimony,
        reason: &str,
    ) -> Result<()> {
        let (key, record) = (
            RejectedRecord::key(task.id(), fence),
            RejectedRecord::new(fence, result, testimony, reason, self.now()),
        );
        let (value, _) = self.seal(&key, NOTHING, codec::encode(&record)).await?;
        self.bucket(task.id()).swap(&key, 0, None, &value).await.map(drop)
    }

    /// The results of this incarnation that were rejected, oldest first.
    pub async fn rejections(&self, Seen { task, current }: &Seen) -> Result<Vec<RejectedRecord>> {
        let (state, mut records) = (&current.record, Vec::new());
        for failed in
            state.history.0.iter().filter(|failed| check::was_rejected(state, failed.fence))
        {
            let key = RejectedRecord::key(task.id(), failed.fence);
            let value = self.bucket(task.id()).get(&key).await?.value;
            let value = value.filter(|value| self.judge(|judge| judge.seal(&key, value).is_ok()));
            records.extend(value.and_then(|value| codec::decode::<RejectedRecord>(&value).ok()));
        }
        Ok(records)
    }

    /// The verifier's tasks for each result that the task has proposed.
    pub async fn reviews(&self, seen: &Seen) -> Result<Vec<Kin>> {
        let (task, state) = (&seen.task, &seen.current.record);
        let Some(Check::Verifier(verifier)) = &task.submission.policy.check else {
            return Ok(Vec::new());
        };
        let review = |record: RejectedRecord| {
            check::kin(&task.kin(), verifier, record.fence, &record.result)
        };
        let mut reviews: Vec<_> = self.rejections(seen).await?.into_iter().map(review).collect();
        reviews.extend(check::review_of(task, state).map(|(kin, _)| kin));
        if let Some(Testimony {
            accepted: Some(Acceptance::Verifier { testimony, .. }), legs, ..
        }) = state.testimony.as_deref()
            && legs.is_empty()
        {
            reviews.push(testimony.of.clone());
        }
        Ok(reviews)
    }

    /// Makes a check, a ballot or a reveal, unless it is there. It shares its parent's content.
    pub async fn ensure_below(&self, above: &Seen, kin: Kin, link: Link) -> Result<Seen> {
        if let Some(seen) = self.find_kin(&kin).await?.filter(|seen| seen.task.link().is_some()) {
            return Ok(seen);
        }
        let parent = &above.task;
        let (now, given) = (self.now(), &parent.submission);
        let wishes = Wishes {
            deadline: None,
            check: None,
            concurrency: given
                .policy
                .concurrency
                .clone()
                .filter(|_| matches!(link.role, Role::Ballot { .. })),
            escalate: false,
            run: Some(parent.terms_below(0)),
            ..Wishes::like(&given.policy)
        };
        let mut policy = self.settle(&wishes)?;
        policy.deadline_ms = parent.span_below(Some(Duration::MAX), now).into();
        let submission = Submission {
            link: Some(Box::new(link)),
            brief: given.brief.clone(),
            trace: attempt::within(parent, &above.current.record),
            ..Submission::new(kin, now, given.payload.clone(), policy)
        };
        self.ensure(StoredTask::new(submission, Duration::ZERO, None)).await
    }
}

/// Has a proposed result verified, and acts on the verifier's word.
pub(crate) async fn follow(store: &Arc<Store>, seen: &Seen, by: By) -> Result<Next> {
    let (task, state) = (&seen.task, &seen.current.record);
    let Some(((kin, role), proposed)) = check::review_of(task, state).zip(state.proposal()) else {
        return Ok(Next::Until(after::backstop(state, store.now())));
    };
    let review = store.ensure_below(seen, kin, Link::new(task.kin(), role)).await?;
    if review.current.record.is_settled() {
        let next = match conclude(store, seen, proposed, &review).await {
            Err(cause) if !cause.is_circumstantial() => {
                let reason = format!("its result could not be verified: {cause}");
                lifecycle::abort(task, state, Cause::GaveUp, &reason, store.now())
            }
            next => Some(next?),
        };
        return Ok(next.map_or(Next::Done, Next::write));
    }
    if by == (By::Delivery { sweep: true }) && review.current.record.state.is_final() {
        tend(store, review, By::Other).await?;
        return Ok(Next::Until(store.now() + FAILURE_PAUSE));
    }
    Ok(Next::Until(after::backstop(state, store.now())))
}

async fn conclude(
    store: &Store,
    Seen { task, current }: &Seen,
    proposed: &Proposed,
    review: &Seen,
) -> Result<StateRecord> {
    let (state, other) = (&current.record, &review.current.record);
    let (said, error) =
        other.outcome()?.map(|outcome| (outcome.result, outcome.error)).unwrap_or_default();
    let said = said.ok_or_else(|| {
        Error::invalid(format!(
            "{} is {}: {}",
            review.task.id(),
            other.state,
            error.unwrap_or_default()
        ))
    })?;
    let Review { accept, reason } = Review::parse(&said)?;
    if !accept {
        let reason = reason
            .filter(|reason| !reason.trim().is_empty())
            .unwrap_or_else(|| "its verifier rejected it".to_owned());
        store
            .note_rejected(
                task,
                state.fence,
                proposed.result.clone(),
                Testimony::of_state(task, state),
                &reason,
            )
            .await?;
        return Ok(check::reject(task, state, proposed, &reason, store.now()));
    }
    let testimony = Box::new(Testimony::of_state(&review.task, other));
    let next = check::accept(
        task,
        state,
        proposed,
        Acceptance::Verifier { fence: state.fence, review: said, testimony },
        store.now(),
    );
    store.judge(|judge| judge.statement(task, &next, NOW)).map(|()| next)
}
