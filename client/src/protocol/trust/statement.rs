//! One thing that was said in a run, with all that is needed to check who said it.

use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::brief::Brief;
use super::flag::retraction_place;
use super::judge::Judge;
use super::seal::Proof;
use super::testimony::acceptance_place;
use super::{said, untrusted};
use crate::error::Result;
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::layout::{state_key, task_key};
use crate::protocol::limits::LOGGED_BYTES_MAX;
use crate::protocol::payload::{Blob, Body};
use crate::protocol::run::link::Kin;
use crate::protocol::task::record::Submission;
use crate::protocol::task::state::{Outcome, State};
use crate::protocol::time::Time;

/// What an entry of a run's log tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EntryKind {
    /// A task was submitted, or spawned by its parent.
    Submitted,
    /// A task was made by a handoff from another.
    Handoff,
    /// A task was made to redo a child whose result its parent rejected.
    SentBack,
    /// A parent began to wait for a shared task.
    Joined,
    /// A question, an approval or an escalation was raised.
    Question,
    /// It was answered.
    Answer,
    /// A result waits for its check.
    Proposed,
    /// A task succeeded.
    Result,
    /// A task took its successor's result, or a shared task's.
    Relayed,
    /// A caller accepted a result.
    Accepted,
    /// A result did not pass its check.
    Rejected,
    /// A verifier gave its word.
    Review,
    /// An attempt failed.
    Failed,
    /// A task ended without a result.
    Ended,
    /// A voter committed to its answer.
    Commitment,
    /// A voter revealed its answer.
    Reveal,
    /// A voter contradicted itself.
    Caught,
    /// A vote reached its threshold.
    Decided,
    /// A result was retracted.
    Retracted,
    /// A task has or relied on a result that was retracted.
    Flagged,
}

impl fmt::Display for EntryKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub task: Kin,
    pub at: Time,
    pub said: Said,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
    /// The name that its worker gave itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Said {
    /// `brief` stands in for one that is in a blob, and so the signature doesn't bear it out.
    Submission {
        encoded: Bytes,
        brief: Option<Brief>,
    },
    /// `reason` is another's: why it was rejected, or why it is a default.
    Result {
        kind: EntryKind,
        origin: Kin,
        result: Body,
        reason: Option<String>,
    },
    Acceptance {
        result: Body,
    },
    Ending {
        state: State,
        error: Option<String>,
    },
    Retraction {
        reason: String,
    },
    /// What nobody signs.
    Note {
        kind: EntryKind,
        from: Option<TaskId>,
        voter: Option<String>,
        reason: Option<String>,
        content: Option<Body>,
    },
}

/// The size and the SHA-256 of a body's content, wherever that is.
pub fn measure(body: &Body) -> (u64, Bytes) {
    match &body.blob {
        Some(blob) => (blob.size, blob.sha256.clone()),
        None => (body.data.len() as u64, Bytes::copy_from_slice(&Sha256::digest(&body.data))),
    }
}

/// The body with large content left out. A signature over it still holds.
pub fn abridged(body: &Body) -> Body {
    if body.blob.is_none() && body.data.len() <= LOGGED_BYTES_MAX {
        return body.clone();
    }
    let (size, sha256) = measure(body);
    let blob = Some(Blob { name: String::new(), size, sha256 });
    Body { encoding: body.encoding, data: Bytes::new(), blob }
}

impl<'a> Judge<'a> {
    /// The agent whose signature the statement bears. `None` also if it bears none.
    pub fn speaker(&self, statement: &Statement) -> Result<Option<&'a str>> {
        let Statement { task: Kin { id, incarnation }, at, proof: Some(proof), .. } = statement
        else {
            return Ok(None);
        };
        let (place, said) = match &statement.said {
            Said::Submission { encoded, .. } => {
                let Submission { id, incarnation, payload, event, .. } =
                    codec::decode_part(encoded)?;
                match event {
                    Some(event) => (event.id.key(), said::event(incarnation, &payload)),
                    None => (task_key(&id), said::submission(&payload, &Sha256::digest(encoded))),
                }
            }
            Said::Result { kind, origin, result, .. } => {
                use EntryKind::{Answer, Commitment, Proposed, Rejected, Relayed, Reveal, Review};
                let refused = said::refused(origin.incarnation, result);
                let said = match kind {
                    Rejected if proof.said() == refused => refused,
                    EntryKind::Result
                    | Answer
                    | Commitment
                    | Proposed
                    | Rejected
                    | Relayed
                    | Reveal
                    | Review => said::result(origin.incarnation, result),
                    _ => return Err(untrusted(format!("a signed result cannot be {kind}"))),
                };
                (state_key(&origin.id), said)
            }
            Said::Acceptance { result } => {
                (acceptance_place(id), said::acceptance(*incarnation, result))
            }
            Said::Ending { state, error } => {
                let outcome = Outcome {
                    id: id.clone(),
                    incarnation: *incarnation,
                    generation: 0,
                    state: *state,
                    result: None,
                    error: error.clone(),
                    by: None,
                };
                (state_key(id), said::outcome(&outcome))
            }
            Said::Retraction { reason } => {
                (retraction_place(id), said::retraction(*incarnation, *at, reason))
            }
            Said::Note { kind, .. } => {
                return Err(untrusted(format!("nobody signs an entry that is {kind}")));
            }
        };
        self.author(Some(proof), &place, &said)
    }
}
