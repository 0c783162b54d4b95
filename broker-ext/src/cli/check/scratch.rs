//! The directory that each trial starts afresh in.

use std::path::PathBuf;
use std::{env, fs};

use anyhow::{Context, Result};
use fencepost::process::Command;
use tempfile::TempDir;

use super::scripts::{ORIGIN, Scripts};

pub struct Scratch {
    pub scripts: Scripts,
    /// The same in every trial, since it may show in the state.
    path: PathBuf,
    parent: TempDir,
}

impl Scratch {
    pub fn new() -> Result<Self> {
        let origin = env::current_dir().context("cannot find the current directory")?;
        let parent = TempDir::with_prefix("fencepost-check-");
        let parent = parent.context("cannot make a scratch directory; check TMPDIR")?;
        Ok(Self { scripts: Scripts::new(origin), path: parent.path().join("state"), parent })
    }

    pub fn enter(&self, command: Command) -> Command {
        (command.current_dir(&self.path))
            .env("PWD", &self.path)
            .env_remove("OLDPWD")
            .env("FENCEPOST_CHECK_DIR", &self.path)
            .env(ORIGIN, &self.scripts.origin)
    }

    pub fn renew(&self) -> Result<()> {
        // It is moved away first, since a handler may leave files that can't be removed.
        let bin = TempDir::new_in(&self.parent)?;
        _ = fs::rename(&self.path, bin.path().join("old"));
        fs::create_dir(&self.path).context("cannot renew the scratch directory")?;
        self.scripts.copy_into(&self.path)
    }
}
