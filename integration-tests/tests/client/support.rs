//! What the tests share.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_nats::jetstream::{self, kv, stream};
use fencepost_client::{
    Attempt, Client, Error, ErrorKind, NamespaceOptions, Payload, State, StopReason, Task,
    TaskHandle, Worker,
};
use fencepost_testkit::{Cluster, DEADLINE, Proxy, eventually, partitions};
use futures::TryStreamExt;

pub const WORK: &str = "KV_fp_default_work0";
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn work(partition: u32) -> String {
    format!("KV_fp_default_work{partition}")
}

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// The default options, with as many partitions as the suite is run with.
pub fn options() -> NamespaceOptions {
    NamespaceOptions::new().partitions(partitions())
}

/// Brokers with the namespace `default`, and a client of it.
pub struct Site {
    pub cluster: Cluster,
    pub client: Client,
}

impl Site {
    pub async fn single() -> Self {
        Self::on(Cluster::single().await, options()).await
    }

    /// For a test that looks into [`WORK`], or relies on the order of tasks.
    pub async fn unpartitioned() -> Self {
        Self::on(Cluster::single().await, NamespaceOptions::new()).await
    }

    pub async fn three() -> Self {
        Self::on(Cluster::three().await, options().replicas(3)).await
    }

    pub async fn on(cluster: Cluster, options: NamespaceOptions) -> Self {
        let client =
            Client::builder().servers(cluster.urls().join(",")).init(options).await.unwrap();
        Self { cluster, client }
    }

    pub fn urls(&self) -> String {
        self.cluster.urls().join(",")
    }

    /// Another client, with a connection of its own.
    pub async fn connect(&self) -> Client {
        Client::connect(self.urls()).await.unwrap()
    }

    /// Another client, behind a link that the test controls.
    pub async fn connect_through_proxy(&self) -> (Client, Proxy) {
        let proxy = Proxy::start(self.cluster.url(0)).await;
        (Client::connect(proxy.url()).await.unwrap(), proxy)
    }

    pub async fn jetstream(&self) -> jetstream::Context {
        jetstream::new(async_nats::connect(self.cluster.urls()).await.unwrap())
    }

    /// The first work bucket, as any NATS user sees it.
    pub async fn bucket(&self) -> kv::Store {
        self.jetstream().await.get_key_value("fp_default_work0").await.unwrap()
    }

    pub async fn stream(&self, name: &str) -> stream::Stream {
        self.jetstream().await.get_stream(name).await.unwrap()
    }

    /// Those of every partition.
    pub async fn queues(&self) -> Vec<jetstream::consumer::Info> {
        let mut all = self.consumers().await;
        all.retain(|queue| queue.name.starts_with("work_"));
        all
    }

    pub async fn consumers(&self) -> Vec<jetstream::consumer::Info> {
        let mut all = Vec::new();
        for partition in 0..self.client.namespace().partitions {
            all.extend(self.consumers_of(&work(partition)).await);
        }
        all
    }

    async fn consumers_of(&self, stream: &str) -> Vec<jetstream::consumer::Info> {
        // The brokers don't answer while a queue is electing its leader.
        eventually("the list of queues", || async {
            let list = async {
                self.jetstream()
                    .await
                    .get_stream(stream)
                    .await
                    .ok()?
                    .consumers()
                    .try_collect()
                    .await
                    .ok()
            };
            tokio::time::timeout(ms(1000), list).await.ok()?
        })
        .await
    }

    /// Waits until every delivery has been acked, after which no handler can start.
    pub async fn drained(&self) {
        eventually("the queues to be empty", || async {
            let queues = self.queues().await;
            !queues.is_empty()
                && queues.iter().all(|queue| queue.num_pending == 0 && queue.num_ack_pending == 0)
        })
        .await;
    }
}

/// The attempts that handlers have begun.
#[derive(Clone, Default)]
pub struct Starts(Arc<Mutex<Vec<Attempt>>>);

impl Starts {
    pub fn note(&self, attempt: &Attempt) {
        self.0.lock().unwrap().push(attempt.clone());
    }

    pub fn all(&self) -> Vec<Attempt> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self) -> usize {
        self.0.lock().unwrap().len()
    }

    pub async fn reach(&self, count: usize) {
        eventually("attempts to start", || async { self.count() >= count }).await;
    }
}

/// A worker that returns each payload as its result.
pub async fn echo(client: &Client, subject: &str) -> (Worker, Starts) {
    let starts = Starts::default();
    let seen = starts.clone();
    let worker = client.worker(subject).concurrency(16).start(move |payload: Payload, attempt| {
        seen.note(&attempt);
        async { Ok(payload) }
    });
    (worker.await.unwrap(), starts)
}

pub async fn ended(task: &TaskHandle) -> Task {
    task.wait_timeout(DEADLINE).await.unwrap()
}

pub async fn stop_reason(attempt: &Attempt) -> StopReason {
    tokio::time::timeout(DEADLINE, attempt.cancelled()).await.expect("a stop signal")
}

pub async fn reaches(task: &TaskHandle, state: State) -> Task {
    eventually(state.as_str(), || async {
        Some(task.status().await.unwrap()).filter(|task| task.state == state)
    })
    .await
}

pub fn result<T: serde::de::DeserializeOwned>(task: &Task) -> T {
    task.result.as_ref().unwrap_or_else(|| panic!("no result: {task:#?}")).decode().unwrap()
}

#[track_caller]
pub fn refused<T: std::fmt::Debug>(outcome: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}
