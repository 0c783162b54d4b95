//! A batch in which some tasks fail. They keep their payloads and reasons, and are retried once
//! the worker is fixed.
//!
//! Start `fencepost dev`, then `cargo run --example dead_letters`.

use std::time::Duration;

use fencepost_client::{Client, Result, State};
use futures::{TryStreamExt, stream};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let strict = client.worker("price.parse").concurrency(4);
    let strict = strict.start(async |text: String, _| Ok(text.parse::<u32>()?)).await?;

    // A scope of its own lets each run of this program start afresh.
    let (run, pause) = (std::process::id().to_string(), Duration::from_millis(50));
    let batch = ["12", "$30", "7", "$1"].map(|price| {
        client.submit("price.parse", price).scope(&run).attempts(2).backoff(pause, pause)
    });
    let tasks: Vec<_> = client.submit_all(stream::iter(batch)).try_collect().await?;
    for task in &tasks {
        task.wait().await?;
    }
    strict.shutdown().await;

    for subject in client.status().await?.subjects {
        println!("{}: {} succeeded, {} failed", subject.subject, subject.succeeded, subject.failed);
    }

    let mut failed = client.tasks().subject("price.parse").state(State::Failed).stream();
    while let Some(task) = failed.try_next().await? {
        for attempt in &task.history {
            println!("{} attempt {}: {}", task.id, attempt.attempt, attempt.reason);
        }
        let task = client.task(&task.id)?;
        task.retry().await?;
        println!("{}", task.explain().await?.now);
    }

    let lenient = async |text: String, _| Ok(text.trim_start_matches('$').parse::<u32>()?);
    let lenient = client.worker("price.parse").start(lenient).await?;
    let mut total = 0;
    for task in &tasks {
        total += task.result::<u32>().await?;
    }
    println!("total {total}");
    lenient.shutdown().await;
    Ok(())
}
