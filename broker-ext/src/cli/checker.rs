//! `--check COMMAND`: a shell command that decides whether a result counts.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Result, bail};
use fencepost::process::{Command, Ending};
use fencepost_client::run::{ChildEnd, Children};
use fencepost_client::{ErrorKind, FencedTask, Payload, TaskHandle, TaskId};
use tokio::sync::mpsc;
use tokio::time::sleep;

use super::parent::parking;
use super::{Global, duration, inside, output, task};

const INDEX: &str = "FENCEPOST_CHECKED_INDEX";
/// What a shell exits with when it cannot run a program.
const CANNOT_RUN: [i32; 2] = [126, 127];

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Wait, and give each result to this shell command on stdin; if that fails, have the task
    /// done again, with its stderr as the reason
    #[arg(long, value_name = "COMMAND", value_parser = parse_script)]
    check: Option<String>,
    /// How long that command may take for one result
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    #[arg(default_value = "5m", requires = "check")]
    check_timeout: Duration,
}

impl Args {
    pub fn is_given(&self) -> bool {
        self.check.is_some()
    }

    pub fn prepare(&self, global: &Global) -> Result<Option<Checker>> {
        let Some(script) = &self.check else { return Ok(None) };
        let argv = ["sh", "-c", &format!("exec >/dev/null; {script}")].map(OsString::from);
        let command = global.connection.command(&argv)?.env_remove(INDEX);
        Ok(Some(Checker { command, timeout: self.check_timeout }))
    }
}

/// An unset variable must not become a check that passes everything.
fn parse_script(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() { Err("the command is empty") } else { Ok(text.to_owned()) }
}

pub struct Checker {
    command: Command,
    timeout: Duration,
}

impl Checker {
    /// Decides on each result that the task proposes, until it has ended. An error means that the
    /// check broke, or that a result which it fails is final.
    pub async fn review(&self, task: &TaskHandle) -> Result<()> {
        let (broke, mut broken) = mpsc::channel(1);
        let check = async |result: Payload| match self.judge(task.id(), None, &result).await {
            Ok(verdict) => verdict,
            Err(cause) => {
                _ = broke.try_send(cause);
                std::future::pending().await
            }
        };
        use ErrorKind::{NoQuorum, TaskCancelled, TaskExpired, TaskFailed};
        tokio::select! {
            Some(cause) = broken.recv() => Err(cause),
            ended = task.result_checked(check) => match ended.map_err(|cause| (cause.kind(), cause)) {
                Ok(_) | Err((TaskFailed | TaskCancelled | TaskExpired | NoQuorum, _)) => Ok(()),
                Err((_, cause)) => Err(cause.into()),
            },
        }
    }

    /// Sends back each of these results that fails the check. Says whether all passed.
    pub async fn sift(
        &self,
        me: &FencedTask,
        children: &Children,
        ends: &[ChildEnd],
    ) -> Result<bool> {
        let mut all_passed = true;
        for ChildEnd { id, index, result, .. } in ends {
            let Some(result) = result else { continue };
            let Err(reason) = self.judge(id, Some(*index), result).await? else { continue };
            all_passed = false;
            let send_back = async || match children.send_back(id, &reason).await {
                // A shared task or a vote, whose result is final.
                Err(cause) if cause.kind() == ErrorKind::InvalidInput => Ok(Some(cause)),
                sent => sent.map(|()| None),
            };
            if let Some(cause) = parking(me, send_back).await? {
                let reason = task::brief(&reason);
                return Err(inside::for_good(format!("the check failed ({reason}), but {cause}")));
            }
        }
        Ok(all_passed)
    }

    /// The command's verdict. A command that gives none costs the task no attempt.
    async fn judge(
        &self,
        id: &TaskId,
        index: Option<u32>,
        result: &Payload,
    ) -> Result<Result<(), String>> {
        let command = self.command.clone().env("FENCEPOST_CHECKED_ID", id.as_str());
        let command =
            index.iter().fold(command, |command, index| command.env(INDEX, index.to_string()));
        let ran = command.stdin(result.as_bytes()).capture(0, sleep(self.timeout)).await?;
        let trouble = match ran.ending {
            Ending::Exited(status) if status.success() => return Ok(Ok(())),
            Ending::Exited(status)
                if status.code().is_some_and(|code| !CANNOT_RUN.contains(&code)) =>
            {
                output::note(format!("the result of {id} did not pass the check"));
                return Ok(Err(match ran.stderr_tail.trim() {
                    "" => format!("the check failed with {status}"),
                    said => said.to_owned(),
                }));
            }
            Ending::Exited(status) => format!("could not run ({status})"),
            _ => format!("took longer than {}", duration::exact(self.timeout)),
        };
        bail!(
            "the check {trouble}, so the result of {id} is neither accepted nor rejected; mend \
             the check, and run this again"
        )
    }
}
