//! `fencepost run`

mod act;
mod ask;
mod children;
mod fold;
mod handoffs;
mod local;
mod mermaid;
mod tree;

use std::process::ExitCode;

use anyhow::{Result, bail};

use super::task::Target;
use super::{Global, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print the whole run that a task is part of, with its times, spending, orphans and convoys
    Show {
        #[command(flatten)]
        target: Target,
        /// Show every task, however many are alike
        #[arg(long)]
        all: bool,
        /// Print a Mermaid flowchart
        #[arg(long)]
        mermaid: bool,
    },
    /// Print when each handoff in a task's chain was offered, claimed, finished and fetched
    Handoffs(Target),
    #[command(flatten)]
    Act(act::Command),
    #[command(flatten)]
    Local(local::Command),
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Show { mermaid: true, .. } if global.json => {
            bail!("give --json or --mermaid, not both")
        }
        Command::Show { target, all, mermaid } => {
            let run = target.open(global).await?.run().await?;
            match (global.json, mermaid) {
                (true, _) => output::print_json(&run)?,
                (_, true) => output::print(mermaid::render(&run, &fold::rows(&run, all)))?,
                _ => output::print(tree::render(&run, &fold::rows(&run, all)))?,
            }
        }
        Command::Handoffs(target) => handoffs::print(&target.open(global).await?, global).await?,
        Command::Local(command) => local::run(command, global).await?,
        Command::Act(command) => act::run(command, global).await?,
    }
    Ok(ExitCode::SUCCESS)
}
