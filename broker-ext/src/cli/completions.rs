//! `fencepost completions`

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, output};

#[derive(clap::Args)]
pub struct Args {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(Args { shell }: Args) -> Result<ExitCode> {
    // The generator panics if it cannot write, as when stdout is closed.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "fencepost", &mut script);
    output::replay(&script)?;
    Ok(ExitCode::SUCCESS)
}
