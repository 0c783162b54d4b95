//! Says what became of a step whose outcome is unknown.

use super::call::pack_result;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec;
use crate::protocol::payload::Payload;
use crate::protocol::step::{StepRecord, resumes, step_key};
use crate::protocol::task::record::StoredTask;
use crate::{Task, TaskHandle};

/// What became of an effect.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Settlement {
    /// It happened. The step replays this result.
    Done(Payload),
    /// It did not happen, and never will. The step runs again.
    NotDone {
        /// Which run of the step was looked into, from 1. Any other is refused, so that repeating
        /// this cannot vouch for a later run too.
        run: u32,
    },
}

impl TaskHandle {
    /// Settles a step that began and has no result, and retries the task if it has failed. A
    /// cancelled or expired task stays so. Safe to repeat.
    ///
    /// Refused as [`ErrorKind::Held`] while a worker holds the task, and as
    /// [`ErrorKind::WrongState`] if the step's outcome is known.
    pub async fn settle_step(&self, name: &str, settlement: Settlement) -> Result<Task> {
        let store = &self.client.store;
        step_key(self.id(), name)?;
        let task = store.see(self.id(), None).await?.task;
        let changed = self.record_settlement(&task, name, settlement).await?;
        let seen = store.see(self.id(), None).await?;
        if seen.task.record.generation == task.record.generation && resumes(&seen.current, changed)
        {
            match self.retry().await {
                // Someone else has retried it.
                Err(cause) if cause.kind() == ErrorKind::WrongState => {}
                retried => return retried,
            }
        }
        self.status().await
    }

    /// Says whether that changed the step's record.
    pub(crate) async fn record_settlement(
        &self,
        task: &StoredTask,
        name: &str,
        settlement: Settlement,
    ) -> Result<bool> {
        let (store, key) = (&self.client.store, step_key(self.id(), name)?);
        let result = match &settlement {
            Settlement::Done(result) => Some(pack_result(store, self.id(), result).await?),
            Settlement::NotDone { .. } => None,
        };
        let settle = |found: Option<StepRecord>| {
            let found = found.ok_or_else(|| {
                let message = format!("the task {} has no step {}", self.id(), quote(name));
                Error::new(ErrorKind::NotFound, message)
            })?;
            if let Settlement::NotDone { run } = settlement {
                found.check_run(run)?;
            }
            let next = found.settle(result.as_ref(), store.now())?;
            Ok::<_, Error>((next != found).then(|| codec::encode(&next)))
        };
        let entry =
            store.open_beside(task, &key, store.bucket(self.id()).get_surely(&key).await?).await?;
        let changed = settle(StepRecord::decode(task, &key, &entry)?)?.is_some();
        if changed {
            let written = store.amend(task, None, &key, |entry| {
                Ok((settle(StepRecord::decode(task, &key, entry)?)?, ()))
            });
            written.await?;
        }
        Ok(changed)
    }
}
