//! One server of a cluster, with the ports and data that outlast its restarts.

use std::time::Duration;

use fencepost::local::{Broker, Options};
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::Port;

const MONITOR_WAIT: Duration = Duration::from_secs(2);
const MONITOR_BYTES: u64 = 16 * 1024 * 1024;

#[derive(Debug)]
pub(super) struct Node {
    /// First, so that it dies before its data and ports are let go.
    pub broker: Option<Broker>,
    pub name: String,
    pub url: String,
    pub frozen: bool,
    pub isolated: bool,
    pub data: TempDir,
    options: Options,
    pub monitor: Port,
    _client: Port,
}

impl Node {
    pub(super) async fn start(index: usize, options: Options) -> Self {
        let (client, monitor) = (Port::reserve(), Port::reserve());
        let name = format!("n{index}");
        let data = TempDir::with_prefix("fencepost-node-").expect("a temporary directory");
        let options = options
            .port(client.number())
            .data_dir(data.path())
            .config(format!("server_name: {name}"))
            .config(format!("http: \"{}\"", monitor.address()));
        let mut node = Self {
            broker: None,
            name,
            url: format!("nats://{}", client.address()),
            frozen: false,
            isolated: false,
            data,
            options,
            monitor,
            _client: client,
        };
        node.launch().await;
        node
    }

    pub(super) async fn launch(&mut self) {
        let started = self.options.start().await;
        self.broker = Some(started.unwrap_or_else(|error| panic!("{}: {error}", self.name)));
    }

    /// Hands over the running broker, for the caller to end.
    pub(super) fn take(&mut self) -> Broker {
        self.frozen = false;
        let broker = self.broker.take();
        broker.unwrap_or_else(|| panic!("{} is already down", self.name))
    }

    pub(super) fn pid(&self) -> u32 {
        let pid = self.broker.as_ref().map(Broker::pid);
        pid.unwrap_or_else(|| panic!("{} is down", self.name))
    }

    /// Whether it is up and within its peers' reach.
    pub(super) fn takes_part(&self) -> bool {
        self.broker.is_some() && !self.frozen && !self.isolated
    }

    /// A page of the monitoring port, which needs no credentials. Null if there is no answer.
    pub(super) async fn monitor(&self, path: &str) -> Value {
        let get = async {
            let mut socket = TcpStream::connect(self.monitor.address()).await.ok()?;
            let request = format!("GET {path} HTTP/1.0\r\n\r\n");
            socket.write_all(request.as_bytes()).await.ok()?;
            let mut response = String::new();
            let mut socket = socket.take(MONITOR_BYTES);
            socket.read_to_string(&mut response).await.ok()?;
            serde_json::from_str(response.split_once("\r\n\r\n")?.1).ok()
        };
        let page = tokio::time::timeout(MONITOR_WAIT, get).await;
        page.ok().flatten().unwrap_or_default()
    }
}
