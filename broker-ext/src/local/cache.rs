//! Installs a fetched server in the cache, once however many processes ask.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::search::Search;
use super::server::Server;
use super::{debian, lock, release};

pub(super) const NAME: &str = "nats-server";
const LOCK_WAIT: Duration = Duration::from_secs(15 * 60);

/// `reason` opens the notice that tells the user about the download.
pub(super) async fn install(dir: &Path, search: &Search, reason: &str) -> Result<Server> {
    let unwritable = |error: io::Error| {
        let dir = dir.display();
        anyhow!("cannot write to {dir}: {error}; set FENCEPOST_CACHE_DIR to another directory")
    };
    let dir = std::path::absolute(dir).map_err(unwritable)?;
    fs::create_dir_all(&dir).map_err(unwritable)?;
    let _lock = lock::acquire(&dir.join("install.lock"), LOCK_WAIT)
        .await?
        .ok_or_else(|| anyhow!("another process has been fetching it for over {LOCK_WAIT:?}"))?;

    let target = dir.join(NAME);
    if let Ok(server) = Server::check(&target).await {
        return Ok(server);
    }

    // A fixed name lets the next install clear up after one that was killed.
    let staging = dir.join("staging");
    let _ = fs::remove_dir_all(&staging);
    fs::create_dir(&staging).map_err(unwritable)?;
    let installed = fetch(&staging, search, reason).await.and_then(|mut server| {
        File::open(&server.path)
            .and_then(|file| file.sync_all())
            .and_then(|()| fs::rename(&server.path, &target))
            .map_err(unwritable)?;
        let version = server.version();
        say(&format!("saved version {version} as {}", target.display()));
        server.path = target;
        Ok(server)
    });
    let _ = fs::remove_dir_all(&staging);
    installed
}

async fn fetch(staging: &Path, search: &Search, reason: &str) -> Result<Server> {
    let wait = search.download_timeout;
    let mut reason = reason.to_owned();
    if search.mirror.is_none()
        && let Some(host) = debian::Host::detect()
    {
        say(&format!("{reason}; fetching Debian's package"));
        match host.fetch(staging, wait).await {
            Ok(server) => return Ok(server),
            Err(error) => reason = format!("cannot use Debian's package: {error}"),
        }
    }
    let release = release::Release::new(search.mirror.as_deref())?;
    say(&format!("{reason}; fetching {release}"));
    release.fetch(staging, wait).await
}

fn say(notice: &str) {
    match crate::diagnostics::sink() {
        Some(sink) => sink("fencepost", notice),
        None => _ = writeln!(io::stderr(), "fencepost: {notice}"),
    }
}
