//! A `nats-server` binary that is known to run and to be new enough.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail};

use super::tool;
use crate::process::Command;

/// Atomic batches came with this version.
const MINIMUM: (u32, u32) = (2, 12);
const VERSION_WAIT: Duration = Duration::from_secs(20);

/// A usable `nats-server` binary, as found by a [`Search`](super::Search).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub(super) path: PathBuf,
    version: String,
}

impl Server {
    /// Its absolute path.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Its version, such as `2.15.1`.
    pub fn version(&self) -> &str {
        &self.version
    }

    /// Asks the file for its version.
    pub(super) async fn check(path: &Path) -> Result<Self> {
        let shown = path.display();
        if !path.exists() {
            bail!("{shown} does not exist");
        }
        if !path.is_file() {
            bail!("{shown} is not a file");
        }
        let path = std::path::absolute(path)?;
        let command = Command::new([path.as_os_str(), "--version".as_ref()]);
        let stdout = tool::run(&shown.to_string(), command, VERSION_WAIT).await?;
        let said: String = stdout.trim().chars().take(80).collect();
        let (version, number) = parse(&stdout)
            .ok_or_else(|| anyhow!("{shown} is not a nats-server: --version gave {said:?}"))?;
        if number < MINIMUM {
            let (major, minor) = MINIMUM;
            bail!("{shown} is version {version}, older than {major}.{minor}");
        }
        Ok(Self { path, version: version.to_owned() })
    }
}

fn parse(stdout: &str) -> Option<(&str, (u32, u32))> {
    let version = stdout.trim().strip_prefix("nats-server: v")?;
    let mut numbers = version.split(['.', '-']).map(str::parse);
    Some((version, (numbers.next()?.ok()?, numbers.next()?.ok()?)))
}
