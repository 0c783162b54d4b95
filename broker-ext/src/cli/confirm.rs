//! Asking before a command does what cannot be taken back.

use std::fmt::Display;
use std::io::{self, BufRead, IsTerminal, Read};

use anyhow::{Context, Result, bail};

use super::output;

const ANSWER_BYTES_MAX: u64 = 256;

/// The flag `--yes`.
#[derive(clap::Args, Clone, Copy)]
pub struct Confirm {
    /// Go ahead without asking; needed where there is no terminal
    #[arg(long, short = 'y')]
    pub yes: bool,
}

pub fn can_ask() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

impl Confirm {
    /// Succeeds only with `--yes`, or if the person at the terminal agrees. `action` completes
    /// "This would …", as "cancel 3 tasks" does.
    pub async fn ask(self, action: impl Display) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        if !can_ask() {
            bail!("this would {action}, and there is no terminal to ask on; pass --yes to do it");
        }
        output::note(format!("This would {action}. Go ahead? [y/N]"));
        let read = tokio::task::spawn_blocking(|| {
            let mut answer = Vec::new();
            io::stdin().lock().take(ANSWER_BYTES_MAX).read_until(b'\n', &mut answer).map(|_| answer)
        });
        let answer = read.await?.context("cannot read the answer")?;
        match answer.trim_ascii().to_ascii_lowercase().as_slice() {
            b"y" | b"yes" => Ok(()),
            _ => bail!("not confirmed; nothing was changed"),
        }
    }
}
