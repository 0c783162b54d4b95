//! What a task carries beside its payload: its assigner's instructions, and apart from those, the
//! inputs that came from peers and tools.

use std::collections::HashSet;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::judge::Judge;
use super::rights::NOW;
use super::said;
use super::seal::Proof;
use super::testimony::Testimony;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec;
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::limits::{INPUTS_MAX, INSTRUCTIONS_BYTES_MAX};
use crate::protocol::name::token;
use crate::protocol::payload::{Body, Payload};
use crate::protocol::run::link::Kin;

/// The place of the statement by which an agent brings in a tool's output.
pub fn tool_place(entered: &TaskId) -> String {
    format!("input.{entered}")
}

/// It is stored as one body of raw bytes, with each input's content inline.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Brief {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instructions: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<InputRecord>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputRecord {
    pub name: String,
    pub content: Body,
    pub from: Source,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Source {
    Result {
        testimony: Testimony,
        /// The name that its worker gave itself.
        worker: Option<String>,
    },
    Tool {
        tool: String,
        /// The first task that it was given to. Absent until it is.
        entered: Option<TaskId>,
        /// The signature of that task's assigner.
        proof: Option<Proof>,
    },
}

impl InputRecord {
    pub fn source(&self) -> Option<&TaskId> {
        match &self.from {
            Source::Result { testimony, .. } => Some(&testimony.of.id),
            Source::Tool { entered, .. } => entered.as_ref(),
        }
    }

    pub fn proof(&self) -> Option<&Proof> {
        match &self.from {
            Source::Result { testimony, .. } => testimony.proof.as_ref(),
            Source::Tool { proof, .. } => proof.as_ref(),
        }
    }
}

/// The tasks whose results are among the inputs, each once.
pub fn sources<'a>(inputs: impl IntoIterator<Item = &'a InputRecord>) -> Vec<Kin> {
    let mut sources = Vec::new();
    for input in inputs {
        if let Source::Result { testimony, .. } = &input.from
            && !sources.contains(&testimony.of)
        {
            sources.push(testimony.of.clone());
        }
    }
    sources
}

impl Brief {
    pub fn is_empty(&self) -> bool {
        self.instructions.is_none() && self.inputs.is_empty()
    }

    /// What it adds to a task's id. Who signed an input is no part of that.
    pub fn digest(&self, limit: usize) -> Result<Option<Bytes>> {
        if self.is_empty() {
            return Ok(None);
        }
        self.check(limit)?;
        let mut hash = Frames::default();
        hash.push([u8::from(self.instructions.is_some())])
            .push(self.instructions.as_deref().unwrap_or_default());
        for input in &self.inputs {
            match &input.from {
                Source::Result { testimony, .. } => {
                    hash.push("result").push(testimony.of.id.as_str())
                }
                Source::Tool { tool, .. } => hash.push("tool").push(tool),
            };
            hash.push(&input.name)
                .push_content(&input.content.open(input.content.data.clone())?)?;
        }
        Ok(Some(hash.finish()))
    }

    fn check(&self, limit: usize) -> Result<()> {
        let too_large = |message, field| Err(Error::new(ErrorKind::TooLarge, message).about(field));
        let told = self.instructions.as_ref().map_or(0, String::len);
        if told > INSTRUCTIONS_BYTES_MAX {
            return too_large(
                format!(
                    "the instructions are too large: {told} bytes, over the limit of {INSTRUCTIONS_BYTES_MAX}"
                ),
                "instructions",
            );
        }
        let given: usize = self.inputs.iter().map(|input| input.content.data.len()).sum();
        if given > limit {
            return too_large(
                format!(
                    "the inputs are too large: {given} bytes together, over the limit of {limit}"
                ),
                "inputs",
            );
        }
        if self.inputs.len() > INPUTS_MAX {
            return Err(Error::invalid(format!("a task can have at most {INPUTS_MAX} inputs"))
                .about("inputs"));
        }
        let mut names = HashSet::new();
        let named = self.inputs.iter().try_for_each(|input| {
            token("input's name", &input.name)?;
            if let Source::Tool { tool, .. } = &input.from {
                token("tool's name", tool)?;
            }
            let twice = || Error::invalid(format!("two inputs are named {}", quote(&input.name)));
            names.insert(&input.name).then_some(()).ok_or_else(twice)
        });
        named.map_err(|cause| cause.about("inputs"))
    }

    pub fn to_payload(&self) -> Payload {
        Payload::from_bytes(codec::encode(self))
    }

    pub fn from_payload(payload: &Payload) -> Result<Self> {
        codec::decode_part(payload.as_bytes())
    }
}

impl Judge<'_> {
    /// Whether an input is proved to be as a registered agent gave it, and to have passed a check.
    /// The reader works this out, so no relay can make it so.
    pub fn input(&self, input: &InputRecord) -> (bool, bool) {
        match &input.from {
            Source::Result { testimony, .. } => {
                let author = self.result(testimony, testimony.of.id.subject(), &input.content, NOW);
                let checked =
                    |author| self.acceptance(testimony, author, &input.content, NOW).is_ok();
                author.map_or((false, false), |author| (author.is_some(), checked(author)))
            }
            Source::Tool { tool, entered, proof } => {
                let said = said::tool_output(tool, &input.content);
                let author =
                    entered.as_ref().map(|id| self.author(proof.as_ref(), &tool_place(id), &said));
                (matches!(author, Some(Ok(Some(_)))), false)
            }
        }
    }
}
