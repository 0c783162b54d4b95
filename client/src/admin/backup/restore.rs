//! Makes a namespace from a backup.

use std::sync::Arc;

use super::{BackupFile, Watcher};
use crate::client::{Client, ClientBuilder};
use crate::error::Result;
use crate::protocol::admin::backup::format::{FIRST_WORK, LASTING};
use crate::protocol::admin::backup::plan::{Destination, Plan};
use crate::protocol::config::NamespaceOptions;
use crate::store::{Broker, Staging, nonce};

/// How to restore a backup.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RestoreOptions {
    settings: NamespaceOptions,
    replace: bool,
    watcher: Watcher,
}

impl RestoreOptions {
    /// Keeps the backup's settings, and refuses a namespace that exists.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many brokers keep each record, in place of the backup's count.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.settings = self.settings.replicas(replicas);
        self
    }

    /// Deletes a namespace of that name, with all that it holds.
    pub fn replace(mut self) -> Self {
        self.replace = true;
        self
    }

    /// Calls `watcher` with how many records are done, and how many there are.
    pub fn on_progress(mut self, watcher: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        self.watcher = Watcher(Some(Arc::new(watcher)));
        self
    }
}

impl ClientBuilder {
    /// Makes the namespace from a backup, and connects. Unless this builder names a namespace, it
    /// gets the backup's name.
    ///
    /// If this fails half-way or is cancelled, clients refuse the namespace until it has been
    /// restored again with [`replace`](RestoreOptions::replace).
    pub async fn restore(self, file: &BackupFile, options: RestoreOptions) -> Result<Client> {
        let builder = self.or_namespace(&file.contents.head.namespace);
        let target = builder.clone().target()?;
        let mut staging = Staging::connect(builder.clone().target()?).await?;
        let destination = Destination {
            namespace: &target.namespace,
            options: &options.settings,
            secret: target.signer.as_ref().map(|signer| &signer.secret),
            pin: target.pin,
            message_limit: staging.message_limit(),
        };
        let mut plan = Plan::new(&file.contents, &destination)?;
        let old = staging.existing(options.replace).await?;
        staging.rehearse(&plan.config).await?;
        let base =
            plan.base(staging.now(), old.iter().map(|(_, last)| *last).max().unwrap_or(0))?;
        // A file that has gone since it was checked must not cost the old namespace.
        drop(file.writes().await?);

        let filled = async {
            staging.create(&plan.config, base, &old).await?;
            if plan.config.partitions > 1 {
                Broker::reach(builder.clone().target()?).await?.spread(&plan.config).await;
            }
            replay(file, &mut plan, &mut staging, base, &options.watcher).await?;
            staging.open().await
        };
        filled.await.map_err(|cause| {
            cause.reworded(format!("{cause}; the restore is unfinished: repeat it with --replace"))
        })?;
        builder.connect().await
    }
}

/// The work buckets come first, since the lasting one refers to their revisions, and since a blob
/// must outlive its record.
async fn replay(
    file: &BackupFile,
    plan: &mut Plan<'_>,
    staging: &mut Staging,
    base: u64,
    watcher: &Watcher,
) -> Result<()> {
    let mut done = 0;
    for work in [true, false] {
        let mut writes = file.writes().await?;
        while let Some(write) = writes.next().await? {
            let value = match (work, write.bucket >= FIRST_WORK) {
                (true, true) => plan.takes_work(&write).then(|| write.value.clone()),
                (false, false) => plan.revise(&write, base, staging.now(), nonce()),
                _ => continue,
            };
            if let Some(value) = value {
                staging.put(write.bucket, &write.key, write.headers, value).await?;
            }
            done += 1;
            watcher.tell(done, file.contents.survey.writes);
        }
        staging.flush().await?;
    }
    for (key, value) in plan.closing(base, staging.now()) {
        staging.put(LASTING, key, [], value).await?;
    }
    Ok(())
}
