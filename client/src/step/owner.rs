//! The right to write a task's steps and checkpoint.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use dashmap::DashMap;
use tokio::sync::{Mutex, OnceCell};

use super::Step;
use crate::error::Result;
use crate::protocol::codec::Entry;
use crate::protocol::id::TaskId;
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::store::Store;
use crate::{Attempt, TaskHandle};

/// A task's id and a fence: all that any process needs to run steps and save checkpoints for the
/// attempt that holds the task. Under an old fence, writes fail as `Stale`. Clones are cheap.
#[derive(Clone)]
pub struct Owner(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub store: Arc<Store>,
    pub id: TaskId,
    pub fence: u64,
    task: OnceCell<Arc<StoredTask>>,
    /// Writers would otherwise keep taking each other's turns.
    writing: Mutex<()>,
    /// For each unfinished step, a lock that its running call holds, over the calls whose
    /// intent may be the recorded one.
    pub calls: DashMap<String, Arc<Mutex<Vec<Nonce>>>>,
}

impl TaskHandle {
    /// Acts for the attempt that holds this task under `fence`. Each write checks the fence.
    pub fn under(&self, fence: u64) -> Owner {
        Owner::new(self.client.store.clone(), self.id().clone(), fence, None)
    }
}

impl Attempt {
    /// A step of this task. Any name of 1 to 512 bytes will do.
    pub fn step(&self, name: impl Into<String>) -> Step {
        self.owner().step(name)
    }
}

impl Owner {
    pub(crate) fn new(store: Arc<Store>, id: TaskId, fence: u64, task: Option<StoredTask>) -> Self {
        let (task, (writing, calls)) = (OnceCell::new_with(task.map(Arc::new)), Default::default());
        Self(Arc::new(Inner { store, id, fence, task, writing, calls }))
    }

    /// A step of this task. Any name of 1 to 512 bytes will do.
    pub fn step(&self, name: impl Into<String>) -> Step {
        Step::new(self.clone(), name.into())
    }

    pub(crate) async fn task(&self) -> Result<&Arc<StoredTask>> {
        self.0.task.get_or_try_init(|| self.0.store.read_task(&self.0.id)).await
    }

    pub(crate) async fn amend<T>(
        &self,
        key: &str,
        change: impl FnMut(&Entry) -> Result<(Option<Bytes>, T)>,
    ) -> Result<T> {
        let task = self.task().await?;
        let _writing = self.0.writing.lock().await;
        Box::pin(self.0.store.amend(task, Some(self.0.fence), key, change)).await
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Owner").field("id", &self.0.id).field("fence", &self.0.fence).finish()
    }
}
