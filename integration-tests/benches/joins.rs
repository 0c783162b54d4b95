//! What a join of ten times as many children costs, in pairs on fresh brokers.
//!
//! `cargo bench -p fencepost-testkit --bench joins [-- CHILDREN [PAIRS]]`

use std::time::Instant;

use fencepost_client::run::Child;
use fencepost_client::{Attempt, Client, Failure, NamespaceOptions};
use fencepost_testkit::Cluster;

const TARGET: f64 = 12.0;

/// A task with a count spawns that many on its own subject. They have none, and do nothing.
async fn handle(count: Option<usize>, attempt: Attempt) -> Result<usize, Failure> {
    let Some(count) = count else { return Ok(1) };
    let children = (0..count).map(|_| Child::new("bench", None::<usize>));
    Ok(attempt.spawn("all", children).await?.all::<usize>().await?.into_iter().sum())
}

/// The seconds from the parent's submission to its result.
async fn join(children: usize, slots: usize) -> f64 {
    let cluster = Cluster::single().await;
    let client = Client::builder().servers(cluster.url(0)).init(NamespaceOptions::new());
    let client = client.await.unwrap();
    let worker = client.worker("bench").concurrency(slots).start(handle).await.unwrap();
    let start = Instant::now();
    assert_eq!(client.submit("bench", children).result::<usize>().await.unwrap(), children);
    let seconds = start.elapsed().as_secs_f64();
    worker.shutdown().await;
    seconds
}

#[tokio::main]
async fn main() {
    let mut numbers = std::env::args().filter_map(|word| word.parse().ok());
    let (few, pairs) = (numbers.next().unwrap_or(1000), numbers.next().unwrap_or(5).max(1));
    for slots in [1, 256] {
        let mut runs = Vec::new();
        for _ in 0..pairs {
            let (small, large) = (join(few, slots).await, join(few * 10, slots).await);
            runs.push([small, large, large / small]);
        }
        let [small, large, ratio] = [0, 1, 2].map(|column| {
            runs.sort_by(|a, b| a[column].total_cmp(&b[column]));
            runs[pairs / 2][column]
        });
        let verdict = if ratio <= TARGET { "met" } else { "MISSED" };
        println!(
            "{slots:>3} slots, medians of {pairs} pairs: {few} children {small:.3} s, {few}0 \
             children {large:.3} s, ratio {ratio:.1} (target: at most {TARGET}, {verdict})"
        );
    }
}
