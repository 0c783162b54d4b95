//! Runs a command for as long as a lease or a permit is held.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use fencepost::process::{Command, Ending, check_program};
use fencepost_client::lease::Loss;
use fencepost_client::{Client, ErrorKind};
use futures::FutureExt;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::signals::Signals;
use super::{Global, output};

/// From SIGTERM to SIGKILL, once the next holder may be starting or the user has asked twice.
const HURRIED_GRACE: Duration = Duration::from_millis(250);
const RELEASE_WAIT: Duration = Duration::from_secs(5);

/// Checks the command, and leads it to the same namespace.
pub fn prepare(argv: &[OsString], global: &Global) -> Result<Command> {
    argv.first().map(|program| check_program(program)).transpose()?;
    global.connection.command(argv)
}

/// Connects and waits for `taking`. If a signal comes first, its place in the queue is given up.
pub async fn take<T>(
    signals: &mut Signals,
    global: &Global,
    taking: impl AsyncFnOnce(&Client) -> fencepost_client::Result<T>,
) -> Result<T> {
    const INTERRUPTED: &str = "interrupted before the command was started";
    let client = signals.interrupt(global.connection.connect()).await.context(INTERRUPTED)??;
    let taken = signals.interrupt(taking(&client)).await;
    if !matches!(taken, Some(Ok(_))) {
        client.flush().await;
    }
    Ok(taken.context(INTERRUPTED)??)
}

/// How a run ended. The command's whole tree is gone by then.
pub enum Ran {
    Ended(Result<Ending>),
    Lost(Loss),
}

pub async fn run(command: Command, lost: impl Future<Output = Loss>, signals: &mut Signals) -> Ran {
    let lost = lost.shared();
    let asked = CancellationToken::new();
    let insisted = async {
        signals.next().await;
        asked.cancel();
        signals.next().await;
    };
    let out_of_patience = async {
        tokio::select! {
            _ = lost.clone() => asked.cancel(),
            () = insisted => {}
        }
        sleep(HURRIED_GRACE).await;
    };
    let ending = tokio::select! {
        biased;
        // Dropping the run kills the tree.
        () = out_of_patience => Ok(Ending::Stopped),
        ending = command.inherit(asked.cancelled()) => ending,
    };
    lost.now_or_never().map_or(Ran::Ended(ending), Ran::Lost)
}

impl Ran {
    /// Gives back what was held, and reports on the run. `what` names it for people.
    pub async fn finish<T>(
        self,
        what: &str,
        release: impl Future<Output = fencepost_client::Result<T>>,
    ) -> Result<ExitCode> {
        let ending = match self {
            Self::Lost(why) => bail!("{what} was lost, so the command was stopped: {why}"),
            Self::Ended(ending) => ending,
        };
        match timeout(RELEASE_WAIT, release).await {
            Ok(Ok(_)) => {}
            Ok(Err(cause)) if cause.kind() == ErrorKind::Stale => {
                bail!("{what} was lost before the command ended: {cause}")
            }
            Ok(Err(cause)) => output::note(format!("warning: {what} is left to run out: {cause}")),
            Err(_) => output::note(format!("warning: {what} is left to run out: no answer")),
        }
        check(ending?).map(|()| ExitCode::SUCCESS)
    }
}

/// Fails unless the command succeeded.
pub fn check(ending: Ending) -> Result<()> {
    match ending {
        Ending::Exited(status) if status.success() => Ok(()),
        Ending::Exited(status) => bail!("the command failed with {status}"),
        Ending::Stopped => bail!("interrupted, so the command was stopped"),
        Ending::OverLimit => bail!("the command's output is too large to keep, so it was stopped"),
    }
}
