//! `fencepost dashboard`

use std::process::ExitCode;

use anyhow::Result;

use super::Global;
use crate::sidecar::{Address, Flags, Serves, Settings};

#[derive(clap::Args)]
#[command(mut_args(reword))]
pub struct Args {
    /// Refuse every answer, retry, cancellation and pause, whatever the token
    #[arg(long)]
    read_only: bool,
    #[command(flatten)]
    server: Flags,
}

/// The flags are the sidecar's, so their help speaks of it.
fn reword(flag: clap::Arg) -> clap::Arg {
    let flag = match flag.get_id().as_str() {
        "listen" => flag.help(
            "The address; port 0 picks a free one [env: FENCEPOST_LISTEN] [default: 127.0.0.1:7412]",
        ),
        "config" => {
            flag.help("A TOML file with these settings and limited tokens [env: FENCEPOST_CONFIG]")
        }
        "drain_timeout" => flag.hide(true),
        _ => flag,
    };
    flag.help_heading("Dashboard")
}

pub async fn run(Args { read_only, server }: Args, global: &Global) -> Result<ExitCode> {
    let mut settings = Settings::load(server)?;
    settings.serves = Serves::People { read_only };
    settings.address.get_or_insert(Address::DASHBOARD);
    super::sidecar::serve(settings, global).await
}
