//! The fault suite: agents in Rust and Python work while brokers, sidecars and agents are killed,
//! paused, cut off, starved of disk and lied to about the time. Each agent records its history, and
//! the histories and the store are then checked against the promises.
//!
//! [`settings`] has the variables that select a long run, a seed, or local processes.

mod agent;
mod brokers;
mod check;
mod history;
mod http;
mod memory;
mod nemesis;
mod report;
mod run;
mod settings;
mod stage;
mod store;
mod wait;

use std::panic::{AssertUnwindSafe, resume_unwind};

use futures::FutureExt;
use tempfile::TempDir;

use run::Run;
use settings::Settings;
use stage::{Containers, Kit, Local, Stage};

/// The Rust agents are this test again, in processes of their own.
const THIS_TEST: &str = "the_promises_hold_under_faults";

#[tokio::test]
async fn the_promises_hold_under_faults() {
    if let Some(orders) = agent::Orders::from_env() {
        return agent::play(orders).await;
    }
    let settings = Settings::from_env();
    let mut folder = TempDir::with_prefix_in("faults-", env!("CARGO_TARGET_TMPDIR")).unwrap();
    folder.disable_cleanup(true);
    report::say(format!("\nfaults: seed {}, files in {}", settings.seed, folder.path().display()));

    let kit = Kit::gather(folder.path(), &settings);
    if kit.in_containers {
        perform(Containers::set_up(&kit).await, &kit, &settings).await;
    } else {
        perform(Local::set_up(&kit).await, &kit, &settings).await;
    }
    folder.disable_cleanup(settings.keep);
}

async fn perform(mut stage: impl Stage, kit: &Kit, settings: &Settings) {
    let run = async { Run::start(&mut stage, kit).await.perform(settings).await };
    let outcome = AssertUnwindSafe(run).catch_unwind().await;
    stage.clear().await;
    let record = outcome.unwrap_or_else(|panic| resume_unwind(panic));

    let violations = check::all(&record);
    report::print(&record, settings, &violations);
    let (count, seed) = (violations.len(), settings.seed);
    assert!(violations.is_empty(), "{count} violations with the seed {seed}");
}
