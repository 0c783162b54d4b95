//! Schedules: a task for each tick of a cron expression, once however many processes run.
//!
//! ```no_run
//! # async fn run(client: fencepost_client::Client) -> fencepost_client::Result<()> {
//! let digest = client.submit("report.digest", "sales").attempts(3);
//! client.schedule("digest").set("0 9 * * MON-FRI", digest).time_zone("Europe/Berlin").await?;
//! let _keeper = client.keeper(); // Every sidecar has one too.
//! # Ok(())
//! # }
//! ```

mod fire;
mod follow;
mod set;
mod status;

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};

pub(crate) use self::follow::keep;
pub use self::set::Set;
pub use self::status::{Fired, Misfire, ScheduleStatus, Tick};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, Entry};
use crate::protocol::name;
pub use crate::protocol::schedule::missed::Missed;
use crate::protocol::schedule::record::Stored;
use crate::protocol::schedule::{SCHEDULE_PREFIX, schedule_key};
use crate::protocol::trust::forbidden;
use crate::protocol::trust::rights::NOW;
use crate::store::Contention;
use crate::store::{DELETE_MARKER, Store, Swap, nonce};

const READ_AT_ONCE: usize = 32;

impl Client {
    /// The schedule with this name, which may not exist yet.
    pub fn schedule(&self, name: impl Into<String>) -> Schedule {
        Schedule { store: self.store.clone(), name: name.into(), allows: Arc::new(|_| true) }
    }

    /// Every schedule, by name. A record that cannot be read is an error, and the rest follow it.
    pub fn schedules(&self) -> BoxStream<'static, Result<ScheduleStatus>> {
        let client = self.clone();
        let read = move |token: String| {
            let schedule = name::name(&token).map(|name| client.schedule(name));
            async move {
                let Some(schedule) = schedule else { return Ok(None) };
                let key = schedule_key(&schedule.name)?;
                let stored = Stored::decode(&key, &schedule.store.lasting.get(&key).await?)?;
                Ok::<_, Error>(stored.map(|stored| schedule.show(&stored)))
            }
        };
        let all = self.store.lasting.keys(SCHEDULE_PREFIX).map_ok(read).try_buffered(READ_AT_ONCE);
        all.filter_map(|found| std::future::ready(found.transpose())).boxed()
    }
}

/// A named schedule. Making one asks the broker nothing.
#[derive(Clone)]
pub struct Schedule {
    store: Arc<Store>,
    name: String,
    allows: Arc<dyn Fn(&str) -> bool + Send + Sync>,
}

impl Schedule {
    /// Refuses as `Forbidden` to replace, pause, resume or remove a schedule whose subject `allows`
    /// turns down. The check and the change are one step. For an unreadable record it is given `>`.
    #[must_use]
    #[doc(hidden)]
    pub fn only_on(self, allows: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        Self { allows: Arc::new(allows), ..self }
    }

    /// Its terms, and its last and next firing.
    pub async fn status(&self) -> Result<ScheduleStatus> {
        let key = schedule_key(&self.name)?;
        let stored = Stored::decode(&key, &self.store.lasting.get_surely(&key).await?)?;
        let stored = stored.ok_or_else(|| self.missing())?;
        if self.verify(&stored).is_err() {
            Box::pin(self.store.refresh_charter()).await?;
        }
        Ok(self.show(&stored))
    }

    /// Stops it from firing. Its tasks go on, and so does a firing that has begun.
    pub async fn pause(&self) -> Result<ScheduleStatus> {
        Box::pin(self.set_paused(true)).await
    }

    /// Lets it fire again, from its next tick. The ticks that passed in the pause never fire.
    pub async fn resume(&self) -> Result<ScheduleStatus> {
        Box::pin(self.set_paused(false)).await
    }

    /// Removes it, and says whether it was there. Its tasks go on.
    pub async fn remove(&self) -> Result<bool> {
        let (key, mut contention) = (schedule_key(&self.name)?, Contention::new(&self.store));
        let mut entry = self.store.lasting.get_surely(&key).await?;
        let was_there = entry.value.is_some();
        while entry.value.is_some() {
            self.permit(Stored::decode(&key, &entry).ok().flatten().as_ref()).await?;
            let marker = Some((DELETE_MARKER, "DEL".to_owned()));
            match self.store.lasting.swap(&key, entry.revision, marker, &Bytes::new()).await? {
                Swap::Won(_) => break,
                Swap::Lost(found) => entry = self.again(found, &mut contention).await?,
            }
        }
        Ok(was_there)
    }

    async fn set_paused(&self, paused: bool) -> Result<ScheduleStatus> {
        let (key, mut contention) = (schedule_key(&self.name)?, Contention::new(&self.store));
        let mut entry = self.store.lasting.get_surely(&key).await?;
        loop {
            let mut stored = Stored::decode(&key, &entry)?.ok_or_else(|| self.missing())?;
            self.permit(Some(&stored)).await?;
            if stored.record.paused == paused {
                return Ok(self.show(&stored));
            }
            stored.set_paused(paused, self.store.now());
            match write(&self.store, &key, entry.revision, &mut stored).await? {
                Swap::Won(_) => return Ok(self.show(&stored)),
                Swap::Lost(found) => entry = self.again(found, &mut contention).await?,
            }
        }
    }

    /// Whether this client may change what is stored. `None` is a record that cannot be read.
    async fn permit(&self, stored: Option<&Stored>) -> Result<()> {
        let subject = stored.map(|stored| stored.terms.subject.as_str());
        if !(self.allows)(subject.unwrap_or(">")) {
            let name = quote(&self.name);
            return Err(forbidden(format!(
                "the schedule {name} is on a subject that is not yours"
            )));
        }
        let permit = self.store.permit(|charter, me| match subject {
            Some(subject) if !me.is_some_and(|me| charter.is_administrator(me)) => {
                charter.may_submit(me, subject, NOW)
            }
            _ => Ok(()),
        });
        permit.await
    }

    /// Whether a keeper would fire it, by the charter as last read.
    fn verify(&self, stored: &Stored) -> Result<()> {
        let template = &stored.record.template;
        self.store
            .judge(|judge| judge.mandate(&self.name, &template.mandate, &template.payload, NOW))
            .map(drop)
    }

    async fn again(&self, found: Entry, contention: &mut Contention) -> Result<Entry> {
        if contention.pause().await {
            return Ok(found);
        }
        let message = format!("others keep changing the schedule {}; try again", quote(&self.name));
        Err(Error::new(ErrorKind::Unavailable, message))
    }

    fn missing(&self) -> Error {
        let (name, namespace) = (quote(&self.name), &self.store.namespace);
        let list = namespace.command("schedule list");
        Error::new(ErrorKind::NotFound, format!("there is no schedule {name}; {list} shows them"))
    }
}

impl fmt::Debug for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Schedule").field(&self.name).finish()
    }
}

async fn write(store: &Store, key: &str, over: u64, stored: &mut Stored) -> Result<Swap> {
    stored.record.writer = nonce();
    store.lasting.swap(key, over, None, &codec::encode(&stored.record)).await
}
