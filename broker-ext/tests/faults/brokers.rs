//! The test's own view of the brokers: who leads, who reaches whom, and who has clients.

use std::net::SocketAddr;
use std::time::Duration;

use async_nats::{Client, ConnectOptions, Request};
use futures::StreamExt;
use futures::future::join_all;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::http;
use crate::stage::{Addresses, BROKERS, Node};
use crate::wait::until;

/// The streams of the tasks, and of the leases.
pub const WORK: &str = "KV_fp_default_work0";
pub const BUCKETS: [&str; 2] = [WORK, "KV_fp_default_lasting"];
const OBSERVER: &str = "observer";
const ANSWER_TIME: Duration = Duration::from_secs(1);

pub struct Brokers {
    monitors: [SocketAddr; 3],
    /// A connection to each, which answers echoes.
    links: Vec<(Client, AbortOnDropHandle<()>)>,
}

impl Brokers {
    pub async fn observe(addresses: &Addresses) -> Self {
        let links = BROKERS.map(async |index| {
            let connect = async || {
                let options = ConnectOptions::new().name(OBSERVER).ignore_discovered_servers();
                let options = options.reconnect_delay_callback(|_| Duration::from_millis(200));
                options.connect(&addresses.brokers[index]).await.ok()
            };
            let link = until("a connection to a broker", connect).await;
            let (answerer, mut echoes) = (link.clone(), link.subscribe(echo(index)).await.unwrap());
            let answer = tokio::spawn(async move {
                while let Some(reply) = echoes.next().await.and_then(|echo| echo.reply) {
                    _ = answerer.publish(reply, "".into()).await;
                }
            });
            (link, AbortOnDropHandle::new(answer))
        });
        Self { monitors: addresses.monitors, links: join_all(links).await }
    }

    /// Whether a message gets from one broker to another, and back.
    pub async fn reaches(&self, from: usize, to: usize) -> bool {
        self.request(from, echo(to), Value::Null).await
    }

    /// Waits until all are linked and have caught up.
    pub async fn settle(&self) {
        for (from, to) in [(0, 1), (1, 2), (2, 0)] {
            let what = format!("n{from} to reach n{to}");
            until(&what, async || self.reaches(from, to).await).await;
        }
        for index in BROKERS {
            let what = format!("n{index} to be healthy");
            until(&what, async || http::is_ok(self.monitors[index], "/healthz").await).await;
        }
    }

    /// Waits until these brokers agree that one of them leads the stream.
    pub async fn leader(&self, stream: &str, among: &[usize]) -> usize {
        let what = format!("{stream} to have a leader among {among:?}");
        until(&what, async || self.find_leader(stream, among).await).await
    }

    /// Makes one broker the leader of both buckets.
    pub async fn crown(&self, index: usize) {
        let wish = json!({"placement": {"preferred": Node::Broker(index).to_string()}});
        for stream in BUCKETS {
            let leads = async || {
                if self.leader(stream, &BROKERS).await == index {
                    return true;
                }
                let step_down = format!("$JS.API.STREAM.LEADER.STEPDOWN.{stream}");
                self.request(index, step_down, wish.clone()).await;
                false
            };
            until(&format!("n{index} to lead {stream}"), leads).await;
        }
    }

    /// How many agents and sidecars are connected to a broker.
    pub async fn clients(&self, index: usize) -> usize {
        let page = self.page(index, "/connz").await;
        items(&page["connections"]).filter(|client| client["name"] != OBSERVER).count()
    }

    /// The number of messages, their bytes and the last revision in each broker's copy of a stream.
    pub async fn copies(&self, stream: &str) -> Vec<[Option<u64>; 3]> {
        let copies = join_all(BROKERS.map(|index| self.stream(index, stream))).await;
        let size =
            |copy: &Value| ["messages", "bytes", "last_seq"].map(|it| copy["state"][it].as_u64());
        copies.iter().map(size).collect()
    }

    async fn find_leader(&self, stream: &str, among: &[usize]) -> Option<usize> {
        let views = join_all(among.iter().map(|&index| self.stream(index, stream))).await;
        let is_named = |index: &usize| {
            views.iter().all(|view| view["cluster"]["leader"] == Node::Broker(*index).to_string())
        };
        among.iter().copied().find(is_named)
    }

    async fn stream(&self, index: usize, name: &str) -> Value {
        let page = self.page(index, "/jsz?accounts=true&streams=true").await;
        let mut streams =
            items(&page["account_details"]).flat_map(|it| items(&it["stream_detail"]));
        streams.find(|stream| stream["name"] == name).cloned().unwrap_or_default()
    }

    async fn page(&self, index: usize, path: &str) -> Value {
        let page = http::get(self.monitors[index], path).await;
        page.and_then(|page| serde_json::from_str(&page.body).ok()).unwrap_or_default()
    }

    /// Whether it was answered.
    async fn request(&self, through: usize, subject: String, body: Value) -> bool {
        let request = Request::new().payload(body.to_string().into()).timeout(Some(ANSWER_TIME));
        self.links[through].0.send_request(subject, request).await.is_ok()
    }
}

fn echo(index: usize) -> String {
    format!("echo.{index}")
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
