//! A supervisor has three workers read under one budget, reserves a slot for their report, and asks
//! a person before publishing. It runs twice: when the person says no, the reservation is undone.
//!
//! Start `fencepost dev`, then `cargo run --example research_team`.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use fencepost_client::run::{Child, Question, Undo};
use fencepost_client::{Attempt, Client, Failure, Result, TaskHandle};
use futures::TryStreamExt;

static PUBLISHED: AtomicU32 = AtomicU32::new(0);
static RELEASED: AtomicU32 = AtomicU32::new(0);

/// Each wait parks it. It then runs again from the top, and the named calls replay.
async fn supervise(topic: String, attempt: Attempt) -> Result<String, Failure> {
    let readers = ["papers", "news", "forums"].map(|source| {
        Child::new("research.read", (&topic, source)).deadline(Duration::from_secs(60))
    });
    let report = attempt.spawn("read", readers).await?.all::<String>().await?.join("; ");

    let reserve = attempt.step("reserve").undo(Child::new("research.release", &topic));
    let slot: String = reserve.run(async |_| Ok("the front page".to_owned())).await?;
    if !attempt.approve("publish", &format!("Publish on {slot}?"), &report).await? {
        return Err(Failure::give_up("the editor said no"));
    }
    attempt.step("publish").run(async |_| Ok(PUBLISHED.fetch_add(1, Relaxed))).await?;
    Ok(report)
}

async fn read((topic, source): (String, String), attempt: Attempt) -> Result<String, Failure> {
    attempt.charge("model call", "tokens", 300).await?;
    attempt.step("model call").run(async |_| Ok(format!("{topic} in the {source}"))).await
}

async fn release(undo: Undo<String, String>, _: Attempt) -> Result<(), Failure> {
    println!("releasing {} from {}", undo.result.unwrap_or_default(), undo.input);
    RELEASED.fetch_add(1, Relaxed);
    Ok(())
}

/// What a person would see in `fencepost inbox`.
async fn question_of(client: &Client, task: &TaskHandle) -> Result<Question> {
    loop {
        let inbox: Vec<Question> = client.inbox().try_collect().await?;
        match inbox.into_iter().find(|question| question.run == *task.id()) {
            Some(question) => return Ok(question),
            None => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let supervisor = client.worker("research.supervise").start(supervise).await?;
    let readers = client.worker("research.read").concurrency(3).start(read).await?;
    let releaser = client.worker("research.release").start(release).await?;

    for (topic, allowed) in [("tides", true), ("rumours", false)] {
        // A scope of its own lets each run of this program start afresh.
        let task = client.submit("research.supervise", topic).scope(std::process::id().to_string());
        let task = task.budget("tokens", 1000).await?;
        let question = question_of(&client, &task).await?;
        println!("{} {allowed}", question.prompt);
        client.question(&question.id)?.answer(allowed, "editor").await?;
        let state = task.wait().await?.state;
        println!("{topic}: {state}, {} tokens", task.run().await?.budget["tokens"].spent);
    }

    // Undoing begins once the task has failed.
    while RELEASED.load(Relaxed) == 0 {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    tokio::join!(supervisor.shutdown(), readers.shutdown(), releaser.shutdown());
    println!("{PUBLISHED:?} report published, {RELEASED:?} slot released");
    Ok(())
}
