//! A `[[push]]` table of the settings file.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::watch;

use super::address::Address;
use super::deliver::Courier;
use super::link::Link;
use super::secrets::{self, Secrets};
use crate::sidecar::source::source;
use crate::sidecar::wire::Span;

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(600);

source!(pub Entry {
    url: String,
    secret_file: Option<String>,
    secret_env: Option<String>,
    ca_file: Option<String>,
    concurrency: Option<usize>,
    timeout: Option<Span>,
    max_result_bytes: Option<usize>,
});

/// An entry whose URL and files are sound. The client checks the rest when its worker starts.
pub struct Target {
    pub(super) entry: Entry,
    pub(super) concurrency: usize,
    pub(super) courier: Arc<Courier>,
    /// What messages call it.
    pub(super) label: String,
}

impl Target {
    /// Paths are relative to `base_dir`. It needs a Tokio runtime.
    pub fn load_all(entries: Vec<Entry>, base_dir: &Path) -> Result<Vec<Self>> {
        let load = |(index, entry)| {
            Self::load(index, entry, base_dir).with_context(|| format!("push[{index}]"))
        };
        entries.into_iter().enumerate().map(load).collect()
    }

    fn load(index: usize, entry: Entry, base_dir: &Path) -> Result<Self> {
        let address = Address::parse(&entry.url).context("url")?;
        let label = format!("push[{index}] to {}", address.origin);
        let ca_file = entry.ca_file.as_ref().map(|file| base_dir.join(file));
        let link = Link::new(address, ca_file.as_deref())?;
        let timeout = entry.timeout.map_or(TIMEOUT_DEFAULT, |span| span.0);
        ensure!(!timeout.is_zero(), "timeout must be longer than 0s");
        let secrets = match (&entry.secret_file, &entry.secret_env) {
            (Some(file), None) => {
                let file = base_dir.join(file);
                let (sender, secrets) = watch::channel(Arc::new(Secrets::from_file(&file)?));
                tokio::spawn(secrets::follow(file, sender));
                secrets
            }
            (None, Some(name)) => {
                watch::channel(Arc::new(Secrets::from_variable(name).context("secret_env")?)).1
            }
            _ => bail!("every request is signed, so give one of secret_file and secret_env"),
        };
        let max_result_bytes = entry.max_result_bytes.unwrap_or(usize::MAX);
        let courier = Courier { link, secrets, timeout, max_result_bytes, pace: <_>::default() };
        let concurrency = entry.concurrency.unwrap_or(1);
        Ok(Self { entry, concurrency, courier: Arc::new(courier), label })
    }
}
