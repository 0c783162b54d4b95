//! `fencepost barrier`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use fencepost_client::barrier::{Barrier, BarrierStatus};

use super::optional::With;
use super::output::{self, table};
use super::{Global, duration, value};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Record that a party has arrived; the first opens the barrier. Safe to repeat
    Arrive {
        /// The barrier's name: any text
        name: String,
        /// Who is arriving
        party: String,
        /// A small value for the others: JSON text, @FILE, or - for standard input
        #[arg(allow_negative_numbers = true)]
        value: Option<String>,
        #[command(flatten)]
        terms: Terms,
        /// Take the value as bytes, not as JSON
        #[arg(long, requires = "value")]
        raw: bool,
        /// Then wait for the outcome; exit 1 unless the barrier is complete
        #[arg(long)]
        wait: bool,
    },
    /// Open the barrier and start its deadline, without arriving. Safe to repeat
    Open {
        /// The barrier's name: any text
        name: String,
        #[command(flatten)]
        terms: Terms,
    },
    /// Print the barrier and its arrivals
    Show {
        /// The barrier's name
        name: String,
    },
    /// Wait for the outcome, and print it; exit 1 unless the barrier is complete
    Wait {
        /// The barrier's name
        name: String,
        /// Give up after this long, and meanwhile wait for the barrier to be opened too
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        timeout: Option<Duration>,
    },
}

/// Whoever opens the barrier gives these. Others may, and must then agree.
#[derive(clap::Args)]
pub struct Terms {
    /// It is complete once this many different parties have arrived
    #[arg(long, value_name = "N")]
    parties: Option<u32>,
    /// Or once each party named by this flag has; may be repeated
    #[arg(long, value_name = "PARTY", conflicts_with = "parties")]
    party_name: Vec<String>,
    /// It expires this long after it is opened
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    deadline: Option<Duration>,
}

impl Terms {
    fn apply(self, barrier: Barrier) -> Barrier {
        barrier
            .with(self.parties, Barrier::parties)
            .with(Some(self.party_name).filter(|names| !names.is_empty()), Barrier::party_names)
            .with(self.deadline, Barrier::deadline)
    }
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let find = async |name| anyhow::Ok(global.connection.connect().await?.barrier(name));
    let (status, waited) = match command {
        Command::Arrive { name, party, value, terms, raw, wait } => {
            let value = match value {
                Some(value) => Some(value::read(&value, raw).await?),
                None => None,
            };
            let barrier = terms.apply(find(name).await?);
            let arrived = match value {
                Some(value) => barrier.arrive_with(party, value).await?,
                None => barrier.arrive(party).await?,
            };
            (if wait { barrier.wait().await? } else { arrived }, wait)
        }
        Command::Open { name, terms } => (terms.apply(find(name).await?).open().await?, false),
        Command::Show { name } => (find(name).await?.status().await?, false),
        Command::Wait { name, timeout: None } => (find(name).await?.wait().await?, true),
        Command::Wait { name, timeout: Some(limit) } => {
            (find(name).await?.wait_timeout(limit).await?, true)
        }
    };
    print(&status, global.json)?;
    if waited && !status.is_complete() {
        let count = format!("{} of {} arrived", status.arrivals.len(), status.parties);
        let names = missing(&status).map(|names| format!("; missing: {names}"));
        bail!("the barrier expired: {count}{}", names.unwrap_or_default());
    }
    Ok(ExitCode::SUCCESS)
}

fn missing(status: &BarrierStatus) -> Option<String> {
    (!status.missing.is_empty()).then(|| value::one_line(&status.missing.join(", ")))
}

fn print(status: &BarrierStatus, json: bool) -> Result<()> {
    if json {
        return output::print_json(status);
    }
    let fields = [
        ("barrier", Some(value::one_line(&status.name))),
        ("state", Some(status.state.to_string())),
        ("arrived", Some(format!("{} of {}", status.arrivals.len(), status.parties))),
        ("missing", missing(status)),
        ("deadline", Some(value::time(status.deadline))),
    ];
    let rows = fields.into_iter().filter_map(|(name, text)| Some([name.to_owned(), text?]));
    output::print(table::render(rows))?;
    if status.arrivals.is_empty() {
        return Ok(());
    }
    let header = ["PARTY", "ARRIVED", "VALUE"].map(String::from);
    let rows = status.arrivals.iter().map(|arrival| {
        let shown = arrival.value.as_ref().map(value::show).unwrap_or_default();
        [value::one_line(&arrival.party), value::time(arrival.at), shown]
    });
    output::print(format!("\n{}", table::render([header].into_iter().chain(rows))))
}
