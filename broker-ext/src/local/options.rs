//! How to start a broker.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::broker::Broker;
use super::server::Server;

/// Settings for a [`Broker`]. The default is JetStream on a free port, with
/// data that lasts as long as the broker.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    pub(super) server: Option<Server>,
    pub(super) data_dir: Option<PathBuf>,
    pub(super) port: u16,
    sync_always: bool,
    no_jetstream: bool,
    config: String,
}

impl Options {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs this binary, instead of the one that the environment leads to.
    pub fn server(mut self, server: Server) -> Self {
        self.server = Some(server);
        self
    }

    /// Keeps the data in this directory, which is created if need be and never removed.
    pub fn data_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.data_dir = Some(dir.into());
        self
    }

    /// Listens on this port. 0 means any free one.
    pub fn port(mut self, port: u16) -> Self {
        self.port = port;
        self
    }

    /// Whether every write reaches the disk before it is acknowledged. Off by default.
    pub fn sync_always(mut self, on: bool) -> Self {
        self.sync_always = on;
        self
    }

    /// Whether JetStream is on, as it is by default.
    pub fn jetstream(mut self, on: bool) -> Self {
        self.no_jetstream = !on;
        self
    }

    /// Appends text to the server's configuration file. It may have a
    /// `jetstream` block. It can't move the client address or the data.
    pub fn config(mut self, text: impl AsRef<str>) -> Self {
        self.config.push_str(text.as_ref());
        self.config.push('\n');
        self
    }

    /// Starts the broker and waits until it accepts clients.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future kills the broker.
    pub async fn start(&self) -> Result<Broker> {
        Broker::start(self).await
    }

    pub(super) fn config_file(&self) -> String {
        let mut text = self.config.clone();
        if self.sync_always && !self.no_jetstream {
            // A second block of the same spelling replaces the first; in another case they merge.
            text.push_str("JETSTREAM { sync_interval: always }\n");
        }
        text
    }

    /// Flags override the configuration file, and spare paths from its quoting rules.
    pub(super) fn flags(&self, config: &Path, run_dir: &Path, data_dir: &Path) -> Vec<OsString> {
        let port = match self.port {
            0 => -1,
            port => i32::from(port),
        };
        vec![
            "--addr=127.0.0.1".into(),
            format!("--port={port}").into(),
            format!("--jetstream={}", !self.no_jetstream).into(),
            "--config".into(),
            config.into(),
            "--ports_file_dir".into(),
            run_dir.into(),
            "--store_dir".into(),
            data_dir.into(),
        ]
    }
}
