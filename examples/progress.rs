//! Typed payloads, a key made of one field, and following a task's progress by its id.
//!
//! Start `fencepost dev`, then `cargo run --example progress`.

use std::time::Duration;

use fencepost_client::{Attempt, Client, Failure, Result};
use futures::TryStreamExt;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
struct Request {
    pages: Vec<String>,
    asked_by: String,
}

async fn count_words(request: Request, attempt: Attempt) -> Result<usize, Failure> {
    let mut words = 0;
    for (index, page) in request.pages.iter().enumerate() {
        attempt.progress(format!("page {} of {}", index + 1, request.pages.len()))?;
        tokio::time::sleep(Duration::from_millis(300)).await;
        words += page.split_whitespace().count();
    }
    Ok(words)
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let worker = client.worker("text.count").start(count_words).await?;

    // Only the pages make the key, so the second agent joins the first one's task.
    let pages = vec!["good fences".to_owned(), "make good neighbours".to_owned()];
    let ask = |agent: &str| {
        let request = Request { pages: pages.clone(), asked_by: agent.to_owned() };
        client.submit("text.count", request).key_field("/pages")
    };
    let (first, second) = (ask("planner").await?, ask("reviewer").await?);
    assert!(second.is_duplicate() && second.id() == first.id());

    // The id is all that another process needs.
    let task = client.task(first.id().as_str())?;
    let mut updates = task.follow();
    while let Some(update) = updates.try_next().await? {
        let progress = update.progress.map(|report| report.decode::<String>()).transpose()?;
        println!("{:<9} {}", update.state, progress.unwrap_or_default());
    }
    println!("{} words", task.result::<usize>().await?);
    worker.shutdown().await;
    Ok(())
}
