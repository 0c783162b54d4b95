//! Three agents write to a shared log and meet at a barrier; then one reads what all have found.

use std::time::Duration;

use fencepost_client::{Client, Result};
use futures::TryStreamExt;
use futures::future::try_join_all;

const AGENTS: [&str; 3] = ["prices", "reviews", "stock"];

#[tokio::main]
async fn main() -> Result<()> {
    let client = Client::from_env().await?;
    let notes = client.shared_log("research/notes");
    let start = notes.head().await?;
    // A barrier serves once, so each round has a name of its own.
    let round = client.barrier(format!("research/after-{start}"));
    let round = round.party_names(AGENTS).deadline(Duration::from_secs(60));

    try_join_all(AGENTS.map(async |agent| {
        let version = notes.clone().author(agent).append(format!("{agent} checked")).await?;
        round.arrive_with(agent, version).await
    }))
    .await?;

    let outcome = round.wait().await?;
    let mut entries = notes.entries(start + 1..=notes.head().await?);
    while let Some(entry) = entries.try_next().await? {
        println!("{} {}: {}", entry.version, entry.author, entry.value.decode::<String>()?);
    }
    println!("{} with {} arrivals", outcome.state, outcome.arrivals.len());
    Ok(())
}
