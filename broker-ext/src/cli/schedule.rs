//! `fencepost schedule`

use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail};
use fencepost::input::{Source, read_bytes, read_payload};
use fencepost_client::schedule::{Missed, ScheduleStatus, Set};
use fencepost_client::{ErrorKind, Payload};
use futures::StreamExt;
use serde_json::json;

use super::optional::With;
use super::output::{self, shorten, table};
use super::payloads::hints;
use super::{Global, agent, duration, exit_code, submit, value};

/// Well above a schedule's own limit, which the client words.
const INPUT_BYTES_MAX: usize = 1 << 20;
const ERROR_CHARACTERS: usize = 72;
const NO_KEEPER: &str = "is a sidecar, `fencepost dev` or `fencepost keeper` running?";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create or replace a schedule; setting the same again changes nothing
    Set(Box<SetArgs>),
    /// List the schedules, with their last and next firing
    List,
    /// Show a schedule
    Show { name: String },
    /// Stop a schedule from firing
    Pause { name: String },
    /// Let a schedule fire again, from its next tick
    Resume { name: String },
    /// Remove a schedule; its tasks go on
    Remove { name: String },
}

#[derive(clap::Args)]
#[command(
    mut_arg("delay", |arg| arg.hide(true)),
    mut_arg("on_expiry", |arg| arg.hide(true)),
    mut_arg("deadline", |arg| arg.help("Expire each task unless it has ended by then [default: 24h]")),
)]
pub struct SetArgs {
    /// The schedule's name
    name: String,
    /// In quotes: five fields, six with seconds first, or a name such as @daily
    cron: String,
    /// Where each tick's task is submitted
    subject: String,
    /// JSON text, @FILE, or - for standard input
    #[arg(allow_negative_numbers = true)]
    payload: String,
    /// Take the payload as bytes, not as JSON
    #[arg(long)]
    raw: bool,
    /// The IANA time zone that the expression is read in [default: UTC]
    #[arg(long, value_name = "ZONE")]
    time_zone: Option<String>,
    /// Which ticks fire after a time with no keeper: latest, skip or all[=N] [default: latest]
    #[arg(long, value_name = "POLICY")]
    missed: Option<Missed>,
    /// How late a tick may be without counting as missed [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    grace: Option<Duration>,
    /// Skip a tick while the last one's task has not ended
    #[arg(long)]
    skip_overlap: bool,
    #[command(flatten)]
    options: submit::Options,
    #[command(flatten)]
    terms: submit::Terms,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let named = async |name: String| anyhow::Ok(global.connection.connect().await?.schedule(name));
    let status = match command {
        Command::Set(args) => set(*args, global).await?,
        Command::List => return list(global).await,
        Command::Show { name } => named(name).await?.status().await?,
        Command::Pause { name } => named(name).await?.pause().await?,
        Command::Resume { name } => named(name).await?.resume().await?,
        Command::Remove { name } => {
            let removed = named(name.clone()).await?.remove().await?;
            match (global.json, removed) {
                (true, _) => output::print_json(&json!({ "name": name, "removed": removed }))?,
                (_, true) => output::print(format!("removed the schedule {name:?}"))?,
                (_, false) => output::print(format!("there was no schedule {name:?}"))?,
            }
            return Ok(ExitCode::SUCCESS);
        }
    };
    if global.json {
        output::print_json(&status)?;
    } else {
        print(&status)?;
    }
    if status.overdue && status.error.is_none() {
        output::note(format!("warning: a tick is overdue; {NO_KEEPER}"));
    }
    Ok(ExitCode::SUCCESS)
}

async fn set(args: SetArgs, global: &Global) -> Result<ScheduleStatus> {
    if args.options.on_expiry.is_some() {
        bail!("--on-expiry is for a child, and a scheduled task has no parent");
    }
    let source = Source::open(&args.payload).await?;
    let payload = if args.raw {
        Payload::from_bytes(read_bytes(source, INPUT_BYTES_MAX).await?)
    } else {
        let text = read_payload(source, INPUT_BYTES_MAX).await?;
        Payload::from_json(&text).map_err(|cause| {
            match hints::for_bad_json(&text, text == args.payload) {
                Some(hint) => anyhow!("{cause}; {hint}"),
                None => cause.into(),
            }
        })?
    };
    let client = global.connection.connect().await?;
    let task = args.terms.apply(args.options.plain(client.submit(args.subject, payload)));
    let set = (client.schedule(args.name).set(args.cron, task))
        .with(args.time_zone, Set::time_zone)
        .with(args.missed, Set::missed)
        .with(args.grace, Set::grace)
        .when(Some(args.skip_overlap), Set::skip_overlap);
    Ok(set.await?)
}

async fn list(global: &Global) -> Result<ExitCode> {
    let mut found = global.connection.connect().await?.schedules();
    let (mut rows, mut is_whole, mut overdue) = (Vec::new(), true, false);
    while let Some(status) = found.next().await {
        match status {
            Ok(status) if global.json => output::print_json(&status)?,
            Ok(status) => {
                overdue |= status.overdue && status.error.is_none();
                rows.push(row(&status));
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
                output::note(format!("warning: {cause}"));
                is_whole = false;
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    if !rows.is_empty() {
        let header = ["NAME", "CRON", "ZONE", "SUBJECT", "LAST", "NEXT", "ERROR"].map(String::from);
        output::print(table::render([header].into_iter().chain(rows)))?;
    } else if is_whole && !global.json {
        output::note("there are no schedules; `fencepost schedule set` makes one");
    }
    if overdue {
        output::note(format!("warning: ticks are overdue; {NO_KEEPER}"));
    }
    Ok(exit_code(is_whole))
}

fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}

fn next(status: &ScheduleStatus) -> String {
    match status.next_at.map(time) {
        Some(at) if status.overdue => format!("{at} (overdue)"),
        Some(at) => at,
        None => if status.paused { "paused" } else { "never" }.to_owned(),
    }
}

fn row(status: &ScheduleStatus) -> [String; 7] {
    let error = status.error.as_ref().map(|error| value::one_line(&error.message));
    [
        value::one_line(&status.name),
        value::one_line(&status.cron),
        status.time_zone.clone(),
        status.subject.clone(),
        status.last.as_ref().map_or("-".to_owned(), |last| time(last.at)),
        next(status),
        error.map_or("-".to_owned(), |error| shorten(&error, ERROR_CHARACTERS)),
    ]
}

fn print(status: &ScheduleStatus) -> Result<()> {
    let content = |payload: &Payload| match payload.as_json() {
        Some(text) => text.to_owned(),
        None => format!("{} raw bytes", payload.as_bytes().len()),
    };
    let grace = duration::exact(status.grace);
    let fields = [
        ("name", Some(value::one_line(&status.name))),
        ("cron", Some(format!("{} ({})", value::one_line(&status.cron), status.time_zone))),
        ("subject", Some(status.subject.clone())),
        ("payload", status.payload.as_ref().map(content)),
        ("attempts", Some(status.max_attempts.to_string())),
        ("deadline", Some(duration::exact(status.task_deadline))),
        ("missed", Some(format!("{} (once {grace} late)", status.missed))),
        ("overlap", status.skip_overlap.then(|| "skipped".to_owned())),
        ("sender", status.sender.as_ref().map(agent::signer)),
        ("last", status.last.as_ref().map(|last| format!("{}  {}", time(last.at), last.task))),
        ("last skipped", status.skipped_at.map(time)),
        ("next", Some(next(status))),
        ("error", status.error.as_ref().map(|why| format!("{}  {}", time(why.at), why.message))),
    ];
    let rows = fields.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?]));
    output::print(table::render(rows))
}
