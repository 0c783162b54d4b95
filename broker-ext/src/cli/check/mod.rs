//! `fencepost check`

mod scratch;
mod scripts;

use std::cell::RefCell;
use std::ffi::OsString;
use std::fmt::Write;
use std::future::pending;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fencepost::process::{self, Ending, Output, check_program};
use fencepost_client::testing::{Idempotency, TestAttempt, Verdict};
use fencepost_client::{Key, TaskId};

use self::scratch::Scratch;
use super::signals::Signals;
use super::{Global, WRONG_USAGE, duration, exit_code, inside, output, value, work};

/// The default limit on a task's result.
const RESULT_BYTES: usize = 64 << 20;
const STATE_BYTES: usize = 1 << 20;
const STDERR_CHARACTERS: usize = 500;
/// A surrounding `work` or `lease run` must not pass for the handler's own.
const NOT_INHERITED: [&str; 9] = [
    inside::TASK_HOME,
    inside::IDEMPOTENCY_KEY,
    work::line::SOCKET,
    "FENCEPOST_LEASE",
    "FENCEPOST_EVENT_ID",
    "FENCEPOST_TOPIC",
    "FENCEPOST_HOP",
    "FENCEPOST_HOP_FROM",
    "FENCEPOST_HOP_REASON",
];

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a handler once, twice, concurrently, and killed then again, and compare the states
    ///
    /// Each trial starts in an empty scratch directory. That is the working directory of the
    /// handler, the observer and the reset, and is named in FENCEPOST_CHECK_DIR.
    Idempotent(Args),
}

#[derive(clap::Args)]
pub struct Args {
    /// A shell command that prints the state
    #[arg(long, value_name = "COMMAND")]
    observe: String,
    /// A shell command that restores state outside the scratch directory, or fills that directory
    #[arg(long, value_name = "COMMAND")]
    reset: Option<String>,
    /// The handler's stdin: JSON text, @FILE, or - for standard input
    #[arg(long, default_value = "null", allow_negative_numbers = true)]
    payload: String,
    /// Take the payload as bytes, not as JSON
    #[arg(long)]
    raw: bool,
    /// The task's subject
    #[arg(long, default_value = "check.idempotent")]
    subject: String,
    /// At how many moments across its run time the handler is killed
    #[arg(long, value_name = "N", default_value_t = 8)]
    #[arg(value_parser = clap::value_parser!(u16).range(1..=1000))]
    kills: u16,
    /// Only warn of a difference that needs finer timing than this; with 0s, every one counts
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "20ms")]
    ignore_races_under: Duration,
    /// How long each run of a command may take
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "30s")]
    timeout: Duration,
    /// The handler, as `work` would run it
    #[arg(last = true, required = true)]
    handler: Vec<OsString>,
}

pub async fn run(Command::Idempotent(args): Command, global: &Global) -> Result<ExitCode> {
    let checked = async {
        args.handler.first().map(|program| check_program(program)).transpose()?;
        let payload = value::read(&args.payload, args.raw).await?;
        anyhow::Ok((TaskId::derive(&args.subject, &payload, &Key::new())?, payload))
    };
    let (id, payload) = match checked.await {
        Ok(task) => task,
        Err(why) => {
            output::note(format_args!("error: {why:#}"));
            return Ok(ExitCode::from(WRONG_USAGE));
        }
    };
    let mut signals = Signals::stop_or_hangup()?;
    let mut scratch = Scratch::new()?;
    let mut prepare = |argv: &[OsString]| {
        let command = global.connection.command(&scratch.scripts.resolve(argv))?;
        let command = NOT_INHERITED
            .into_iter()
            .chain(work::briefing::VARIABLES)
            .fold(command, process::Command::env_remove);
        let command = command.env("FENCEPOST_TASK_ID", id.as_str());
        anyhow::Ok(scratch.enter(command).env("FENCEPOST_SUBJECT", &args.subject).quiet())
    };
    let shell = |script: &str| ["sh", "-c", script].map(OsString::from);
    let handler = prepare(&args.handler)?.stdin(payload.as_bytes());
    let observer = prepare(&shell(&args.observe))?;
    let reset = args.reset.as_deref().map(|script| prepare(&shell(script))).transpose()?;

    let observer_said = RefCell::new(String::new());
    let check = Idempotency::new(
        async || {
            scratch.renew().map_err(|error| format!("{error:#}"))?;
            if let Some(reset) = &reset {
                succeed(reset.clone()).await?;
            }
            Ok(())
        },
        async |TestAttempt { number, fence, .. }| {
            let command = (handler.clone())
                .env("FENCEPOST_ATTEMPT", number.to_string())
                .env("FENCEPOST_FENCE", fence.to_string())
                .env(inside::TASK_FENCE, fence.to_string());
            Ok(succeed(command).await?)
        },
        async || {
            let output = observer.clone().capture(STATE_BYTES, pending()).await?;
            observer_said.replace(last_words(&output));
            Ok(state(&output)?)
        },
    )
    .id(id)
    .timeout(args.timeout)
    .timed_kills(args.kills)
    .ignore_races_under(args.ignore_races_under);
    let report = signals.interrupt(check.check()).await.context("interrupted")?;

    if global.json { output::print_json(&report) } else { output::print(&report) }?;
    if report.baseline.is_some() && !observer_said.borrow().is_empty() {
        output::note(format_args!("the observer's stderr: {}", observer_said.borrow()));
    }
    if report.verdict == Verdict::Inconclusive {
        output::note(
            "the commands run in an empty scratch directory; --reset COMMAND restores state \
             elsewhere, or copies in files from $FENCEPOST_CHECK_ORIGIN",
        );
    }
    Ok(exit_code(report.passed()))
}

async fn succeed(command: process::Command) -> Result<()> {
    let output = command.capture(RESULT_BYTES, pending()).await?;
    match output.ending {
        Ending::Exited(status) if status.success() => Ok(()),
        Ending::Exited(status) => match last_words(&output).as_str() {
            "" => bail!("{status}"),
            words => bail!("{status}: {words}"),
        },
        _ => bail!("it printed more than 64 MiB"),
    }
}

/// An observer's failure is part of the state: `cat` fails until the handler has made its file.
fn state(output: &Output) -> Result<String> {
    let Ending::Exited(status) = output.ending else {
        bail!("it printed more than 1 MiB; print a summary, or checksums");
    };
    // The shell could not run it, or a signal ended it.
    if status.code().is_none_or(|code| code >= 126) {
        bail!("{status}: {}", last_words(output));
    }
    let mut text = String::new();
    for chunk in output.stdout.utf8_chunks() {
        write!(text, "{}{}", chunk.valid(), chunk.invalid().escape_ascii())?;
    }
    if !status.success() {
        writeln!(text, "(the observer's {status})")?;
    }
    Ok(text)
}

fn last_words(output: &Output) -> String {
    let text = output.stderr_tail.trim();
    text.chars().skip(text.chars().count().saturating_sub(STDERR_CHARACTERS)).collect()
}
