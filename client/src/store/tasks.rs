//! Reads and writes a task's two records.

use std::sync::Arc;

use bytes::Bytes;
use tokio::time::Instant;

use super::bucket::Swap;
use super::{Store, nonce};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::layout::{STATE_HEADER, TASK_HEADER, state_key, task_key};
use crate::protocol::task::header;
use crate::protocol::task::lifecycle;
use crate::protocol::task::priority::Priority;
use crate::protocol::task::record::{Admission, Nonce, StoredTask};
use crate::protocol::task::state::{Current, State, StateRecord};
use crate::protocol::trust::Digest;
use crate::protocol::trust::judge::{self, Intent};
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::said::NOTHING;
use crate::protocol::trust::seal::Proof;
use crate::protocol::trust::untrusted;
#[cfg(test)]
use crate::sim::{Protection, lacks};

/// A task and its state, as they stood together at some moment.
#[derive(Clone, Debug)]
pub struct Seen {
    pub task: Arc<StoredTask>,
    pub current: Current,
}

pub enum Written {
    Won(Current),
    /// The state is this instead; `None` if it is about a later generation or incarnation.
    Lost(Option<Current>),
}

impl Store {
    pub async fn read_task(&self, id: &TaskId) -> Result<Arc<StoredTask>> {
        self.task_in(id, &self.bucket(id).get_surely(&task_key(id)).await?).await
    }

    async fn task_in(&self, id: &TaskId, entry: &codec::Entry) -> Result<Arc<StoredTask>> {
        self.open_task(id, entry, Intent::Read).await?.map(Arc::new).ok_or_else(|| {
            let message = format!(
                "task {id} not found in the namespace {:?}: it was never submitted there, or its \
                 retention has passed",
                self.namespace.as_str()
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// Writes a new task over `expected`, as its author unless it names one. The entry found
    /// instead is returned as the inner error.
    pub async fn create_task(
        &self,
        task: &StoredTask,
        expected: u64,
    ) -> Result<Result<StoredTask, codec::Entry>> {
        let is_author = task.record.author.is_none();
        if is_author {
            self.permit(|charter, me| {
                charter.may_make(me, task, NOW).and(charter.is_checked_enough(task, NOW))
            })
            .await?;
        }
        let said = if is_author && self.signer.is_some() { task.said() } else { NOTHING };
        Ok(self.put_task(task, said, expected).await?.map(|(revision, seal)| {
            let mut task = StoredTask { revision, ..task.clone() };
            task.record.author = task.record.author.or(seal);
            task
        }))
    }

    /// A record that is written again is judged by today's policy, and must not be lost to it.
    pub fn may_rewrite(&self, task: &StoredTask) -> Result<()> {
        let judged = self.judge(|judge| judge.submission(task, NOW, Intent::Act));
        let refuse = |why| format!("{} cannot run again under today's policy: {why}", task.id());
        judged.map_err(|why| Error::new(ErrorKind::WrongState, refuse(why)))
    }

    /// Writes what `change` makes of the task, for as long as that is in the same generation.
    /// False if it has moved on.
    pub async fn rewrite_task(
        &self,
        task: &StoredTask,
        change: impl Fn(&StoredTask) -> StoredTask,
    ) -> Result<bool> {
        self.may_rewrite(task)?;
        let mut latest = task.clone();
        while let Err(entry) = self.put_task(&change(&latest), NOTHING, latest.revision).await? {
            let same = |found: &StoredTask| found.is_same_generation(task);
            match self.open_task(task.id(), &entry, Intent::Read).await?.filter(same) {
                Some(found) => latest = found,
                None => return Ok(false),
            }
        }
        Ok(true)
    }

    pub(super) async fn put_task(
        &self,
        task: &StoredTask,
        said: Digest,
        expected: u64,
    ) -> Result<Result<(u64, Option<Proof>), codec::Entry>> {
        let (key, header) = (task_key(task.id()), Some((TASK_HEADER, header::of_task(task))));
        let (value, seal) = self.seal(&key, said, codec::encode(&task.record)).await?;
        Ok(match self.bucket(task.id()).swap(&key, expected, header, &value).await? {
            Swap::Won(revision) => {
                // Any other ticket is in time if it comes from the task's own delivery.
                if task.priority() == Priority::High
                    && let Err(cause) = Box::pin(self.issue_ticket(task, revision)).await
                {
                    tracing::warn!("{} may wait its turn despite its priority: {cause}", task.id());
                }
                Ok((revision, seal))
            }
            Swap::Lost(entry) => Err(entry),
        })
    }

    /// What one who wants to store the task does about the entry in its place.
    pub async fn admit(
        &self,
        id: &TaskId,
        digest: Option<&Bytes>,
        found: &codec::Entry,
    ) -> Result<Admission> {
        let mut task = self.open_task(id, found, Intent::Read).await;
        // One that today's policy would not let run gives way, unless it has already succeeded.
        if let Ok(Some(read)) = &task
            && self.requires_signatures()
            && self.may_rewrite(read).is_err()
        {
            let state = Box::pin(self.read_state(read)).await?;
            if state.is_none_or(|current| current.record.state != State::Succeeded) {
                task = self.open_task(id, found, Intent::Act).await;
            }
        }
        StoredTask::admit(id, digest, found.revision, task)
    }

    /// Sends the notice of a state again.
    pub async fn announce_again(&self, task: &StoredTask, current: &Current) {
        let record = codec::encode(&current.record);
        if let Ok((value, _)) = self.seal(&state_key(task.id()), NOTHING, record).await {
            self.announce(task, current.revision, &value).await;
        }
    }

    /// `None` if the state is about a later generation or incarnation than `task`.
    pub async fn read_state(&self, task: &StoredTask) -> Result<Option<Current>> {
        self.open_state(task, &self.bucket(task.id()).get(&state_key(task.id())).await?).await
    }

    /// Swaps `next` in for `current`.
    ///
    /// A caller that tries again after an error passes the same `writer`, so that an earlier try
    /// which landed unseen is recognised as won.
    pub async fn write_state(
        &self,
        task: &StoredTask,
        current: &Current,
        mut next: StateRecord,
        writer: Nonce,
    ) -> Result<Written> {
        let may_be_gone = || lifecycle::may_have_aged_out(task, current, self.now());
        let is_doubted = may_be_gone() || lifecycle::starts_anew(task, current);
        if is_doubted && Box::pin(self.is_gone(task)).await? {
            return Ok(Written::Lost(None));
        }
        next.stamp(writer, &current.record);
        self.plan_spans(task, &current.record, &mut next);
        let (key, header) = (state_key(task.id()), (STATE_HEADER, header::of_state(&next)));
        let said =
            if self.signer.is_some() { judge::vouched(&current.record, &next)? } else { NOTHING };
        let (mut value, seal) = self.seal(&key, said, codec::encode(&next)).await?;
        let won = match self
            .bucket(task.id())
            .swap(&key, current.revision, Some(header), &value)
            .await?
        {
            Swap::Won(revision) => {
                judge::note_author(task, &mut next, seal);
                Current { revision, record: next, damage: None }
            }
            Swap::Lost(entry) => match self.open_state(task, &entry).await? {
                #[cfg(test)]
                found if lacks(Protection::OwnNonce) => return Ok(Written::Lost(found)),
                Some(found) if found.record.shows(writer) => {
                    value = entry.value.unwrap_or_default();
                    found
                }
                found => return Ok(Written::Lost(found)),
            },
        };
        // This process may have stalled for so long that it has written in an emptied place.
        if may_be_gone() && Box::pin(self.is_orphan(task)).await? {
            return Ok(Written::Lost(None));
        }
        self.record_attempt(task, &current.record, &won.record);
        if lifecycle::is_news(task, &current.record, &won.record) {
            self.announce(task, won.revision, &value).await;
        }
        Ok(Written::Won(won))
    }

    /// Whether the store has no record of this generation of the task.
    async fn is_gone(&self, task: &StoredTask) -> Result<bool> {
        let entry = self.bucket(task.id()).get_proved(&task_key(task.id())).await?;
        Ok(self.is_without(task, &entry).await)
    }

    /// Whether a state that was just read or written has outlived the task's record.
    async fn is_orphan(&self, task: &StoredTask) -> Result<bool> {
        if !lifecycle::is_near_retention(task, self.config().retention_ms.get(), self.now()) {
            return Ok(false);
        }
        let entry = self.bucket(task.id()).get_latest(&task_key(task.id())).await?;
        Ok(self.is_without(task, &entry).await)
    }

    async fn is_without(&self, task: &StoredTask, entry: &codec::Entry) -> bool {
        let found = self.open_task(task.id(), entry, Intent::Read).await;
        entry.revision == 0 || matches!(found, Ok(Some(other)) if !other.is_same_generation(task))
    }

    /// Writes what `change` makes of the state, if anything, until that sticks. Says whether it
    /// wrote. It gives up on a task that has moved on to a later generation.
    pub async fn change(
        &self,
        seen: &mut Seen,
        mut change: impl FnMut(&StoredTask, &StateRecord) -> Result<Option<StateRecord>>,
    ) -> Result<bool> {
        while let Some(next) = change(&seen.task, &seen.current.record)? {
            let (won, current) =
                match self.write_state(&seen.task, &seen.current, next, nonce()).await? {
                    Written::Won(current) => (true, current),
                    Written::Lost(Some(current)) => (false, current),
                    Written::Lost(None) => break,
                };
            seen.current = current;
            if won {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The error, if the broker has lately denied this user a write of the task's state.
    pub fn denied_state(&self, id: &TaskId) -> Option<Error> {
        self.bucket(id).denied(&state_key(id))
    }

    /// Reads a task and its state, and ends the task if it is overdue.
    ///
    /// `known` saves reading the task record, at the price of not noticing a retry that no worker
    /// has claimed yet.
    pub async fn see(&self, id: &TaskId, mut known: Option<Arc<StoredTask>>) -> Result<Seen> {
        let (deadline, first) = (self.api.link.deadline(), known.clone());
        loop {
            let task = match known.take() {
                Some(task) => task,
                None => self.read_task(id).await?,
            };
            let differs = |first: &Arc<StoredTask>| {
                first.kin() != task.kin() && first.submission.asks() != task.submission.asks()
            };
            if self.requires_signatures() && first.as_ref().is_some_and(differs) {
                return Err(untrusted(format!(
                    "other content has taken the place of {id}; submit it again"
                )));
            }
            let mut state = self.read_state(&task).await?;
            if Box::pin(self.is_orphan(&task)).await? {
                state = None;
            }
            while let Some(current) = state {
                let Some(ended) = lifecycle::overdue(&task, &current, self.now()) else {
                    return Ok(Seen { task, current });
                };
                if current.damage.is_none() && self.denied_state(id).is_some() {
                    return Ok(Seen { task, current });
                }
                state = match self.write_state(&task, &current, ended, nonce()).await {
                    Ok(Written::Won(current)) => Some(current),
                    Ok(Written::Lost(found)) => found,
                    // A reader that cannot write still gets what is recorded.
                    Err(_) if current.damage.is_none() => return Ok(Seen { task, current }),
                    Err(cause)
                        if matches!(
                            cause.kind(),
                            ErrorKind::Forbidden | ErrorKind::Unauthorized
                        ) =>
                    {
                        return Err(current.damage.unwrap_or(cause));
                    }
                    Err(cause) => return Err(cause),
                };
            }
            // An ex-leader would give the same old record again.
            let entry = Box::pin(self.bucket(id).get_latest(&task_key(id))).await?;
            known = Some(Box::pin(self.task_in(id, &entry)).await?);
            if entry.revision == task.revision && Instant::now() >= deadline {
                let cause = codec::corrupt("it is ahead of its task record");
                return Err(codec::unreadable(&state_key(id), &cause));
            }
            Box::pin(self.bucket(id).pause(deadline)).await?;
        }
    }
}
