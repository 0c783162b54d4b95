//! `fencepost lease`

mod values;
pub mod view;

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::Payload;
use fencepost_client::lease::LeaseBuilder;
use serde_json::json;

use super::optional::With;
use super::signals::Signals;
use super::{Global, duration, holding, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Run a command under the lease, and stop it if the lease is lost
    Run(Run),
    /// List the leases, and who holds them
    List,
    /// Print who holds the lease, and its last fence
    Show {
        /// The lease's name
        name: String,
    },
    /// Take the lease from its holder, whose fenced writes are refused from then on
    Break {
        /// The lease's name
        name: String,
    },
    /// Print a fenced value; without a fence, whoever holds the lease
    #[command(override_usage = "fencepost lease get [OPTIONS] [NAME] KEY")]
    Get {
        #[command(flatten)]
        args: values::Args,
        /// Print this if there is no such value, instead of failing
        #[arg(long, value_name = "JSON", value_parser = Payload::from_json)]
        #[arg(allow_negative_numbers = true)]
        default: Option<Payload>,
    },
    /// Store a value, unless the fence is old
    #[command(override_usage = "fencepost lease put [OPTIONS] [NAME] KEY VALUE")]
    Put {
        #[command(flatten)]
        args: values::Args,
        /// Take the value as bytes, not as JSON
        #[arg(long)]
        raw: bool,
    },
    /// Remove a value, unless the fence is old
    #[command(override_usage = "fencepost lease delete [OPTIONS] [NAME] KEY")]
    Delete(values::Args),
}

#[derive(clap::Args)]
pub struct Run {
    /// The lease's name: any text, such as a path or a role
    name: String,
    /// How long after this process dies the lease is free [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    ttl: Option<Duration>,
    /// Queue this long for a lease that is held [default: fail at once]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// Lose the lease after this long, even if the command goes on
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    longest_hold: Option<Duration>,
    /// The name that others see as the holder
    #[arg(long)]
    holder: Option<String>,
    /// The command: it finds its fence in FENCEPOST_FENCE
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let connect = || global.connection.connect();
    match command {
        Command::Run(args) => return hold(args, global).await,
        Command::Get { args, default } => return values::get(args, default, global).await,
        Command::Put { args, raw } => return values::put(args, raw, global).await,
        Command::Delete(args) => return values::delete(args, global).await,
        Command::List => view::list(connect().await?.leases(), global.json).await?,
        Command::Show { name } => {
            view::print(&connect().await?.lease(&name).status().await?, global.json)?;
        }
        Command::Break { name } => match connect().await?.lease(&name).break_lease().await? {
            broken if global.json => {
                output::print_json(&json!({ "name": name, "broken": broken }))?
            }
            Some(was) => {
                output::print(format!("taken from {:?}, fence {}", was.holder, was.fence))?
            }
            None => output::print("nobody held it")?,
        },
    }
    Ok(ExitCode::SUCCESS)
}

async fn hold(args: Run, global: &Global) -> Result<ExitCode> {
    let command = holding::prepare(&args.command, global)?;
    let mut signals = Signals::stop()?;
    let taking = async |client: &fencepost_client::Client| {
        let name = (client.lease(&args.name))
            .with(args.ttl, LeaseBuilder::ttl)
            .with(args.longest_hold, LeaseBuilder::longest_hold)
            .with(args.holder.as_ref(), LeaseBuilder::holder);
        name.acquire(args.wait.unwrap_or_default()).await
    };
    let lease = holding::take(&mut signals, global, taking).await?;
    let command = command
        .env("FENCEPOST_LEASE", &args.name)
        .env("FENCEPOST_FENCE", lease.fence().to_string());
    let ran = holding::run(command, lease.lost(), &mut signals).await;
    ran.finish(&format!("the lease {:?}", args.name), lease.release()).await
}
