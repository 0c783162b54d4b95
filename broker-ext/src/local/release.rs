//! Fetches the official release and checks it against its published checksums.

use std::fmt;
use std::fs::{self, Permissions};
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use sha2::{Digest, Sha256};

use super::cache::NAME;
use super::download::{self, without_credentials};
use super::server::Server;

const OFFICIAL: &str = "https://github.com/nats-io/nats-server/releases/download";
const VERSION: &str = "v2.15.1";
const SUMS_BYTES: u64 = 1024 * 1024;
const ARCHIVE_BYTES: u64 = 64 * 1024 * 1024;
const UNPACKED_BYTES: u64 = 128 * 1024 * 1024;
const BUSY_RETRIES: usize = 10;

/// The release archive for this machine.
pub(super) struct Release {
    dir_url: String,
    file: String,
}

impl Release {
    pub(super) fn new(mirror: Option<&str>) -> Result<Self> {
        let os = match std::env::consts::OS {
            "macos" => "darwin",
            other => other,
        };
        let arch = match std::env::consts::ARCH {
            "x86_64" => "amd64",
            "aarch64" => "arm64",
            "x86" => "386",
            "arm" => "arm7",
            "s390x" => "s390x",
            other => bail!("no release is known for the {other} architecture"),
        };
        let base = mirror.unwrap_or(OFFICIAL).trim_end_matches('/');
        Ok(Self {
            dir_url: format!("{base}/{VERSION}"),
            file: format!("{NAME}-{VERSION}-{os}-{arch}.tar.gz"),
        })
    }

    /// Unpacks the server into `staging`.
    pub(super) async fn fetch(self, staging: &Path, wait: Duration) -> Result<Server> {
        let (sender, receiver) = tokio::sync::oneshot::channel();
        // On the runtime's blocking pool, a download would hold up our exit after Ctrl-C.
        std::thread::Builder::new().spawn(move || sender.send(self.binary(wait)))?;
        let binary = receiver.await??;

        let path = staging.join(NAME);
        fs::write(&path, binary)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))
            .map_err(|error| anyhow!("cannot write {}: {error}", path.display()))?;
        // A child that another thread forked during the write keeps the file
        // busy (ETXTBSY) until that child execs.
        for _ in 0..BUSY_RETRIES {
            if let Ok(server) = Server::check(&path).await {
                return Ok(server);
            }
            tokio::time::sleep(Duration::from_millis(30)).await;
        }
        Server::check(&path).await
    }

    fn binary(&self, wait: Duration) -> Result<Vec<u8>> {
        let Self { dir_url, file } = self;
        let sums_url = format!("{dir_url}/SHA256SUMS");
        let sums = download::get(&sums_url, SUMS_BYTES, wait)?;
        let sums = String::from_utf8_lossy(&sums);
        let expected = checksum(&sums, file)
            .ok_or_else(|| anyhow!("{} has no entry for {file}", without_credentials(&sums_url)))?;

        let archive = download::get(&format!("{dir_url}/{file}"), ARCHIVE_BYTES, wait)?;
        let actual = data_encoding::HEXLOWER.encode(&Sha256::digest(&archive));
        if !actual.eq_ignore_ascii_case(expected) {
            bail!("{self} has the checksum {actual}, but SHA256SUMS says {expected}");
        }
        unpack(&archive).map_err(|error| anyhow!("cannot unpack {self}: {error}"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", without_credentials(&self.dir_url), self.file)
    }
}

fn checksum<'a>(sums: &'a str, file: &str) -> Option<&'a str> {
    sums.lines().find_map(|line| {
        let (sum, name) = line.split_once(' ')?;
        (name.trim().trim_start_matches('*') == file).then_some(sum)
    })
}

/// Reads the one file out. No path in the archive is ever written to.
fn unpack(archive: &[u8]) -> Result<Vec<u8>> {
    let mut tar = tar::Archive::new(flate2::read::GzDecoder::new(archive).take(UNPACKED_BYTES));
    for entry in tar.entries()? {
        let mut entry = entry?;
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(NAME) {
            let mut binary = Vec::new();
            if entry.read_to_end(&mut binary)? as u64 != entry.size() {
                bail!("its {NAME} is cut short or over {UNPACKED_BYTES} bytes");
            }
            return Ok(binary);
        }
    }
    bail!("it holds no {NAME}")
}
