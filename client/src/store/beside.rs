//! Fenced writes of the records beside a task's state: its steps and its checkpoint.
//!
//! A guarded write cannot also check its own key. So a writer first takes a turn, by swapping the
//! state; then reads the key; then writes under its turn's revision. Any rival's turn refuses that
//! write, which makes the three one compare-and-swap, and shuts out late copies of earlier writes.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::{Guarded, Store, Written, nonce};
use crate::error::{Error, ErrorKind, Result};
use crate::machine;
use crate::protocol::checkpoint::record::{CheckpointRecord, checkpoint_key};
use crate::protocol::codec::Entry;
use crate::protocol::id::TaskId;
use crate::protocol::layout::state_key;
use crate::protocol::payload::Body;
use crate::protocol::run::ties::Ties;
use crate::protocol::step::{StepRecord, step_key, step_keys};
use crate::protocol::task::beside;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle::{self, StopReason, Verdict};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::Current;
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::said::NOTHING;

const RIVALRY_PAUSE_MAX: Duration = Duration::from_millis(250);

/// Why a task's steps or spawns are walked. One who acts on them needs proof that none is missed.
#[derive(Clone, Copy)]
pub enum Walk {
    ToShow,
    ToAct,
}

impl Store {
    /// Writes what `change` makes of the key's entry, if anything, while `fence` holds the task,
    /// or with no fence while nobody does. `change` may meet its own earlier write.
    pub async fn amend<T>(
        &self,
        task: &StoredTask,
        fence: Option<u64>,
        key: &str,
        mut change: impl FnMut(&Entry) -> Result<(Option<Bytes>, T)>,
    ) -> Result<T> {
        self.permit(|_, me| self.judge(|judge| judge.may_keep(me, task, NOW))).await?;
        let (bucket, guard) = (self.bucket(task.id()), state_key(task.id()));
        let (deadline, mut pause) = (self.api.link.deadline(), Duration::from_millis(4));
        loop {
            let current = self.read_state(task).await?.ok_or_else(|| moved_on(task, fence))?;
            let next = beside::turn(task, &current, fence, self.now())?;
            if let Written::Won(turn) = self.write_state(task, &current, next, nonce()).await? {
                let (value, answer) =
                    change(&self.open_beside(task, key, bucket.get_latest(key).await?).await?)?;
                let Some(value) = value else { return Ok(answer) };
                let (value, _) = self.seal(key, NOTHING, value).await?;
                let put = bucket.put_under(key, (&guard, turn.revision), &value).await?;
                if let Guarded::Stored { .. } = put {
                    return Ok(answer);
                }
            }
            if Instant::now() >= deadline {
                let message = format!("cannot write {key}: other writers kept coming first");
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
            sleep(pause.mul_f64(machine::random())).await;
            pause = (pause * 2).min(RIVALRY_PAUSE_MAX);
        }
    }

    pub async fn read_held(&self, task: &StoredTask, fence: u64) -> Result<Current> {
        let current = self.read_state(task).await?.ok_or_else(|| moved_on(task, Some(fence)))?;
        lifecycle::held(&current, fence).map_err(|reason| beside::stale(task, fence, reason))?;
        Ok(current)
    }

    /// Renews the lease of `fence` with a change to the task's ties, and returns the revision.
    pub async fn take_turn(
        &self,
        task: &StoredTask,
        fence: u64,
        change: impl Fn(&mut Ties),
    ) -> Result<u64> {
        let mut state = self.read_state(task).await?;
        loop {
            let current = state.ok_or_else(|| moved_on(task, Some(fence)))?;
            let mut next = beside::turn(task, &current, Some(fence), self.now())?;
            change(next.ties_mut());
            match self.write_state(task, &current, next, nonce()).await? {
                Written::Won(turn) => return Ok(turn.revision),
                Written::Lost(found) => state = found,
            }
        }
    }

    /// The first record beside the task whose key begins with `kind`, after a revision.
    pub async fn next_beside(&self, id: &TaskId, kind: &str, after: u64) -> Result<Option<Entry>> {
        let (entry, _) = self.bucket(id).next_after(&format!("{kind}.{id}.*"), after).await?;
        Ok(Some(entry).filter(|entry| entry.revision > after))
    }

    /// Fails the task that `fence` holds, whatever its handler goes on to do.
    pub async fn halt(
        &self,
        task: &StoredTask,
        fence: u64,
        cause: Cause,
        why: &Error,
    ) -> Result<()> {
        let verdict = Verdict::Failed(cause, why.to_string());
        let mut state = self.read_state(task).await?;
        loop {
            let current = state.ok_or_else(|| moved_on(task, Some(fence)))?;
            let next = match lifecycle::finish(task, &current, fence, &verdict, self.now(), 0) {
                Ok(next) => next,
                Err(StopReason::Halted) => return Ok(()),
                Err(reason) => return Err(beside::stale(task, fence, reason)),
            };
            match self.write_state(task, &current, next, nonce()).await? {
                Written::Lost(found) => state = found,
                Written::Won(_) => {
                    if let Some(hint) = &current.record.ack {
                        self.bucket(task.id()).wake(hint).await;
                    }
                    // The caller may exit next, and the holder should hear of this now.
                    self.flush().await;
                    return Ok(());
                }
            }
        }
    }

    /// A step, a spawn or a checkpoint. One that is refused counts as absent.
    pub async fn read_beside(&self, task: &StoredTask, key: &str) -> Result<Entry> {
        self.open_beside(task, key, self.bucket(task.id()).get(key).await?).await
    }

    async fn read_beside_surely(&self, task: &StoredTask, key: &str) -> Result<Entry> {
        self.open_beside(task, key, self.bucket(task.id()).get_surely(key).await?).await
    }

    /// Like [`next_beside`](Self::next_beside), for the records that are signed.
    pub async fn next_signed(
        &self,
        task: &StoredTask,
        kind: &str,
        after: u64,
        walk: Walk,
    ) -> Result<Option<Entry>> {
        let (bucket, keys) = (self.bucket(task.id()), format!("{kind}.{}.*", task.id()));
        let next = match walk {
            Walk::ToShow => bucket.next_keyed(&keys, after).await?,
            Walk::ToAct => bucket.next_surely(&keys, after).await?,
        };
        match next {
            Some((key, entry)) => self.judge_beside(task, &key, entry).await.map(Some),
            None => Ok(None),
        }
    }

    pub async fn read_step(&self, task: &StoredTask, key: &str) -> Result<Option<StepRecord>> {
        StepRecord::decode(task, key, &self.read_beside(task, key).await?)
    }

    /// The keys of the task's steps, in the order in which they first began.
    pub async fn list_steps(&self, task: &StoredTask, walk: Walk) -> Result<Vec<String>> {
        let (mut keys, mut after) = (BTreeMap::new(), 0);
        while let Some(entry) = self.next_signed(task, "step", after, walk).await? {
            after = entry.revision;
            // Passing over a damaged step in a retry would let it age out, and then run again.
            if let Some(step) = StepRecord::decode(task, &step_keys(task.id()), &entry)? {
                let key = step_key(task.id(), &step.name)?;
                keys.insert((step.started_at, step.name), key);
            }
        }
        Ok(keys.into_values().collect())
    }

    /// Restarts the retention of the task's steps and checkpoint, and of their blobs.
    pub async fn keep_beside(&self, task: &StoredTask) -> Result<()> {
        for key in self.list_steps(task, Walk::ToAct).await? {
            let entry = self.read_beside_surely(task, &key).await?;
            if let Some(step) = StepRecord::decode(task, &key, &entry)? {
                self.keep(task, &key, &entry, step.result.as_ref()).await?;
            }
        }
        let key = checkpoint_key(task.id());
        let entry = self.read_beside_surely(task, &key).await?;
        match CheckpointRecord::decode(task, &entry) {
            Ok(Some(saved)) => self.keep(task, &key, &entry, Some(&saved.content)).await,
            Err(cause) if cause.kind() != ErrorKind::Corrupt => Err(cause),
            Ok(None) | Err(_) => Ok(()),
        }
    }

    async fn keep(
        &self,
        task: &StoredTask,
        key: &str,
        entry: &Entry,
        body: Option<&Body>,
    ) -> Result<()> {
        if let Some(body) = body {
            self.keep_blob(body).await?;
        }
        let value = entry.value.clone().unwrap_or_default();
        // Whichever write beats this one is just as fresh.
        self.bucket(task.id()).swap(key, entry.revision, None, &value).await.map(drop)
    }
}

fn moved_on(task: &StoredTask, fence: Option<u64>) -> Error {
    match fence {
        Some(fence) => beside::stale(task, fence, StopReason::LeaseLost),
        None => Error::new(ErrorKind::Held, format!("{} was retried meanwhile", task.id())),
    }
}
