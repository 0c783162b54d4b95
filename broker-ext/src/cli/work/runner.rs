//! Runs the command for one attempt.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fencepost::process::{Command, Ending, Output, is_shortage};
use fencepost_client::run::Wait;
use fencepost_client::trust::Review;
use fencepost_client::{Attempt, Client, Failure, IntoPayload, Payload, StopReason};
use futures::FutureExt;
use tokio_util::sync::CancellationToken;

use super::briefing;
use super::line::{self, Listener};
use super::slots::Blocked;
use crate::cli::{duration, inside, output, task, trace_context, value};

/// From SIGTERM to SIGKILL.
const GRACE: Duration = Duration::from_secs(5);
const HURRIED_GRACE: Duration = Duration::from_millis(500);
const HOP_VARIABLES: [&str; 3] = ["FENCEPOST_HOP", "FENCEPOST_HOP_FROM", "FENCEPOST_HOP_REASON"];
const SHORTAGE_PAUSE: Duration = Duration::from_secs(1);
/// Leaves time to see the tree die of SIGKILL.
pub const STOP_GRACE: Duration = GRACE.saturating_add(Duration::from_secs(3));

pub struct Runner {
    client: Client,
    command: Command,
    /// Whether its exit status is a verifier's verdict.
    verifies: bool,
    /// Cuts the grace short.
    hurry: CancellationToken,
    listener: Listener,
    blocked: Blocked,
}

impl Runner {
    pub fn new(
        client: Client,
        command: Command,
        verifies: bool,
        hurry: CancellationToken,
        blocked: Blocked,
    ) -> Result<Self> {
        let listener = Listener::open()?;
        let command = command.grace(GRACE).env(line::SOCKET, &listener.path);
        Ok(Self { client, command, verifies, hurry, listener, blocked })
    }

    pub async fn run(
        self: Arc<Self>,
        payload: Payload,
        attempt: Attempt,
    ) -> Result<Payload, Failure> {
        let start = Instant::now();
        let limit_bytes = self.client.namespace().max_payload_bytes;
        let log = |what: &str| {
            let (id, number) = (attempt.id(), attempt.number());
            let took = duration::rough(start.elapsed());
            let hop = attempt.hop().map(|hop| {
                let how = if hop.rejected { "redoing" } else { "handed off by" };
                format!(" [{how} {}: {}]", hop.from, task::brief(&hop.reason))
            });
            output::note(format!(
                "{id} attempt {number} ({took}): {what}{}",
                hop.unwrap_or_default()
            ));
        };
        let captured = tokio::select! {
            biased;
            // The tree is killed with no grace: a command that trapped SIGTERM would run on.
            wait = self.parked(&attempt) => Err(wait),
            captured = self.capture(&payload, &attempt, limit_bytes) => Ok(captured),
        };
        let captured = captured.map_err(|wait| {
            log(if wait.is_some() { "parked" } else { "ended: the task waits" });
            wait.map_or(Failure::postpone(Duration::ZERO), Failure::park)
        })?;
        if let Some(reason) = attempt.cancelled().now_or_never() {
            log(&format!("stopped: {}", explain(reason)));
            let stderr = captured.map(|output| output.stderr_tail).unwrap_or_default();
            return Err(failure("the command was stopped", &stderr));
        }
        if let Some(review) = captured.as_ref().ok().filter(|_| self.verifies).and_then(review) {
            log(if review.accept { "accepted" } else { "rejected" });
            return Ok(review.into_payload()?);
        }
        let (why, stderr) = match captured {
            Ok(Output { ending: Ending::Exited(status), stdout, .. }) if status.success() => {
                log("done");
                return Ok(value::of_output(stdout)?);
            }
            Ok(Output { ending: Ending::Exited(status), stderr_tail, .. }) => {
                (describe(status), stderr_tail)
            }
            Ok(Output { ending: Ending::OverLimit, .. }) => {
                let why = format!(
                    "the result is too large: stdout passed the limit of {limit_bytes} bytes; print \
                     less, or raise it with `fencepost init --max-payload`"
                );
                log(&format!("failed: {why}"));
                return Err(Failure::give_up(why));
            }
            Ok(Output { ending: Ending::Stopped, stderr_tail, .. }) => {
                ("the command was stopped".to_owned(), stderr_tail)
            }
            Err(cause) if is_shortage(&cause) => {
                // The slot is held meanwhile, or the whole backlog would pass through it.
                log(&format!("postponed: {cause}"));
                tokio::time::sleep(SHORTAGE_PAUSE).await;
                return Err(Failure::postpone(Duration::ZERO));
            }
            Err(cause) => (format!("{cause:#}"), String::new()),
        };
        log(&format!("failed: {why}"));
        Err(failure(&why, &stderr))
    }

    /// Resolves once the task is to be parked on a wait, or has already parked or handed off.
    async fn parked(&self, attempt: &Attempt) -> Option<Wait> {
        let line = self.listener.line(attempt.id(), attempt.fence());
        tokio::select! {
            wait = self.blocked.follow(line, attempt) => wait,
            StopReason::Parked = attempt.cancelled() => None,
        }
    }

    async fn capture(&self, payload: &Payload, attempt: &Attempt, limit: usize) -> Result<Output> {
        let command = (self.command.clone())
            .env("FENCEPOST_TASK_ID", attempt.id().as_str())
            .env("FENCEPOST_SUBJECT", attempt.subject())
            .env("FENCEPOST_FENCE", attempt.fence().to_string())
            .env(inside::TASK_FENCE, attempt.fence().to_string())
            .env_remove("FENCEPOST_LEASE")
            .env_remove(inside::IDEMPOTENCY_KEY)
            .env("FENCEPOST_ATTEMPT", attempt.number().to_string())
            .stdin(payload.as_bytes());
        let command = match attempt.event() {
            Some(event) => command
                .env("FENCEPOST_EVENT_ID", event.id.as_str())
                .env("FENCEPOST_TOPIC", event.id.topic()),
            None => command.env_remove("FENCEPOST_EVENT_ID").env_remove("FENCEPOST_TOPIC"),
        };
        let command = match attempt.hop() {
            Some(hop) => command
                .env("FENCEPOST_HOP", if hop.rejected { "rejection" } else { "handoff" })
                .env("FENCEPOST_HOP_FROM", hop.from.as_str())
                // No variable can hold a NUL.
                .env("FENCEPOST_HOP_REASON", hop.reason.replace('\0', "\\u0000")),
            None => HOP_VARIABLES.into_iter().fold(command, Command::env_remove),
        };
        let command = trace_context::give(command, attempt.trace_context());
        let (command, _files) = briefing::give(command, attempt, self.listener.folder.path())?;
        let out_of_patience = async {
            tokio::join!(attempt.cancelled(), self.hurry.cancelled());
            tokio::time::sleep(HURRIED_GRACE).await;
        };
        tokio::select! {
            output = command.capture(limit, attempt.cancelled().map(drop)) => output,
            // Dropping the capture kills the tree.
            () = out_of_patience => anyhow::bail!("the command was killed"),
        }
    }
}

/// Any other ending is the verifier's own failure, and says nothing about the result.
fn review(output: &Output) -> Option<Review> {
    let Ending::Exited(status) = output.ending else { return None };
    match status.code()? {
        0 => Some(Review::accept()),
        1 => Some(Review::reject(output.stderr_tail.trim())),
        _ => None,
    }
}

fn failure(why: &str, stderr: &str) -> Failure {
    match stderr.trim() {
        "" => Failure::retry(why),
        stderr if inside::ends_for_good(stderr) => Failure::give_up(format!("{why}: {stderr}")),
        stderr => Failure::retry(format!("{why}: {stderr}")),
    }
}

fn describe(status: ExitStatus) -> String {
    match (status.code(), status.signal()) {
        (Some(code), _) => format!("exit status {code}"),
        // The standard form names the signal: "signal: 9 (SIGKILL)".
        (None, Some(_)) => format!("killed by {}", status.to_string().replacen(':', "", 1)),
        (None, None) => status.to_string(),
    }
}

fn explain(reason: StopReason) -> &'static str {
    match reason {
        StopReason::Cancelled => "the task was cancelled",
        StopReason::Expired => "the task's deadline passed",
        StopReason::TimedOut => "the attempt timed out",
        StopReason::LeaseLost => "the lease was lost",
        StopReason::Halted => "a step or a child failed the task; `fencepost task show` says why",
        StopReason::Shutdown => "the worker is shutting down, so the task is queued again",
        _ => "the attempt no longer counts",
    }
}
