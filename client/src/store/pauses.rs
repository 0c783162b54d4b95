//! Reads, follows and changes the paused subjects, and parks the deliveries that meet them.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{OnceCell, watch};

use super::Contention;
use super::{Notices, Slip, Store, Swap};
use crate::error::{Error, ErrorKind, Result};
use crate::machine;
use crate::protocol::admin::pause::{Held, PAUSED_KEY, Pauses};
use crate::protocol::codec::{self, Entry};
use crate::protocol::subject::Pattern;
use crate::protocol::task::record::StoredTask;
use crate::protocol::time::Time;
use crate::protocol::trust::said::NOTHING;

#[derive(Default)]
pub struct Brake {
    /// The pauses, and the revision that was last read.
    known: watch::Sender<(u64, Pauses)>,
    /// Set once this client has had a worker. No other client follows the pauses.
    followed: OnceCell<()>,
    held: Mutex<Held<Parked>>,
}

struct Parked {
    slip: Slip,
    subject: Box<str>,
    queue: Arc<Pattern>,
}

impl Brake {
    fn held(&self) -> MutexGuard<'_, Held<Parked>> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Store {
    /// Whether all the tasks on a subject or pattern are paused, as last heard.
    pub fn is_paused(&self, subject: &str) -> bool {
        self.brake.known.borrow().1.hold(subject)
    }

    pub fn pause_changes(&self) -> watch::Receiver<impl Send + Sync + use<>> {
        self.brake.known.subscribe()
    }

    /// Reads the pauses, and keeps them current from then on. Only the first call asks the broker.
    pub async fn follow_pauses(self: &Arc<Self>) -> Result<()> {
        let start = || async {
            let notices = self.lasting_notices(PAUSED_KEY).await?;
            self.read_pauses().await?;
            self.background.handle().spawn(follow(Arc::downgrade(self), notices));
            Ok(())
        };
        self.brake.followed.get_or_try_init(|| Box::pin(start())).await.copied()
    }

    /// Makes up for a lost notice.
    pub(super) async fn refresh_pauses(&self) {
        if self.brake.followed.initialized()
            && let Err(cause) = self.read_pauses().await
            && !cause.is_passing()
        {
            tracing::warn!("cannot check which subjects are paused: {cause}");
        }
    }

    pub async fn read_pauses(&self) -> Result<Pauses> {
        self.open_pauses(&self.lasting.get(PAUSED_KEY).await?).await
    }

    async fn open_pauses(&self, entry: &Entry) -> Result<Pauses> {
        let open = || self.judge(|judge| Pauses::open(judge, entry));
        let is_refused = |cause: &Error| cause.kind() == ErrorKind::Untrusted;
        if open().is_err_and(|cause| is_refused(&cause)) {
            self.refresh_charter().await?;
        }
        let pauses = match open() {
            Err(cause) if is_refused(&cause) => {
                if self.brake.known.borrow().0 != entry.revision {
                    tracing::warn!("ignoring the record of paused subjects: {cause}");
                }
                Pauses::default()
            }
            opened => opened?,
        };
        self.adopt_pauses(entry.revision, &pauses);
        Ok(pauses)
    }

    fn adopt_pauses(&self, revision: u64, pauses: &Pauses) {
        // A leader that has lost its place may answer from the past.
        let is_news = self.brake.known.send_if_modified(|known| {
            let is_current = revision >= known.0 || revision == 0;
            is_current && std::mem::replace(known, (revision, pauses.clone())).1 != *pauses
        });
        if is_news {
            self.wake_held(|parked| !self.is_paused(&parked.subject));
        }
    }

    /// Applies `change` until that sticks. Returns the pauses before and after it.
    pub async fn amend_pauses(
        &self,
        change: impl Fn(&mut Pauses) -> Result<()>,
    ) -> Result<(Pauses, Pauses)> {
        self.permit(|_, _| Ok(())).await?;
        let mut contention = Contention::new(self);
        let mut entry = self.lasting.get_surely(PAUSED_KEY).await?;
        loop {
            let before = self.open_pauses(&entry).await?;
            let mut after = before.clone();
            change(&mut after)?;
            if after == before {
                return Ok((before, after));
            }
            let (value, _) = self.seal(PAUSED_KEY, NOTHING, codec::encode(&after)).await?;
            match self.lasting.swap(PAUSED_KEY, entry.revision, None, &value).await? {
                Swap::Won(revision) => {
                    self.adopt_pauses(revision, &after);
                    return Ok((before, after));
                }
                Swap::Lost(found) => entry = found,
            }
            if !contention.pause().await {
                let message = "others keep pausing and resuming subjects; try again";
                return Err(Error::new(ErrorKind::Unavailable, message));
            }
        }
    }

    /// Parks the delivery of a paused task until it is resumed, or until its deadline.
    pub async fn hold_back(&self, task: &StoredTask, slip: &Slip, queue: &Arc<Pattern>) {
        let subject = task.ruled_by();
        let parked =
            Parked { slip: slip.detached(), subject: subject.into(), queue: queue.clone() };
        let time = self.brake.held().add(self.now(), machine::random(), parked);
        slip.park(time.min(task.record.deadline)).await;
        // A resume in between would have woken it before it was parked.
        if !self.is_paused(subject) {
            slip.park(Time(0)).await;
        }
    }

    /// Leaves what a worker that stops has held back to the queue's other workers.
    pub fn hand_over_held(&self, queue: &Pattern) {
        self.wake_held(|parked| *parked.queue == *queue);
    }

    fn wake_held(&self, is_free: impl Fn(&Parked) -> bool) {
        let free = self.brake.held().release(is_free);
        if !free.is_empty() {
            self.clean_up(async move {
                for parked in free {
                    parked.slip.park(Time(0)).await;
                }
            });
        }
    }
}

async fn follow(store: Weak<Store>, mut notices: Notices) {
    loop {
        let notice = notices.after(0).await;
        let Some(store) = store.upgrade() else { return };
        // Anyone can send a notice, so it only adds pauses, and only until the record is read.
        if let Ok(heard) = store.judge(|judge| Pauses::open(judge, &notice)) {
            store.brake.known.send_modify(|(_, known)| known.patterns.extend(heard.patterns));
        }
        store.refresh_pauses().await;
    }
}
