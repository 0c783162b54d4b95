//! Asking for instructions, inputs, a verifier or a vote, on a submission or a child.

use std::time::Duration;

use super::Input;
use crate::Submit;
use crate::error::Result;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::payload::Payload;
use crate::protocol::trust::brief::Brief;
use crate::protocol::trust::check::Check;
use crate::protocol::trust::vote::VoteTerms;
use crate::run::Child;

/// Who votes, and how many must agree.
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Vote(VoteTerms);

impl Vote {
    /// Asks this many distinct agents, 1 to 64. By default more than two thirds must agree.
    pub fn of(voters: u32) -> Self {
        let threshold = (u64::from(voters) * 2 / 3) as u32 + 1;
        Self(VoteTerms {
            subject: String::new(),
            voters,
            threshold,
            families: false,
            commit_ms: None,
        })
    }

    /// Asks 3f + 1 agents, of which 2f + 1 must agree. Then `faulty` of them can neither force an
    /// answer, nor block one that the others agree on.
    pub fn tolerating(faulty: u32) -> Self {
        Self::of(faulty.saturating_mul(3).saturating_add(1))
    }

    /// How many must give the same answer. It must be more than half.
    pub fn threshold(mut self, threshold: u32) -> Self {
        self.0.threshold = threshold;
        self
    }

    /// The voters must be of distinct declared model families. One family counts once.
    pub fn distinct_families(mut self) -> Self {
        self.0.families = true;
        self
    }

    /// How long the last voters are waited for, when enough others have committed. Default: half
    /// the deadline, and at most 5 minutes.
    pub fn commit_within(mut self, span: Duration) -> Self {
        self.0.commit_ms = Some(span.into());
        self
    }
}

impl TaskId {
    /// Like [`derive`](Self::derive), for a submission with instructions, inputs or a vote.
    #[doc(hidden)]
    pub fn derive_with(
        subject: &str,
        payload: &Payload,
        key: &Key,
        instructions: Option<&str>,
        inputs: &[Input],
        vote: Option<&Vote>,
    ) -> Result<Self> {
        let inputs = inputs.iter().map(|input| (*input.record).clone()).collect();
        let brief =
            Brief { instructions: instructions.map(str::to_owned), inputs }.digest(usize::MAX)?;
        let (id, _) = Self::derive_with_digest(subject, payload, brief.as_ref(), key)?;
        vote.map_or(Ok(id.clone()), |Vote(terms)| terms.check().map(|()| terms.id(&id)))
    }
}

macro_rules! options {
    ($builder:ty) => {
        impl $builder {
            /// Tells the worker what to do, in up to 1 MiB. Keep what came from peers and tools out
            /// of it, and give that as [inputs](Self::input). Both are part of the task's content.
            pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
                self.wishes.brief.instructions = Some(instructions.into());
                self
            }

            /// Adds data from a peer or a tool. A task can have 1,000 inputs, with distinct names.
            pub fn input(mut self, input: Input) -> Self {
                self.wishes.brief.inputs.push(*input.record);
                self
            }

            /// A result counts only once another agent, which serves this subject, has accepted it.
            ///
            /// That agent gets the same payload, instructions and inputs, with the result as the input
            /// `result`, and returns a [`Review`](super::Review). A rejection fails the attempt.
            pub fn verifier(mut self, subject: impl Into<String>) -> Self {
                self.wishes.check = Some(Check::Verifier(subject.into()));
                self
            }

            /// Puts the task to several agents that serve the subject, each with an identity. None
            /// sees another's answer before it has committed to its own. The result is the answer
            /// that reaches the threshold; with none, the error is
            /// [`NoQuorum`](crate::ErrorKind::NoQuorum), and [`escalate`](Self::escalate) asks a person.
            pub fn vote(mut self, vote: Vote) -> Self {
                self.wishes.vote = Some(VoteTerms { subject: self.subject().to_owned(), ..vote.0 });
                self
            }
        }
    };
}

options!(Submit);
options!(Child);
