//! `fencepost semaphore`

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::limit::Semaphore;

use super::optional::With;
use super::signals::Signals;
use super::{Global, duration, holding, lease};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command under one of the permits, and stop it if that is lost
    Run(Run),
    /// Print who holds the permits
    Show {
        /// The semaphore's name
        name: String,
    },
}

#[derive(clap::Args)]
pub struct Run {
    /// The semaphore's name: any text
    name: String,
    /// How many may hold it at once
    #[arg(long, value_name = "N")]
    permits: u32,
    /// How long after this process dies its permit comes back [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    ttl: Option<Duration>,
    /// Queue this long if every permit is taken [default: fail at once]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// The name that others see as the holder
    #[arg(long)]
    holder: Option<String>,
    /// The command
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Run(args) => hold(args, global).await,
        Command::Show { name } => {
            // The number of permits matters only to those who take one.
            let status = global.connection.connect().await?.semaphore(&name, 1).status().await?;
            lease::view::print(&status, global.json).map(|()| ExitCode::SUCCESS)
        }
    }
}

async fn hold(args: Run, global: &Global) -> Result<ExitCode> {
    let command = holding::prepare(&args.command, global)?;
    let mut signals = Signals::stop()?;
    let taking = async |client: &fencepost_client::Client| {
        let semaphore = (client.semaphore(&args.name, args.permits))
            .with(args.ttl, Semaphore::ttl)
            .with(args.holder.as_ref(), Semaphore::holder);
        semaphore.acquire(args.wait.unwrap_or_default()).await
    };
    let permit = holding::take(&mut signals, global, taking).await?;
    let ran = holding::run(command, permit.lost(), &mut signals).await;
    ran.finish(&format!("the permit of {:?}", args.name), permit.release()).await
}

/// Reads `NAME=N`. The name may itself hold `=`.
pub fn parse_named(text: &str) -> Result<(String, u32), String> {
    let parts =
        text.rsplit_once('=').and_then(|(name, n)| Some((name.to_owned(), n.parse().ok()?)));
    parts.ok_or_else(|| "write a name and a number of permits, such as gpu=4".to_owned())
}
