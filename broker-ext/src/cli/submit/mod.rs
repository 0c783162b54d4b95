//! `fencepost submit`

mod backlog;
mod bulk;
mod reply;
mod tally;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::{Client, Payload, Submit};

use super::optional::With;
use super::{Global, duration, output, payloads, task};

/// An input up to this size is checked before connecting. A larger one needs the namespace's limit.
const SMALL_BYTES: usize = 1 << 20;
const LONGEST_BACKOFF: Duration = Duration::from_secs(5 * 60);

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    payloads: payloads::Args,
    /// Expire the task unless it has ended by then [default: 24h after the delay]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    deadline: Option<Duration>,
    /// How many attempts may fail before the task does [default: 5]
    #[arg(long, value_name = "N")]
    attempts: Option<u32>,
    /// Fail an attempt that runs longer than this
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    attempt_timeout: Option<Duration>,
    /// The pause after a failed attempt, which doubles up to the longest [default: 1s,5m]
    #[arg(long, value_name = "FIRST[,LONGEST]", value_parser = parse_backoff)]
    backoff: Option<(Duration, Duration)>,
    /// Keep the task from starting for this long
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    delay: Option<Duration>,
    /// Limit how many tasks with this key run at once, across all workers
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    concurrency_key: Option<String>,
    /// How many tasks with that key may run at once
    #[arg(long, value_name = "N", default_value_t = 1, requires = "concurrency_key")]
    concurrency_limit: u32,
    /// Wait for the task to end, and print it; exit 1 unless it succeeded
    #[arg(long)]
    wait: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let mut source = args.payloads.open().await?;
    if args.payloads.lines {
        return bulk::run(&args, source, global).await;
    }
    let (checked, client) = if source.ends_within(SMALL_BYTES).await? {
        // UTF-16 can grow as it becomes UTF-8.
        let checked = args.payloads.read_one(source, 2 * SMALL_BYTES).await?;
        (checked, global.connection.connect().await?)
    } else {
        let client = global.connection.connect().await?;
        (args.payloads.read_one(source, client.namespace().max_payload_bytes).await?, client)
    };
    let submitted = args.prepare(&client, checked.payload).await?;
    if !args.wait {
        reply::print_submitted(&submitted, global.json)?;
        return Ok(ExitCode::SUCCESS);
    }
    if !global.json {
        output::note(reply::describe(&submitted));
    }
    let task = task::follow(&submitted, None, global.json).await?;
    if global.json {
        reply::print_finished(&task, submitted.is_duplicate(), true)?;
    } else {
        task::print(&task, false)?;
    }
    task::verdict(&task)
}

impl Args {
    fn prepare(&self, client: &Client, payload: Payload) -> Submit {
        client
            .submit(&self.payloads.subject, payload)
            .keyed_by(self.payloads.key())
            .with(self.deadline, Submit::deadline)
            .with(self.attempts, Submit::attempts)
            .with(self.attempt_timeout, Submit::attempt_timeout)
            .with(self.backoff, |task, (first, longest)| task.backoff(first, longest))
            .with(self.delay, Submit::delay)
            .with(self.concurrency_key.as_ref(), |task, key| {
                task.concurrency_key(key, self.concurrency_limit)
            })
    }
}

pub fn parse_backoff(text: &str) -> Result<(Duration, Duration), String> {
    match text.split_once(',') {
        Some((first, longest)) => Ok((duration::parse(first)?, duration::parse(longest)?)),
        None => duration::parse(text).map(|first| (first, first.max(LONGEST_BACKOFF))),
    }
}
