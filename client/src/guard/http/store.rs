//! Where a service remembers fences.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::{fs, io};

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::guard::{FileGuard, GuardError, LEDGERS, check};

/// The highest fence of each resource.
///
/// A store must never forget or lower a fence, since that lets an old owner back in. One that is
/// full refuses new resources instead.
pub trait FenceStore: Send + Sync + 'static {
    /// In one atomic step, refuses a lower fence (see [`check`]) or stores this one.
    fn raise(
        &self,
        resource: &str,
        fence: u64,
    ) -> impl Future<Output = Result<(), GuardError>> + Send;
}

/// Fences in memory, which a restart forgets. For resources that a restart forgets too.
#[derive(Debug)]
pub struct MemoryFences {
    fences: Mutex<HashMap<String, u64>>,
    capacity: usize,
}

impl MemoryFences {
    /// A store for at most `capacity` resources.
    pub fn new(capacity: usize) -> Self {
        Self { fences: Mutex::default(), capacity }
    }
}

impl FenceStore for MemoryFences {
    async fn raise(&self, resource: &str, fence: u64) -> Result<(), GuardError> {
        let mut fences = self.fences.lock().unwrap_or_else(PoisonError::into_inner);
        match fences.get(resource) {
            Some(&newest) => check(resource, fence, newest)?,
            None if fences.len() < self.capacity => {}
            None => return Err(GuardError::Full { capacity: self.capacity }),
        }
        fences.insert(resource.to_owned(), fence);
        Ok(())
    }
}

/// Fences in a folder, each on disk before its request is let in.
#[derive(Clone, Debug)]
pub struct FolderFences {
    folder: PathBuf,
    count: Arc<Mutex<usize>>,
    capacity: usize,
}

impl FolderFences {
    /// Opens or creates a folder of its own for at most `capacity` resources. It blocks.
    pub fn open(folder: impl Into<PathBuf>, capacity: usize) -> Result<Self, GuardError> {
        let folder = folder.into();
        let survey = || -> io::Result<_> {
            let ledgers = folder.join(LEDGERS);
            fs::create_dir_all(&ledgers)?;
            Ok((fs::canonicalize(&folder)?, fs::read_dir(ledgers)?.count()))
        };
        let (folder, count) = survey()
            .map_err(|error| GuardError::failed(format!("cannot open {folder:?}"), error))?;
        Ok(Self { folder, count: Arc::new(Mutex::new(count)), capacity })
    }

    fn raise_blocking(&self, resource: &str, fence: u64) -> Result<(), GuardError> {
        let name = HEXLOWER.encode(&Sha256::digest(resource));
        let ledger = self.folder.join(LEDGERS).join(&name);
        let mut count = self.count.lock().unwrap_or_else(PoisonError::into_inner);
        if !ledger.exists() {
            if *count >= self.capacity {
                return Err(GuardError::Full { capacity: self.capacity });
            }
            fs::create_dir(&ledger)
                .map_err(|error| GuardError::failed(format!("cannot create {ledger:?}"), error))?;
            *count += 1;
        }
        drop(count);
        match FileGuard::new(self.folder.join(name)).raise(fence) {
            Err(GuardError::Stale { newest, .. }) => check(resource, fence, newest),
            Err(GuardError::Busy { waited, .. }) => Err(GuardError::busy(resource, waited)),
            Err(GuardError::Invalid(why)) => Err(GuardError::failed("cannot store a fence", why)),
            outcome => outcome,
        }
    }
}

impl FenceStore for FolderFences {
    async fn raise(&self, resource: &str, fence: u64) -> Result<(), GuardError> {
        let (store, resource) = (self.clone(), resource.to_owned());
        let raised = tokio::task::spawn_blocking(move || store.raise_blocking(&resource, fence));
        raised.await.map_err(|error| GuardError::failed("cannot store a fence", error))?
    }
}
