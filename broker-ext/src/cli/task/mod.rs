//! `fencepost task`

mod bulk;
mod changes;
mod decide;
mod explain;
mod filter;
mod list;
mod view;
mod votes;
mod wait;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::{TaskHandle, TaskId};

pub use self::list::print_list;
pub use self::view::{brief, gist, print};
pub use self::wait::{follow, verdict};
use super::work::line::{self, Saying};
use super::{Global, duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print a task as it stands now
    Show(Target),
    /// Say what a task waits for, what happens next, and what to do
    Explain(Target),
    /// Print each task's changes of state as they happen
    Changes(changes::Args),
    /// Wait for a task to end, and print it; exit 1 unless it succeeded
    Wait {
        #[command(flatten)]
        target: Target,
        /// Give up after this long; the task goes on [default: the task's deadline]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        timeout: Option<Duration>,
        /// Also stop, with exit 0, once it has a result for its caller to accept or reject
        #[arg(long)]
        proposal: bool,
    },
    /// List tasks; the failed ones are the dead-letter queue
    List(filter::Filter),
    /// End a task as cancelled, and stop its handler; or all that match
    Cancel(bulk::Args),
    /// Queue a failed, cancelled or expired task again; or all that match
    Retry(bulk::Args),
    /// Let the result count that a task submitted with --caller-checks has proposed
    Accept(decide::Args),
    /// Reject such a result; the task runs again if it has attempts left
    Reject {
        #[command(flatten)]
        args: decide::Args,
        /// Why; the next attempt is told this
        #[arg(long, allow_hyphen_values = true)]
        reason: String,
    },
    /// Print a vote's ballots, answers and caught voters; exit 1 if it had no quorum
    Votes(Target),
}

#[derive(clap::Args)]
pub struct Target {
    /// The task's id, as submit prints it
    id: String,
}

impl Target {
    pub fn new(id: String) -> Self {
        Self { id }
    }

    pub async fn open(&self, global: &Global) -> Result<TaskHandle> {
        let id: TaskId = self.id.trim().parse()?;
        Ok(global.connection.connect().await?.task(id)?)
    }
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let task = match command {
        Command::Show(target) => target.open(global).await?.status().await?,
        Command::Explain(target) => return explain::run(&target.open(global).await?, global).await,
        Command::Changes(args) => return changes::run(args, global).await,
        Command::Cancel(args) => return bulk::run(bulk::Change::Cancel, args, global).await,
        Command::Retry(args) => return bulk::run(bulk::Change::Retry, args, global).await,
        Command::List(args) => return list::run(args, global).await,
        Command::Accept(args) => decide::run(args, None, global).await?,
        Command::Reject { args, reason } => decide::run(args, Some(&reason), global).await?,
        Command::Votes(target) => return votes::print(&target.open(global).await?, global).await,
        Command::Wait { target, timeout, proposal } => {
            let handle = target.open(global).await?;
            // Inside `work`, the task may need this command's slot.
            let _loan = line::say(Saying::Blocked).await;
            let task = match proposal {
                true => handle.wait_for_proposal(timeout.unwrap_or(Duration::MAX)).await?,
                false => follow(&handle, timeout, global.json).await?,
            };
            print(&task, global.json)?;
            return if task.proposal.is_some() { Ok(ExitCode::SUCCESS) } else { verdict(&task) };
        }
    };
    print(&task, global.json)?;
    Ok(ExitCode::SUCCESS)
}
