//! A vote as its readers see it, in Rust and in JSON.

use data_encoding::BASE64;
use serde::{Serialize, Serializer};
use serde_json::value::RawValue;

use super::poll;
use crate::TaskHandle;
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::payload::Payload;
use crate::protocol::task::state::State;
use crate::protocol::trust::count::{self, Fault};
use crate::protocol::trust::key::PublicKey;
use crate::protocol::trust::vote::{self, Signed};

/// A vote at one moment, counted afresh from its voters' signatures.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Votes {
    /// The vote's id.
    pub id: TaskId,
    /// The subject that its voters serve.
    pub subject: String,
    /// How many were asked.
    pub voters: u32,
    /// How many must agree.
    pub threshold: u32,
    /// Whether one model family counts once.
    pub distinct_families: bool,
    /// Where it stands.
    pub outcome: VoteOutcome,
    /// The answers that count, the most common first. There are none until all have committed.
    pub answers: Vec<Answers>,
    /// Each ballot.
    pub ballots: Vec<Ballot>,
    /// The agents that contradicted themselves. None of their ballots counts.
    pub caught: Vec<Caught>,
}

/// Where a vote stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum VoteOutcome {
    /// Voters are committing to their answers.
    Committing,
    /// The poll is closed, and they are revealing them.
    Revealing,
    /// An answer reached the threshold, and is the vote's result.
    Decided,
    /// None did, or could.
    NoQuorum,
    /// It was cancelled, or stopped with its run.
    Stopped,
}

/// The voters that agree on one answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Answers {
    /// The answer, as canonical JSON.
    #[serde(serialize_with = "json")]
    pub answer: Payload,
    /// Their names.
    pub agents: Vec<String>,
}

/// One voter's part.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Ballot {
    /// The task in which it commits.
    pub task: TaskId,
    /// The agent that has committed. `None` while none has.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// That agent's declared model family.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// What it revealed, if that is what it had committed to.
    #[serde(serialize_with = "optional_json", skip_serializing_if = "Option::is_none")]
    pub answer: Option<Payload>,
    /// Whether that answer counts.
    pub counted: bool,
}

/// An agent that signed two things which cannot both be its answer.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Caught {
    /// Its name.
    pub agent: String,
    /// What it did.
    pub fault: Fault,
    /// Both statements.
    pub proof: Vec<Evidence>,
}

/// A signed result, with all that is needed to check it without a broker.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Evidence {
    /// The ballot or the reveal.
    pub task: TaskId,
    /// That task's incarnation, in hex.
    pub incarnation: String,
    /// What was signed.
    #[serde(serialize_with = "json")]
    pub result: Payload,
    /// The key that signed it.
    pub key: PublicKey,
    /// The proof, in base64.
    pub signature: String,
}

fn json<S: Serializer>(payload: &Payload, serializer: S) -> Result<S::Ok, S::Error> {
    match payload.as_json().and_then(|text| serde_json::from_str::<&RawValue>(text).ok()) {
        Some(raw) => raw.serialize(serializer),
        None => BASE64.encode(payload.as_bytes()).serialize(serializer),
    }
}

fn optional_json<S: Serializer>(
    payload: &Option<Payload>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    match payload {
        Some(payload) => json(payload, serializer),
        None => serializer.serialize_none(),
    }
}

impl Evidence {
    fn of(Signed { task, result, proof, .. }: Signed) -> Self {
        Self {
            task: task.id,
            incarnation: task.incarnation.to_string(),
            result: result
                .open(result.data.clone())
                .unwrap_or_else(|_| Payload::from_bytes(result.data)),
            key: proof.key(),
            signature: BASE64.encode(&bytes::Bytes::from(proof)),
        }
    }
}

impl TaskHandle {
    /// The ballots of a task that was [put to a vote](crate::Submit::vote).
    pub async fn votes(&self) -> Result<Votes> {
        let store = &self.client.store;
        let seen = store.see(self.id(), None).await?;
        let (task, state, terms) = (&seen.task, &seen.current.record, poll::terms(&seen.task)?);
        let (casts, charter) = (poll::casts(store, &seen, false).await?, store.charter());
        let poll = state.ties().poll.clone().unwrap_or_default();
        let count = count::count(&charter, task, terms, &poll, &casts);
        let agent = |index: u32| Some(casts.get(index as usize)?.commit.as_ref()?.agent.clone());
        let ballot = |index: u32| Ballot {
            task: vote::ballot(&task.kin(), &terms.subject, vote::number(task, index)).id,
            agent: agent(index),
            family: agent(index).and_then(|name| charter.agents.get(&name)?.family.clone()),
            answer: count.revealed.get(&index).and_then(|text| Payload::from_json(text).ok()),
            counted: count.answers.values().flatten().any(|(counted, _)| *counted == index),
        };
        let answers = count.answers.iter().filter_map(|(text, agreeing)| {
            let agents = agreeing.iter().filter_map(|(index, _)| agent(*index)).collect();
            Some(Answers { answer: Payload::from_json(text).ok()?, agents })
        });
        let mut answers: Vec<_> = answers.collect();
        answers.sort_by_key(|answers| std::cmp::Reverse(answers.agents.len()));
        let caught = |(agent, (fault, both)): (&String, &(Fault, [Signed; 2]))| Caught {
            agent: agent.clone(),
            fault: *fault,
            proof: both.clone().map(Evidence::of).into(),
        };
        Ok(Votes {
            id: task.id().clone(),
            subject: terms.subject.clone(),
            voters: terms.voters,
            threshold: terms.threshold,
            distinct_families: terms.families,
            outcome: match state.state {
                State::Succeeded => VoteOutcome::Decided,
                _ if state.has_no_quorum() => VoteOutcome::NoQuorum,
                ended if ended.is_final() => VoteOutcome::Stopped,
                _ if poll.closed.is_some() => VoteOutcome::Revealing,
                _ => VoteOutcome::Committing,
            },
            answers,
            ballots: (0..casts.len() as u32).map(ballot).collect(),
            caught: count.faults.iter().map(caught).collect(),
        })
    }
}
