//! The folder that holds one file's fence, lock and drafts.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::draft::{self, Draft};
use crate::guard::{GuardError, LEDGERS, check};
use crate::protocol::fence;

const FENCE_BYTES_MAX: u64 = 64;
const PAUSE_MAX: Duration = Duration::from_millis(20);

pub struct Ledger {
    folder: PathBuf,
    /// What errors call the file.
    resource: String,
}

impl Ledger {
    pub fn of(target: &Path, resource: String) -> Option<Self> {
        let name = target.file_name().filter(|name| *name != LEDGERS)?;
        Some(Self { folder: target.with_file_name(LEDGERS).join(name), resource })
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn create(&self) -> io::Result<()> {
        fs::create_dir_all(&self.folder)
    }

    /// Takes the lock, checks the fence and stores it. The lock lasts until the file is dropped.
    pub fn admit(&self, fence: u64, wait: Duration) -> Result<File, GuardError> {
        let lock = self.lock(wait)?;
        let newest = self.newest()?;
        check(&self.resource, fence, newest.unwrap_or(0))?;
        let stored = if newest == Some(fence) {
            // Whoever stored it may have died before this step.
            draft::sync_parent(&self.record())
        } else {
            self.store(fence, newest.is_none())
        };
        stored.map_err(|error| self.failed("store", error))?;
        draft::sweep(&self.folder, fence);
        Ok(lock)
    }

    pub fn newest(&self) -> Result<Option<u64>, GuardError> {
        let mut text = String::new();
        let file = File::open(self.record());
        match file.and_then(|file| file.take(FENCE_BYTES_MAX).read_to_string(&mut text)) {
            Ok(_) => fence::parse(text.trim()).map(Some).map_err(io::Error::other),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
        .map_err(|error| self.failed("read", error))
    }

    fn store(&self, fence: u64, is_first: bool) -> io::Result<()> {
        if is_first {
            self.folder.ancestors().take(2).try_for_each(draft::sync_parent)?;
        }
        let mut draft = Draft::new(&self.folder, fence, &self.record())?;
        draft.fill(format!("{fence}\n").as_bytes())?;
        draft.publish()
    }

    /// The system has no lock call with a deadline, so this one polls.
    fn lock(&self, wait: Duration) -> Result<File, GuardError> {
        let file = OpenOptions::new().append(true).create(true).open(self.folder.join("lock"));
        let file = file.map_err(|error| self.failed("lock", error))?;
        let (start, mut pause) = (Instant::now(), Duration::from_micros(200));
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(file),
                Err(TryLockError::Error(error)) => return Err(self.failed("lock", error)),
                Err(TryLockError::WouldBlock) if start.elapsed() >= wait => {
                    return Err(GuardError::busy(&self.resource, wait));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(pause),
            }
            pause = (pause * 2).min(PAUSE_MAX);
        }
    }

    fn record(&self) -> PathBuf {
        self.folder.join("fence")
    }

    fn failed(&self, verb: &str, error: io::Error) -> GuardError {
        GuardError::failed(format!("cannot {verb} the fence in {:?}", self.folder), error)
    }
}
