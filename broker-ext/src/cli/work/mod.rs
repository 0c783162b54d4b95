//! `fencepost work`

pub mod briefing;
mod limits;
pub mod line;
mod runner;
mod slots;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use fencepost::process::check_program;
use fencepost_client::{Client, Worker, WorkerBuilder};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use self::runner::{Runner, STOP_GRACE};
use self::slots::Blocked;
use super::optional::With;
use super::signals::Signals;
use super::{Global, duration, inside, output};

/// How long the broker gets to take back the tasks of stopped commands.
const HAND_BACK_WAIT: Duration = Duration::from_secs(5);
/// Three pipes, a handle on the process, and its line to the worker.
const FILES_PER_COMMAND: u64 = 5;
const FILES_BESIDES: u64 = 64;

#[derive(clap::Args)]
pub struct Work {
    /// Serve as a verifier: exit status 0 accepts the result, and 1 rejects it with stderr as the reason
    #[arg(long)]
    verify: bool,
    #[command(flatten)]
    args: Args,
}

#[derive(clap::Args)]
pub struct Args {
    /// The subject to serve; * stands for one word and a final > for the rest
    subject: String,
    /// How many commands run at once
    #[arg(long, value_name = "N", default_value_t = 1)]
    concurrency: usize,
    /// How long after this worker dies its tasks go to another [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    lease: Option<Duration>,
    /// The name that tasks give as their holder
    #[arg(long)]
    name: Option<String>,
    /// How long running commands may go on after SIGTERM or Ctrl-C
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, default_value = "30s")]
    drain_timeout: Duration,
    /// Fail an attempt whose command goes this long without `fencepost run progress`
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    progress_timeout: Option<Duration>,
    #[arg(skip)]
    verifies: bool,
    #[command(flatten)]
    limits: limits::Args,
    /// The command: it reads the payload on stdin, and prints the result
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

/// Makes the worker for a subject.
type Prepare<'a> = &'a dyn Fn(&Client, &str) -> WorkerBuilder;

pub async fn run(Work { verify, args }: Work, global: &Global) -> Result<ExitCode> {
    serve(Args { verifies: verify, ..args }, global, &|client, subject| client.worker(subject))
        .await
}

pub async fn serve(args: Args, global: &Global, prepare: Prepare<'_>) -> Result<ExitCode> {
    args.command.first().map(|program| check_program(program)).transpose()?;
    allow_files_for(args.concurrency)?;
    let mut signals = Signals::stop()?;
    let hurry = CancellationToken::new();
    let blocked = Blocked::default();
    let starting = start(&args, global, prepare, hurry.clone(), blocked.clone());
    let Some(started) = signals.interrupt(starting).await else {
        return Ok(ExitCode::SUCCESS);
    };
    let worker = started?;
    let serving = async {
        tokio::select! {
            () = worker.ended() => {}
            () = blocked.make_room(&worker, args.concurrency) => {}
        }
    };
    if signals.interrupt(serving).await.is_some() {
        bail!("stopped: there is nothing left to serve");
    }

    output::note(format!(
        "draining: running commands have {} to finish; a second signal stops them now",
        duration::exact(args.drain_timeout)
    ));
    let drain = timeout(args.drain_timeout + STOP_GRACE + HAND_BACK_WAIT, worker.shutdown());
    let stopped = match signals.interrupt(drain).await {
        Some(drained) => drained,
        None => {
            hurry.cancel();
            timeout(HAND_BACK_WAIT, worker.shutdown_now()).await
        }
    };
    output::note(match stopped {
        Ok(()) => "stopped",
        Err(_) => {
            "stopped with no answer from the broker; held tasks move on when their leases end"
        }
    });
    Ok(ExitCode::SUCCESS)
}

/// Raises the limit on open files as far as this many commands need.
fn allow_files_for(concurrency: usize) -> Result<()> {
    let needed =
        (concurrency as u64).saturating_mul(FILES_PER_COMMAND).saturating_add(FILES_BESIDES);
    let limit = getrlimit(Resource::Nofile);
    if let Some(current) = limit.current.filter(|current| *current < needed)
        && setrlimit(Resource::Nofile, Rlimit { current: Some(needed), ..limit }).is_err()
    {
        bail!(
            "a concurrency of {concurrency} needs {needed} open files, but the limit is {}; lower \
             --concurrency, or raise `ulimit -n`",
            limit.maximum.unwrap_or(current)
        );
    }
    Ok(())
}

async fn start(
    args: &Args,
    global: &Global,
    prepare: Prepare<'_>,
    hurry: CancellationToken,
    blocked: Blocked,
) -> Result<Worker> {
    let command = global.connection.command(&args.command)?;
    let command = command.env(inside::TASK_HOME, global.connection.home()?);
    let client = global.connection.connect().await?;
    let runner = Arc::new(Runner::new(client.clone(), command, args.verifies, hurry, blocked)?);
    let worker = prepare(&client, &args.subject)
        .concurrency(args.concurrency)
        .with(args.lease, WorkerBuilder::lease)
        .with(args.progress_timeout, WorkerBuilder::progress_timeout)
        .with(args.name.as_ref(), WorkerBuilder::name)
        .with(Some(&args.limits), limits::apply)
        .drain_timeout(args.drain_timeout)
        .stop_grace(STOP_GRACE)
        .start(move |payload, attempt| runner.clone().run(payload, attempt))
        .await?;
    output::note(format!(
        "ready: working on {} in the namespace {}, {} at a time",
        args.subject,
        client.namespace().name,
        args.concurrency
    ));
    Ok(worker)
}
