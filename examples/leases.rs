//! A holder that is stuck loses its lease, and its late write is refused.
//!
//! Start `fencepost dev`, then `cargo run --example leases`.

use std::time::Duration;

use fencepost_client::{Client, ErrorKind, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let (report, wait) = (client.lease("reports/2026 Q4.md"), Duration::from_secs(30));

    let a = report.clone().holder("a").longest_hold(Duration::from_secs(2)).acquire(wait).await?;
    println!("a holds fence {}", a.fence());
    if let Err(held) = report.try_acquire().await {
        println!("{held}");
    }

    // A never lets go, so B gets its turn when A's longest hold ends.
    let b = report.clone().holder("b").acquire(wait).await?;
    println!("b holds fence {}; a lost it: {}", b.fence(), a.lost().await);
    b.put("text", "written by b").await?;
    b.release().await?;

    let late = a.put("text", "written by a").await;
    assert_eq!(late.map_err(|error| error.kind()), Err(ErrorKind::Stale));
    let text: Option<String> = report.value("text").await?;
    println!("the report says: {}", text.unwrap_or_default());
    Ok(())
}
