//! Writes the tickets of tasks with a priority, and opens their queues once a pattern has any.

use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::future::try_join_all;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Opened, Queue, REFRESH, Store, Swap};
use crate::error::Result;
use crate::protocol::codec;
use crate::protocol::layout::queue_name;
use crate::protocol::subject::Pattern;
use crate::protocol::task::priority::{TICKETED, Ticket, ticket_key, ticket_queues};
use crate::protocol::task::record::StoredTask;

const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

/// What is known of a pattern's queues of tickets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Levels {
    /// Being looked for, or being made.
    Pending,
    Unused,
    Open,
    /// They cannot be had, so tasks run as if they had no priority.
    Refused,
}

/// Tells a worker when the tasks on its pattern begin to have priorities.
#[derive(Clone)]
pub struct Lookout {
    levels: watch::Receiver<Levels>,
    nudge: watch::Sender<Levels>,
}

impl Lookout {
    /// Whether the queues of tickets are to be served. `None` until that is known.
    pub fn is_open(&mut self) -> Option<bool> {
        let levels = *self.levels.borrow_and_update();
        (levels != Levels::Pending).then_some(levels == Levels::Open)
    }

    /// Cancel safe.
    pub async fn changed(&mut self) {
        _ = self.levels.changed().await;
    }

    /// Has the queues opened, for one who has met a task with a priority. False if they can't be.
    pub async fn demand(mut self) -> bool {
        loop {
            self.nudge.send_if_modified(begin);
            match self.levels.wait_for(|levels| *levels != Levels::Pending).await.map(|it| *it) {
                Ok(Levels::Unused) => {}
                levels => return levels.is_ok_and(|levels| levels == Levels::Open),
            }
        }
    }
}

fn begin(levels: &mut Levels) -> bool {
    let is_unused = *levels == Levels::Unused;
    if is_unused {
        *levels = Levels::Pending;
    }
    is_unused
}

impl Store {
    /// Makes sure that a task with a priority has a ticket for its record at `revision`.
    pub async fn issue_ticket(&self, task: &StoredTask, revision: u64) -> Result<()> {
        let Some(level) = task.ticket_level() else { return Ok(()) };
        let (key, bucket) = (ticket_key(Some(level), task.id().as_str()), self.bucket(task.id()));
        if let Some(denied) = bucket.denied(&key) {
            return Err(denied);
        }
        let (value, mut expected) = (codec::encode(&Ticket::new(revision)), 0);
        loop {
            match bucket.swap(&key, expected, None, &value).await? {
                Swap::Won(written) => {
                    self.announce_on(self.namespace.passing_notices(&key), written, &[]).await;
                    return Ok(());
                }
                Swap::Lost(found) if Ticket::is_current(&found, revision) => return Ok(()),
                Swap::Lost(found) => expected = found.revision,
            }
        }
    }

    /// This client's workers and claims on one pattern share a lookout.
    pub fn lookout(self: &Arc<Self>, pattern: &Pattern) -> Lookout {
        let nudge = self.lookouts.entry(pattern.as_str().to_owned()).or_insert_with(|| {
            let (nudge, levels) = watch::channel(Levels::Pending);
            let own = Lookout { levels, nudge: nudge.clone() };
            self.background.handle().spawn(look_out(Arc::downgrade(self), pattern.clone(), own));
            nudge
        });
        Lookout { levels: nudge.subscribe(), nudge: nudge.clone() }
    }

    /// The high level's queue in every partition, and then the low level's. None is checked.
    pub async fn ticket_queues(&self, pattern: &Pattern) -> Result<Vec<Opened>> {
        let (queue, mut opened) = (queue_name(pattern), Vec::new());
        for (level, name) in TICKETED.into_iter().zip(ticket_queues(&queue).collect::<Vec<_>>()) {
            let keys = ticket_key(Some(level), &pattern.ids());
            for bucket in &self.partitions {
                opened.push(Queue::listen(bucket, name.clone(), &keys, None).await?);
            }
        }
        Ok(opened)
    }

    /// Opens the queues if they are `wanted`, or if there is a ticket under `keys`.
    async fn find_levels(&self, pattern: &Pattern, keys: &str, wanted: bool) -> Result<Levels> {
        if !wanted {
            let found = try_join_all(self.partitions.iter().map(|bucket| bucket.get(keys))).await?;
            if found.iter().all(|entry| entry.revision == 0) {
                return Ok(Levels::Unused);
            }
        }
        let queues = self.ticket_queues(pattern).await?;
        let queues: Vec<_> = queues.into_iter().map(|(queue, _)| queue).collect();
        try_join_all(queues.iter().map(Queue::ensure)).await?;
        Ok(Levels::Open)
    }
}

/// Listens for a ticket, and looks for one now and then, until nobody uses the lookout.
async fn look_out(store: Weak<Store>, pattern: Pattern, mut own: Lookout) {
    let keys = ticket_key(None, &pattern.ids());
    let (mut notices, mut wanted) = (None, false);
    while let Some(strong) = store.upgrade() {
        let (mut connection, mut pause) = (strong.api.link.connection.subscribe(), REFRESH);
        // Open queues are checked too, since tasks are left to their tickets only while those are served.
        wanted |= *own.levels.borrow() == Levels::Open;
        if notices.is_none() && !wanted {
            notices = strong.notices_on(strong.namespace.passing_notices(&keys)).await.ok();
        }
        let found = strong.find_levels(&pattern, &keys, wanted).await;
        own.nudge.send_replace(found.unwrap_or_else(|cause| {
            tracing::warn!("priorities on {} do not count for now: {cause}", pattern.as_str());
            pause = if cause.is_passing() { OUTAGE_PAUSE } else { REFRESH };
            Levels::Refused
        }));
        drop(strong);
        let levels = *own.levels.borrow();
        notices = notices.filter(|_| matches!(levels, Levels::Unused | Levels::Pending));
        let ticket = async {
            match &mut notices {
                Some(notices) => notices.after(0).await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            _ = ticket => {
                own.nudge.send_if_modified(begin);
            }
            _ = own.levels.wait_for(|levels| *levels == Levels::Pending) => {}
            Ok(()) = connection.changed() => {}
            () = sleep(pause) => {}
        }
        wanted |= *own.levels.borrow() == Levels::Pending;
        let is_alone = |_: &String, nudge: &watch::Sender<Levels>| nudge.receiver_count() == 1;
        if store
            .upgrade()
            .is_none_or(|it| it.lookouts.remove_if(pattern.as_str(), is_alone).is_some())
        {
            return;
        }
    }
}
