//! `fencepost guard`

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::guard::{FileGuard, GuardError, parse_fence};
use serde_json::json;

use super::{Global, WRONG_USAGE, duration, output};

const FENCE_VARIABLE: &str = "FENCEPOST_FENCE";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Replace a file with standard input, unless it has seen a higher fence
    Write(Args),
    /// Shut out lower fences and leave the file as it is; do this before you read it
    Raise(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// The file; its fence is kept in the folder .fences beside it
    file: PathBuf,
    /// The fence, as `lease run` and `work` set it [env: FENCEPOST_FENCE]
    #[arg(long, value_name = "N", value_parser = parse_fence)]
    fence: Option<u64>,
    /// Give up if another writer keeps the file locked this long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "10s")]
    wait: Duration,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let writes = matches!(command, Command::Write(_));
    let (Command::Write(args) | Command::Raise(args)) = command;
    let fence = match args.fence.map_or_else(inherited_fence, Ok) {
        Ok(fence) => fence,
        Err(why) => {
            output::note(format_args!("error: {why}"));
            return Ok(ExitCode::from(WRONG_USAGE));
        }
    };
    let guard = FileGuard::new(&args.file).wait(args.wait);
    let outcome = tokio::task::spawn_blocking(move || {
        if writes {
            guard.write_from(fence, std::io::stdin().lock()).map(Some)
        } else {
            guard.raise(fence).map(|()| None)
        }
    })
    .await?;

    let file = args.file.to_string_lossy();
    if global.json {
        let mut reply = json!({"file": file, "fence": fence, "outcome": "accepted"});
        match &outcome {
            Ok(None) => {}
            Ok(Some(bytes)) => reply["bytes"] = json!(bytes),
            Err(GuardError::Stale { newest, .. }) => {
                reply["outcome"] = json!("stale");
                reply["newest"] = json!(newest);
            }
            Err(GuardError::Busy { .. }) => reply["outcome"] = json!("busy"),
            Err(_) => reply["outcome"] = json!("failed"),
        }
        output::print_json(&reply)?;
    }
    // Inside `work`, standard output is the task's result, so these go to standard error.
    match outcome? {
        _ if global.json => {}
        Some(bytes) => output::note(format_args!("wrote {bytes} bytes to {file} at fence {fence}")),
        None => output::note(format_args!("{file} now refuses fences below {fence}")),
    }
    Ok(ExitCode::SUCCESS)
}

fn inherited_fence() -> Result<u64, String> {
    let text = std::env::var_os(FENCE_VARIABLE).ok_or_else(|| {
        format!(
            "no fence: pass --fence, or run under `lease run` or `work`, which set {FENCE_VARIABLE}"
        )
    })?;
    parse_fence(&text.to_string_lossy()).map_err(|error| format!("{FENCE_VARIABLE}: {error}"))
}
