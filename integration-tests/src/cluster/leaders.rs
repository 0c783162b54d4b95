//! Who leads, and whether the rest have caught up.
//!
//! Nodes that are down, frozen or isolated are never asked, so a deposed leader
//! that doesn't know it yet is never the answer.

use std::time::Duration;

use async_nats::{Client, Request};
use serde_json::{Value, json};

use super::Cluster;
use super::node::Node;
use super::routes::ROUTES_PER_PEER;
use crate::eventually;

const REQUEST_WAIT: Duration = Duration::from_secs(2);
const PROBE_STREAM: &str = "testkit-probe";

impl Cluster {
    /// Waits until the nodes that take part are all linked, healthy and
    /// current, and agree on a meta leader. They must be a majority.
    pub async fn settle(&self) {
        eventually("the cluster to settle", || self.settled()).await;
    }

    /// The node that leads the stream, waiting for an election if need be.
    pub async fn stream_leader(&self, stream: &str) -> usize {
        let what = format!("stream {stream} to have a leader");
        eventually(&what, || self.find_leader(stream)).await
    }

    /// Makes the stream's leader hand over, and returns the new leader.
    pub async fn step_down(&self, stream: &str) -> usize {
        assert!(self.size() > 1, "a single node has nobody to hand over to");
        let old = self.stream_leader(stream).await;
        let client = self.connect(old).await;
        let subject = format!("STREAM.LEADER.STEPDOWN.{stream}");
        let successor = || async { self.find_leader(stream).await.filter(|&new| new != old) };
        eventually(&format!("stream {stream} to change leader"), || async {
            // The old leader can win the election that follows, and is then asked again.
            if self.find_leader(stream).await == Some(old) {
                request(&client, &subject, String::new()).await;
            }
            successor().await
        })
        .await
    }

    /// A settled meta leader still refuses to place replicas on peers whose
    /// statistics haven't reached it, and only an attempt shows that.
    pub(super) async fn await_placement(&self) {
        let client = self.connect(0).await;
        let config =
            json!({"name": PROBE_STREAM, "num_replicas": self.size(), "storage": "memory"});
        let create = format!("STREAM.CREATE.{PROBE_STREAM}");
        eventually("a replicated stream to be accepted", || async {
            request(&client, &create, config.to_string()).await["config"].is_object()
        })
        .await;
        let delete = format!("STREAM.DELETE.{PROBE_STREAM}");
        eventually("the probe stream to be deleted", || async {
            let reply = request(&client, &delete, String::new()).await;
            reply["success"] == true || reply["error"]["code"] == 404
        })
        .await;
    }

    async fn settled(&self) -> bool {
        let nodes: Vec<_> = self.nodes.iter().filter(|node| node.takes_part()).collect();
        let mut views = Vec::new();
        for node in &nodes {
            let routes = node.monitor("/routez").await;
            let to_peers = items(&routes["routes"])
                .filter(|route| nodes.iter().any(|peer| route["remote_name"] == *peer.name));
            if to_peers.count() != ROUTES_PER_PEER * (nodes.len() - 1)
                || node.monitor("/healthz").await["status"] != "ok"
            {
                return false;
            }
            views.push(node.monitor("/jsz").await["meta_cluster"].clone());
        }
        if self.size() == 1 {
            return !nodes.is_empty();
        }
        let mut claims = nodes.iter().zip(&views);
        let Some((leader, view)) = claims.find(|(node, view)| view["leader"] == *node.name) else {
            return false;
        };
        let current = |node: &&Node| {
            let mut replicas = items(&view["replicas"]);
            node.name == leader.name
                || replicas.any(|peer| peer["name"] == *node.name && peer["current"] == true)
        };
        views.iter().all(|view| view["leader"] == *leader.name) && nodes.iter().all(current)
    }

    /// The leader that every replica taking part names, if it takes part itself.
    async fn find_leader(&self, stream: &str) -> Option<usize> {
        let mut named = Vec::new();
        for node in self.nodes.iter().filter(|node| node.takes_part()) {
            let page = node.monitor("/jsz?accounts=true&streams=true").await;
            let found = items(&page["account_details"])
                .flat_map(|account| items(&account["stream_detail"]))
                .find(|detail| detail["name"] == stream);
            match found {
                Some(_) if self.size() == 1 => return Some(0),
                Some(detail) => named.push(detail["cluster"]["leader"].clone()),
                None => {}
            }
        }
        named.dedup();
        let [leader] = &named[..] else { return None };
        let mut nodes = self.nodes.iter();
        nodes.position(|node| node.takes_part() && *leader == *node.name)
    }

    async fn connect(&self, node: usize) -> Client {
        let what = format!("a connection to node {node}");
        eventually(&what, || async { async_nats::connect(self.url(node)).await.ok() }).await
    }
}

/// A JetStream API call's reply. Null if there is none.
async fn request(client: &Client, api: &str, body: String) -> Value {
    let request = Request::new().payload(body.into()).timeout(Some(REQUEST_WAIT));
    let reply = client.send_request(format!("$JS.API.{api}"), request).await;
    let parsed = reply.map(|reply| serde_json::from_slice(&reply.payload).unwrap_or_default());
    parsed.unwrap_or_default()
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
