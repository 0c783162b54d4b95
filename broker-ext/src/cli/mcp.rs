//! `fencepost mcp`

use std::process::ExitCode;

use anyhow::Result;

use super::Global;
use super::signals::Signals;
use crate::mcp;

/// A longer one would be cut where it is a lease's holder.
const NAME_BYTES_MAX: usize = 64;

#[derive(clap::Args)]
pub struct Args {
    /// The name that others see as a lease's holder and an entry's author [default: mcp-<pid>]
    #[arg(long, value_parser = parse_name)]
    name: Option<String>,
}

fn parse_name(text: &str) -> Result<String, String> {
    match text.len() {
        1..=NAME_BYTES_MAX => Ok(text.to_owned()),
        bytes => Err(format!("a name is 1 to {NAME_BYTES_MAX} bytes, not {bytes}")),
    }
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let mut signals = Signals::stop_or_hangup()?;
    let name = args.name.unwrap_or_else(|| format!("mcp-{}", std::process::id()));
    mcp::serve(global.connection.builder()?, name, signals.next()).await?;
    Ok(ExitCode::SUCCESS)
}
