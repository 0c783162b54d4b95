//! A worker's peak memory while it works off backlogs of different sizes. Needs Linux's `/proc`.
//!
//! `cargo bench -p fencepost-testkit --bench backlog`

use std::process::Command;
use std::sync::Arc;

use fencepost_client::{Client, NamespaceOptions, Payload};
use fencepost_testkit::{Cluster, Process};
use futures::{TryStreamExt, stream};
use tokio::sync::Semaphore;

const CONCURRENCY: usize = 256;

/// Runs in a process of its own, so that the figure is the worker's alone.
async fn work(url: &str, tasks: u32) {
    let started = Arc::new(Semaphore::new(0));
    let count = started.clone();
    let worker = Client::connect(url).await.unwrap().worker("bench").concurrency(CONCURRENCY);
    let worker = worker.start(move |_: Payload, _| {
        count.add_permits(1);
        async { Ok(()) }
    });
    let worker = worker.await.unwrap();
    drop(started.acquire_many(tasks).await);
    worker.shutdown().await;
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    println!("{}", status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap().trim());
}

#[tokio::main]
async fn main() {
    if let [_, role, url, tasks] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "work"
    {
        return work(url, tasks.parse().unwrap()).await;
    }
    for tasks in [1_000, 10_000, 100_000] {
        let cluster = Cluster::single().await;
        let client =
            Client::builder().servers(cluster.url(0)).init(NamespaceOptions::new()).await.unwrap();
        let backlog = stream::iter((0..tasks).map(|n| client.submit("bench", format!("{n:0254}"))));
        client.submit_all(backlog).try_for_each(async |_| Ok(())).await.unwrap();
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut worker = Process::spawn(command.args(["work", cluster.url(0), &tasks.to_string()]));
        println!(
            "backlog {tasks:>6}, concurrency {CONCURRENCY}: peak resident memory {}",
            worker.line().await
        );
    }
}
