//! Finding and making the tasks of a run.

use std::time::Duration;

use crate::error::{ErrorKind, Result};
use crate::protocol::codec::{self, Entry};
use crate::protocol::id::TaskId;
use crate::protocol::layout::task_key;
use crate::protocol::payload::Payload;
use crate::protocol::run::link::{Kin, Link};
use crate::protocol::run::spawn::{Pointer, SpawnRecord};
use crate::protocol::task::policy::Policy;
use crate::protocol::task::record::{Admission, StoredTask, Submission};
use crate::protocol::task::state::Current;
use crate::protocol::time::Time;
use crate::protocol::trust::brief::Brief;
use crate::store::{Seen, Store, Walk, nonce};
use crate::telemetry::TraceContext;

/// A task of a run that is yet to be stored.
pub(super) struct Draft {
    pub kin: Kin,
    pub payload: Payload,
    pub policy: Policy,
    pub link: Link,
    pub at: Time,
    pub delay: Duration,
    pub brief: Brief,
    pub trace: Option<TraceContext>,
}

impl Draft {
    pub fn new(kin: Kin, payload: Payload, policy: Policy, link: Link, at: Time) -> Self {
        Self {
            kin,
            payload,
            policy,
            link,
            at,
            delay: Duration::ZERO,
            brief: Brief::default(),
            trace: None,
        }
    }

    /// Stores as blobs what is larger than `room`.
    pub async fn pack(&self, store: &Store, room: usize) -> Result<Submission> {
        let payload = store.pack_within(&self.kin.id, &self.payload, room).await?;
        Ok(Submission {
            link: Some(Box::new(self.link.clone())),
            brief: store.pack_brief(&self.kin.id, &self.brief, room).await?,
            trace: self.trace.clone(),
            ..Submission::new(self.kin.clone(), self.at, payload, self.policy.clone())
        })
    }
}

impl Store {
    /// `None` if there is no such task, or none that can be read.
    pub(crate) async fn find(&self, id: &TaskId) -> Result<Option<Seen>> {
        match Box::pin(self.see(id, None)).await {
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::NotFound | ErrorKind::Corrupt | ErrorKind::Untrusted
                ) =>
            {
                Ok(None)
            }
            seen => seen.map(Some),
        }
    }

    pub(crate) async fn find_kin(&self, kin: &Kin) -> Result<Option<Seen>> {
        let seen = self.find(&kin.id).await?;

        Ok(seen.filter(|seen| seen.task.submission.incarnation == kin.incarnation))
    }

    pub(crate) async fn find_parent(&self, task: &StoredTask) -> Result<Option<Seen>> {
        match task.link() {
            Some(link) => self.find_kin(&link.parent).await,
            None => Ok(None),
        }
    }

    /// Stores the task unless it is there. A new one is taken to be untouched.
    pub(super) async fn make(&self, draft: &Draft) -> Result<Seen> {
        if (self.needs_blob(&draft.payload) || !draft.brief.is_empty())
            && let Some(seen) = self.find_kin(&draft.kin).await?
        {
            return Ok(seen);
        }
        let mine = draft.pack(self, self.inline_limit()).await?;
        let seen = self.ensure(StoredTask::new(mine.clone(), draft.delay, None)).await?;
        if seen.task.submission != mine {
            self.discard_blobs(&mine).await;
        }
        Ok(seen)
    }

    pub(crate) async fn ensure(&self, task: StoredTask) -> Result<Seen> {
        let (id, mut found) = (task.id(), Entry::default());
        loop {
            let expected = match self.admit(id, None, &found).await {
                Ok(Admission::Write(expected)) => expected,
                Ok(Admission::Join(other)) if other.is_made_as(&task) => {
                    return self.see(id, Some(other.into())).await;
                }
                Err(cause) if cause.kind() != ErrorKind::Conflict => return Err(cause),
                _ => {
                    self.set_aside(
                        id,
                        &task_key(id),
                        &found,
                        "it has taken the id of a task of a run",
                    )
                    .await;
                    found.revision
                }
            };
            match self.create_task(&task, expected).await? {
                Ok(task) => {
                    return Ok(Seen { current: Current::untouched(&task), task: task.into() });
                }
                Err(entry) => found = entry,
            }
        }
    }

    /// The task's spawns and sleeps, in the order of their last write. Unreadable ones are left out.
    pub(crate) async fn spawns(&self, seen: &Seen, walk: Walk) -> Result<Vec<SpawnRecord>> {
        let (kin, mut spawns, mut after) = (seen.task.kin(), Vec::new(), 0);
        while seen.current.record.ties().has.spawns
            && let Some(entry) = self.next_signed(&seen.task, "spawn", after, walk).await?
        {
            after = entry.revision;
            spawns.extend(SpawnRecord::decode(&kin, "spawn", &entry).ok().flatten());
        }
        Ok(spawns)
    }

    /// Records beside `task` that `other` concerns it.
    pub(crate) async fn point(&self, kind: &str, task: &TaskId, other: &TaskId) -> Result<()> {
        let (pointer, bucket) = (Pointer::new(other.clone(), nonce()), self.bucket(task));
        let key = pointer.key(kind, task);
        // It is written even if it is there, so that it lies after any reader's cursor.
        let revision = bucket.get(&key).await?.revision;
        bucket.swap(&key, revision, None, &codec::encode(&pointer)).await.map(drop)
    }

    /// Moves `cursor` on to the next pointer beside `task`, and returns the task that it names.
    pub(crate) async fn next_pointed(
        &self,
        kind: &str,
        task: &TaskId,
        cursor: &mut u64,
    ) -> Result<Option<Seen>> {
        while let Some(entry) = self.next_beside(task, kind, *cursor).await? {
            *cursor = entry.revision;
            if let Some(Ok(pointer)) = entry.value.as_deref().map(codec::decode::<Pointer>)
                && let Some(seen) = self.find(&pointer.other).await?
            {
                return Ok(Some(seen));
            }
        }
        Ok(None)
    }
}
