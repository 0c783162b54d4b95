//! What a command inside `work` can do with no broker.

use std::fs::File;
use std::io::BufReader;

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cli::work::briefing::INPUTS;
use crate::cli::work::line::{self, Saying};
use crate::cli::{Global, brief, inside, output, value};

const REPORT_BYTES_MAX: usize = 8 << 10;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Inside `work`: print one of the task's inputs; a verifier's has the name `result`
    Input {
        /// The input's name
        name: String,
    },
    /// Inside `work`: report progress, which restarts the worker's --progress-timeout
    Progress {
        /// A word, or JSON text of up to 8 KiB
        #[arg(allow_negative_numbers = true)]
        report: String,
    },
}

#[derive(Deserialize)]
struct Given<'a> {
    name: String,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    content_base64: Option<String>,
}

pub async fn run(command: Command, global: &Global) -> Result<()> {
    inside::task_id()?;
    match command {
        Command::Input { name } => print_input(&name, global),
        Command::Progress { report } => {
            let report = value::show(&value::word_or_json(&report)?);
            ensure!(report.len() <= REPORT_BYTES_MAX, "the report is too large: it is over 8 KiB");
            let heard = line::say(Saying::Progress(report)).await;
            heard.map(drop).with_context(|| format!("cannot reach `work` through {}", line::SOCKET))
        }
    }
}

fn print_input(name: &str, global: &Global) -> Result<()> {
    let read = |path| anyhow::Ok(serde_json::from_reader(BufReader::new(File::open(path)?))?);
    let inputs: Vec<Box<RawValue>> =
        (inside::variable(INPUTS).ok().map_or(Ok(Vec::new()), read))
            .with_context(|| format!("cannot read the file that {INPUTS} names"))?;
    let parsed =
        inputs.iter().map(|whole| Ok((serde_json::from_str::<Given>(whole.get())?, whole)));
    let inputs = parsed.collect::<Result<Vec<_>>>()?;
    let names = inputs.iter().map(|(input, _)| input.name.as_str());
    let found = inputs.iter().rfind(|(input, _)| input.name == name);
    match found.ok_or_else(|| brief::no_such_input(name, names))? {
        (_, whole) if global.json => output::print_json(whole),
        (Given { content_base64: Some(text), .. }, _) => {
            output::replay(&BASE64.decode(text.as_bytes())?)
        }
        (Given { content, .. }, _) => output::print(content.map_or("null", RawValue::get)),
    }
}
