//! The guard for files.

mod draft;
mod ledger;

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;

use self::draft::Draft;
use self::ledger::Ledger;
use super::{DEFAULT_WAIT, GuardError};
use crate::protocol::fence;

/// Replaces a file atomically, unless it has seen a higher fence.
///
/// The file stays a plain file that anyone can read. Its fence is kept in the folder
/// `.fences/<file name>` beside it. Every method blocks: in async code, use `spawn_blocking`.
///
/// ```no_run
/// # fn save(fence: u64) -> Result<(), Box<dyn std::error::Error>> {
/// let plan = fencepost_client::guard::FileGuard::new("plan.md");
/// plan.raise(fence)?;
/// let text = std::fs::read_to_string("plan.md")?;
/// plan.write(fence, text + "- one more step\n")?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct FileGuard {
    path: PathBuf,
    wait: Duration,
}

impl FileGuard {
    /// A guard for this file, whose folder must exist. Symbolic links are followed.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), wait: DEFAULT_WAIT }
    }

    /// How long to wait for another writer's lock. The default is 10 s.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// Shuts out every lower fence for good, and leaves the file as it is. Call it before you read.
    pub fn raise(&self, fence: u64) -> Result<(), GuardError> {
        let (_, ledger) = self.open(fence)?;
        ledger.admit(fence, self.wait).map(drop)
    }

    /// Replaces the file's content, or creates the file.
    pub fn write(&self, fence: u64, content: impl AsRef<[u8]>) -> Result<(), GuardError> {
        self.write_from(fence, content.as_ref()).map(drop)
    }

    /// [`write`](Self::write) from a reader, returning the count of bytes. The lock is taken only
    /// once the reader has ended, so a slow one holds nobody up.
    pub fn write_from(&self, fence: u64, content: impl Read) -> Result<u64, GuardError> {
        let (target, ledger) = self.open(fence)?;
        let failed = |error| self.failed(error);
        let mut draft = Draft::new(ledger.folder(), fence, &target).map_err(failed)?;
        let bytes = draft.fill(content).map_err(failed)?;
        // The fence is stored first: after a crash in between, the old content has the new fence.
        let _lock = ledger.admit(fence, self.wait)?;
        draft.publish().map_err(failed)?;
        Ok(bytes)
    }

    /// The highest fence that the file has seen, if any.
    pub fn newest(&self) -> Result<Option<u64>, GuardError> {
        self.locate()?.1.newest()
    }

    fn open(&self, fence: u64) -> Result<(PathBuf, Ledger), GuardError> {
        fence::signed(fence).map_err(GuardError::invalid)?;
        let (target, ledger) = self.locate()?;
        ledger.create().map_err(|error| self.failed(error))?;
        Ok((target, ledger))
    }

    /// Resolves the path, so that every way to spell it shares one fence.
    fn locate(&self) -> Result<(PathBuf, Ledger), GuardError> {
        let refuse = |why| GuardError::Invalid(format!("cannot guard {:?}: {why}", self.path));
        let target = match fs::canonicalize(&self.path) {
            Ok(target) if target.is_file() => target,
            Ok(_) => return Err(refuse("it is not a regular file")),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(self.failed(error)),
            Err(_) if self.path.is_symlink() => return Err(refuse("it is a link to nothing")),
            Err(_) => {
                let spelling = self.path.as_os_str().as_encoded_bytes();
                let name = self.path.file_name();
                let name = name.filter(|name| spelling.ends_with(name.as_encoded_bytes()));
                let name = name.ok_or_else(|| refuse("it names no file"))?;
                let folder = Path::new(".").join(&self.path).with_file_name(".");
                folder.canonicalize().map_err(|_| refuse("its folder does not exist"))?.join(name)
            }
        };
        let ledger = Ledger::of(&target, self.path.display().to_string());
        Ok((target, ledger.ok_or_else(|| refuse("that name is kept for the fences"))?))
    }

    fn failed(&self, error: io::Error) -> GuardError {
        GuardError::failed(format!("cannot write {:?}", self.path), error)
    }
}
