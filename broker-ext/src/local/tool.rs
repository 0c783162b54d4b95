//! Runs a helper program for its output.

use std::time::Duration;

use anyhow::{Result, bail};

use crate::process::{Command, Ending};

const STDOUT_BYTES: usize = 4 * 1024 * 1024;

/// The stdout of a command that succeeded in time. Errors call it `name`.
pub(super) async fn run(name: &str, command: Command, wait: Duration) -> Result<String> {
    let command = command.env("LC_ALL", "C").quiet();
    let stop = tokio::time::sleep(wait);
    let output = command.capture(STDOUT_BYTES, stop).await?;
    match output.ending {
        Ending::Exited(status) if status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        Ending::Exited(status) => bail!("{name} failed ({status}): {}", output.stderr_tail.trim()),
        Ending::Stopped => bail!("{name} did not finish within {wait:?}"),
        Ending::OverLimit => bail!("{name} printed more than {STDOUT_BYTES} bytes"),
    }
}
