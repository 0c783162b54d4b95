//! Submit-to-result throughput where signatures are required, beside that with none, in pairs on
//! fresh brokers. The submitter and the worker are two agents, and each verifies the other.
//!
//! `cargo bench -p fencepost-testkit --bench signatures [-- TASKS [PAIRS]]`

use fencepost_client::trust::Identity;
use fencepost_client::{Client, NamespaceOptions};
use fencepost_testkit::Cluster;
use fencepost_testkit::load::{IN_FLIGHT, PAYLOAD_BYTES, between, rust_client};

const TARGET: f64 = 0.5;

async fn signed(url: &str, tasks: usize) -> f64 {
    let connect = |identity| Client::builder().servers(url).identity(identity);
    let options = NamespaceOptions::new().require_signatures();
    let admin = connect(Identity::generate()).init(options).await.unwrap();
    let (planner, writer) = (Identity::generate(), Identity::generate());
    admin.agent("planner").register(planner.public_key(), None).await.unwrap();
    admin.agent("writer").register(writer.public_key(), None).await.unwrap();
    admin.policy(">").submit(["planner"]).serve(["writer"]).set().await.unwrap();
    let (planner, writer) = (connect(planner).connect().await, connect(writer).connect().await);
    between(planner.unwrap(), writer.unwrap(), tasks).await
}

#[tokio::main]
async fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (tasks, pairs) = (numbers.next().unwrap_or(50_000), numbers.next().unwrap_or(9));
    println!(
        "{tasks} no-op tasks of {PAYLOAD_BYTES} bytes, {IN_FLIGHT} in flight, one node, default sync"
    );
    let mut ratios = Vec::new();
    for pair in 1..=pairs {
        let unsigned = rust_client(Cluster::single().await.url(0), tasks).await;
        let signed = signed(Cluster::single().await.url(0), tasks).await;
        println!(
            "pair {pair}: unsigned {unsigned:.0}/s, signed {signed:.0}/s, ratio {:.2}",
            signed / unsigned
        );
        ratios.push(signed / unsigned);
    }
    ratios.sort_by(f64::total_cmp);
    println!("median ratio {:.2} (target {TARGET})", ratios[ratios.len() / 2]);
}
