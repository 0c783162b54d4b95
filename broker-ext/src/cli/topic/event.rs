//! `fencepost topic show`, and waiting for acknowledgements.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use fencepost_client::State;
use fencepost_client::topic::{EventHandle, EventId, EventStatus, Receipt};

use super::one_line;
use crate::cli::output::{self, table};
use crate::cli::{Global, agent, duration, task};

#[derive(clap::Args)]
pub struct Show {
    /// The event's id, as publish prints it
    event_id: String,
    #[command(flatten)]
    wait: Wait,
}

#[derive(clap::Args)]
pub struct Wait {
    /// Wait this long for the groups to acknowledge; exit 1 unless all have
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    pub wait: Option<Duration>,
    /// Count only this group; may be repeated [default: every group that takes the event]
    #[arg(long, value_name = "NAME")]
    pub group: Vec<String>,
}

impl Wait {
    pub async fn status(&self, event: &EventHandle) -> Result<EventStatus> {
        let event = event.groups(&self.group);
        Ok(match self.wait {
            Some(limit) => event.wait_up_to(limit).await?,
            None => event.status().await?,
        })
    }

    /// After a wait, success only if every group has acknowledged.
    pub fn verdict(&self, status: &EventStatus) -> Result<ExitCode> {
        let Some(limit) = self.wait.filter(|_| !status.acknowledged) else {
            return Ok(ExitCode::SUCCESS);
        };
        let late = status.groups.iter().filter(|receipt| receipt.state != State::Succeeded);
        let late = late.map(|receipt| format!("{:?} ({})", receipt.group, receipt.state));
        let missing = status.missing.iter().map(|name| format!("{name:?} ({MISSING})"));
        let who: Vec<_> = late.chain(missing).collect();
        if who.is_empty() {
            bail!(
                "no group took {} within {}; it is stored, and a new group can still take it",
                status.id,
                duration::exact(limit)
            );
        }
        bail!("not acknowledged by {}; see `fencepost topic show {}`", who.join(", "), status.id)
    }
}

const MISSING: &str = "no such group takes this event";

pub async fn show(args: Show, global: &Global) -> Result<ExitCode> {
    let id: EventId = args.event_id.trim().parse()?;
    let status = args.wait.status(&global.connection.connect().await?.event(id)?).await?;
    if global.json {
        output::print_json(&status)?;
    } else {
        let published = humantime::format_rfc3339_seconds(status.published_at);
        let by = status.sender.as_ref().map(|sender| format!(" by {}", agent::signer(sender)));
        output::print(format!("{}  published {published}{}", status.id, by.unwrap_or_default()))?;
        print_groups(&status)?;
    }
    args.wait.verdict(&status)
}

pub fn print_groups(status: &EventStatus) -> Result<()> {
    if status.groups.is_empty() && status.missing.is_empty() {
        output::note("no group takes this event");
        return Ok(());
    }
    let header = ["GROUP", "STATE", "ATTEMPTS", "TASK", "ERROR"].map(String::from);
    let missing = status.missing.iter();
    let missing =
        missing.map(|name| [&one_line(name), "missing", "", "", MISSING].map(String::from));
    let rows = status.groups.iter().map(row).chain(missing);
    output::print(table::render([header].into_iter().chain(rows)))
}

fn row(receipt: &Receipt) -> [String; 5] {
    [
        one_line(&receipt.group),
        receipt.state.to_string(),
        receipt.attempts.to_string(),
        receipt.task.as_ref().map_or("(not picked up yet)".to_owned(), ToString::to_string),
        receipt.error.as_deref().map(task::brief).unwrap_or_default(),
    ]
}
