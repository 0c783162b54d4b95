//! Ten tasks for one customer need the same slow answer. Two run at a time, and one call is made.
//!
//! Start `fencepost dev`, then `cargo run --example limits`.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Duration;

use fencepost_client::{Client, Error, Failure, Priority, Result};
use futures::future::try_join_all;

static CALLS: AtomicU32 = AtomicU32::new(0);
static RUNNING: AtomicU32 = AtomicU32::new(0);
static PEAK: AtomicU32 = AtomicU32::new(0);

async fn price(client: Client, run: String, quantity: u32) -> Result<u32, Failure> {
    PEAK.fetch_max(RUNNING.fetch_add(1, SeqCst) + 1, SeqCst);
    let call = client.shared_call(format!("unit price in {run}"), Duration::from_secs(60));
    let unit = call.run(async || {
        // However many processes do this, the service gets five calls a second at most.
        client
            .rate_limit("price service", 5, Duration::from_secs(1))
            .acquire(Duration::from_secs(5))
            .await?;
        CALLS.fetch_add(1, SeqCst);
        tokio::time::sleep(Duration::from_secs(1)).await;
        Ok::<u32, Error>(3)
    });
    let unit = unit.await;
    RUNNING.fetch_sub(1, SeqCst);
    Ok(unit?.value * quantity)
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let run = format!("run {}", std::process::id());
    let (for_handler, its_run) = (client.clone(), run.clone());
    let worker = client.worker("order.price").concurrency(10).semaphore("database", 8);
    let worker = worker.start(move |n, _| price(for_handler.clone(), its_run.clone(), n)).await?;

    let order = |n: u32| {
        // Where orders wait for a worker's slot, the large ones go first.
        let priority = if n > 8 { Priority::High } else { Priority::Normal };
        let task = client.submit("order.price", n).scope(&run).priority(priority);
        task.concurrency_key("customer 7", 2)
    };
    let prices = try_join_all((1..=10).map(|n| order(n).result::<u32>())).await?;
    worker.shutdown().await;
    let (calls, peak) = (CALLS.load(SeqCst), PEAK.load(SeqCst));
    println!("{} tasks, {calls} call, at most {peak} at once", prices.len());
    Ok(())
}
