//! `fencepost task retry` and `cancel`, for one task or for all that match.

use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::ArgGroup;
use fencepost_client::admin::{Bulk, Handled};
use fencepost_client::{Client, ErrorKind};
use futures::StreamExt;

use super::filter::Filter;
use super::{Target, print};
use crate::cli::confirm::Confirm;
use crate::cli::output::{self, Progress};
use crate::cli::{Global, exit_code};

#[derive(clap::Args)]
#[command(group = ArgGroup::new("which").arg("id").args(Filter::FLAGS).required(true).multiple(true))]
pub struct Args {
    /// The task's id, as submit prints it; or pick many tasks with the flags
    #[arg(conflicts_with_all = Filter::FLAGS, conflicts_with = "dry_run")]
    id: Option<String>,
    #[command(flatten)]
    filter: Filter,
    /// List what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
}

#[derive(Clone, Copy)]
pub enum Change {
    Retry,
    Cancel,
}

impl Change {
    /// The verb, and its past.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Retry => ("retry", "retried"),
            Self::Cancel => ("cancel", "cancelled"),
        }
    }

    fn of(self, filter: &Filter, client: &Client) -> Result<Bulk> {
        let list = filter.clone().list(client);
        Ok(match self {
            Self::Retry => list.retry()?,
            Self::Cancel => list.cancel()?,
        })
    }
}

#[derive(Default)]
struct Tally {
    passed: u64,
    refused: u64,
}

pub async fn run(change: Change, args: Args, global: &Global) -> Result<ExitCode> {
    let Args { id, mut filter, mut dry_run, confirm } = args;
    if let Some(id) = id {
        let task = Target::new(id).open(global).await?;
        let task = match change {
            Change::Retry => task.retry().await?,
            Change::Cancel => task.cancel().await?,
        };
        return print(&task, global.json).map(|()| ExitCode::SUCCESS);
    }
    let (client, (verb, past)) = (global.connection.connect().await?, change.words());
    if !dry_run && !confirm.yes {
        let (counted, mut tally) = (Instant::now(), Tally::default());
        walk(change.of(&filter, &client)?.dry_run(), &mut tally, |_| Ok(())).await?;
        if tally.passed == 0 {
            // Nothing was agreed to, so only the refusals are left to show.
            dry_run = true;
        } else {
            let namespace = client.namespace().name;
            let action = format!("{verb} {} in the namespace {namespace}", tasks(tally.passed));
            confirm.ask(action).await?;
            // The ages stay those that were counted, which leaves out what was submitted since.
            let asked_for = counted.elapsed();
            filter.older_than = Some(filter.older_than.unwrap_or_default() + asked_for);
            filter.newer_than = filter.newer_than.map(|age| age + asked_for);
        }
    }
    let bulk = change.of(&filter, &client)?;
    let (bulk, did) = match dry_run {
        true => (bulk.dry_run(), format!("would {verb}")),
        false => (bulk, past.to_owned()),
    };
    let show = |task: &Handled| match &task.refused {
        _ if global.json => output::print_json(task),
        Some(why) => output::print(format!("refused {}: {}", task.id, output::escape::line(why))),
        None => output::print(format!("{did} {} ({})", task.id, task.was)),
    };
    let mut tally = Tally::default();
    let walked = walk(bulk, &mut tally, show).await;
    let summary = format!("{did} {}; {} refused", tasks(tally.passed), tally.refused);
    walked.with_context(|| format!("stopped early ({summary})"))?;
    output::note(summary);
    Ok(exit_code(tally.refused == 0))
}

/// Goes on if stdout is closed, so that `| head` doesn't leave the change half made.
async fn walk(bulk: Bulk, tally: &mut Tally, show: impl Fn(&Handled) -> Result<()>) -> Result<()> {
    let (mut handled, progress) = (bulk.stream(), Progress::start(None));
    while let Some(task) = handled.next().await {
        match task {
            Ok(task) => {
                *if task.refused.is_some() { &mut tally.refused } else { &mut tally.passed } += 1;
                progress.set_message(tasks(tally.passed + tally.refused));
                show(&task)?;
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
                output::note(format!("warning: skipping a record: {cause}"));
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(())
}

fn tasks(count: u64) -> String {
    format!("{count} task{}", if count == 1 { "" } else { "s" })
}
