//! A shared log: an ordered, append-only memory that many agents write and read.
//!
//! ```no_run
//! # async fn run(client: fencepost_client::Client) -> fencepost_client::Result<()> {
//! let notes = client.shared_log("case-7/notes").author("researcher");
//! let version = notes.append("the invoice is a duplicate").await?;
//! notes.append_if(version, "so refund it").await?;
//! # Ok(())
//! # }
//! ```

mod append;
mod entry;
mod follow;
mod once;

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::sync::Mutex;

pub use self::append::AppendError;
pub use self::entry::LogEntry;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::Entry;
use crate::protocol::shared_log::{Head, Keys, Search};
use crate::store::Store;

const READS_IN_FLIGHT: usize = 32;

impl Client {
    /// The shared log of this name, which may be any text of 1 to 512 bytes. A log that nobody has
    /// appended to is empty.
    pub fn shared_log(&self, name: impl Into<String>) -> SharedLog {
        let name = name.into();
        let shared = Shared {
            keys: Keys::of(&name),
            name,
            store: self.store.clone(),
            seen: AtomicU64::new(0),
            turn: Mutex::new(()),
        };
        SharedLog { shared: Arc::new(shared), author: format!("pid-{}", std::process::id()) }
    }
}

/// A log whose entries have the versions 1, 2, 3 and so on. They never change or expire.
///
/// Keep the handle and clone it: clones remember where the log ends, and take turns to append.
#[derive(Clone)]
#[must_use]
pub struct SharedLog {
    shared: Arc<Shared>,
    author: String,
}

struct Shared {
    store: Arc<Store>,
    name: String,
    keys: Result<Keys>,
    /// Where to start looking for the head. It is too high if the namespace was recreated.
    seen: AtomicU64,
    turn: Mutex<()>,
}

/// Whether an absence needs proof. A leader that has just lost its place answers from the past.
#[derive(Clone, Copy)]
enum Absence {
    Proved,
    Likely,
}

impl SharedLog {
    /// Who this handle's entries are from: 1 to 128 bytes, taken on trust. Default: `pid-<id>`.
    pub fn author(mut self, author: impl Into<String>) -> Self {
        self.author = author.into();
        self
    }

    /// The largest entry: 128 KiB, or a quarter of the broker's `max_payload` if that is less.
    pub fn max_entry_bytes(&self) -> usize {
        self.shared.store.inline_limit()
    }

    /// The latest version; zero if the log is empty. It covers every append that has returned.
    pub async fn head(&self) -> Result<u64> {
        let likely = self.search(self.last_seen().await?, Absence::Likely).await?;
        Ok(self.search(likely, Absence::Proved).await?.version)
    }

    /// The entry at this version, if the log has come so far.
    pub async fn entry(&self, version: u64) -> Result<Option<LogEntry>> {
        check_version(version)?;
        let entry = self.read(version, Absence::Proved).await?;
        (entry.revision > 0).then(|| self.decode(version, &entry)).transpose()
    }

    /// The log as it stood at this version, oldest entry first. See [`entries`](Self::entries).
    pub fn as_of(&self, version: u64) -> BoxStream<'static, Result<LogEntry>> {
        self.entries(1..=version)
    }

    /// These versions, in order and in bounded memory.
    ///
    /// If the log has yet to reach the last of them, the only item is a `NotFound` error. An entry
    /// that cannot be read is an error item in its place.
    pub fn entries(&self, versions: RangeInclusive<u64>) -> BoxStream<'static, Result<LogEntry>> {
        let log = self.clone();
        let checked = async move {
            let last = *versions.end();
            log.key(last)?;
            check_version(*versions.start())?;
            if last > 0 && log.read(last, Absence::Proved).await?.revision == 0 {
                return Err(log.not_reached(last).await);
            }
            let reads = stream::iter(versions).map(move |version| log.clone().existing(version));
            Ok(reads.buffered(READS_IN_FLIGHT))
        };
        stream::once(checked).try_flatten().boxed()
    }

    async fn existing(self, version: u64) -> Result<LogEntry> {
        self.decode(version, &self.read(version, Absence::Proved).await?)
    }

    async fn not_reached(&self, version: u64) -> Error {
        let name = quote(&self.shared.name);
        let message = |head| format!("the log {name} has no version {version}: it is at {head}");
        self.head()
            .await
            .map_or_else(|cause| cause, |head| Error::new(ErrorKind::NotFound, message(head)))
    }

    fn keys(&self) -> Result<&Keys> {
        self.shared.keys.as_ref().map_err(Error::clone)
    }

    fn key(&self, version: u64) -> Result<String> {
        Ok(self.keys()?.at(version))
    }

    async fn read(&self, version: u64, absence: Absence) -> Result<Entry> {
        let (bucket, key) = (&self.shared.store.lasting, self.key(version)?);
        match absence {
            Absence::Proved => bucket.get_surely(&key).await,
            Absence::Likely => bucket.get(&key).await,
        }
    }

    /// The log at this version; `None` if it has not come so far.
    async fn at(&self, version: u64, absence: Absence) -> Result<Option<Head>> {
        if version == 0 {
            return Ok(Some(Head::default()));
        }
        let entry = self.read(version, absence).await?;
        Ok((entry.revision > 0).then_some(Head { version, entry }))
    }

    async fn last_seen(&self) -> Result<Head> {
        let seen = self.shared.seen.load(Ordering::Relaxed);
        Ok(self.at(seen, Absence::Likely).await?.unwrap_or_default())
    }

    async fn search(&self, from: Head, absence: Absence) -> Result<Head> {
        let mut search = Search::from(from);
        while let Some(version) = search.question() {
            search.answer(version, self.read(version, absence).await?);
        }
        self.shared.seen.store(search.head.version, Ordering::Relaxed);
        Ok(search.head)
    }
}

fn check_version(version: u64) -> Result<()> {
    match version {
        0 => Err(Error::invalid("there is no entry 0: a log's versions start at 1")),
        _ => Ok(()),
    }
}

impl fmt::Debug for SharedLog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SharedLog").field(&self.shared.name).finish()
    }
}
