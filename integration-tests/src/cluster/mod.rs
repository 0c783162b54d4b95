//! Real servers, and the faults that can befall them.

mod leaders;
mod node;
mod routes;

use std::net::SocketAddr;
use std::path::Path;

use fencepost::local::{Options, Search};

use crate::{eventually, signals};
use node::Node;
use routes::Routes;

/// One or three `nats-server` processes with JetStream, numbered from 0.
///
/// A client learns of no URL but those it was given. When a test panics, the
/// end of each node's log is printed.
#[derive(Debug)]
pub struct Cluster {
    nodes: Vec<Node>,
    routes: Option<Routes>,
}

impl Cluster {
    /// One node.
    pub async fn single() -> Self {
        Self::single_with("").await
    }

    /// One node, with text added to its configuration file.
    pub async fn single_with(config: &str) -> Self {
        Self { nodes: vec![Node::start(0, options().await.config(config)).await], routes: None }
    }

    /// Three nodes, ready for a stream with three replicas.
    pub async fn three() -> Self {
        Self::three_with("").await
    }

    /// Three nodes, with text added to each configuration file. It must let a client connect with
    /// no credentials or TLS, to an account that has JetStream.
    pub async fn three_with(config: &str) -> Self {
        Self::three_unlike([config; 3]).await
    }

    /// Like [`three_with`](Self::three_with), with a text for each node.
    pub async fn three_unlike(configs: [&str; 3]) -> Self {
        let options = options().await;
        let routes = Routes::new(3).await;
        let mut nodes = Vec::new();
        for (index, config) in configs.into_iter().enumerate() {
            let options = options.clone().config(config).config(routes.config(index));
            nodes.push(Node::start(index, options).await);
        }
        let cluster = Self { nodes, routes: Some(routes) };
        cluster.settle().await;
        cluster.await_placement().await;
        cluster
    }

    /// The number of nodes, which is also the most replicas that a stream can have.
    pub fn size(&self) -> usize {
        self.nodes.len()
    }

    /// A node's URL, which restarts don't change.
    pub fn url(&self, node: usize) -> &str {
        &self.nodes[node].url
    }

    /// Every node's URL.
    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(|node| node.url.clone()).collect()
    }

    /// Where a node serves its monitoring pages.
    pub fn monitor_address(&self, node: usize) -> SocketAddr {
        self.nodes[node].monitor.address()
    }

    /// A running node's process id.
    pub fn pid(&self, node: usize) -> u32 {
        self.nodes[node].pid()
    }

    /// Where a node keeps its data.
    pub fn data_dir(&self, node: usize) -> &Path {
        self.nodes[node].data.path()
    }

    /// Kills a node with SIGKILL and waits until it is gone.
    pub async fn kill(&mut self, node: usize) {
        let killed = self.nodes[node].take().kill().await;
        killed.unwrap_or_else(|error| panic!("node {node}: {error}"));
    }

    /// Shuts a node down in good order.
    pub async fn stop(&mut self, node: usize) {
        let stopped = self.nodes[node].take().stop().await;
        stopped.unwrap_or_else(|error| panic!("node {node}: {error}"));
    }

    /// Starts a node again on the same port and data, stopping it first if it
    /// runs. It accepts clients on return; [`settle`](Self::settle) waits for
    /// it to catch up.
    pub async fn restart(&mut self, node: usize) {
        if self.nodes[node].broker.is_some() {
            self.stop(node).await;
        }
        self.nodes[node].launch().await;
    }

    /// Sends SIGSTOP and waits until the node has stopped.
    pub async fn freeze(&mut self, node: usize) {
        signals::freeze(self.pid(node)).await;
        self.nodes[node].frozen = true;
    }

    /// Sends SIGCONT and waits until the node runs again.
    pub async fn thaw(&mut self, node: usize) {
        signals::thaw(self.pid(node)).await;
        self.nodes[node].frozen = false;
    }

    /// Cuts a node off from its peers. Its clients stay connected.
    pub async fn isolate(&mut self, node: usize) {
        self.set_isolated(node, true);
        let node = &self.nodes[node];
        if node.broker.is_some() && !node.frozen {
            eventually("the isolated node to lose its routes", || async {
                node.monitor("/routez").await["num_routes"] == 0
            })
            .await;
        }
    }

    /// Lets an isolated node reach its peers again. [`settle`](Self::settle)
    /// waits for it to rejoin.
    pub fn heal(&mut self, node: usize) {
        self.set_isolated(node, false);
    }

    /// Has the links between these pairs of nodes hold their bytes, with the sockets open, and
    /// heals all the others.
    pub fn stall_routes(&self, pairs: &[(usize, usize)]) {
        self.routes.as_ref().expect("a single node has no peers").stall(pairs);
    }

    fn set_isolated(&mut self, node: usize, isolated: bool) {
        self.nodes[node].isolated = isolated;
        let routes = self.routes.as_ref().expect("a single node has no peers");
        routes.partition(|node| self.nodes[node].isolated);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for node in &self.nodes {
            let log = node.broker.as_ref().map(|broker| broker.log());
            let lines: Vec<_> = log.as_deref().unwrap_or("(down)").lines().collect();
            let last = lines[lines.len().saturating_sub(15)..].join("\n");
            eprintln!("--- end of {}'s log\n{last}", node.name);
        }
    }
}

async fn options() -> Options {
    let server = Search::from_env().find().await;
    Options::new().server(server.unwrap_or_else(|error| panic!("{error}")))
}
