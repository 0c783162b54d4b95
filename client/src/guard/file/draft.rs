//! A temporary file that takes another's place in one step.

use std::fs::{self, File, Metadata, OpenOptions};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

const SUFFIX: &str = ".tmp";

/// Removed on drop, unless it was published.
pub struct Draft {
    file: File,
    path: PathBuf,
    target: PathBuf,
}

impl Draft {
    /// An empty draft in `folder`, which is on the same file system as `target`.
    pub fn new(folder: &Path, fence: u64, target: &Path) -> io::Result<Self> {
        let path = folder.join(format!("{fence}.{:016x}{SUFFIX}", rand::random::<u64>()));
        let mut options = OpenOptions::new();
        // The content of a private file must never be readable on its way in.
        #[cfg(unix)]
        if target.exists() {
            std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        }
        let file = options.write(true).create_new(true).open(&path)?;
        Ok(Self { file, path, target: target.to_owned() })
    }

    /// Puts the content on disk, with the target's owner and permissions.
    pub fn fill(&mut self, mut content: impl Read) -> io::Result<u64> {
        let bytes = io::copy(&mut content, &mut self.file)?;
        match fs::metadata(&self.target) {
            Ok(old) => self.take_after(&old)?,
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            Err(error) => return Err(error),
        }
        self.file.sync_all()?;
        Ok(bytes)
    }

    pub fn publish(self) -> io::Result<()> {
        fs::rename(&self.path, &self.target)?;
        sync_parent(&self.target)
    }

    fn take_after(&self, old: &Metadata) -> io::Result<()> {
        #[cfg(unix)]
        {
            use std::os::unix::fs::{MetadataExt, fchown};
            // Only root may give a file away, and only a member may keep its group.
            _ = fchown(&self.file, Some(old.uid()), Some(old.gid()))
                .or_else(|_| fchown(&self.file, None, Some(old.gid())));
        }
        self.file.set_permissions(old.permissions())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}

/// Removes the drafts of fences below this one, which can never be published.
pub fn sweep(folder: &Path, fence: u64) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name();
        let parts = name.to_str().and_then(|name| name.strip_suffix(SUFFIX)?.split_once('.'));
        if parts.is_some_and(|(owner, _)| owner.parse().is_ok_and(|owner: u64| owner < fence)) {
            _ = fs::remove_file(entry.path());
        }
    }
}

/// Makes the entry for `path` in its folder survive a loss of power.
pub fn sync_parent(path: &Path) -> io::Result<()> {
    match path.parent() {
        Some(folder) if cfg!(unix) => File::open(folder)?.sync_all(),
        _ => Ok(()),
    }
}
