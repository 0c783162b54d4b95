//! `fencepost status`

use std::io::IsTerminal;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::admin::{Status, SubjectStatus};
use fencepost_client::{Client, ErrorKind};

use super::output::{self, table};
use super::signals::Signals;
use super::{Global, duration, exit_code};

const HEADER: [&str; 10] = [
    "SUBJECT",
    "BACKLOG",
    "OLDEST",
    "DELAYED",
    "RUNNING",
    "WAITING",
    "FAILED",
    "SUCCEEDED",
    "RATE",
    "WORKERS",
];
const REFRESH: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Args {
    /// Print it again every two seconds
    #[arg(long, short)]
    follow: bool,
    /// Exit 1 if there is an alarm
    #[arg(long, conflicts_with = "follow")]
    check: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    if args.follow {
        Signals::stop()?.interrupt(follow(&client, global.json)).await.transpose()?;
        return Ok(ExitCode::SUCCESS);
    }
    let status = client.status().await?;
    print(&status, &client, global.json)?;
    Ok(exit_code(!args.check || status.alarms.is_empty()))
}

async fn follow(client: &Client, json: bool) -> Result<()> {
    let monitor = client.monitor();
    while !output::stdout_is_closed() {
        match monitor.status().await {
            Ok(status) => {
                if !json && std::io::stdout().is_terminal() {
                    output::clear_screen()?;
                }
                print(&status, client, json)?;
            }
            Err(cause) if cause.kind() == ErrorKind::Unavailable => output::note(cause),
            Err(cause) => return Err(cause.into()),
        }
        tokio::time::sleep(REFRESH).await;
    }
    Ok(())
}

fn print(status: &Status, client: &Client, json: bool) -> Result<()> {
    if json {
        return output::print_json(status);
    }
    let shown = status.subjects.iter().filter(|it| !it.subject.starts_with("_run."));
    let mut rows: Vec<_> = shown.map(row).collect();
    let idle = status.workers.chunk_by(|one, other| one.subject == other.subject);
    for pool in idle.filter(|pool| !status.subjects.iter().any(|it| pool[0].serves(&it.subject))) {
        let mut it = SubjectStatus::default();
        (it.subject, it.workers) = (pool[0].subject.clone(), pool.len() as u64);
        rows.push(row(&it));
    }
    if rows.is_empty() {
        let name = client.namespace().name;
        return output::print(format!("The namespace {name} has no tasks and no workers."));
    }
    rows.sort();
    let mut text = table::render([HEADER.map(String::from)].into_iter().chain(rows));
    for alarm in &status.alarms {
        text += &format!("\n\n{}\n  {}", alarm.message, alarm.advice);
    }
    let questions = status.subjects.iter().find(|it| it.subject == "_run.question");
    if let Some(open) = questions.map(|it| it.waiting).filter(|open| *open > 0) {
        text += &format!(
            "\n\nOpen questions and escalations: {open}. `fencepost inbox` lists those for people."
        );
    }
    if status.truncated {
        text += "\n\nThere are too many subjects or unfinished tasks to count them all.";
    }
    output::print(text)
}

fn row(it: &SubjectStatus) -> [String; 10] {
    let oldest = it.oldest_wait_seconds.and_then(|span| Duration::try_from_secs_f64(span).ok());
    let rate = match it.finished_per_second {
        rate if rate >= 1.0 => format!("{rate:.0}/s"),
        rate if rate > 0.0 => format!("{:.0}/m", (rate * 60.0).max(1.0)),
        _ => "-".to_owned(),
    };
    [
        if it.paused { format!("{} (paused)", it.subject) } else { it.subject.clone() },
        it.backlog.to_string(),
        oldest.map_or("-".to_owned(), duration::rough),
        it.delayed.to_string(),
        it.running.to_string(),
        it.waiting.to_string(),
        it.failed.to_string(),
        it.succeeded.to_string(),
        rate,
        it.workers.to_string(),
    ]
}
