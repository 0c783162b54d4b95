//! Two groups each handle an event, and the publisher sees which have.
//!
//! Start `fencepost dev`, then `cargo run --example topics`.

use std::time::Duration;

use fencepost_client::{Attempt, Client, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let mailer = client.group("order.>", "mailer").subscriber();
    let mailer = mailer.start(async |order: u32, attempt: Attempt| {
        println!("mailing about {} {order}", attempt.subject());
        Ok(())
    });
    let mailer = mailer.await?;
    // The ledger is offline, but its group exists, so publishers see that it is behind.
    let ledger = client.group("order.paid", "ledger");
    ledger.clone().create().await?;

    let event = client.publish("order.paid", std::process::id()).await?;
    event.groups(["mailer"]).wait_up_to(Duration::from_secs(30)).await?;
    for receipt in event.status().await?.groups {
        println!("{}: {}", receipt.group, receipt.state);
    }

    let ledger = ledger.subscriber().start(async |_order: u32, _| Ok(())).await?;
    let status = event.wait_up_to(Duration::from_secs(30)).await?;
    println!("acknowledged by all {}: {}", status.groups.len(), status.acknowledged);
    tokio::join!(mailer.shutdown(), ledger.shutdown());
    Ok(())
}
