//! `fencepost sidecar`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::signals::Signals;
use super::{Global, output};
use crate::sidecar::{Flags, Settings, Sidecar};

pub async fn run(flags: Flags, global: &Global) -> Result<ExitCode> {
    serve(Settings::load(flags)?, global).await
}

/// Prints the URL, and serves until a signal comes.
pub async fn serve(mut settings: Settings, global: &Global) -> Result<ExitCode> {
    let mut signals = Signals::stop()?;
    let broker = global.connection.or(settings.server.take(), settings.namespace.take());
    let start = Sidecar::start(settings, broker.builder()?);
    let Some(started) = signals.interrupt(start).await else { return Ok(ExitCode::SUCCESS) };
    let mut sidecar = started?;
    if global.json {
        output::print_json(&json!({"url": sidecar.url()}))?;
    } else {
        output::print(sidecar.url())?;
    }
    if let Some(failure) = signals.interrupt(sidecar.failed()).await {
        return Err(failure);
    }
    stop(sidecar, &mut signals).await;
    Ok(ExitCode::SUCCESS)
}

/// Drains, unless another signal comes, and then closes.
pub async fn stop(sidecar: Sidecar, signals: &mut Signals) {
    if sidecar.has_work() {
        output::note("Draining: running tasks may finish. Signal again to stop now.");
    }
    signals.interrupt(sidecar.drain()).await;
    sidecar.close().await;
}
