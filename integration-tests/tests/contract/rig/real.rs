//! Real servers, through async-nats' core API.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use async_nats::{Client, HeaderMap, PublishErrorKind, Subscriber};
use fencepost_model::{MAX_PAYLOAD, Message};
use fencepost_testkit::{Cluster, eventually};
use futures::StreamExt;
use serde_json::json;

use super::{Broker, QUEUE, Requests, STREAM, Subscription, Troubled, call};

pub struct Real {
    /// The last one is in use.
    connections: Vec<Client>,
    subscribers: Vec<Subscriber>,
    cluster: Cluster,
    began: Instant,
}

impl Real {
    pub async fn start(replicas: usize) -> Self {
        let config = format!("max_payload: {MAX_PAYLOAD}");
        let cluster = match replicas {
            1 => Cluster::single_with(&config).await,
            _ => Cluster::three_with(&config).await,
        };
        let (connections, subscribers) = Default::default();
        let mut real = Self { connections, subscribers, cluster, began: Instant::now() };
        real.connect_to(0).await;
        real
    }

    async fn connect_to(&mut self, node: usize) {
        let url = self.cluster.url(node);
        let client =
            eventually("a connection", || async { async_nats::connect(url).await.ok() }).await;
        self.connections.push(client);
    }

    fn client(&self) -> &Client {
        self.connections.last().unwrap()
    }
}

fn convert(message: async_nats::Message) -> Message {
    let fields = message.headers.iter().flat_map(HeaderMap::iter);
    let headers = fields
        .flat_map(|(name, values)| values.iter().map(move |it| (name.to_string(), it.to_string())));
    let description: &str = message.description.unwrap_or_default().leak();
    Message {
        subject: message.subject.to_string(),
        reply: message.reply.map(|reply| reply.to_string()),
        status: message.status.map(|code| (code.as_u16(), description)),
        headers: headers.collect(),
        payload: message.payload,
    }
}

impl Broker for Real {
    fn replicas(&self) -> usize {
        self.cluster.size()
    }

    async fn try_publish(&mut self, message: Message) -> bool {
        let Message { subject, reply, headers: fields, payload, .. } = message;
        let (client, mut headers) = (self.client(), HeaderMap::new());
        for (name, value) in fields {
            headers.append(name, value);
        }
        let sent = match reply {
            Some(reply) => {
                client.publish_with_reply_and_headers(subject, reply, headers, payload).await
            }
            None => client.publish_with_headers(subject, headers, payload).await,
        };
        sent.inspect_err(|error| assert_eq!(error.kind(), PublishErrorKind::MaxPayloadExceeded))
            .is_ok()
    }

    async fn subscribe(&mut self, filter: &str, group: Option<&str>) -> Subscription {
        let subscriber = match group {
            Some(group) => self.client().queue_subscribe(filter.to_owned(), group.to_owned()).await,
            None => self.client().subscribe(filter.to_owned()).await,
        };
        self.subscribers.push(subscriber.unwrap());
        Subscription(self.subscribers.len() - 1)
    }

    async fn unsubscribe(&mut self, Subscription(id): Subscription) {
        self.subscribers[id].unsubscribe().await.unwrap();
    }

    async fn next_within(&mut self, from: Subscription, limit: Duration) -> Option<Message> {
        let next = tokio::time::timeout(limit, self.subscribers[from.0].next()).await;
        next.ok().flatten().map(convert)
    }

    async fn connect_anew(&mut self) {
        self.connect_to(0).await;
    }

    async fn pass(&mut self, span: Duration) {
        tokio::time::sleep(span).await;
    }

    fn elapsed(&self) -> Duration {
        self.began.elapsed()
    }
}

impl Troubled for Real {
    async fn race(&mut self, rival: Message, write: Message) {
        self.publish(rival).await;
        self.publish(write).await;
    }

    async fn change_bucket_leader(&mut self) {
        self.cluster.step_down(STREAM).await;
    }

    async fn change_queue_leader(&mut self) {
        let answer =
            self.api(&format!("CONSUMER.LEADER.STEPDOWN.{STREAM}.{QUEUE}"), json!({})).await;
        assert_eq!(answer["success"], true, "{answer}");
    }

    async fn lose_quorum(&mut self) {
        let leader = self.cluster.stream_leader(STREAM).await;
        self.connect_to(leader).await;
        for node in (0..self.cluster.size()).filter(|node| *node != leader) {
            self.cluster.kill(node).await;
        }
        // Left alone, it would take ten seconds to notice.
        self.try_request(call(&format!("STREAM.LEADER.STEPDOWN.{STREAM}"), json!({}))).await;
    }

    async fn crash(&mut self) {
        self.cluster.kill(0).await;
        // Whether the kill came before the flush is chance, so this makes sure of it.
        let state = format!("jetstream/$G/streams/{STREAM}/obs/{QUEUE}/o.dat");
        if let Err(error) = std::fs::remove_file(self.cluster.data_dir(0).join(state)) {
            assert_eq!(error.kind(), ErrorKind::NotFound);
        }
        self.cluster.restart(0).await;
        self.connect_to(0).await;
    }
}
