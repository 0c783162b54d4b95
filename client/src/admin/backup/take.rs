//! Takes a backup.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::draft::Draft;
use super::{BackupInfo, Watcher};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::backup::cut::{End, Trails};
use crate::protocol::admin::backup::format::{Cut, Frame, Head, keeps_key};
use crate::protocol::admin::backup::plan::{Contents, Survey};
use crate::store::{Followed, Source};

/// How long to look for a cut, once all that was there at the start has been copied.
const SEARCH_MAX: Duration = Duration::from_secs(120);
const SEARCH_PAUSE: Duration = Duration::from_millis(5);

/// How to take a backup.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct BackupOptions {
    overwrite: bool,
    watcher: Watcher,
}

impl BackupOptions {
    /// Replaces no file.
    pub fn new() -> Self {
        Self::default()
    }

    /// Replaces a file of that name, once the new one is whole.
    pub fn overwrite(mut self) -> Self {
        self.overwrite = true;
        self
    }

    /// Calls `watcher` with how many records are copied, and how many there were at the start.
    pub fn on_progress(mut self, watcher: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.watcher = Watcher(Some(Arc::new(watcher)));
        self
    }
}

impl Client {
    /// Writes the namespace, as it is at one instant near the end of this call, to a file that only
    /// its owner can read. It writes no record, and holds nobody up.
    ///
    /// Cancel safe: the file appears only when it is whole.
    pub async fn backup(
        &self,
        path: impl AsRef<Path>,
        options: BackupOptions,
    ) -> Result<BackupInfo> {
        let mut draft = Draft::new(path.as_ref(), options.overwrite).await?;
        let source = Source::open(&self.store).await?;
        let namespace = self.store.namespace.as_str().to_owned();
        let head = Head { namespace, partitions: self.store.partitions.len() as u32 };
        draft.add(&Frame::Head(head.clone())).await?;

        let trails = watch::Sender::new(Trails::new(head.buckets()));
        let (mut survey, mut writes) = (Survey::default(), source.follow());
        let mut search = Box::pin(search(&source, &trails));
        let cut = loop {
            let seen = tokio::select! {
                biased;
                cut = &mut search => break cut?,
                seen = writes.try_next() => seen?,
            };
            let (bucket, revision, at) = match seen {
                Some(Followed::Write(write)) => {
                    let place = (write.bucket, write.revision, Some(write.at));
                    if keeps_key(&write.key) {
                        survey.note(&write);
                        draft.add(&Frame::Write(write)).await?;
                        options.watcher.tell(survey.writes, source.records);
                    }
                    place
                }
                Some(Followed::Nothing { bucket, revision }) => (bucket, revision, None),
                None => return Err(Error::new(ErrorKind::Other, "the buckets cannot be followed")),
            };
            trails.send_modify(|trails| trails.note(bucket, revision, at));
        };
        draft.add(&Frame::Cut(cut.clone())).await?;
        let contents = Contents::new(head, survey, cut).map_err(|cause| {
            cause.reworded(format!("a backup of this namespace could not be restored: {cause}"))
        })?;
        let info = BackupInfo::of(&contents, draft.bytes);
        draft.publish().await?;
        Ok(info)
    }
}

async fn search(source: &Source, trails: &watch::Sender<Trails>) -> Result<Cut> {
    reach(trails, &source.ends().await?, source).await?;
    let deadline = Instant::now() + SEARCH_MAX;
    while Instant::now() < deadline {
        trails.send_modify(Trails::begin);
        let first = source.ends().await?;
        let second = source.ends().await?;
        reach(trails, &second, source).await?;
        if let Some(cut) = trails.borrow().cut(&first, &second) {
            return Ok(cut);
        }
        sleep(SEARCH_PAUSE).await;
    }
    let message = "records are rewritten faster than they can be read from here; run the backup \
                   nearer to the brokers, or at a quieter time";
    Err(Error::new(ErrorKind::Timeout, message))
}

/// The followers fail if the broker is silent. They cannot tell that a bucket was replaced, or has
/// lost its last writes, so that is asked now and then.
async fn reach(trails: &watch::Sender<Trails>, ends: &[End], source: &Source) -> Result<()> {
    let mut changes = trails.subscribe();
    loop {
        let reached = async { changes.wait_for(|trails| trails.have_reached(ends)).await.is_ok() };
        if tokio::time::timeout(Duration::from_secs(10), reached).await.is_ok() {
            return Ok(());
        }
        if source.ends().await?.iter().zip(ends).any(|(now, then)| now.revision < then.revision) {
            let message = "a bucket has lost writes during the backup; try again";
            return Err(Error::new(ErrorKind::Unavailable, message));
        }
    }
}
