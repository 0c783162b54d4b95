//! The baseline: a JetStream work queue. Publish with its ack, pull, confirmed ack, reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Context, Result, anyhow};
use async_nats::jetstream::consumer::pull;
use async_nats::jetstream::{self, stream};
use async_nats::{Client, HeaderMap};
use fencepost_client::ClientBuilder;
use futures::{StreamExt, TryStreamExt};
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use super::TASK_LIMIT;
use super::load::{Figures, Load};

const REPLY_TO: &str = "Reply-To";

pub struct Bare {
    submitter: (Client, jetstream::Context),
    worker: (Client, jetstream::Context),
    stream: String,
    subject: String,
    may_exist: AtomicBool,
}

impl Bare {
    pub fn stream_of(namespace: &str) -> String {
        format!("fp_{namespace}_bare")
    }

    pub async fn connect(
        builder: &ClientBuilder,
        domain: Option<String>,
        namespace: &str,
    ) -> Result<Self> {
        let connect = async || {
            let nats = builder.clone().connect_nats().await?;
            anyhow::Ok(match &domain {
                Some(domain) => (nats.clone(), jetstream::with_domain(nats, domain)),
                None => (nats.clone(), jetstream::new(nats)),
            })
        };
        Ok(Self {
            submitter: connect().await?,
            worker: connect().await?,
            stream: Self::stream_of(namespace),
            subject: format!("fencepost.{namespace}.bare"),
            may_exist: AtomicBool::new(false),
        })
    }

    pub async fn time(&self, load: Load, replicas: u32) -> Result<Figures> {
        let worker = self.serve(load.in_flight as usize, replicas as usize).await?;
        // Each lane keeps one subscription for its replies, which is the cheapest way to get them.
        let (nats, mut lanes) = (&self.submitter.0, Vec::new());
        for _ in 0..load.in_flight {
            let inbox = nats.new_inbox();
            lanes.push(Mutex::new((nats.subscribe(inbox.clone()).await?, inbox)));
        }
        let shared = Arc::new((self.submitter.1.clone(), self.subject.clone(), lanes));
        let one = move |lane: usize, payload: String| {
            let shared = shared.clone();
            async move {
                let (jetstream, subject, lanes) = &*shared;
                let ((replies, inbox), mut headers) =
                    (&mut *lanes[lane].lock().await, HeaderMap::new());
                headers.insert(REPLY_TO, inbox.as_str());
                let ack = jetstream.publish_with_headers(subject.clone(), headers, payload.into());
                ack.await?.await?;
                let reply = timeout(TASK_LIMIT, replies.next()).await.ok().flatten();
                reply.map(drop).context("a reply did not come")
            }
        };
        let timed = async {
            Load { tasks: 8, ..load }.time(one.clone()).await?;
            load.time(one).await
        };
        tokio::select! {
            figures = timed => figures,
            ended = worker => Err(ended?.err().unwrap_or_else(|| anyhow!("its worker has ended"))),
        }
    }

    async fn serve(&self, slots: usize, replicas: usize) -> Result<AbortOnDropHandle<Result<()>>> {
        let (nats, jetstream) = self.worker.clone();
        let config = stream::Config {
            name: self.stream.clone(),
            subjects: vec![self.subject.clone()],
            retention: stream::RetentionPolicy::WorkQueue,
            num_replicas: replicas,
            ..Default::default()
        };
        self.may_exist.store(true, Ordering::Relaxed);
        let stream = jetstream.create_stream(config).await?;
        let durable_name = Some("bare".to_owned());
        let config = pull::Config { durable_name, max_ack_pending: -1, ..Default::default() };
        let queue = stream.create_consumer(config).await?;
        let messages = queue.stream().max_messages_per_batch(slots).messages().await?;
        let work = messages.err_into().try_for_each_concurrent(slots, move |message| {
            let nats = nats.clone();
            async move {
                message.double_ack().await.map_err(|cause| anyhow!(cause))?;
                let reply_to = message.headers.as_ref().and_then(|headers| headers.get(REPLY_TO));
                let reply_to = reply_to.context("a foreign message is in the queue")?.to_string();
                Ok(nats.publish(reply_to, "null".into()).await?)
            }
        });
        Ok(AbortOnDropHandle::new(tokio::spawn(work)))
    }

    pub async fn remove(self) -> Result<()> {
        let name = &self.stream;
        if self.may_exist.into_inner() {
            let removed = self.worker.1.delete_stream(name).await;
            removed.with_context(|| format!("cannot remove the stream {name}"))?;
        }
        Ok(())
    }
}
