//! Backups, and restoring them.

mod file;
mod live;
mod replace;

use fencepost_client::Client;
use fencepost_client::admin::{BackupFile, BackupOptions};
use tempfile::TempDir;

/// The file lasts as long as the folder.
pub async fn take(client: &Client) -> (BackupFile, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("backup");
    let info = client.backup(&path, BackupOptions::new()).await.unwrap();
    let file = BackupFile::open(path).await.unwrap();
    assert_eq!(file.info(), info);
    (file, folder)
}
