//! Submit-to-result throughput beside a bare JetStream work queue, in pairs on fresh brokers.
//!
//! `cargo bench -p fencepost-testkit --bench throughput [-- TASKS [PAIRS]]`

use async_nats::jetstream::{self, consumer::pull, stream};
use fencepost_testkit::Cluster;
use fencepost_testkit::load::{IN_FLIGHT, PAYLOAD_BYTES, drive, payload, rust_client};
use futures::StreamExt;

const TARGET: f64 = 0.45;

/// Publish with its ack, pull, confirmed ack, reply: no dedup, no lease and no stored result.
async fn bare(url: &str, tasks: usize) -> f64 {
    let nats = async_nats::connect(url).await.unwrap();
    let config = stream::Config {
        name: "BARE".to_owned(),
        subjects: vec!["bare".to_owned()],
        retention: stream::RetentionPolicy::WorkQueue,
        ..Default::default()
    };
    let stream = jetstream::new(nats.clone()).create_stream(config).await.unwrap();
    let config = pull::Config {
        durable_name: Some("bare".to_owned()),
        max_ack_pending: -1,
        ..Default::default()
    };
    let consumer = stream.create_consumer(config).await.unwrap();
    let messages = consumer.stream().max_messages_per_batch(IN_FLIGHT).messages().await.unwrap();
    let worker = tokio::spawn(messages.for_each_concurrent(IN_FLIGHT, move |message| {
        let nats = nats.clone();
        async move {
            let message = message.unwrap();
            message.double_ack().await.unwrap();
            let reply_to = message.headers.as_ref().unwrap().get("Reply-To").unwrap().to_string();
            nats.publish(reply_to, "null".into()).await.unwrap();
        }
    }));

    // Each lane keeps one subscription for its replies, which is the cheapest way to get them.
    let nats = async_nats::connect(url).await.unwrap();
    let mut lanes = Vec::new();
    for _ in 0..IN_FLIGHT {
        let inbox = nats.new_inbox();
        lanes.push(tokio::sync::Mutex::new((nats.subscribe(inbox.clone()).await.unwrap(), inbox)));
    }
    let shared = std::sync::Arc::new((jetstream::new(nats), lanes));
    let rate = drive(tasks, move |n| {
        let shared = shared.clone();
        async move {
            let (replies, inbox) = &mut *shared.1[n % IN_FLIGHT].lock().await;
            let mut headers = async_nats::HeaderMap::new();
            headers.insert("Reply-To", inbox.as_str());
            let ack =
                shared.0.publish_with_headers("bare", headers, payload(n).into()).await.unwrap();
            ack.await.unwrap();
            replies.next().await.unwrap();
        }
    });
    let rate = rate.await;
    worker.abort();
    rate
}

#[tokio::main]
async fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (tasks, pairs) = (numbers.next().unwrap_or(50_000), numbers.next().unwrap_or(9));
    assert_eq!(payload(tasks).len(), PAYLOAD_BYTES);
    println!(
        "{tasks} no-op tasks of {PAYLOAD_BYTES} bytes, {IN_FLIGHT} in flight, one node, default sync"
    );
    let mut ratios = Vec::new();
    for pair in 1..=pairs {
        let baseline = bare(Cluster::single().await.url(0), tasks).await;
        let ours = rust_client(Cluster::single().await.url(0), tasks).await;
        println!(
            "pair {pair}: bare queue {baseline:.0}/s, Fencepost {ours:.0}/s, ratio {:.2}",
            ours / baseline
        );
        ratios.push(ours / baseline);
    }
    ratios.sort_by(f64::total_cmp);
    println!("median ratio {:.2} (target {TARGET})", ratios[ratios.len() / 2]);
}
