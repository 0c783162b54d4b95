//! `fencepost pause`, `resume` and `paused`

use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::admin::Pause;

use super::output::{self, table};
use super::{Global, exit_code, value};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    /// Why, for whoever finds it paused
    #[arg(long, allow_hyphen_values = true)]
    reason: Option<String>,
}

#[derive(clap::Args)]
pub struct Target {
    /// A subject or topic; * stands for one word and a final > for the rest
    subject: String,
}

pub async fn pause(args: Args, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let pause = client.pause(&args.target.subject, args.reason.as_deref()).await?;
    if global.json {
        output::print_json(&pause)?;
    } else {
        output::print(format!("paused {}", pause.subject))?;
        output::note(format!(
            "Running attempts finish, and deadlines go on. To undo: fencepost resume '{}'",
            pause.subject
        ));
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn resume(Target { subject }: Target, global: &Global) -> Result<ExitCode> {
    let outcome = global.connection.connect().await?.resume(&subject).await?;
    if global.json {
        output::print_json(&outcome)?;
    } else if outcome.resumed {
        output::print(format!("resumed {subject}"))?;
    } else if outcome.still_paused.is_empty() {
        output::print(format!("{subject} was not paused"))?;
    }
    for pause in &outcome.still_paused {
        let part = if pause.holds(&subject) { "" } else { "part of " };
        output::note(format!(
            "warning: {part}{subject} is still paused; to lift that: fencepost resume '{}'",
            pause.subject
        ));
    }
    Ok(exit_code(!outcome.still_paused.iter().any(|pause| pause.holds(&subject))))
}

pub async fn list(global: &Global) -> Result<ExitCode> {
    let pauses = global.connection.connect().await?.paused().await?;
    if global.json {
        pauses.iter().try_for_each(output::print_json)?;
    } else if pauses.is_empty() {
        output::note("nothing is paused");
    } else {
        let header = ["SUBJECT", "SINCE", "BY", "REASON"].map(String::from);
        output::print(table::render([header].into_iter().chain(pauses.iter().map(row))))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn row(pause: &Pause) -> [String; 4] {
    let [by, reason] =
        [&pause.by, &pause.reason].map(|text| value::one_line(text.as_deref().unwrap_or("-")));
    let since = humantime::format_rfc3339_seconds(pause.since).to_string();
    [value::one_line(&pause.subject), since, by, reason]
}
