//! Checkpoints: a task saves its phase, outputs and next action, and its next owner resumes there.
//!
//! ```no_run
//! # use fencepost_client::{Attempt, Failure, checkpoint::Checkpoint};
//! async fn handle(pages: u32, attempt: Attempt) -> Result<(), Failure> {
//!     let done = attempt.checkpoint().await?.map_or(Ok(0), |saved| saved.value("pages"))?;
//!     for page in done + 1..=pages {
//!         attempt.save_checkpoint(&Checkpoint::new("reading").output("pages", page)?).await?;
//!     }
//!     Ok(())
//! }
//! ```

use bytes::Bytes;

use crate::error::{ErrorKind, Result};
use crate::protocol::checkpoint::record::{CheckpointRecord, checkpoint_key};
pub use crate::protocol::checkpoint::{Checkpoint, Output};
use crate::protocol::codec::{self, Entry};
use crate::protocol::task::record::StoredTask;
use crate::step::owner::FencedTask;
use crate::store::{Store, nonce};
use crate::{Attempt, TaskHandle};

impl Attempt {
    /// The checkpoint that this task last saved, in any attempt or generation, or else the one
    /// that it was handed.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        self.owner().checkpoint().await
    }

    /// Replaces the task's checkpoint, waiting out any outage. Fails as [`ErrorKind::Stale`] once
    /// the task has moved on.
    pub async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let owner = self.owner();
        owner.patiently(|| owner.save_checkpoint(checkpoint)).await
    }
}

impl FencedTask {
    /// The checkpoint that this task last saved, in any attempt or generation, or else the one
    /// that it was handed.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        read(&self.0.store, self.task().await?).await
    }

    /// Replaces the task's checkpoint. Fails as [`ErrorKind::Stale`] once the task has moved on.
    pub async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let task = self.task().await?;
        let change = prepare(&self.0.store, task, Some(self.0.fence), checkpoint).await?;
        self.amend(&checkpoint_key(task.id()), change).await
    }
}

impl TaskHandle {
    /// The checkpoint that this task last saved.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>> {
        let store = &self.client.store;
        read(store, &*store.read_task(self.id()).await?).await
    }

    /// Replaces the checkpoint of a task that no worker holds, for its next owner to resume from.
    /// Fails as [`ErrorKind::Held`] while one does; its holder writes [`under`](Self::under) its
    /// fence.
    pub async fn save_checkpoint(&self, checkpoint: &Checkpoint) -> Result<()> {
        let store = &self.client.store;
        let task = store.see(self.id(), None).await?.task;
        let change = prepare(store, &task, None, checkpoint).await?;
        store.amend(&task, None, &checkpoint_key(self.id()), change).await
    }
}

async fn read(store: &Store, task: &StoredTask) -> Result<Option<Checkpoint>> {
    let key = checkpoint_key(task.id());
    let entry =
        store.open_beside(task, &key, store.bucket(task.id()).get_surely(&key).await?).await?;
    let saved = CheckpointRecord::decode(task, &entry)?.map(|saved| saved.content);
    let handed = || task.link()?.hop.as_ref()?.checkpoint.clone();
    let Some(content) = saved.or_else(handed) else { return Ok(None) };
    let content = store.unpack(&content).await?;
    let checkpoint = Checkpoint::from_json(content.as_json().unwrap_or_default());
    checkpoint
        .map(Some)
        .map_err(|cause| codec::unreadable(&key, &codec::corrupt(&cause.to_string())))
}

/// Checks and packs the checkpoint, and returns the change that stores it.
async fn prepare<'a>(
    store: &'a Store,
    task: &'a StoredTask,
    fence: Option<u64>,
    checkpoint: &Checkpoint,
) -> Result<impl Fn(&Entry) -> Result<(Option<Bytes>, ())> + use<'a>> {
    let (content, writer) = (store.pack(task.id(), &checkpoint.to_payload()?).await?, nonce());
    Ok(move |entry: &Entry| {
        let earlier = match CheckpointRecord::decode(task, entry) {
            Ok(Some(own)) if own.writer == writer => return Ok((None, ())),
            Err(cause) if cause.kind() != ErrorKind::Corrupt => return Err(cause),
            earlier => earlier.ok().flatten(),
        };
        let next =
            CheckpointRecord::new(task, earlier, content.clone(), fence, writer, store.now());
        Ok((Some(codec::encode(&next)), ()))
    })
}
