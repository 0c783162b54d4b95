//! `fencepost step run`

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};
use data_encoding::BASE64;
use fencepost::process::{Command, Ending, Output, check_program, is_shortage};
use fencepost_client::run::Child;
use fencepost_client::step::Step;
use fencepost_client::{ErrorKind, IntoPayload, Payload};
use serde_json::json;

use crate::cli::inside::patiently;
use crate::cli::optional::With;
use crate::cli::signals::Signals;
use crate::cli::work::line::{self, Saying};
use crate::cli::{Global, duration, inside, output};

/// Less than `work` allows this process, so that the step's end can still be recorded.
const GRACE: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
pub struct Args {
    /// Any name that no other step of this task has
    name: String,
    /// What the effect depends on, and all that it gets on stdin: JSON text, @FILE, or -
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    input: Option<String>,
    /// If the command fails or is interrupted, stop the task until the step is settled
    #[arg(long)]
    unsafe_to_repeat: bool,
    /// If the task fails, is cancelled or expires, undo the effect with a task on this subject
    #[arg(long, value_name = "SUBJECT")]
    undo: Option<String>,
    /// What that task is told, up to 8 KiB [default: the step's input]
    #[arg(long, value_name = "JSON", requires = "undo", allow_negative_numbers = true)]
    undo_input: Option<String>,
    /// An exit status which proves that the command did nothing; may be repeated
    #[arg(long, value_name = "STATUS", value_parser = clap::value_parser!(i32).range(1..=255))]
    not_done_status: Vec<i32>,
    /// How long to wait for another call of this step in the same attempt [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// The command: it finds its key in FENCEPOST_IDEMPOTENCY_KEY
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, global: &Global) -> Result<()> {
    let (id, fence) = (inside::task_id()?, inside::fence()?);
    args.command.first().map(|program| check_program(program)).transpose()?;
    let client = global.connection.connect().await?;
    let mut command = Command::new(&args.command).grace(GRACE);
    let mut step = client.task(id)?.under(fence).step(&args.name).with(args.wait, Step::wait);
    let mut undo_input = ().into_payload()?;
    if let Some(input) = &args.input {
        let input = super::read_json("--input", input, &client).await?;
        (command, step) = (command.stdin(input.as_bytes()), step.input(input.clone()));
        undo_input = input;
    }
    if let Some(input) = &args.undo_input {
        undo_input = super::read_json("--undo-input", input, &client).await?;
    }
    if let Some(subject) = &args.undo {
        step = step.undo(Child::new(subject, undo_input));
    }
    if args.unsafe_to_repeat {
        step = step.unsafe_to_repeat();
    }

    let _under_way = line::say(Saying::InStep).await;
    let mut signals = Signals::stop()?;
    let Some(begun) = signals.interrupt(patiently(|| step.begin())).await.transpose()? else {
        bail!("stopped before the step {:?} ran", args.name);
    };
    let (key, replayed) = (begun.idempotency_key, begun.recorded.is_some());
    let result = match begun.recorded {
        Some(result) => result,
        None => {
            let command = command.env(inside::IDEMPOTENCY_KEY, &key);
            let limit_bytes = client.namespace().max_payload_bytes;
            record(&args, &step, command.capture(limit_bytes, signals.next()).await).await?
        }
    };
    let stdout = printed(&result);
    if !global.json {
        return output::replay(&stdout);
    }
    let mut reply = json!({ "name": args.name, "idempotency_key": key, "replayed": replayed });
    match str::from_utf8(&stdout) {
        Ok(text) => reply["stdout"] = text.into(),
        Err(_) => reply["stdout_base64"] = BASE64.encode(&stdout).into(),
    }
    output::print_json(&reply)
}

async fn record(args: &Args, step: &Step, ran: Result<Output>) -> Result<Payload> {
    let (why, not_done) = match ran {
        Ok(Output { ending: Ending::Exited(status), stdout, .. }) if status.success() => {
            let result = match String::from_utf8(stdout) {
                Ok(text) => text.into_payload()?,
                Err(not_text) => Payload::from_bytes(not_text.into_bytes()),
            };
            match patiently(|| step.complete(result.clone())).await {
                Err(cause) if cause.kind() == ErrorKind::TooLarge => (cause.to_string(), false),
                recorded => return Ok(recorded?),
            }
        }
        Ok(Output { ending: Ending::Exited(status), stderr_tail, .. }) => {
            let listed = status.code().is_some_and(|code| args.not_done_status.contains(&code));
            let status = status.to_string().replacen(':', "", 1);
            match stderr_tail.trim() {
                "" => (status, listed),
                stderr => (format!("{status}: {stderr}"), listed),
            }
        }
        Ok(Output { ending: Ending::OverLimit, .. }) => {
            ("its stdout passed the namespace's limit on payloads".to_owned(), false)
        }
        Ok(Output { ending: Ending::Stopped, .. }) => ("it was stopped".to_owned(), false),
        Err(cause) => (cause.to_string(), is_shortage(&cause)),
    };
    if not_done {
        patiently(|| step.not_done(&why)).await?;
    } else {
        patiently(|| step.fail(&why)).await?;
    }
    bail!("the step {:?} failed: {why}", args.name)
}

/// A recorded stdout exactly. Other JSON, from a settlement or from Rust, takes one line.
fn printed(result: &Payload) -> Vec<u8> {
    match result.as_json() {
        Some(json) => result.decode().unwrap_or_else(|_| format!("{json}\n")).into_bytes(),
        None => result.as_bytes().to_vec(),
    }
}
