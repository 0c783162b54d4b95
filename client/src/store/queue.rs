//! The queue: a durable pull consumer over a work bucket's task keys.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use async_nats::Subject;
use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::{BoxStream, StreamExt};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::Store;
use super::api::CONSUMER_EXISTS;
use super::bucket::Bucket;
use super::delivery::Pulled;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::layout::{queue_name, task_prefix};
use crate::protocol::subject::Pattern;

/// When a delivery that nobody has answered comes back. It is short because workers with any
/// lease share the queue; an attempt that runs longer parks its delivery for its lease.
const ACK_WAIT: Duration = Duration::from_secs(1);
/// The most pulls that may be open at once. It can't be changed on an existing consumer.
const OPEN_PULLS_MAX: u32 = 131_072;
const CHECK_LASTS: Duration = Duration::from_secs(30);

pub struct Queue {
    pub bucket: Arc<Bucket>,
    name: String,
    filter: String,
    /// The revision after which a new consumer starts, if not at the first.
    after: Option<u64>,
    pull_subject: Subject,
    inbox: String,
    pulls: AtomicU64,
}

/// The settings that every queue must have.
pub(super) fn fixed_settings() -> [(&'static str, Value); 6] {
    [
        ("ack_policy", json!("explicit")),
        ("ack_wait", json!(ACK_WAIT.as_nanos() as u64)),
        ("max_deliver", json!(-1)),
        ("max_ack_pending", json!(-1)),
        ("backoff", Value::Null),
        ("headers_only", Value::Null),
    ]
}

/// A queue, and what its pulls bring.
pub type Opened = (Queue, BoxStream<'static, Pulled>);

impl Store {
    /// Opens the pattern's queue in every partition. With `trusting`, queues that this client has
    /// checked lately are taken to be there still: a pull on one that isn't comes back broken.
    pub async fn open_queues(&self, pattern: &Pattern, trusting: bool) -> Result<Vec<Opened>> {
        let name = queue_name(pattern);
        let lately = |at: &Instant| at.elapsed() < CHECK_LASTS;
        let queues = self.listen_to_queues(pattern).await?;
        if !(trusting && self.checked_queues.get(&name).is_some_and(|at| lately(&at))) {
            try_join_all(queues.iter().map(|(queue, _)| queue.ensure())).await?;
            self.checked_queues.retain(|_, at| lately(at));
            self.checked_queues.insert(name, Instant::now());
        }
        Ok(queues)
    }

    /// Like [`open_queues`](Self::open_queues), with no check.
    pub async fn listen_to_queues(&self, pattern: &Pattern) -> Result<Vec<Opened>> {
        let name = queue_name(pattern);
        let keys = format!("{}{}", task_prefix(pattern.as_str()), pattern.ids());
        let opening =
            self.partitions.iter().map(|bucket| Queue::listen(bucket, name.clone(), &keys, None));
        try_join_all(opening).await
    }
}

impl Queue {
    pub(super) async fn on_keys(
        bucket: &Arc<Bucket>,
        name: String,
        keys: &str,
        after: Option<u64>,
    ) -> Result<Opened> {
        let opened = Self::listen(bucket, name, keys, after).await?;
        opened.0.ensure().await?;
        Ok(opened)
    }

    pub(super) async fn listen(
        bucket: &Arc<Bucket>,
        name: String,
        keys: &str,
        after: Option<u64>,
    ) -> Result<Opened> {
        let api = &bucket.api;
        let queue = Self {
            bucket: bucket.clone(),
            filter: format!("{}{keys}", bucket.key_prefix),
            after,
            pull_subject: api.subject(&format!("CONSUMER.MSG.NEXT.{}.{name}", bucket.stream)),
            inbox: api.link.nats.new_inbox(),
            pulls: AtomicU64::new(0),
            name,
        };
        let messages = api.link.subscribe(format!("{}.*", queue.inbox)).await?;
        let bucket = bucket.clone();
        Ok((queue, messages.map(move |message| Pulled::new(&bucket, message)).boxed()))
    }

    /// Creates the consumer unless it exists. A new one delivers every retained task again.
    pub async fn ensure(&self) -> Result<()> {
        let (api, stream, name) = (&self.bucket.api, &self.bucket.stream, &self.name);
        if let Some(denied) = api.link.denied(&self.pull_subject) {
            return Err(denied);
        }
        let required = [
            ("filter_subject", json!(self.filter)),
            ("deliver_policy", json!(self.after.map_or("all", |_| "by_start_sequence"))),
            ("opt_start_seq", json!(self.after.map(|after| after.saturating_add(1)))),
        ];
        let required = [&required[..], &fixed_settings()].concat();
        let own = [("durable_name", json!(name)), ("max_waiting", json!(OPEN_PULLS_MAX))];
        let config: Value = required.iter().cloned().chain(own).collect();
        let body = json!({ "stream_name": stream, "config": config, "action": "create" });
        let mut said =
            api.call::<Value>(&format!("CONSUMER.CREATE.{stream}.{name}"), &body).await?;
        if said.as_ref().is_err_and(|refusal| refusal.err_code == CONSUMER_EXISTS) {
            said = api.call(&format!("CONSUMER.INFO.{stream}.{name}"), &json!({})).await?;
        }
        let info = said.map_err(|refusal| refusal.into_error(&format!("open the queue {name}")))?;
        let actual = &info["config"];
        let Some((setting, wanted)) =
            required.iter().find(|(setting, wanted)| actual[setting] != *wanted)
        else {
            return Ok(());
        };
        let message = format!(
            "the queue {name} has a wrong setting: {setting} is {} but must be {wanted}; delete it \
             with `nats consumer rm {stream} {name}`, which loses no task",
            actual[setting]
        );
        Err(Error::new(ErrorKind::WrongSettings, message))
    }

    /// Acks the undeliverable records among the last `span` revisions that the queue has reached.
    pub async fn skip_undeliverable(&self, span: u64) -> Result<()> {
        let (bucket, stream, name) = (&self.bucket, &self.bucket.stream, &self.name);
        let info =
            bucket.api.call::<Value>(&format!("CONSUMER.INFO.{stream}.{name}"), &json!({})).await?;
        let info =
            info.map_err(|refusal| refusal.into_error(&format!("describe the queue {name}")))?;
        let [floor, reached] =
            ["ack_floor", "delivered"].map(|mark| info[mark]["stream_seq"].as_u64().unwrap_or(0));
        let (keys, mut after) =
            (&self.filter[bucket.key_prefix.len()..], floor.max(reached.saturating_sub(span)));
        loop {
            let (entry, deliverable) = bucket.next_after(keys, after).await?;
            if !(1..=reached).contains(&entry.revision) {
                return Ok(());
            }
            after = entry.revision;
            if !deliverable {
                tracing::warn!(
                    "skipping revision {after} of {stream}, a foreign record with malformed headers"
                );
                // The broker finds a delivery by its revision alone.
                let ack = format!("$JS.ACK.{stream}.{name}.1.{after}.1.0.0");
                bucket.api.link.tell(ack.into(), None, Bytes::new()).await;
            }
        }
    }

    /// With an `expires` of zero, it takes only what is there.
    pub async fn pull(&self, mut count: usize, expires: Duration) {
        let api = &self.bucket.api;
        while count > 0 {
            let batch = api.batch(count);
            count -= batch;
            let request = match expires.as_nanos() {
                0 => format!(r#"{{"batch":{batch},"no_wait":true}}"#),
                expires => format!(r#"{{"batch":{batch},"expires":{expires}}}"#),
            };
            // A cluster tells pulls apart by their reply subjects, and can end several that share
            // one with a single word.
            let step = self.bucket.replicated.load(Ordering::Relaxed).into();
            let reply = format!("{}.{}", self.inbox, self.pulls.fetch_add(step, Ordering::Relaxed));
            api.link.tell(self.pull_subject.clone(), Some(reply.into()), request.into()).await;
        }
    }
}
