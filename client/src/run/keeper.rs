//! The keeper: enforces deadlines and finishes follow-ups when no worker or waiter is there to.
//!
//! All that it does is safe to race, so its lease only saves work.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::stream::{FuturesUnordered, StreamExt};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::tend::{By, FAILURE_PAUSE, tend};
use super::tree;
use crate::admin::Monitor;
use crate::admin::monitor::{Books, Follower, Memory};
use crate::client::Client;
use crate::lease::status::Named;
use crate::protocol::id::TaskId;
use crate::protocol::layout::KEEPER_KEY;
use crate::protocol::lease::Terms;
use crate::protocol::run::index::Index;
use crate::protocol::time::Time;
use crate::store::{Cell, Store};

const LEASE: Duration = Duration::from_secs(6);
const CAMPAIGN: Duration = Duration::from_secs(3600);
const TICK: Duration = Duration::from_millis(250);
/// For all partitions together. Beyond it, the tasks that are due last are found by a later walk.
const INDEXED_MAX: usize = 1_000_000;
const TENDED_AT_ONCE: usize = 64;
/// How long a task is left alone after a failure that waiting won't soon mend.
const LONG_PAUSE: Duration = Duration::from_secs(60);

/// A keeper that runs until this is dropped.
#[derive(Debug)]
#[must_use = "dropping a keeper stops it"]
pub struct Keeper {
    task: AbortOnDropHandle<()>,
    books: watch::Receiver<Weak<Books>>,
}

impl Keeper {
    /// While this is the active keeper: the counts that it keeps. Of the tasks that have succeeded,
    /// only the latest can be searched for. Ask again for each use.
    pub fn monitor(&self) -> Option<Monitor> {
        self.books.borrow().upgrade().map(|books| Monitor { books, _task: None })
    }

    /// Stops it, like dropping it. After this, [`Client::flush`] waits for its lease to be given
    /// back, so that another keeper takes over at once even if this process exits.
    pub async fn stop(self) {
        self.task.abort();
        _ = self.task.await;
    }
}

impl Client {
    /// Starts a keeper on the current Tokio runtime. Of all in a namespace, one is active at a time.
    ///
    /// It acts on deadlines, runs sagas and raises alarms when no worker is alive and nobody waits.
    /// Every sidecar, and `fencepost dev`, has one.
    pub fn keeper(&self) -> Keeper {
        let (active, books) = watch::channel(Weak::new());
        Keeper {
            task: AbortOnDropHandle::new(tokio::spawn(campaign(self.store.clone(), active))),
            books,
        }
    }
}

async fn campaign(store: Arc<Store>, active: watch::Sender<Weak<Books>>) {
    let named = Named {
        cell: Cell::lasting(&store, KEEPER_KEY.to_owned()),
        kind: "lease",
        name: KEEPER_KEY.to_owned(),
    };
    let terms = Terms { ttl: LEASE, ..crate::lease::terms(1) };
    let can_sign = || store.permit_now(|_, _| Ok(())).is_ok();
    loop {
        // One that cannot sign would only keep another from the work.
        if !can_sign() {
            sleep(LEASE).await;
            continue;
        }
        match named.acquire(&terms, CAMPAIGN, None).await {
            Ok(hold) => {
                let books = Books::new(&store, Memory::Short);
                active.send_replace(Arc::downgrade(&books));
                let partitions =
                    (0..store.partitions.len()).map(|partition| keep(&books, partition));
                let while_able = async {
                    while can_sign() {
                        sleep(LEASE / 6).await;
                    }
                };
                tokio::select! {
                    () = crate::schedule::keep(&store) => {}
                    _ = hold.lost() => {}
                    () = while_able => {}
                    _ = futures::future::join_all(partitions) => {}
                    () = books.answer_others() => {}
                }
                active.send_replace(Weak::new());
            }
            Err(cause) if cause.kind() == crate::ErrorKind::Unauthorized => {
                tracing::debug!("leaving the keeper's work to others: {cause}");
                sleep(LONG_PAUSE).await;
            }
            Err(cause) => tracing::debug!("not the active keeper: {cause}"),
        }
        sleep(TICK).await;
    }
}

async fn keep(books: &Arc<Books>, partition: usize) {
    let store = &books.store;
    let fresh =
        || (Follower::new(books, partition), Index::new(INDEXED_MAX / store.partitions.len()));
    let (mut follower, mut index) = fresh();
    let mut tending = FuturesUnordered::new();
    loop {
        if index.outdated_at.is_some_and(|time| {
            time <= store.now() && index.next_due().is_none_or(|due| due > time)
        }) {
            (follower, index) = fresh();
        }
        // Until it has caught up, a task may only seem unfinished.
        let read = follower.catch_up(|seen| index.note(&seen.id, seen.kind, &seen.header));
        if let Err(cause) = read.await {
            tracing::debug!("the keeper cannot read for now: {cause}");
            sleep(TICK).await;
            continue;
        }
        let mut tick = std::pin::pin!(timeout(TICK, follower.wanted()));
        loop {
            while tending.len() < TENDED_AT_ONCE
                && let Some((id, stamp)) = index.pop(store.now())
            {
                let store = store.clone();
                tending.push(AbortOnDropHandle::new(tokio::spawn(async move {
                    (look(&store, &id).await, id, stamp)
                })));
            }
            tokio::select! {
                Some(looked) = tending.next() => {
                    if let Ok((Some(due), id, stamp)) = looked {
                        index.put(id, stamp, due.max(store.now() + TICK / 10));
                    }
                }
                _ = &mut tick => break,
            }
        }
    }
}

/// Returns when the task next needs a look, if ever.
async fn look(store: &Arc<Store>, id: &TaskId) -> Option<Time> {
    let looked = async {
        let Some(seen) = store.find(id).await? else { return Ok(None) };
        let flat = tree::watch_progress(store, &seen).await?;
        Ok(tend(store, seen, By::Other).await?.into_iter().chain(flat).min())
    };
    looked.await.unwrap_or_else(|cause: crate::Error| {
        tracing::warn!("the keeper leaves {id} for later: {cause}");
        Some(store.now() + if cause.is_passing() { FAILURE_PAUSE } else { LONG_PAUSE })
    })
}
