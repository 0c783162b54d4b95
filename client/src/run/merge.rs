//! Rejecting a child's result, and the join that checks each result before it is merged.

use std::collections::HashSet;
use std::fmt;

use super::join::{ChildEnd, Children};
use super::lineage;
use super::spawn::Member;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::{Key, TaskId};
use crate::protocol::payload::FromPayload;
use crate::protocol::run::hop::HopRecord;
use crate::protocol::run::link::{Link, Role};
use crate::protocol::run::tally::Need;
use crate::protocol::subject::is_internal;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::StoredTask;
use crate::step::owner::FencedTask;
use crate::store::{Seen, Store, Walk};

fn redo_name(child: &TaskId) -> String {
    format!("redo #{}", child.hash())
}

impl Store {
    /// Whether the parent has rejected this child's result.
    pub(crate) async fn sent_back(&self, parent: &StoredTask, child: &TaskId) -> Result<bool> {
        Ok(self.read_spawn(parent, &redo_name(child)).await?.is_some())
    }
}

/// What stops a chain of rejections.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Bound {
    /// The same result, or the same reason, twice.
    Novelty,
    /// As many rejections as the child has attempts.
    Attempts,
}

impl FencedTask {
    /// See [`Attempt::reject_child`](crate::Attempt::reject_child).
    pub async fn reject_child(&self, child: impl AsRef<str>, reason: &str) -> Result<Children> {
        let id: TaskId = child.as_ref().parse()?;
        self.parking(|| self.redo(&id, reason, Bound::Novelty)).await
    }

    async fn redo(&self, id: &TaskId, reason: &str, bound: Bound) -> Result<Children> {
        let (store, task) = (&self.0.store, self.task().await?);
        self.held().await?;
        let child = store.see(id, None).await?;
        let own = |link: &&Link| {
            link.parent == task.kin()
                && matches!(link.role, Role::Member { .. })
                && !is_internal(id.as_str())
        };
        let foreign = || {
            Error::invalid(format!(
                "{id} is not a child of this task's own, so it cannot be done again"
            ))
            .about("child")
        };
        let link = child.task.link().filter(own).ok_or_else(foreign)?;
        let Some(result) = child.current.record.outcome()?.and_then(|outcome| outcome.result)
        else {
            return Err(Error::new(ErrorKind::WrongState, format!("{id} has no result to reject")));
        };
        let (payload, result) =
            (store.unpack(&child.task.submission.payload).await?, store.unpack(&result).await?);
        let (hop, policy) = (
            HopRecord::new(id.clone(), reason, id.subject(), &payload, Some(&result))?,
            &child.task.submission.policy,
        );
        match bound {
            Bound::Novelty => {
                lineage::check_hop(store, task, &child.task, &hop, id.subject()).await?
            }
            Bound::Attempts => {
                hop.check_rounds(lineage::hops(store, &child.task).await?.len(), policy.attempts)?
            }
        }
        let wishes =
            Wishes { brief: store.unpack_brief(&child.task).await?, ..Wishes::like(policy) };
        let wishes = store.ruled(id.subject(), wishes);
        let member = Member {
            subject: id.subject().to_owned(),
            content: store.identify(id.subject(), &payload, &Key::new(), &wishes)?.0,
            payload,
            wishes,
            link: Link { hop: Some(hop), ..link.clone() },
            submit: None,
        };
        Box::pin(self.spawn_members(&redo_name(id), vec![member], true)).await
    }
}

impl Children {
    /// Like [`all`](Self::all), but each result must pass `check`, which is also given the child's
    /// place in the spawn. A child whose result fails it, or doesn't decode, is done again and is
    /// told why. After as many rejections as it has attempts, this fails as [`ErrorKind::Rejected`].
    ///
    /// A result that has passed is checked again each time the task resumes, so make a costly
    /// check a step, or give the children a [verifier](super::Child::verifier).
    pub async fn all_checked<R: FromPayload, E: fmt::Display>(
        &self,
        check: impl Fn(u32, &R) -> Result<(), E>,
    ) -> Result<Vec<R>> {
        loop {
            let (mut passed, mut failed) = (Vec::new(), Vec::new());
            for ChildEnd { index, id, result, .. } in self.standing().await? {
                let Some(result) = result.map(R::from_payload) else { continue };
                let result = result.map_err(|cause| cause.to_string());
                match result.and_then(|result| {
                    check(index, &result).map(|()| result).map_err(|why| why.to_string())
                }) {
                    Ok(result) => passed.push(result),
                    Err(reason) => failed.push((id, reason)),
                }
            }
            if failed.is_empty() {
                return Ok(passed);
            }
            for (id, reason) in failed {
                self.send_back(id, &reason).await?;
            }
        }
    }

    /// Every child's success, in order, with each that was rejected replaced by its latest redo.
    pub async fn standing(&self) -> Result<Vec<ChildEnd>> {
        self.owner.parking(|| self.latest()).await
    }

    /// Has a result that [`standing`](Self::standing) gave done again, as
    /// [`all_checked`](Self::all_checked) does. The first reason given for a result stands.
    pub async fn send_back(&self, child: impl AsRef<str>, reason: &str) -> Result<()> {
        let id: TaskId = child.as_ref().parse()?;
        let reason = crate::protocol::task::history::shorten(
            reason,
            crate::protocol::limits::HOP_REASON_BYTES_MAX,
        );
        let reason = if reason.trim().is_empty() { "it did not pass the check" } else { &reason };
        self.owner.parking(|| self.owner.redo(&id, reason, Bound::Attempts)).await.map(drop)
    }

    async fn latest(&self) -> Result<Vec<ChildEnd>> {
        let (store, first) = (&self.owner.0.store, self.replacing().ends(Need::All, false).await?);
        let me = Seen { task: self.owner.task().await?.clone(), current: self.owner.held().await? };
        let spawned: HashSet<_> =
            store.spawns(&me, Walk::ToAct).await?.into_iter().map(|spawn| spawn.name).collect();
        let mut ends = Vec::new();
        'places: for mut end in first {
            while spawned.contains(&redo_name(&end.id)) {
                let redo = match self.owner.children(&redo_name(&end.id)).await {
                    // Its making was cut short, or it is an earlier generation's.
                    Err(cause) if cause.kind() == ErrorKind::NotFound => {
                        self.owner.redo(&end.id, "it was rejected before", Bound::Attempts).await?
                    }
                    redo => redo?,
                };
                let Some(again) = redo.replacing().ends(Need::All, false).await?.pop() else {
                    continue 'places;
                };
                end = ChildEnd { index: end.index, ..again };
            }
            ends.push(end);
        }
        Ok(ends)
    }
}
