//! `fencepost log`, `fencepost trace` and `fencepost retract`

mod export;
mod log;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use fencepost_client::trust::Flag;

use super::task::Target;
use super::{Global, output, value};

#[derive(clap::Args)]
#[command(
    subcommand_negates_reqs = true,
    override_usage = "fencepost log [OPTIONS] <RUN>\n       fencepost log [OPTIONS] <COMMAND>"
)]
pub struct LogArgs {
    #[command(subcommand)]
    command: Option<Command>,
    /// The id of any task in the run
    #[arg(required = true)]
    run: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Write a run's log as a signed, hash-chained file; needs --identity
    Export {
        #[command(flatten)]
        target: Target,
        /// The file to write, which must not exist [default: standard output]
        #[arg(long, value_name = "FILE")]
        out: Option<PathBuf>,
    },
    /// Check an export, with no broker; pin its --signer and its --administrator
    Verify {
        /// The export, or - for standard input
        file: PathBuf,
        /// Refuse the file unless this public key signed it
        #[arg(long, value_name = "KEY")]
        signer: Option<String>,
    },
}

#[derive(clap::Args)]
pub struct RetractArgs {
    #[command(flatten)]
    target: Target,
    /// What is wrong with the result
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    reason: String,
}

pub async fn log(args: LogArgs, global: &Global) -> Result<ExitCode> {
    match (args.command, args.run) {
        (Some(_), Some(_)) => bail!("give the run after `export`, not before it"),
        (Some(Command::Export { target, out }), _) => export::write(&target, out, global).await?,
        (Some(Command::Verify { file, signer }), _) => export::verify(&file, signer, global)?,
        (None, run) => {
            let target = Target::new(run.unwrap_or_default());
            log::print(&target.open(global).await?.log().await?, global.json)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn trace(target: Target, global: &Global) -> Result<ExitCode> {
    let trace = target.open(global).await?.trace().await?;
    match global.json {
        true => output::print_json(&trace)?,
        false => output::print(trace::render(&trace))?,
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn retract(args: RetractArgs, global: &Global) -> Result<ExitCode> {
    let done = args.target.open(global).await?.retract(&args.reason).await?;
    if global.json {
        output::print_json(&done)?;
    } else {
        let mut topics: Vec<_> = done.told.iter().map(|notice| notice.topic.as_str()).collect();
        topics.sort_unstable();
        topics.dedup();
        let flagged: Vec<_> = done.flagged.iter().map(|id| id.as_str()).collect();
        let list =
            |items: Vec<&str>| if items.is_empty() { "none".to_owned() } else { items.join("\n") };
        output::print(output::table::render([
            ["retracted".to_owned(), done.id.to_string()],
            ["reason".to_owned(), value::one_line(&done.reason)],
            ["flagged".to_owned(), list(flagged)],
            ["told on".to_owned(), list(topics)],
        ]))?;
    }
    for notice in &done.untold {
        let (owner, why) =
            (notice.agent.as_deref().unwrap_or("the owner"), notice.error.as_deref());
        output::note(format!(
            "could not tell {owner} of {}: {}",
            notice.task,
            why.unwrap_or_default()
        ));
    }
    ensure!(
        !done.truncated,
        "the result is retracted, but it has more dependents than one retraction flags"
    );
    ensure!(
        done.untold.is_empty(),
        "the result is retracted and its dependents are flagged, but some owners were not told; \
         repeat this as an agent that may publish on fencepost.retracted.*"
    );
    Ok(ExitCode::SUCCESS)
}

/// A task's flags, one a line.
pub fn flags(flags: &[Flag]) -> Option<String> {
    let line = |flag: &Flag| {
        let by = flag.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        value::one_line(&format!(
            "the result of {} was retracted{by}: {}",
            flag.source, flag.reason
        ))
    };
    (!flags.is_empty()).then(|| flags.iter().map(line).collect::<Vec<_>>().join("\n"))
}

/// An agent's name as it is, and one that a worker gave itself in quotes.
fn who(agent: Option<&str>, worker: Option<&str>) -> String {
    match (agent, worker) {
        (Some(agent), _) => value::one_line(agent),
        (None, Some(worker)) => format!("{worker:?}"),
        (None, None) => "-".to_owned(),
    }
}
