//! A worker and a submitter. Start `fencepost dev`, then `cargo run --example hello`.

use fencepost_client::{Client, Result};

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let _worker = client.worker("math.double").start(async |n: u64, _| Ok(n * 2)).await?;
    let answer: u64 = client.submit("math.double", 21).result().await?;
    println!("{answer}");
    Ok(())
}
