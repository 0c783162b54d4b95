//! The options that a plain task and a child have in common.

use std::time::Duration;

use fencepost_client::run::{Child, OnExpiry};
use fencepost_client::{Payload, Priority, Submit};

use crate::cli::optional::With;
use crate::cli::{duration, payloads, trace_context};

const LONGEST_BACKOFF: Duration = Duration::from_secs(5 * 60);

#[derive(clap::Args)]
pub struct Options {
    /// Expire the task unless it has ended by then [default: 24h after the delay; for a child, nine
    /// tenths of its parent's time]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    deadline: Option<Duration>,
    /// For a child: what happens at its deadline: fail, skip, again[=N] or escalate [default: fail]
    #[arg(long, value_name = "ACTION", value_parser = parse_on_expiry)]
    pub on_expiry: Option<OnExpiry>,
    /// Which tasks start first: low, normal or high [default: normal; for a child, its parent's]
    #[arg(long, value_name = "LEVEL")]
    priority: Option<Priority>,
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
    /// Ask a person once its attempts are used up
    #[arg(long)]
    escalate: bool,
}

/// `Submit` and `Child` have these methods by the same names, but no trait in common.
macro_rules! apply {
    ($options:expr, $task:expr) => {
        $task
            .with($options.deadline, |task, deadline| task.deadline(deadline))
            .with($options.priority, |task, priority| task.priority(priority))
            .with($options.attempts, |task, attempts| task.attempts(attempts))
            .with($options.attempt_timeout, |task, timeout| task.attempt_timeout(timeout))
            .with($options.backoff, |task, (first, longest)| task.backoff(first, longest))
            .with($options.delay, |task, delay| task.delay(delay))
            .with(trace_context::inherited(), |task, context| task.trace_context(context))
            .with($options.escalate.then_some(()), |task, ()| task.escalate())
            .with($options.concurrency_key.as_ref(), |task, key| {
                task.concurrency_key(key, $options.concurrency_limit)
            })
    };
}

impl Options {
    pub fn plain(&self, task: Submit) -> Submit {
        apply!(self, task)
    }

    /// A key or a scope makes it a shared task, which the parent only joins.
    pub fn child(&self, payloads: &payloads::Args, payload: Payload) -> Child {
        let child = match payloads.is_keyed() {
            true => Child::shared(&payloads.subject, payload, payloads.key()),
            false => Child::new(&payloads.subject, payload),
        };
        apply!(self, child).with(self.on_expiry, Child::on_expiry)
    }
}

pub fn parse_backoff(text: &str) -> Result<(Duration, Duration), String> {
    match text.split_once(',') {
        Some((first, longest)) => Ok((duration::parse(first)?, duration::parse(longest)?)),
        None => duration::parse(text).map(|first| (first, first.max(LONGEST_BACKOFF))),
    }
}

fn parse_on_expiry(text: &str) -> Result<OnExpiry, &'static str> {
    match text {
        "fail" => Ok(OnExpiry::Fail),
        "skip" => Ok(OnExpiry::Skip),
        "again" => Ok(OnExpiry::Again(1)),
        "escalate" => Ok(OnExpiry::Escalate),
        _ => (text.strip_prefix("again=").and_then(|times| times.parse().ok()))
            .map(OnExpiry::Again)
            .ok_or("write fail, skip, again, again=N or escalate"),
    }
}
