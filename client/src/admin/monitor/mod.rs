//! Keeping count of a namespace's tasks, so that asking about them reads none.

mod books;
mod follower;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use self::books::{Books, Memory};
pub(crate) use self::follower::Follower;
use super::Status;
use crate::client::Client;
use crate::error::Result;
use crate::protocol::admin::search::{self, Page, Search};
use crate::protocol::admin::status::{self, Sample, Totals};
use crate::store::Store;

/// How often it reads while nobody asks.
const TICK: Duration = Duration::from_millis(500);

/// Follows the headers of a namespace's records, until its last clone is dropped.
///
/// It first reads all that is retained, and until then its methods fail as
/// [`Unavailable`](crate::ErrorKind::Unavailable). After that, each catches up before it answers, at
/// a cost that does not grow with the number of tasks. It also answers [`Client::status`] for others.
#[derive(Clone)]
#[must_use = "dropping a monitor stops it"]
pub struct Monitor {
    pub(crate) books: Arc<Books>,
    pub(crate) _task: Option<Arc<AbortOnDropHandle<()>>>,
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Monitor").finish_non_exhaustive()
    }
}

impl Client {
    /// Starts a monitor on the current Tokio runtime. It takes about 200 bytes for each retained
    /// task, up to a million of them.
    pub fn monitor(&self) -> Monitor {
        let books = Books::new(&self.store, Memory::Long);
        let task = AbortOnDropHandle::new(tokio::spawn(run(self.store.clone(), books.clone())));
        Monitor { books, _task: Some(Arc::new(task)) }
    }
}

async fn run(store: Arc<Store>, books: Arc<Books>) {
    let follow = async |partition| {
        let mut follower = Follower::new(&books, partition);
        loop {
            match follower.catch_up(|_| {}).await {
                Ok(()) => _ = tokio::time::timeout(TICK, follower.wanted()).await,
                Err(cause) => {
                    tracing::debug!("the monitor cannot read for now: {cause}");
                    sleep(TICK).await;
                }
            }
        }
    };
    let followers = futures::future::join_all((0..store.partitions.len()).map(follow));
    futures::join!(followers, books.answer_others());
}

impl Monitor {
    /// Where each subject's tasks stand, and what is stuck.
    pub async fn status(&self) -> Result<Status> {
        Status::of(&self.books.store, self.books.counts().await?).await
    }

    /// The last hour in steps of ten seconds, over the subjects that `keep` picks.
    ///
    /// For the time before the monitor began it has only each task's last records to go by, so it
    /// shows a task as queued until its last change.
    #[doc(hidden)]
    pub async fn history(&self, keep: impl Fn(&str) -> bool) -> Result<Vec<Sample>> {
        self.books.read(|all| status::history(all, keep, self.books.store.now())).await
    }

    /// Finds tasks, on the subjects that `keep` picks.
    #[doc(hidden)]
    pub async fn search(&self, search: &Search, keep: impl Fn(&str) -> bool) -> Result<Page> {
        self.books.read(|all| search::find(all, search, keep)).await?
    }

    /// What has happened on each subject since this monitor began.
    #[doc(hidden)]
    pub async fn totals(&self) -> Result<Vec<Totals>> {
        self.books.read(status::totals).await
    }
}
