//! An order whose handler fails twice. The card is charged once, the email that may have gone out
//! waits for someone's word, and the last attempt resumes from a checkpoint.
//!
//! Start `fencepost dev`, then `cargo run --example steps`.

use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_client::checkpoint::Checkpoint;
use fencepost_client::step::Settlement;
use fencepost_client::{Attempt, Client, Failure, IntoPayload, Result};

static CHARGES: AtomicU32 = AtomicU32::new(0);
static EMAILS: AtomicU32 = AtomicU32::new(0);

async fn order(cents: u32, attempt: Attempt) -> Result<String, Failure> {
    let charge = attempt.step("charge").input(cents).run(async |effect| {
        CHARGES.fetch_add(1, Ordering::Relaxed);
        Ok(format!("receipt {}", effect.idempotency_key()))
    });
    let receipt = charge.await?;

    let Some(saved) = attempt.checkpoint().await? else {
        let packed = Checkpoint::new("packed").output("parcels", 2)?.next_action("send the email");
        attempt.save_checkpoint(&packed).await?;
        return Err(Failure::retry("the label printer jammed"));
    };

    let email = attempt.step("email").unsafe_to_repeat().run(async |_| {
        EMAILS.fetch_add(1, Ordering::Relaxed);
        Err(Failure::retry("the mail server timed out"))
    });
    let message: String = email.await?;
    Ok(format!("{receipt}, {} parcels, {message}", saved.value::<u32>("parcels")?))
}

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let worker = client.worker("shop.order").start(order).await?;
    // A scope of its own lets each run of this program start afresh.
    let task = client.submit("shop.order", 1999).scope(std::process::id().to_string()).await?;
    println!("{}", task.wait().await?.error.unwrap_or_default());

    // The mail server's log shows that the email did go out.
    task.settle_step("email", Settlement::Done("message 81".into_payload()?)).await?;
    println!("{}", task.result::<String>().await?);
    println!("{CHARGES:?} charge, {EMAILS:?} email");
    worker.shutdown().await;
    Ok(())
}
