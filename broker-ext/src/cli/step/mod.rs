//! `fencepost step`

mod run;

use std::process::ExitCode;

use anyhow::{Context, Result};
use fencepost::input::{Source, read_payload};
use fencepost_client::step::{Settlement, StepStatus};
use fencepost_client::{Client, Payload, TaskId};
use futures::TryStreamExt;

use super::output::{self, shorten, table};
use super::{Global, task};

const GIST_CHARACTERS: usize = 60;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Inside `work`: run a command and record its output, or replay what was recorded
    Run(run::Args),
    /// List a task's steps
    List {
        /// The task's id, as submit prints it
        id: String,
    },
    /// Say what became of a step whose outcome is unknown, and let its task run on
    #[command(group = clap::ArgGroup::new("outcome").required(true))]
    Settle {
        /// The task's id, as submit prints it
        id: String,
        /// The step's name
        name: String,
        /// It happened, with this result: JSON text, @FILE, or - for standard input
        #[arg(long, value_name = "JSON", group = "outcome", allow_negative_numbers = true)]
        result: Option<String>,
        /// It did not happen, so run it again
        #[arg(long, group = "outcome")]
        not_done: bool,
        /// Which run of the step did not happen, as `step list` counts them
        #[arg(long, value_name = "N", default_value_t = 1, conflicts_with = "result")]
        run: u32,
    },
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    match command {
        Command::Run(args) => run::run(args, global).await?,
        Command::List { id } => list(id.trim().parse()?, global).await?,
        Command::Settle { id, name, result, run, .. } => {
            let id: TaskId = id.trim().parse()?;
            let client = global.connection.connect().await?;
            let settlement = match result {
                Some(result) => Settlement::Done(read_json("--result", &result, &client).await?),
                None => Settlement::NotDone { run },
            };
            task::print(&client.task(id)?.settle_step(&name, settlement).await?, global.json)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

pub async fn read_json(flag: &str, argument: &str, client: &Client) -> Result<Payload> {
    let read = async {
        let limit_bytes = client.namespace().max_payload_bytes;
        let text = read_payload(Source::open(argument).await?, limit_bytes).await?;
        anyhow::Ok(Payload::from_json(&text)?)
    };
    read.await.with_context(|| format!("bad {flag}"))
}

async fn list(id: TaskId, global: &Global) -> Result<()> {
    let mut steps = global.connection.connect().await?.task(&id)?.steps();
    let mut rows = vec![["STEP", "STATE", "RUNS", "IDEMPOTENCY KEY", "OUTCOME"].map(String::from)];
    while let Some(step) = steps.try_next().await? {
        if global.json {
            output::print_json(&step)?;
        } else {
            rows.push(row(step));
        }
    }
    if rows.len() > 1 {
        output::print(table::render(rows))?;
    } else if !global.json {
        output::note(format!("{id} has no steps"));
    }
    Ok(())
}

fn row(step: StepStatus) -> [String; 5] {
    let state = format!("{}{}", step.state, if step.settled { " (settled)" } else { "" });
    let outcome = match &step.result {
        Some(result) => result.as_json().unwrap_or("(raw bytes)"),
        None => step.error.as_deref().unwrap_or_default(),
    };
    let outcome = shorten(outcome, GIST_CHARACTERS);
    [step.name, state, step.runs.to_string(), step.idempotency_key, outcome]
        .map(|cell| cell.replace('\n', "\\n"))
}
