//! What a submission and a child both take beside the payload: instructions, inputs, a verifier
//! and a vote.

use std::collections::HashMap;

use fencepost_client::run::Child;
use fencepost_client::trust::{Input, Vote};
use fencepost_client::{Client, Submit, TaskHandle};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use utoipa::ToSchema;

use super::access::{Caller, Verb};
use super::problem::{Code, Problem, Result};
use super::wire::{Raw, Span, check_count};
use crate::optional::With;

const INPUTS_MAX: usize = 1000;
/// A short request can name large results many times over, so its body's limit doesn't bound them.
const FETCHED_BYTES_MAX: usize = 256 << 20;

/// Data from a peer or a tool. Give `task`, or `task` and `input`, or `tool` and `content`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GivenInput {
    /// Its name among the task's inputs.
    #[schema(examples("page"))]
    pub name: String,
    /// The id of a task that has succeeded, whose result it is.
    pub task: Option<String>,
    /// Passes on that task's input with this name instead, with its provenance.
    pub input: Option<String>,
    /// The tool whose output `content` is.
    #[schema(examples("search"))]
    pub tool: Option<String>,
    #[serde(default)]
    pub content: Raw,
    pub content_base64: Option<String>,
}

/// Puts the task to several agents, and takes the answer that enough agree on. Give `voters` or
/// `tolerating`.
#[derive(Deserialize, ToSchema, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Vote)]
pub struct Voting {
    /// How many distinct agents to ask, 1 to 64.
    #[schema(examples(3))]
    voters: Option<u32>,
    /// How many may be faulty: asks three times as many, and one more.
    tolerating: Option<u32>,
    /// How many must agree, which must be more than half. Default: more than two thirds.
    threshold: Option<u32>,
    /// Counts each declared model family once.
    distinct_families: Option<bool>,
    /// How long the last voters are waited for once enough have committed, such as 30s.
    #[schemars(with = "Option<String>")]
    commit_within: Option<Span>,
}

impl Voting {
    fn build(self) -> Result<Vote> {
        let vote = match (self.voters, self.tolerating) {
            (Some(voters), None) => Vote::of(voters),
            (None, Some(faulty)) => Vote::tolerating(faulty),
            _ => return Err(Problem::invalid("vote", "give a vote either voters or tolerating")),
        };
        Ok((vote.with(self.threshold, Vote::threshold))
            .when(self.distinct_families, Vote::distinct_families)
            .with(self.commit_within.map(|span| span.0), Vote::commit_within))
    }
}

/// The four fields, as a request has them.
pub struct Brief {
    pub instructions: Option<String>,
    pub inputs: Option<Vec<GivenInput>>,
    pub verifier: Option<String>,
    pub vote: Option<Box<Voting>>,
}

/// Admits the briefs of one request, and reads each task that they name once.
pub struct Briefer<'a> {
    pub client: &'a Client,
    pub caller: &'a Caller,
    results: HashMap<String, Input>,
    inputs: HashMap<String, Vec<Input>>,
    fetched_bytes: usize,
}

macro_rules! briefs {
    ($name:ident, $builder:ty) => {
        /// Gives it the brief, if the caller may read the inputs and submit to the verifier.
        pub async fn $name(&mut self, task: $builder, brief: Brief) -> Result<$builder> {
            self.admit_verifier(brief.verifier.as_deref())?;
            let vote = brief.vote.map(|vote| vote.build()).transpose()?;
            let inputs = self.inputs(brief.inputs.unwrap_or_default()).await?;
            Ok((inputs.into_iter().fold(task, <$builder>::input))
                .with(brief.instructions, <$builder>::instructions)
                .with(brief.verifier, <$builder>::verifier)
                .with(vote, <$builder>::vote))
        }
    };
}

impl<'a> Briefer<'a> {
    pub fn new(client: &'a Client, caller: &'a Caller) -> Self {
        Self { client, caller, results: HashMap::new(), inputs: HashMap::new(), fetched_bytes: 0 }
    }

    briefs!(submission, Submit);
    briefs!(child, Child);

    fn admit_verifier(&self, subject: Option<&str>) -> Result<()> {
        let admitted = subject.map_or(Ok(()), |subject| self.caller.may_on(Verb::Submit, subject));
        admitted.map_err(|problem| problem.about("verifier"))
    }

    async fn inputs(&mut self, given: Vec<GivenInput>) -> Result<Vec<Input>> {
        check_count("inputs", given.len(), INPUTS_MAX)?;
        let mut inputs = Vec::with_capacity(given.len());
        for (index, one) in given.into_iter().enumerate() {
            let input = Box::pin(self.input(one)).await;
            inputs.push(input.map_err(|problem| problem.within(&format!("inputs[{index}]")))?);
        }
        Ok(inputs)
    }

    async fn input(&mut self, given: GivenInput) -> Result<Input> {
        let content = given.content.optional(given.content_base64, "content")?;
        let input = match (given.task, given.input, given.tool, content) {
            (None, None, Some(tool), Some(content)) => {
                return Ok(Input::from_tool(given.name, tool, content)?);
            }
            (Some(id), None, None, None) => self.result_of(id).await?,
            (Some(id), Some(name), None, None) => self.input_of(id, &name).await?,
            _ => {
                let detail = "give task, or task and input, or tool and content";
                return Err(Problem::new(Code::InvalidInput, detail));
            }
        };
        Ok(input.named(given.name))
    }

    async fn source(&self, id: &str) -> Result<TaskHandle> {
        let task = self.caller.task_in(self.client, Verb::Read, id).await;
        task.map_err(|problem| problem.about("task"))
    }

    async fn result_of(&mut self, id: String) -> Result<Input> {
        let input = match self.results.get(&id) {
            Some(input) => input.clone(),
            None => self.source(&id).await?.as_input("result").await.map_err(about_task)?,
        };
        self.count(size(&input))?;
        self.results.insert(id, input.clone());
        Ok(input)
    }

    async fn input_of(&mut self, id: String, name: &str) -> Result<Input> {
        if !self.inputs.contains_key(&id) {
            let inputs = self.source(&id).await?.status().await.map_err(about_task)?.inputs;
            self.count(inputs.iter().map(size).sum())?;
            self.inputs.insert(id.clone(), inputs);
        }
        // The last, as in `Attempt::input`: a verifier's `result` may have a namesake.
        let found = self.inputs.get(&id).into_iter().flatten().rfind(|input| input.name == name);
        let input = found.cloned().ok_or_else(|| {
            Problem::new(Code::NotFound, format!("{id} has no input named {name:?}")).about("input")
        })?;
        self.count(size(&input)).map(|()| input)
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        // Twice, since passing an input on counts both its reading and its use.
        let limit = FETCHED_BYTES_MAX.max(2 * self.client.namespace().max_payload_bytes);
        self.fetched_bytes += bytes;
        if self.fetched_bytes <= limit {
            return Ok(());
        }
        let detail = format!("the inputs that this request names are over {limit} bytes together");
        Err(Problem::new(Code::TooLarge, detail))
    }
}

fn size(input: &Input) -> usize {
    input.content.as_bytes().len()
}

fn about_task(cause: fencepost_client::Error) -> Problem {
    Problem::from(cause).about("task")
}
