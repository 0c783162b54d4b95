//! The commands about subscriber groups.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::topic::{Group, GroupBuilder};
use fencepost_client::{Client, State};
use serde_json::json;

use super::{one_line, reword};
use crate::cli::optional::With;
use crate::cli::output::{self, table};
use crate::cli::submit::parse_backoff;
use crate::cli::{Global, duration, task, work};

const PATTERN_HELP: &str = "The topics to take; * stands for one word and a final > for the rest";

#[derive(clap::Args)]
#[command(mut_args = reword("PATTERN", PATTERN_HELP))]
pub struct Subscribe {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    work: work::Args,
}

#[derive(clap::Args)]
pub struct Create {
    #[arg(help = PATTERN_HELP)]
    pattern: String,
    #[command(flatten)]
    options: Options,
}

#[derive(clap::Args)]
pub struct Name {
    /// The group's name
    group: String,
}

#[derive(clap::Args)]
struct Options {
    /// The group's name; its subscribers share its events
    #[arg(long, value_name = "NAME")]
    group: String,
    /// If this creates the group, leave out the events that are already there
    #[arg(long)]
    only_new: bool,
    /// How many attempts may fail before an event is a dead letter [default: 5]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// Fail an attempt that runs longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    attempt_timeout: Option<Duration>,
    /// The pause after a failed attempt, which doubles up to the longest [default: 1s,5m]
    #[arg(long, value_name = "FIRST[,LONGEST]", value_parser = parse_backoff)]
    backoff: Option<(Duration, Duration)>,
}

impl Options {
    fn prepare(&self, client: &Client, pattern: &str) -> GroupBuilder {
        client
            .group(pattern, &self.group)
            .with(self.only_new.then_some(()), |group, ()| group.only_new())
            .with(self.attempts, GroupBuilder::attempts)
            .with(self.attempt_timeout, GroupBuilder::attempt_timeout)
            .with(self.backoff, |group, (first, longest)| group.backoff(first, longest))
    }
}

pub async fn subscribe(
    Subscribe { options, work }: Subscribe,
    global: &Global,
) -> Result<ExitCode> {
    work::serve(work, global, &|client, pattern| options.prepare(client, pattern).subscriber())
        .await
}

pub async fn create(args: Create, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    print(&[args.options.prepare(&client, &args.pattern).create().await?], global.json)
}

pub async fn list(global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let groups = client.groups().await?;
    if groups.is_empty() && !global.json {
        output::note(format!("no group in the namespace {}", client.namespace().name));
        return Ok(ExitCode::SUCCESS);
    }
    print(&groups, global.json)
}

pub async fn remove(Name { group }: Name, global: &Global) -> Result<ExitCode> {
    global.connection.connect().await?.remove_group(&group).await?;
    if global.json {
        output::print_json(&json!({ "name": group, "removed": true }))?;
    } else {
        output::print(format!("removed the group {}", one_line(&group)))?;
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn dead_letters(Name { group }: Name, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    task::print_list(&client, client.group_tasks(&group).await?.state(State::Failed), global).await
}

fn print(groups: &[Group], json: bool) -> Result<ExitCode> {
    if json {
        groups.iter().try_for_each(output::print_json)?;
    } else {
        let header = ["GROUP", "PATTERN", "TAKES", "ATTEMPTS", "TASKS ON"].map(String::from);
        output::print(table::render([header].into_iter().chain(groups.iter().map(row))))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(group: &Group) -> [String; 5] {
    let since = humantime::format_rfc3339_seconds(group.created_at);
    [
        one_line(&group.name),
        group.pattern.clone(),
        if group.only_new { format!("since {since}") } else { "all retained".to_owned() },
        group.attempts.to_string(),
        group.task_subject.clone(),
    ]
}
