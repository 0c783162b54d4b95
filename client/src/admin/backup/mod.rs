//! Copies a live namespace to a file, and makes a namespace from such a file.

mod draft;
mod file;
mod restore;
mod take;

use std::fmt;
use std::sync::Arc;

pub use self::file::{BackupFile, BackupInfo};
pub use self::restore::RestoreOptions;
pub use self::take::BackupOptions;

/// Hears how much is done, of how much.
#[derive(Clone, Default)]
struct Watcher(Option<Arc<dyn Fn(u64, u64) + Send + Sync>>);

impl Watcher {
    fn tell(&self, done: u64, total: u64) {
        if let Some(watcher) = &self.0 {
            watcher(done.min(total), total);
        }
    }
}

impl fmt::Debug for Watcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Watcher")
    }
}
