//! `fencepost queue`, and `fencepost topic prune-groups`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::admin::{QueueInfo, UnusedGroup, Usage};

use super::confirm::Confirm;
use super::output::{self, escape};
use super::{Global, duration};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the queues, which are JetStream consumers, and how much each is used
    List,
    /// Remove a queue; no task is lost, and the next worker makes it again
    Remove {
        /// The queue's name, or exactly the subject or pattern that it serves
        queue: String,
        #[command(flatten)]
        confirm: Confirm,
    },
    /// Remove the queues that have no worker and no task
    Prune(Prune),
}

#[derive(clap::Args)]
pub struct Prune {
    /// Only those that have delivered nothing for this long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "7d")]
    idle: Duration,
    /// Only show what would be removed
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let print = |queues: &[QueueInfo], none| {
        output::print_all(queues, global.json, header("QUEUE"), queue_row, none)
    };
    match command {
        Command::List => print(&client.queues().await?, "no queue")?,
        Command::Remove { queue, confirm } => {
            let queue = [client.queue(&queue).await?];
            print(&queue, "")?;
            confirm.ask(format!("remove the queue {}", queue[0].name)).await?;
            client.remove_queue(&queue[0]).await?;
            output::note("removed 1 queue(s)");
        }
        Command::Prune(prune) => {
            let find = async || Ok(client.unused_queues(prune.idle).await?);
            let shown = find().await?;
            print(&shown, "no unused queue")?;
            let remove = async |queue: &QueueInfo| Ok(client.remove_queue(queue).await?);
            prune.remove(&shown, "queue(s)", find, remove).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn prune_groups(prune: Prune, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let find = async || Ok(client.unused_groups(prune.idle).await?);
    let shown = find().await?;
    let group_row = |group: &UnusedGroup| row(&group.name, &group.pattern, &group.usage);
    output::print_all(&shown, global.json, header("GROUP"), group_row, "no unused group")?;
    let remove = async |group: &UnusedGroup| Ok(client.remove_group(&group.name).await?);
    prune.remove(&shown, "group(s), with the events they have yet to handle", find, remove).await?;
    Ok(ExitCode::SUCCESS)
}

impl Prune {
    /// Asks, and then removes those that are still as they were shown: the answer may take long.
    async fn remove<T: PartialEq>(
        &self,
        shown: &[T],
        what: &str,
        find: impl AsyncFn() -> Result<Vec<T>>,
        remove: impl AsyncFn(&T) -> Result<()>,
    ) -> Result<()> {
        if shown.is_empty() {
            return Ok(());
        } else if self.dry_run {
            output::note(format!("would remove {} {what}", shown.len()));
            return Ok(());
        }
        self.confirm.ask(format!("remove {} {what}", shown.len())).await?;
        let mut unused = find().await?;
        unused.retain(|found| shown.contains(found));
        for each in &unused {
            remove(each).await?;
        }
        output::note(format!("removed {} {what}", unused.len()));
        if unused.len() < shown.len() {
            output::note(format!("kept {} that changed meanwhile", shown.len() - unused.len()));
        }
        Ok(())
    }
}

fn header(first: &'static str) -> [&'static str; 6] {
    [first, "SERVES", "PULLS", "UNDELIVERED", "UNFINISHED", "LAST ACTIVE"]
}

fn queue_row(queue: &QueueInfo) -> [String; 6] {
    let group = queue.group.as_ref().map(|name| format!("the group {name}"));
    let serves = queue.pattern.clone().or(group).unwrap_or_else(|| "a removed group".to_owned());
    row(&queue.name, &serves, &queue.usage)
}

fn row(name: &str, serves: &str, usage: &Usage) -> [String; 6] {
    [
        escape::line(name),
        escape::line(serves),
        usage.pulls.to_string(),
        usage.undelivered.to_string(),
        usage.unfinished.to_string(),
        humantime::format_rfc3339_seconds(usage.last_active).to_string(),
    ]
}
