//! `fencepost topic`

mod event;
mod group;
mod lines;
mod publish;

use std::process::ExitCode;

use anyhow::Result;
use clap::Arg;

use super::{Global, queue};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Publish an event, unless one with the same content is there
    Publish(publish::Publish),
    /// Run a command for each event, as a member of a group
    Subscribe(group::Subscribe),
    /// Print which groups have acknowledged an event
    Show(event::Show),
    /// List the subscriber groups
    Groups,
    /// Create a group before any subscriber runs, or change its retry options
    CreateGroup(group::Create),
    /// Remove a group, and stop its subscribers
    RemoveGroup(group::Name),
    /// Remove the groups that have no subscriber
    PruneGroups(queue::Prune),
    /// List the events that a group has failed on; `task retry` runs one again
    DeadLetters(group::Name),
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Publish(args) => publish::run(args, global).await,
        Command::Subscribe(args) => group::subscribe(args, global).await,
        Command::Show(args) => event::show(args, global).await,
        Command::Groups => group::list(global).await,
        Command::CreateGroup(args) => group::create(args, global).await,
        Command::RemoveGroup(args) => group::remove(args, global).await,
        Command::PruneGroups(args) => queue::prune_groups(args, global).await,
        Command::DeadLetters(args) => group::dead_letters(args, global).await,
    }
}

/// Makes the flags that are shared with `submit` and `work` speak of events.
fn reword(subject: &'static str, help: &'static str) -> impl Fn(Arg) -> Arg {
    move |arg| match arg.get_help().map(ToString::to_string) {
        _ if arg.get_id() == "subject" => arg.value_name(subject).help(help),
        Some(text) => arg.help(text.replace("the task", "the event")),
        None => arg,
    }
}

fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}
