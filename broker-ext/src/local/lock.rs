//! A file lock between processes, which the kernel releases when its holder dies.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};

/// Locks the file, creating it. `None` if someone else held it for all of `wait`.
pub(super) async fn acquire(path: &Path, wait: Duration) -> Result<Option<File>> {
    let opened = File::options().create(true).append(true).open(path);
    let file = opened.map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;
    let start = Instant::now();
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::Error(error)) => bail!("cannot lock {}: {error}", path.display()),
            Err(TryLockError::WouldBlock) if start.elapsed() >= wait => return Ok(None),
            Err(TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(25)).await,
        }
    }
}
