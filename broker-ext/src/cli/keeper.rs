//! `fencepost keeper`

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::signals::Signals;
use super::{Global, agent, output};

pub async fn run(global: &Global) -> Result<ExitCode> {
    let mut signals = Signals::stop()?;
    if let Some(client) = signals.interrupt(global.connection.connect()).await.transpose()? {
        if let Some(why) = agent::cannot_sign(&client) {
            bail!("this keeper could do nothing: {why}");
        }
        let keeper = client.keeper();
        output::note(format!("ready: keeping the namespace {}", client.namespace().name));
        signals.next().await;
        keeper.stop().await;
        client.flush().await;
    }
    Ok(ExitCode::SUCCESS)
}
