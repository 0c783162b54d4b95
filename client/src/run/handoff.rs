//! Passing work on by a handoff.

use std::time::{Duration, SystemTime};

use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

use super::child::Child;
use super::kin::Draft;
use super::lineage;
use super::spawn::policy_below;
use super::successor::successor;
use crate::checkpoint::Checkpoint;
use crate::error::{Error, Result};
use crate::json::{Rfc3339, optional};
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::layout::task_key;
use crate::protocol::limits::HOPS_MAX;
use crate::protocol::run::budget::{Charge, Purpose, TASKS};
use crate::protocol::run::hop::HopRecord;
use crate::protocol::run::link::{Link, OnExpiry, Role};
use crate::protocol::run::ties::HandedOff;
use crate::protocol::task::lifecycle::Verdict;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::State;
use crate::protocol::trust::check;
use crate::protocol::trust::rights::NOW;
use crate::step::owner::FencedTask;
use crate::{Failure, TaskHandle};

/// How a task came to be passed on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Hop {
    /// The task that handed off, or whose result was rejected.
    pub from: TaskId,
    /// Why.
    pub reason: String,
    /// Whether this task redoes a rejected result.
    pub rejected: bool,
}

impl Hop {
    pub(crate) fn of(task: &StoredTask) -> Option<Self> {
        let link = task.link()?;
        let HopRecord { from, reason, .. } = link.hop.clone()?;
        Some(Self { from, reason, rejected: !link.role.is_successor() })
    }
}

/// What has become of one handoff. Times are the broker's.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HandoffStatus {
    /// The task that handed off.
    pub from: TaskId,
    /// The task that it handed off to.
    pub to: TaskId,
    /// Why.
    pub reason: String,
    /// Where `to` stands.
    pub state: State,
    /// When it was offered.
    pub offered_at: SystemTime,
    /// When a worker first claimed it.
    pub claimed_at: Option<SystemTime>,
    /// When it ended.
    pub finished_at: Option<SystemTime>,
    /// When one who waited for `from`, or for a task before it, first got the outcome.
    pub fetched_at: Option<SystemTime>,
}

impl FencedTask {
    /// Prepares a handoff. It takes effect when the returned failure ends the attempt, through
    /// [`fail`](Self::fail). See [`Attempt::hand_off`](crate::Attempt::hand_off).
    pub async fn prepare_handoff(
        &self,
        to: Child,
        reason: &str,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Failure> {
        self.parking(|| self.draft_handoff(&to, reason, checkpoint)).await
    }

    async fn draft_handoff(
        &self,
        to: &Child,
        reason: &str,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<Failure> {
        let (store, task) = (&self.0.store, self.task().await?);
        let (subject, payload) = to.own(store, "a handoff")?;
        if to.on_expiry == OnExpiry::Skip || !to.wishes.delay.is_zero() {
            return Err(Error::invalid("a handoff can be neither skipped nor delayed"));
        }
        let (now, generation) = (store.now(), task.record.generation);
        let kin = task.kin().derive(subject, "handoff", "", generation.into());
        let held = self.held().await;
        let trace = to.wishes.trace.clone().or_else(|| self.trace_below(task, held.as_ref().ok()?));
        if let Err(stale) = held {
            // A repeat of the handoff that ended this attempt gets the same answer.
            let state = store
                .read_state(task)
                .await?
                .map(|current| current.record)
                .filter(|state| state.fence == self.0.fence);
            let done = state
                .and_then(|state| state.ties().handoff.clone())
                .filter(|done| done.to == kin.id);
            return done.map(|done| Failure(Verdict::HandedOff(Box::new(done)))).ok_or(stale);
        }
        let checkpoint = match checkpoint {
            Some(given) => Some(given.clone()),
            None => self.checkpoint().await?,
        };
        let artifact = checkpoint.clone().map(|mut artifact| {
            artifact.next_action = None;
            artifact.to_payload()
        });
        let mut hop = HopRecord::new(
            task.id().clone(),
            reason,
            subject,
            &payload,
            artifact.transpose()?.as_ref(),
        )?;
        let check = check::handed_on(task, to.wishes.check.as_ref())?;
        store.check_submission(subject, &payload, to.wishes.check.as_ref()).await?;
        let deadline = to.wishes.deadline.or(Some(Duration::MAX));
        let wishes = store.ruled(subject, Wishes { deadline, check, ..to.wishes.clone() });
        let policy = policy_below(store, task, &wishes, 0, now)?;
        lineage::check_hop(store, task, task, &hop, subject).await?;
        Box::pin(self.pay(&Charge::new(
            task.kin(),
            Purpose::Handoff,
            &generation.to_string(),
            TASKS,
            1,
        )))
        .await?;

        // Both go into the state record, beside its history.
        let room = store.inline_limit() / 4;
        if let Some(checkpoint) = checkpoint {
            hop.checkpoint =
                Some(store.pack_within(&kin.id, &checkpoint.to_payload()?, room).await?);
        }

        let link = Link {
            on_expiry: to.on_expiry,
            hop: Some(hop),
            ..Link::new(task.kin(), Role::Successor { generation })
        };
        let draft =
            Draft { brief: wishes.brief, trace, ..Draft::new(kin, payload, policy, link, now) };
        let successor = StoredTask::new(draft.pack(store, room).await?, Duration::ZERO, None);
        store
            .permit(|charter, me| {
                charter
                    .may_make(me, &successor, NOW)
                    .and(charter.is_checked_enough(&successor, NOW))
                    .and(charter.may_serve(me, task.ruled_by(), NOW))
            })
            .await?;
        let proof = store.sign(&task_key(successor.id()), successor.said(), &[]).await?;
        let handoff =
            HandedOff { to: draft.kin.id, submission: codec::encode(&successor.submission), proof };
        Ok(Failure(Verdict::HandedOff(Box::new(handoff))))
    }
}

impl TaskHandle {
    /// The chain of handoffs that this task is part of, from the first.
    pub async fn handoffs(&self) -> Result<Vec<HandoffStatus>> {
        let store = &self.client.store;
        let mut from = store.see(self.id(), None).await?;
        for _ in 0..HOPS_MAX {
            let handed = from.task.link().is_some_and(|link| link.role.is_successor());
            match store.find_parent(&from.task).await?.filter(|_| handed) {
                Some(earlier) => from = earlier,
                None => break,
            }
        }
        let (mut chain, mut fetched) = (Vec::new(), None);
        while let Some(to) = successor(store, &from).await?.filter(|_| chain.len() < HOPS_MAX) {
            let state = &to.current.record;
            fetched =
                [fetched, from.current.record.ties().times.fetched_at].into_iter().flatten().min();
            chain.push(HandoffStatus {
                from: from.task.id().clone(),
                to: to.task.id().clone(),
                reason: Hop::of(&to.task).map(|hop| hop.reason).unwrap_or_default(),
                state: state.state,
                offered_at: to.task.submission.at.into(),
                claimed_at: state.ties().times.claimed_at.map(Into::into),
                finished_at: state.state.is_final().then(|| state.at.into()),
                fetched_at: fetched.map(Into::into),
            });
            from = to;
        }
        Ok(chain)
    }
}

impl Serialize for HandoffStatus {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("from", &self.from)?;
        map.serialize_entry("to", &self.to)?;
        map.serialize_entry("reason", &self.reason)?;
        map.serialize_entry("state", &self.state)?;
        map.serialize_entry("offered_at", &Rfc3339(self.offered_at))?;
        optional(&mut map, "claimed_at", self.claimed_at.map(Rfc3339))?;
        optional(&mut map, "finished_at", self.finished_at.map(Rfc3339))?;
        optional(&mut map, "fetched_at", self.fetched_at.map(Rfc3339))?;
        map.end()
    }
}
