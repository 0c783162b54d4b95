//! `fencepost submit`

mod backlog;
mod bulk;
mod options;
mod reply;
mod tally;
mod target;
mod terms;

use std::process::ExitCode;

use anyhow::Result;

pub use self::options::{Options, parse_backoff};
use self::target::Target;
pub use self::terms::Terms;
use super::{Global, brief, checker, output, payloads, task};

/// An input up to this size is checked before connecting. A larger one needs the namespace's limit.
const SMALL_BYTES: usize = 1 << 20;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    payloads: payloads::Args,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    brief: brief::Args,
    #[command(flatten)]
    voting: brief::Voting,
    #[command(flatten)]
    checker: checker::Args,
    /// Count a result only once you have accepted it with `task accept`
    #[arg(long, conflicts_with_all = ["check", "verifier", "vote"])]
    caller_checks: bool,
    /// Inside `work`: submit an unrelated task, not a child
    #[arg(long, conflicts_with = "on_expiry")]
    detach: bool,
    /// Wait for the task to end, and print it; exit 1 unless it succeeded
    #[arg(long)]
    wait: bool,
}

pub async fn run(mut args: Args, global: &Global) -> Result<ExitCode> {
    args.wait |= args.checker.is_given();
    args.brief.check(&args.payloads.payload)?;
    let mut source = args.payloads.open().await?;
    if args.payloads.lines {
        return bulk::run(&args, source, global).await;
    }
    let (checked, client) = if source.ends_within(SMALL_BYTES).await? {
        // UTF-16 can grow as it becomes UTF-8.
        let checked = args.payloads.read_one(source, 2 * SMALL_BYTES).await?;
        (checked, global.connection.connect().await?)
    } else {
        let client = global.connection.connect().await?;
        (args.payloads.read_one(source, client.namespace().max_payload_bytes).await?, client)
    };
    let target = Target::new(&args, client, global).await?;
    let placed = target.place(checked).await?;
    if !args.wait {
        reply::print_submitted(&placed, global.json)?;
        return Ok(ExitCode::SUCCESS);
    }
    if !global.json {
        output::note(reply::describe(&placed));
    }
    let _loan = target.lend_slot().await;
    let task = match target.is_child() || args.checker.is_given() {
        true => target.wait(&placed).await?,
        false => task::follow(&target.client.task(&placed.id)?, None, global.json).await?,
    };
    if global.json {
        reply::print_finished(&task, placed.duplicate, true)?;
    } else {
        task::print(&task, false)?;
    }
    target.verdict(&task)
}
