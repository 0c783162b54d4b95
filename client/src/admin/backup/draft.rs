//! A backup file that takes its name only once it is whole and on disk.

use std::path::{Path, PathBuf};
use std::{fs, io};

use tokio::fs::{File, OpenOptions};
use tokio::io::{AsyncWriteExt, BufWriter};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::backup::format::{Chain, Frame};
use crate::store::nonce;

pub struct Draft {
    file: BufWriter<File>,
    chain: Chain,
    path: PathBuf,
    target: PathBuf,
    overwrite: bool,
    pub bytes: u64,
}

fn failed(target: &Path, cause: &io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::AlreadyExists => {
            let message = format!("{target:?} exists; choose another name, or pass --overwrite");
            Error::new(ErrorKind::Conflict, message)
        }
        _ => Error::new(ErrorKind::Other, format!("cannot write {target:?}: {cause}")),
    }
}

fn check_free(target: &Path, overwrite: bool) -> io::Result<()> {
    match fs::symlink_metadata(target) {
        Ok(found) if !found.is_file() => Err(io::Error::other("it is not a plain file")),
        Ok(_) if !overwrite => Err(io::ErrorKind::AlreadyExists.into()),
        _ => Ok(()),
    }
}

impl Draft {
    pub async fn new(target: &Path, overwrite: bool) -> Result<Self> {
        let fail = |cause| failed(target, &cause);
        let target = std::path::absolute(target).map_err(fail)?;
        check_free(&target, overwrite).map_err(fail)?;
        let path = target.with_file_name(format!(".fencepost-{}.partial", nonce()));
        let mut options = OpenOptions::new();
        #[cfg(unix)]
        options.mode(0o600);
        let file = options.write(true).create_new(true).open(&path).await.map_err(fail)?;
        let (file, (chain, preamble)) = (BufWriter::with_capacity(1 << 18, file), Chain::begin());
        let mut draft = Self { file, chain, path, target, overwrite, bytes: 0 };
        draft.write(&preamble).await?;
        Ok(draft)
    }

    async fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.bytes += bytes.len() as u64;
        self.file.write_all(bytes).await.map_err(|cause| failed(&self.target, &cause))
    }

    pub async fn add(&mut self, frame: &Frame) -> Result<()> {
        let bytes = self.chain.encode(frame);
        self.write(&bytes).await
    }

    pub async fn publish(mut self) -> Result<()> {
        self.take_name().await.map_err(|cause| failed(&self.target, &cause))
    }

    async fn take_name(&mut self) -> io::Result<()> {
        self.file.flush().await?;
        self.file.get_ref().sync_all().await?;
        // Unlike a rename, a link never replaces a file. Not every file system has links.
        if self.overwrite || tokio::fs::hard_link(&self.path, &self.target).await.is_err() {
            check_free(&self.target, self.overwrite)?;
            tokio::fs::rename(&self.path, &self.target).await?;
        }
        match self.target.parent() {
            Some(folder) if cfg!(unix) => File::open(folder).await?.sync_all().await,
            _ => Ok(()),
        }
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        _ = fs::remove_file(&self.path);
    }
}
