//! `fencepost demo`: five failures, with real processes and real signals.

mod actor;
mod bare;
mod dead_worker;
mod dispatched_twice;
mod durable;
mod frozen_worker;
mod looping;
mod orphan;
mod part;
mod report;
mod stage;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fencepost::local::Options;
use fencepost_client::{Client, NamespaceOptions};

pub use self::part::{Part, act};
use self::report::Report;
use self::stage::Stage;
use super::Global;
use super::signals::Signals;

/// The hidden subcommand that the demo's child processes run.
pub const ACTOR_COMMAND: &str = "demo-actor";

/// The ack wait, the duplicate window and the lease, all cut short alike.
const TIMER: Duration = Duration::from_secs(1);
/// How long a bare queue gets to end a scene with two agents.
const WATCHED: Duration = TIMER.saturating_mul(2);
/// How long anything in the demo may take. Only a broken run waits this long.
const PATIENCE: Duration = Duration::from_secs(60);

pub async fn run(global: &Global) -> Result<ExitCode> {
    let mut signals = Signals::stop_or_hangup()?;
    signals.interrupt(perform(global.json)).await.context("the demo was interrupted")??;
    Ok(ExitCode::SUCCESS)
}

/// Dropping the future ends every process that it started, and removes the broker's data.
async fn perform(json: bool) -> Result<()> {
    let broker = Options::new().start().await?;
    let client = Client::builder().servers(broker.url()).init(NamespaceOptions::new()).await?;
    let stage = Stage::new(broker.url(), client).await?;
    let mut report = Report::open(json)?;
    dispatched_twice::play(&stage, &mut report).await?;
    dead_worker::play(&stage, &mut report).await?;
    frozen_worker::play(&stage, &mut report).await?;
    looping::play(&stage, &mut report).await?;
    orphan::play(&stage, &mut report).await?;
    if !report.close()? {
        bail!("Fencepost's counts break its promise; please report this, with the output above");
    }
    Ok(())
}

async fn patiently<T>(what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    let done = tokio::time::timeout(PATIENCE, work).await;
    done.ok().with_context(|| format!("waited {PATIENCE:?} in vain for {what}"))?
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> Result<bool>) -> Result<()> {
    patiently(what, async {
        while !holds().await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    })
    .await
}
