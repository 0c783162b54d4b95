//! Deciding on a proposed result as its caller.

use std::fmt;
use std::time::Duration;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::error::{Error, ErrorKind, Result};
use crate::json::content;
use crate::protocol::payload::{FromPayload, Payload};
use crate::protocol::trust::check::{self, Check};
use crate::protocol::trust::testimony::{Acceptance, Testimony, acceptance_place};
use crate::protocol::trust::{said, untrusted};
use crate::run::tend::{By, tend};
use crate::store::Seen;
use crate::task::watch::Watch;
use crate::{Submit, Task, TaskHandle};

/// A result that doesn't count yet.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Proposal {
    /// That of the attempt which gave it. It names the proposal.
    pub fence: u64,
    /// The result.
    pub result: Payload,
}

impl Serialize for Proposal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("fence", &self.fence)?;
        content(&mut map, "result", Some(&self.result))?;
        map.end()
    }
}

impl Watch {
    /// Whether it has ended, or has a result for its caller to check.
    pub fn needs_its_caller(&self) -> bool {
        let Seen { task, current } = &self.seen;
        self.has_ended()
            || current.record.proposal().is_some()
                && task.submission.policy.check == Some(Check::Caller)
    }
}

impl Submit {
    /// A result counts only once the submitter has [accepted](TaskHandle::accept) it. Most code
    /// uses [`result_checked`](Self::result_checked) instead.
    pub fn caller_checks(mut self) -> Self {
        self.wishes.check = Some(Check::Caller);
        self
    }

    /// Submits the task, and waits for a result that passes `check`. One that fails it, or doesn't
    /// decode, is recorded, and the next attempt is [told why](crate::Attempt::rejection).
    ///
    /// If the caller dies, the result waits for it to call again. If the same task was submitted
    /// before without this check, its result is final, and one that fails is
    /// [`Rejected`](ErrorKind::Rejected).
    pub async fn result_checked<R, E, F>(self, check: impl Fn(R) -> F) -> Result<R>
    where
        R: FromPayload,
        E: fmt::Display,
        F: Future<Output = Result<(), E>>,
    {
        self.to_be_checked().await?.result_checked(check).await
    }

    /// Prepares it for [`TaskHandle::result_checked`]: its [caller checks](Self::caller_checks),
    /// unless a verifier or a vote decides what counts.
    #[doc(hidden)]
    pub fn to_be_checked(self) -> Self {
        let ruled = self.client.store.ruled(self.subject(), self.wishes.without_brief());
        if ruled.check.is_some() || ruled.vote.is_some() { self } else { self.caller_checks() }
    }
}

impl TaskHandle {
    /// The waiting half of [`Submit::result_checked`].
    pub async fn result_checked<R, E, F>(&self, check: impl Fn(R) -> F) -> Result<R>
    where
        R: FromPayload,
        E: fmt::Display,
        F: Future<Output = Result<(), E>>,
    {
        let run = async |result: &Payload| {
            let decoded = R::from_payload(result.clone()).map_err(|cause| cause.to_string())?;
            check(decoded).await.map_err(|why| why.to_string())
        };
        let mut passed = None;
        while let Some(Proposal { fence, result }) =
            self.wait_for_proposal(Duration::MAX).await?.proposal
        {
            let decided = match run(&result).await {
                Ok(()) => {
                    passed = Some(result);
                    self.accept(fence).await
                }
                Err(reason) => self.reject(fence, &reason).await,
            };
            match decided.map_err(|cause| (cause.kind(), cause)) {
                // Another agent submitted it first, and decides.
                Err((ErrorKind::Forbidden, _)) => break,
                Err((kind, cause)) if kind != ErrorKind::WrongState => return Err(cause),
                _ => {}
            }
        }
        let result: Payload = self.result().await?;
        if passed.as_ref() != Some(&result)
            && let Err(reason) = run(&result).await
        {
            let message = format!(
                "the result of {} does not pass the check, but is final: {reason}; ask again in a new scope",
                self.id()
            );
            return Err(Error::new(ErrorKind::Rejected, message));
        }
        R::from_payload(result)
    }

    /// Like [`wait_timeout`](Self::wait_timeout), but also returns as soon as the task has a
    /// [`proposal`](Task::proposal) for its caller to check.
    pub async fn wait_for_proposal(&self, limit: Duration) -> Result<Task> {
        self.wait_until(limit, Watch::needs_its_caller).await
    }

    /// Lets the result that was proposed under `fence` count. Safe to repeat. If the task is
    /// signed, only its submitter's agent may.
    pub async fn accept(&self, fence: u64) -> Result<Task> {
        self.decide(fence, None).await
    }

    /// Fails the attempt that proposed a result under `fence`, and tells the next one why.
    pub async fn reject(&self, fence: u64, reason: &str) -> Result<Task> {
        self.decide(
            fence,
            Some(if reason.trim().is_empty() { "its caller rejected it" } else { reason }),
        )
        .await
    }

    async fn decide(&self, fence: u64, rejection: Option<&str>) -> Result<Task> {
        let store = &self.client.store;
        let mut seen = store.see(self.id(), None).await?;
        let (task, state, accepts) = (seen.task.clone(), &seen.current.record, rejection.is_none());
        if let Some(Check::Verifier(verifier)) = &task.submission.policy.check {
            let message = format!("the result of {} is for {verifier} to verify", task.id());
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        if let Some(proposed) = check::pending(&task, state, fence, accepts)? {
            let submitter = store.judge(|judge| {
                judge.agent(task.submitter()).map(|agent| agent.map(str::to_owned))
            })?;
            store
                .permit(|_, me| {
                    match submitter.as_deref().filter(|submitter| me != Some(submitter)) {
                        Some(submitter) => Err(untrusted(format!(
                            "only the agent {submitter}, which submitted {}, can check its result",
                            task.id()
                        ))),
                        None => Ok(()),
                    }
                })
                .await?;
            let mut proof = None;
            match rejection {
                Some(reason) => {
                    store
                        .note_rejected(
                            &task,
                            fence,
                            proposed.result.clone(),
                            Testimony::of_state(&task, state),
                            reason,
                        )
                        .await?
                }
                None => {
                    proof = store
                        .sign(
                            &acceptance_place(task.id()),
                            said::acceptance(state.incarnation, &proposed.result),
                            &[],
                        )
                        .await?
                }
            }
            let change = |task: &_, state: &_| {
                Ok(check::pending(task, state, fence, accepts)?.map(|proposed| match rejection {
                    Some(reason) => check::reject(task, state, proposed, reason, store.now()),
                    None => check::accept(
                        task,
                        state,
                        proposed,
                        Acceptance::Caller(proof.clone()),
                        store.now(),
                    ),
                }))
            };
            let hint = state.ack.clone();
            store.change(&mut seen, change).await?;
            // Its parked delivery can be acked now.
            if let Some(hint) = hint.filter(|_| seen.current.record.state.is_final()) {
                store.bucket(task.id()).wake(&hint).await;
            }
        }
        if seen.current.record.needs_tending() {
            tend(store, seen.clone(), By::Other).await?;
        }
        self.load(&seen).await
    }
}
