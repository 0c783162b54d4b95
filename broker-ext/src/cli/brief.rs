//! What a task carries beside its payload: instructions, inputs, and who checks or votes.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fencepost::input::{Source, decode_text, read_bytes};
use fencepost_client::run::Child;
use fencepost_client::trust::{Input, Vote};
use fencepost_client::{Client, IntoPayload, Key, Payload, Submit, TaskId};

use super::inside::{self, patiently};
use super::optional::With;
use super::{duration, payloads, value};

/// More than instructions may have, also as UTF-16. The client applies the exact limit.
const INSTRUCTIONS_BYTES_MAX: usize = 4 << 20;

#[derive(clap::Args)]
#[group(id = "brief")]
pub struct Args {
    /// What the worker is to do: text, @FILE, or -. Give what came from peers and tools as inputs
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    instructions: Option<String>,
    /// Give it another task's result, with its sender; may be repeated
    #[arg(long, value_name = "NAME=TASK_ID", value_parser = parse_input)]
    input: Vec<(String, TaskId)>,
    /// Inside `work`: pass on one of this task's inputs, with its sender; may be repeated
    #[arg(long, value_name = "[NAME=]INPUT")]
    relay: Vec<String>,
    /// Give it what a tool printed, from a file or - for standard input; may be repeated
    #[arg(long, num_args = 3, value_names = ["NAME", "TOOL", "FILE"])]
    tool_input: Vec<String>,
    /// Count a result only once another agent, which serves this subject, has accepted it
    #[arg(long, value_name = "SUBJECT")]
    verifier: Option<String>,
}

#[derive(clap::Args, Default)]
#[group(skip)]
#[command(group = clap::ArgGroup::new("vote").conflicts_with("verifier"))]
pub struct Voting {
    /// Put it to a vote of this many distinct agents
    #[arg(long, value_name = "N", group = "vote")]
    voters: Option<u32>,
    /// Put it to a vote that F faulty agents cannot decide: 3F+1 vote, and 2F+1 must agree
    #[arg(long, value_name = "F", group = "vote")]
    tolerating: Option<u32>,
    /// How many voters must agree [default: more than two thirds]
    #[arg(long, value_name = "N", requires = "vote")]
    threshold: Option<u32>,
    /// Count each declared model family once
    #[arg(long, requires = "vote")]
    distinct_families: bool,
    /// How long the last voters are waited for [default: half the deadline, at most 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse, requires = "vote")]
    commit_within: Option<Duration>,
}

/// The flags, with all that they name read.
pub struct Brief {
    instructions: Option<String>,
    inputs: Vec<Input>,
    verifier: Option<String>,
    vote: Option<Vote>,
}

impl Args {
    /// Whether reading it takes a broker.
    pub fn names_tasks(&self) -> bool {
        !self.input.is_empty() || !self.relay.is_empty()
    }

    /// Refuses to read standard input twice. `payload` is the PAYLOAD argument.
    pub fn check(&self, payload: &str) -> Result<()> {
        let files = self.tool_input.iter().skip(2).step_by(3).map(|file| Some(file.as_str()));
        let readers = files.chain([Some(payload), self.instructions.as_deref()]);
        let count = readers.filter(|argument| *argument == Some("-")).count();
        ensure!(
            count < 2,
            "only one of the payload, the instructions and the tool inputs can be -"
        );
        Ok(())
    }

    pub async fn read(&self, voting: &Voting, client: Option<&Client>) -> Result<Brief> {
        let mut inputs = Vec::new();
        if let Some(client) = client {
            for (name, id) in &self.input {
                let task = client.task(id)?;
                let input = patiently(|| task.as_input(name)).await;
                inputs.push(input.with_context(|| format!("bad --input {name:?}"))?);
            }
            inputs.extend(relayed(&self.relay, client).await.context("bad --relay")?);
        }
        let limit_bytes =
            client.map_or(payloads::ANY_LIMIT_BYTES, |client| client.namespace().max_payload_bytes);
        for given in self.tool_input.as_chunks().0 {
            let input = read_tool_input(given, limit_bytes).await;
            inputs.push(input.with_context(|| format!("bad --tool-input {:?}", given[0]))?);
        }
        let instructions = match &self.instructions {
            Some(argument) => {
                Some(read_instructions(argument).await.context("bad --instructions")?)
            }
            None => None,
        };
        Ok(Brief { instructions, inputs, verifier: self.verifier.clone(), vote: voting.vote() })
    }
}

impl Voting {
    fn vote(&self) -> Option<Vote> {
        let vote = self.voters.map(Vote::of).or(self.tolerating.map(Vote::tolerating))?;
        let vote = vote.with(self.threshold, Vote::threshold);
        let vote = vote.when(Some(self.distinct_families), Vote::distinct_families);
        Some(vote.with(self.commit_within, Vote::commit_within))
    }
}

/// `Submit` and `Child` have these methods by the same names, but no trait in common.
macro_rules! apply {
    ($brief:expr, $task:expr) => {
        ($brief.inputs.iter().fold($task, |task, input| task.input(input.clone())))
            .with($brief.instructions.as_ref(), |task, text| task.instructions(text))
            .with($brief.verifier.as_ref(), |task, subject| task.verifier(subject))
            .with($brief.vote.clone(), |task, vote| task.vote(vote))
    };
}

impl Brief {
    pub fn plain(&self, task: Submit) -> Submit {
        apply!(self, task)
    }

    pub fn child(&self, child: Child) -> Child {
        apply!(self, child)
    }

    /// The id that a plain task with this brief gets.
    pub fn id(
        &self,
        subject: &str,
        payload: &Payload,
        key: &Key,
    ) -> fencepost_client::Result<TaskId> {
        let Self { instructions, inputs, vote, .. } = self;
        TaskId::derive_with(subject, payload, key, instructions.as_deref(), inputs, vote.as_ref())
    }

    /// What it adds to each task.
    pub fn bytes(&self) -> usize {
        let inputs = self.inputs.iter().map(|input| input.content.as_bytes().len());
        inputs.chain(self.instructions.as_ref().map(String::len)).sum()
    }
}

fn parse_input(text: &str) -> Result<(String, TaskId), String> {
    let (name, id) = text.rsplit_once('=').ok_or("write NAME=TASK_ID")?;
    Ok((name.to_owned(), id.trim().parse().map_err(|cause| format!("{cause}"))?))
}

async fn relayed(wanted: &[String], client: &Client) -> Result<Vec<Input>> {
    if wanted.is_empty() {
        return Ok(Vec::new());
    }
    let task = client.task(inside::task_id()?)?;
    let own = patiently(|| task.status()).await?.inputs;
    let find = |name: &str| own.iter().rfind(|input| input.name == name).cloned();
    let relay = |text: &String| {
        let renamed = || text.split_once('=').and_then(|(new, old)| Some(find(old)?.named(new)));
        let names = own.iter().map(|input| input.name.as_str());
        find(text).or_else(renamed).ok_or_else(|| no_such_input(text, names))
    };
    wanted.iter().map(relay).collect()
}

pub fn no_such_input<'a>(name: &str, names: impl Iterator<Item = &'a str>) -> anyhow::Error {
    anyhow!("this task has no input {name:?}; its inputs are {:?}", Vec::from_iter(names))
}

async fn read_instructions(argument: &str) -> Result<String> {
    let bytes = read_whole(argument, INSTRUCTIONS_BYTES_MAX).await?;
    let text = decode_text(&bytes).map_err(|instead| anyhow!("they are {instead}"))?;
    ensure!(!text.trim().is_empty(), "they are empty");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n").trim_matches('\n').to_owned())
}

/// The output is never an argument itself, where one that began with @ would name a file.
async fn read_tool_input([name, tool, file]: &[String; 3], limit_bytes: usize) -> Result<Input> {
    let argument = match file.strip_prefix('@').unwrap_or(file) {
        "-" => "-".to_owned(),
        path => format!("@{path}"),
    };
    let bytes = read_whole(&argument, limit_bytes).await?;
    let is_marked =
        matches!(bytes[..], [0xef, 0xbb, 0xbf, ..] | [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    let decoded = decode_text(&bytes).ok().and_then(|text| match Payload::from_json(&text) {
        Err(_) if is_marked => text.into_payload().ok(),
        json => json.ok(),
    });
    Ok(Input::from_tool(name, tool, decoded.map_or_else(|| value::of_output(bytes), Ok)?)?)
}

async fn read_whole(argument: &str, limit_bytes: usize) -> Result<Vec<u8>> {
    let mut source = Source::open(argument).await?;
    if !source.ends_within(limit_bytes).await? {
        bail!("{} is too large; give a reference to the data", source.name());
    }
    read_bytes(source, limit_bytes).await
}
