//! A vote is a task on `_run.vote` that makes a ballot task for each voter. A ballot's result is a
//! commitment. Once the poll is closed, each of those voters gets a task that reveals its answer.

use std::collections::BTreeMap;
use std::time::Duration;

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::charter::Charter;
use super::seal::Proof;
use crate::error::{Error, Result};
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::json;
use crate::protocol::payload::{Body, Encoding};
use crate::protocol::run::is_zero;
use crate::protocol::run::link::Kin;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::time::{Millis, Time};

pub const VOTE_SUBJECT: &str = "_run.vote";
pub const VOTERS_MAX: u32 = 64;
const COMMIT_DEFAULT_MAX: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VoteTerms {
    /// What the voters serve.
    pub subject: String,
    pub voters: u32,
    pub threshold: u32,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub families: bool,
    /// From then on, a poll that has enough commitments closes without the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub commit_ms: Option<Millis>,
}

/// How far a vote has come, in its state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Poll {
    pub ballots: u32,
    /// When it closed, and the ballots that had their commitments by then.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed: Option<(Time, BTreeMap<u32, String>)>,
    #[serde(skip_serializing_if = "is_zero")]
    pub no_quorum: bool,
}

impl VoteTerms {
    pub fn check(&self) -> Result<()> {
        let Self { voters, threshold, .. } = *self;
        let why = if !(1..=VOTERS_MAX).contains(&voters) {
            format!("a vote has 1 to {VOTERS_MAX} voters, not {voters}")
        } else if !(voters / 2 + 1..=voters).contains(&threshold) {
            format!(
                "with {voters} voters the threshold must be {} to {voters}, not {threshold}, so that only one answer can reach it",
                voters / 2 + 1
            )
        } else {
            return Ok(());
        };
        Err(Error::invalid(why).about("vote"))
    }

    /// The vote on what would otherwise be the task `asked`.
    pub fn id(&self, asked: &TaskId) -> TaskId {
        let mut hash = Frames::default();
        hash.push("fencepost.vote.1").push(asked.as_str()).push([u8::from(self.families)]);
        hash.push(self.voters.to_be_bytes()).push(self.threshold.to_be_bytes());
        TaskId::of_hash(VOTE_SUBJECT, &hash.finish())
    }

    /// What an agent counts as. Those that declare no family are all of one.
    pub fn voice(&self, charter: &Charter, agent: &str) -> String {
        let family = || charter.agents.get(agent).and_then(|agent| agent.family.clone());
        if self.families { family().unwrap_or_default() } else { agent.to_owned() }
    }

    /// Those of the voters, and as many again in place of any that one voice took twice.
    pub fn ballots_max(&self) -> u32 {
        2 * self.voters.min(VOTERS_MAX)
    }

    pub(super) fn commit_by(&self, vote: &StoredTask) -> Time {
        let half = vote.record.deadline.since(vote.record.queued_at) / 2;
        vote.record.queued_at + self.commit_ms.map_or(half.min(COMMIT_DEFAULT_MAX), Millis::get)
    }
}

/// Each generation of a vote has ballots of its own.
pub fn number(vote: &StoredTask, index: u32) -> u64 {
    u64::from(vote.record.generation) << 32 | u64::from(index)
}

pub fn generation(number: u64) -> u32 {
    (number >> 32) as u32
}

pub fn ballot(vote: &Kin, subject: &str, number: u64) -> Kin {
    vote.derive(subject, "ballot", "", number)
}

pub fn reveal(vote: &Kin, subject: &str, number: u64) -> Kin {
    vote.derive(subject, "reveal", "", number)
}

/// The ballots and reveals that a vote may have made in this generation.
pub fn tasks(vote: &StoredTask, state: &StateRecord) -> Vec<Kin> {
    let Some((terms, poll)) = vote.submission.policy.vote.as_ref().zip(state.ties().poll.as_ref())
    else {
        return Vec::new();
    };
    let ballots = (0..poll.ballots.min(2 * VOTERS_MAX))
        .map(|index| ballot(&vote.kin(), &terms.subject, number(vote, index)));
    let revealed = poll.closed.iter().flat_map(|(_, commitments)| commitments.keys());
    ballots
        .chain(revealed.map(|index| reveal(&vote.kin(), &terms.subject, number(vote, *index))))
        .collect()
}

/// It names the voter, so that a copy of it is of no use to another.
pub fn commitment(ballot: &TaskId, agent: &str, opening: &Body) -> String {
    let mut hash = Frames::default();
    hash.push("fencepost.commitment.1").push(ballot.as_str()).push(agent).push(&opening.data);
    HEXLOWER.encode(&hash.finish())
}

/// A reveal's result.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Opening {
    pub answer: Box<RawValue>,
    pub salt: String,
}

impl Opening {
    pub fn new(answer: &Body, salt: &str) -> Result<Self> {
        let inline = answer.encoding == Encoding::Json && answer.blob.is_none();
        let answer = serde_json::from_slice(&answer.data).ok().filter(|_| inline);
        Ok(Self {
            answer: answer.ok_or_else(|| Error::invalid("it is not a voter's answer"))?,
            salt: salt.to_owned(),
        })
    }

    /// `None` unless it is spelled in the one way that makes equal answers equal text.
    pub fn parse(result: &Body) -> Option<Self> {
        let opening: Self = serde_json::from_slice(&result.data).ok()?;
        let canonical = json::canonical(opening.answer.get()).ok()? == opening.answer.get();
        (canonical && opening.salt.len() == 64 && opening.body() == *result).then_some(opening)
    }

    pub fn body(&self) -> Body {
        json_body(serde_json::to_string(self).unwrap_or_default())
    }
}

pub(super) fn json_body(text: String) -> Body {
    Body { encoding: Encoding::Json, data: text.into(), blob: None }
}

/// A result that a registered agent signed itself.
#[derive(Clone, Debug, PartialEq)]
pub struct Signed {
    pub task: Kin,
    pub agent: String,
    pub result: Body,
    pub proof: Proof,
}

impl Signed {
    /// The state must have been judged.
    pub fn of(charter: &Charter, task: &StoredTask, state: &StateRecord) -> Option<Self> {
        let testimony = state.testimony.as_deref().filter(|testimony| testimony.legs.is_empty())?;
        let (proof, result) = (testimony.proof.clone()?, state.outcome().ok()??.result?);
        let agent = charter.owner(&proof.key())?.0.to_owned();
        Some(Self { task: task.kin(), agent, result, proof })
    }
}
