//! What a lease costs, beside a bare KV write on the same broker.
//!
//! `cargo bench -p fencepost-testkit --bench leases`

use std::time::{Duration, Instant};

use async_nats::jetstream::{self, kv};
use fencepost_client::{Client, NamespaceOptions};
use fencepost_testkit::Cluster;
use futures::{FutureExt, StreamExt};

const ROUNDS: usize = 2000;
const WAIT: Duration = Duration::from_secs(10);

fn median(mut samples: Vec<Duration>) -> Duration {
    samples.sort();
    samples[samples.len() / 2]
}

async fn measure(label: &str, cluster: Cluster) {
    let (url, replicas) = (cluster.url(0), cluster.size());
    let options = NamespaceOptions::new().replicas(replicas as u32);
    let a = Client::builder().servers(url).init(options).await.unwrap().lease("bench");
    let b = Client::connect(url).await.unwrap().lease("bench");
    let nats = async_nats::connect(url).await.unwrap();
    let config =
        kv::Config { bucket: "bare".to_owned(), num_replicas: replicas, ..Default::default() };
    let bare = jetstream::new(nats.clone()).create_key_value(config).await.unwrap();
    // Both buckets are led by the node that the clients are on, so neither has an extra hop.
    for stream in ["KV_bare", "KV_fp_default_lasting"] {
        while replicas > 1 && cluster.stream_leader(stream).await != 0 {
            cluster.step_down(stream).await;
        }
    }

    let (mut writes, mut cycles, mut handovers) = (Vec::new(), Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        let start = Instant::now();
        bare.put("key", vec![0; 200].into()).await.unwrap();
        writes.push(start.elapsed());

        let start = Instant::now();
        a.try_acquire().await.unwrap().release().await.unwrap();
        cycles.push(start.elapsed());

        let held = a.try_acquire().await.unwrap();
        let release = async {
            while a.status().await.unwrap().waiting == 0 {}
            let start = Instant::now();
            held.release().await.unwrap();
            start
        };
        let ((next, end), start) =
            tokio::join!(b.acquire(WAIT).map(|lease| (lease, Instant::now())), release);
        handovers.push(end - start);
        next.unwrap().release().await.unwrap();
    }

    // Another subscriber sees each request, which is one round trip.
    let watched = ["$KV.fp_default_lasting.>", "$JS.API.STREAM.*.*.KV_fp_default_lasting"];
    let spies = futures::future::try_join_all(watched.map(|subject| nats.subscribe(subject)))
        .await
        .unwrap();
    bare.put("key", "subscribed".into()).await.unwrap();
    for _ in 0..100 {
        a.try_acquire().await.unwrap().release().await.unwrap();
    }
    bare.put("key", "all seen".into()).await.unwrap();
    let mut seen = futures::stream::select_all(spies);
    let requests =
        std::iter::from_fn(|| tokio::task::unconstrained(seen.next()).now_or_never().flatten())
            .count();

    let [write, cycle, handover] = [writes, cycles, handovers].map(median);
    let ratio = |span: Duration| span.div_duration_f64(write);
    println!("{label}: a bare KV write takes {write:.0?} (medians of {ROUNDS})");
    println!(
        "  acquire and release: {:.2} round trips, {cycle:.0?}, {:.1} writes",
        requests as f64 / 100.0,
        ratio(cycle)
    );
    println!("  hand-over to a waiter: {handover:.0?}, {:.1} writes", ratio(handover));
}

#[tokio::main]
async fn main() {
    measure("one node", Cluster::single().await).await;
    measure("three nodes", Cluster::three().await).await;
}
