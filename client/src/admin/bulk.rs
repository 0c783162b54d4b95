//! Retrying or cancelling every task of a listing.

use futures::future::ready;
use futures::stream::{BoxStream, StreamExt, TryStreamExt};
use serde::Serialize;

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::bulk::Change;
use crate::protocol::id::TaskId;
use crate::protocol::task::state::State;
use crate::run::again;
use crate::store::Seen;
use crate::task::handle::TaskHandle;
use crate::task::list::List;

const CHANGES_IN_FLIGHT: usize = 16;

impl List {
    /// Prepares to retry the matches that have failed or expired. Cancelled ones are retried only
    /// if that is the [`state`](Self::state). Fails if the filters are not valid.
    pub fn retry(self) -> Result<Bulk> {
        Bulk::new(self, Change::Retry)
    }

    /// Prepares to cancel the matches that have not ended. Fails if the filters are not valid.
    pub fn cancel(self) -> Result<Bulk> {
        Bulk::new(self, Change::Cancel)
    }
}

/// A change to many tasks, which is yet to be started with [`Bulk::stream`].
#[derive(Clone, Debug)]
#[must_use]
pub struct Bulk {
    list: List,
    change: Change,
    dry_run: bool,
}

/// What became of one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Handled {
    /// The task's id.
    pub id: TaskId,
    /// The state that it was found in.
    pub was: State,
    /// Whether it was changed. Never so in a dry run.
    pub done: bool,
    /// Why it was left as it is, or would be.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refused: Option<String>,
}

impl Bulk {
    fn new(list: List, change: Change) -> Result<Self> {
        list.check().and(change.check(&list.filter))?;
        Ok(Self { list, change, dry_run: false })
    }

    /// Only reports what would be done.
    pub fn dry_run(mut self) -> Self {
        self.dry_run = true;
        self
    }

    /// Changes the tasks while it is polled, each at most once, in bounded memory.
    ///
    /// An unreadable record is an error item (`Corrupt` or `Unsupported`), and the rest goes on.
    /// Stop at any other error. The few tasks that were under way then, or when the stream is
    /// dropped, may have been changed without being reported.
    pub fn stream(self) -> BoxStream<'static, Result<Handled>> {
        let (change, filter) = (self.change, self.list.filter.clone());
        let found = self.list.clone().seen();
        found
            .try_filter(move |seen| ready(change.applies(&filter, seen.current.record.state)))
            .map(move |seen| {
                let bulk = self.clone();
                async move { bulk.handle(seen?).await }
            })
            .buffered(CHANGES_IN_FLIGHT)
            .boxed()
    }

    async fn handle(&self, seen: Seen) -> Result<Handled> {
        let (id, was) = (seen.task.id().clone(), seen.current.record.state);
        if !self.dry_run {
            // A client that may not write at all must fail, not have each task refused.
            self.list.client.store.permit(|_, _| Ok(())).await?;
        }
        let refused = match Box::pin(self.apply(seen)).await {
            Ok(()) => None,
            Err(cause) if is_about_the_task(&cause) => Some(cause.to_string()),
            Err(cause) => return Err(cause),
        };
        Ok(Handled { id, was, done: refused.is_none() && !self.dry_run, refused })
    }

    async fn apply(&self, seen: Seen) -> Result<()> {
        let (client, filter) = (&self.list.client, &self.list.filter);
        let store = &client.store;
        if self.dry_run {
            return match self.change {
                Change::Retry => again::rehearse_by_hand(store, &seen).await,
                Change::Cancel => Ok(()),
            };
        }
        if self.change == Change::Retry {
            return again::retry_by_hand(store, seen).await;
        }
        let still_matches = |Seen { task, current }: &Seen| {
            if filter.picks(task, &current.record, store.now()) {
                return Ok(());
            }
            let message = format!("it no longer matches: it is {} now", current.record.state);
            Err(Error::new(ErrorKind::WrongState, message))
        };
        let task = TaskHandle::new(client.clone(), seen.task.id().clone(), None);
        task.cancel_from(seen, still_matches).await.map(drop)
    }
}

fn is_about_the_task(cause: &Error) -> bool {
    use ErrorKind::{Corrupt, Forbidden, NotFound, Unsupported, Untrusted, WrongState};
    matches!(cause.kind(), WrongState | NotFound | Corrupt | Unsupported | Untrusted | Forbidden)
}
