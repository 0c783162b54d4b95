//! Who signed a record, as its readers see it.

use std::fmt;

use serde::Serialize;

use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::trust::charter::Charter;
use crate::protocol::trust::key::PublicKey;
use crate::protocol::trust::seal::Proof;

/// The holder of a key whose signature has been verified.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Signer {
    /// Its agent's name. `None` if the key is not registered, where that is allowed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
    /// The model family that the agent is declared to be of.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// The key.
    pub key: PublicKey,
}

impl Signer {
    /// The proof must have been verified.
    pub(crate) fn of(charter: &Charter, proof: Option<&Proof>) -> Option<Self> {
        Some(Self::holding(charter, proof?.key()))
    }

    pub(crate) fn holding(charter: &Charter, key: PublicKey) -> Self {
        let (agent, family) = charter
            .owner(&key)
            .map(|(name, agent)| (name.to_owned(), agent.family.clone()))
            .unzip();
        Self { agent, family: family.flatten(), key }
    }

    pub(crate) fn of_task(charter: &Charter, task: &StoredTask) -> Option<Self> {
        let proof = if task.submission.event.is_some() {
            task.submission.publisher.as_ref()
        } else {
            task.submitter()
        };
        Self::of(charter, proof)
    }

    /// A vote's outcome is its voters', and not that of whoever counted.
    pub(crate) fn of_state(charter: &Charter, state: &StateRecord) -> Option<Self> {
        let says =
            (state.outcome.is_some() || state.proposal().is_some()) && !state.has_no_quorum();
        let testimony =
            state.testimony.as_ref().filter(|testimony| says && testimony.witnesses.is_empty())?;
        Self::of(charter, testimony.proof.as_ref())
    }
}

/// The agent's name, or else the key.
impl fmt::Display for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.agent {
            Some(name) => f.pad(name),
            None => self.key.fmt(f),
        }
    }
}
