//! `fencepost task accept` and `reject`

use anyhow::{Result, bail};
use fencepost_client::{State, Task};

use super::Target;
use crate::cli::Global;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Only the result that was proposed under this fence [default: the one that waits now]
    #[arg(long, value_name = "N")]
    fence: Option<u64>,
}

/// Accepts the proposed result, unless there is a reason to reject it.
pub async fn run(args: Args, rejection: Option<&str>, global: &Global) -> Result<Task> {
    let handle = args.target.open(global).await?;
    let fence = match args.fence {
        Some(fence) => fence,
        None => match handle.status().await? {
            Task { proposal: Some(proposal), .. } => proposal.fence,
            Task { state: State::Succeeded, fence: Some(fence), .. } => fence,
            Task { id, state, .. } => {
                bail!("{id} is {state}, and has no result that waits for a check")
            }
        },
    };
    Ok(match rejection {
        Some(reason) => handle.reject(fence, reason).await?,
        None => handle.accept(fence).await?,
    })
}
