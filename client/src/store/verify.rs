//! Reads records through the judge, and sets aside those that it refuses.

use bytes::Bytes;

use super::bucket::DELETE_MARKER;
use super::{Store, nonce};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry};
use crate::protocol::id::TaskId;
use crate::protocol::layout::{state_key, task_key};
use crate::protocol::run::link::Role;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::Current;
use crate::protocol::topic::event::{EventId, StoredEvent};
use crate::protocol::trust::judge::{Intent, Judge};
use crate::protocol::trust::note::AsideRecord;
use crate::protocol::trust::rights::{NOW, When};
use crate::protocol::trust::said::NOTHING;

fn is_refusal<T>(judged: &Result<T>) -> bool {
    judged.as_ref().is_err_and(|cause| cause.kind() == ErrorKind::Untrusted)
}

impl Store {
    /// Judges by the charter as last read.
    pub fn judge<T>(&self, decide: impl FnOnce(Judge<'_>) -> T) -> T {
        decide(Judge {
            namespace: self.namespace.as_str(),
            charter: &self.charter(),
            now: self.now(),
        })
    }

    /// Sets the entry aside if it is refused, even by the newest charter.
    async fn judged<T>(
        &self,
        id: &TaskId,
        key: impl Fn() -> String,
        entry: &Entry,
        decide: impl Fn(Judge<'_>) -> Result<T>,
    ) -> Result<T> {
        match self.judge(&decide) {
            judged if !is_refusal(&judged) => return judged,
            _ => {}
        }
        Box::pin(async {
            self.refresh_charter().await?;
            let why = match self.judge(&decide) {
                Err(why) if why.kind() == ErrorKind::Untrusted => why,
                judged => return judged,
            };
            self.set_aside(id, &key(), entry, &why.to_string()).await;
            Err(why.reworded(format!("the record {} is set aside: {why}", key())))
        })
        .await
    }

    /// Keeps a copy with the reason. A reader that cannot write refuses the record all the same.
    pub async fn set_aside(&self, id: &TaskId, key: &str, entry: &Entry, reason: &str) {
        let aside = AsideRecord::new(key, entry, reason, self.message_limit() * 3 / 4, self.now());
        let (bucket, place) = (self.bucket(id), aside.key());
        // A reader with no identity may well have no right to write, and would wait in vain.
        let may_write = self.signer.is_some() || !self.requires_signatures();
        if may_write && bucket.get(&place).await.is_ok_and(|found| found.revision == 0) {
            tracing::warn!("setting {key} aside: {reason}");
            _ = bucket.swap(&place, 0, None, &codec::encode(&aside)).await;
        }
    }

    pub async fn open_task(
        &self,
        id: &TaskId,
        entry: &Entry,
        intent: Intent,
    ) -> Result<Option<StoredTask>> {
        self.judged(id, || task_key(id), entry, |judge| judge.task(id, entry, intent)).await
    }

    pub async fn open_event(
        &self,
        id: &EventId,
        entry: &Entry,
        intent: Intent,
    ) -> Result<Option<StoredEvent>> {
        self.judged(&id.0, || id.key(), entry, |judge| judge.event(id, entry, intent)).await
    }

    /// Like [`judge_beside`](Self::judge_beside), for one who would go on from it. A voter that takes
    /// over a ballot must not answer with what another worked out.
    pub async fn open_beside(&self, task: &StoredTask, key: &str, entry: Entry) -> Result<Entry> {
        let entry = self.judge_beside(task, key, entry).await?;
        let is_anothers = || {
            self.judge(|judge| {
                judge.beside(task, key, &entry).ok().flatten() != self.agent().as_deref()
            })
        };
        let is_ballot = task.link().is_some_and(|link| matches!(link.role, Role::Ballot { .. }));
        Ok(if is_ballot && is_anothers() { Entry { value: None, ..entry } } else { entry })
    }

    /// The entry of a step, a spawn or a checkpoint, without its value if that is refused.
    pub(super) async fn judge_beside(
        &self,
        task: &StoredTask,
        key: &str,
        entry: Entry,
    ) -> Result<Entry> {
        if entry.value.is_none() {
            return Ok(entry);
        }
        let decide = |judge: Judge<'_>| judge.beside(task, key, &entry).map(drop);
        match self.judged(task.id(), || key.to_owned(), &entry, decide).await {
            judged if is_refusal(&judged) => Ok(Entry { value: None, ..entry }),
            judged => judged.map(|()| entry),
        }
    }

    /// `None` if the state is about a later generation or incarnation than `task`.
    pub async fn open_state(&self, task: &StoredTask, entry: &Entry) -> Result<Option<Current>> {
        match self
            .judged(
                task.id(),
                || state_key(task.id()),
                entry,
                |judge| judge.state(task, entry, When::stored(task.id(), entry.revision)),
            )
            .await
        {
            Err(why) if why.kind() == ErrorKind::Untrusted => {
                Box::pin(self.stand_in(task, entry, &why)).await.map(Some)
            }
            judged => judged,
        }
    }

    async fn stand_in(&self, task: &StoredTask, entry: &Entry, why: &Error) -> Result<Current> {
        let mut current = self.judge(|judge| judge.stand_in(task, entry, why));
        let steps = match self.list_steps(task, super::Walk::ToAct).await {
            Err(cause) if cause.is_passing() => return Err(cause),
            steps => steps.unwrap_or_default(),
        };
        for key in steps {
            current.record.ties_mut().has.undos |=
                self.read_step(task, &key).await?.is_some_and(|step| step.undo.is_some());
        }
        // The task's delivery may have been acked, or parked for long.
        if current.damage.is_none()
            && (1..entry.revision).contains(&task.revision)
            && self.may_rewrite(task).is_ok()
        {
            _ = self.put_task(&task.wake_up(nonce()), NOTHING, task.revision).await;
        }
        Ok(current)
    }

    /// Writes an unfinished task again if a record that is refused has taken its place. Fails if the
    /// task itself no longer counts.
    pub async fn restore(&self, task: &StoredTask) -> Result<()> {
        let id = task.id();
        if task.record.author.is_none() && !self.requires_signatures() {
            return Ok(());
        }
        let entry = self.bucket(id).get(&task_key(id)).await?;
        match self.open_task(id, &entry, Intent::Read).await {
            Err(why) if why.kind() == ErrorKind::Untrusted => {
                self.judge(|judge| judge.submission(task, NOW, Intent::Act)).map_err(|_| why)?;
                self.put_task(&task.wake_up(nonce()), NOTHING, entry.revision).await.map(drop)
            }
            _ => Ok(()),
        }
    }

    /// Sets aside a task record that is well signed but not what it claims to be, and frees its id.
    pub async fn evict(&self, task: &StoredTask, reason: &str) -> Result<()> {
        let (id, key) = (task.id(), task_key(task.id()));
        let entry = self.bucket(id).get(&key).await?;
        if entry.revision == task.revision {
            self.set_aside(id, &key, &entry, reason).await;
            let marker = Some((DELETE_MARKER, "DEL".to_owned()));
            self.bucket(id).swap(&key, entry.revision, marker, &Bytes::new()).await?;
        }
        Ok(())
    }
}
