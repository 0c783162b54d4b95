//! Why a result is to be believed: who gave it, how it came here, and what it has passed.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::check::{self, Check, Review};
use super::judge::Judge;
use super::rights::When;
use super::seal::Proof;
use super::vote::{self, Opening, VoteTerms};
use super::{said, untrusted};
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::layout::{state_key, task_key};
use crate::protocol::limits::HOPS_MAX;
use crate::protocol::payload::Body;
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::run::link::Kin;
use crate::protocol::run::question::Answerer;
use crate::protocol::subject::{check_subject, is_internal};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;

/// How far ahead of this reader's clock another's may be.
const CLOCK_SLACK: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Testimony {
    /// The task whose outcome it is.
    pub of: Kin,
    /// The handoffs from there to the task whose worker gave it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub legs: Vec<Leg>,
    /// That worker's signature.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub accepted: Option<Acceptance>,
    /// For a vote: the reveals that agree.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub witnesses: Vec<Witness>,
}

/// One handoff, shown by the giver's signature on the successor's submission.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leg {
    pub subject: String,
    pub generation: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Acceptance {
    Caller(Option<Proof>),
    Verifier { fence: u64, review: Body, testimony: Box<Testimony> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Witness {
    pub number: u64,
    pub salt: String,
    pub proof: Proof,
}

impl Leg {
    fn successor(&self, giver: &Kin) -> Kin {
        giver.derive(&self.subject, "handoff", "", self.generation.into())
    }
}

impl Testimony {
    pub fn new(of: Kin, proof: Option<Proof>) -> Self {
        Self { of, legs: Vec::new(), proof, accepted: None, witnesses: Vec::new() }
    }

    /// That of a task's outcome or proposed result, signed or not.
    pub fn of_state(task: &StoredTask, state: &StateRecord) -> Self {
        state.testimony.as_deref().cloned().unwrap_or_else(|| Self::new(task.kin(), None))
    }

    /// The task whose worker gave the result.
    pub fn origin(&self) -> Kin {
        self.legs.iter().fold(self.of.clone(), |giver, leg| leg.successor(&giver))
    }
}

/// The place of the statement by which a caller accepts a result.
pub fn acceptance_place(id: &TaskId) -> String {
    format!("accept.{id}")
}

impl<'a> Judge<'a> {
    /// Checks that one who serves `subject` handed off, and returns the successor.
    pub fn leg(&self, giver: &Kin, subject: &str, leg: &Leg, when: When) -> Result<Kin> {
        check_subject(&leg.subject).map_err(|cause| untrusted(cause.to_string()))?;
        let (successor, proof) = (leg.successor(giver), leg.proof.as_ref());
        let said = proof.map(Proof::said).filter(|said| *said != said::NOTHING).unwrap_or([1; 32]);
        let agent = self.author(proof, &task_key(&successor.id), &said)?;
        self.charter.may_serve(agent, subject, when).map(|()| successor)
    }

    /// The agent that gave a result, which had the right to. `subject` rules the first task.
    pub fn result(
        &self,
        testimony: &Testimony,
        subject: &str,
        result: &Body,
        when: When,
    ) -> Result<Option<&'a str>> {
        if testimony.legs.len() > HOPS_MAX {
            return Err(untrusted("it came through too many handoffs"));
        }
        let (mut origin, mut subject) = (testimony.of.clone(), subject);
        for leg in &testimony.legs {
            (origin, subject) = (self.leg(&origin, subject, leg, when)?, &leg.subject);
        }
        let proof = testimony.proof.as_ref();
        let agent =
            self.author(proof, &state_key(&origin.id), &said::result(origin.incarnation, result))?;
        if !is_internal(subject) {
            self.charter.may_serve(agent, subject, when)?;
        }
        Ok(agent)
    }

    /// The agent that accepted a result which `author` gave. `None` if that is nobody's name.
    pub fn acceptance(
        &self,
        testimony: &Testimony,
        author: Option<&str>,
        result: &Body,
        when: When,
    ) -> Result<Option<&'a str>> {
        let origin = testimony.origin();
        match &testimony.accepted {
            None => Err(untrusted("its result has not passed its check")),
            Some(Acceptance::Caller(proof)) => self.author(
                proof.as_ref(),
                &acceptance_place(&origin.id),
                &said::acceptance(origin.incarnation, result),
            ),
            Some(Acceptance::Verifier { fence, review, testimony }) => {
                let subject = testimony.of.id.subject();
                if testimony.of != check::kin(&origin, subject, *fence, result)
                    || !Review::parse(review).is_ok_and(|review| review.accept)
                {
                    return Err(untrusted("its verifier did not accept this result"));
                }
                match self.result(testimony, subject, review, when)? {
                    Some(agent) if Some(agent) == author => {
                        Err(untrusted(format!("the agent {agent} verified its own result")))
                    }
                    agent => Ok(agent),
                }
            }
        }
    }

    pub(super) fn success(
        &self,
        task: &StoredTask,
        state: &StateRecord,
        testimony: &Testimony,
        result: &Body,
        when: When,
    ) -> Result<()> {
        let policy = &task.submission.policy;
        let shared = task
            .link()
            .and_then(|link| link.shared.as_ref())
            .filter(|_| is_internal(task.id().as_str()));
        if shared.is_some_and(|id| *id == testimony.of.id) {
            // Its reader compares it with the shared task, which alone shows what it had to pass.
            let origin = testimony.origin();
            return self
                .author(
                    testimony.proof.as_ref(),
                    &state_key(&origin.id),
                    &said::result(origin.incarnation, result),
                )
                .map(drop);
        } else if shared.is_some() || testimony.of != task.kin() {
            return Err(untrusted("its result is another task's"));
        } else if let Some(terms) = &policy.vote {
            return self.quorum(task, terms, testimony, result, when);
        }
        let author = self.result(testimony, task.ruled_by(), result, when)?;
        if task.id().subject() == QUESTION_SUBJECT {
            return self.answer(task, state, testimony, author, result, when);
        }
        let Some(check) = &policy.check else { return Ok(()) };
        let accepter = self.acceptance(testimony, author, result, when)?;
        let fits = match (check, &testimony.accepted) {
            (Check::Caller, Some(Acceptance::Caller(_))) => {
                let submitter = self.agent(task.submitter())?;
                submitter.is_none() || submitter == accepter
            }
            (Check::Verifier(subject), Some(Acceptance::Verifier { testimony, .. })) => {
                testimony.of.id.subject() == subject
            }
            _ => false,
        };
        fits.then_some(())
            .ok_or_else(|| untrusted("its result was accepted by another than its checker"))
    }

    fn answer(
        &self,
        task: &StoredTask,
        state: &StateRecord,
        testimony: &Testimony,
        author: Option<&str>,
        answer: &Body,
        when: When,
    ) -> Result<()> {
        let default = task.link().and_then(|link| link.question.as_ref()?.default.as_ref());
        // Any agent can rewrite the record's deadline, but not the submission's.
        let closes =
            task.record.deadline.max(task.submission.at + task.submission.policy.deadline_ms.get());
        match state.ties().answerer.unwrap_or(Answerer::Default) {
            _ if !testimony.legs.is_empty() => Err(untrusted("a question cannot be handed off")),
            Answerer::Default if default == Some(answer) && self.now + CLOCK_SLACK >= closes => {
                Ok(())
            }
            answerer => self.charter.may_answer(author, task, answerer, when),
        }
    }

    fn quorum(
        &self,
        task: &StoredTask,
        terms: &VoteTerms,
        testimony: &Testimony,
        answer: &Body,
        when: When,
    ) -> Result<()> {
        let ballots = vote::number(task, 0)..vote::number(task, terms.ballots_max());
        let voice = |Witness { number, salt, proof }: &Witness| {
            let reveal = Testimony::new(
                vote::reveal(&task.kin(), &terms.subject, *number),
                Some(proof.clone()),
            );
            let opening = Opening::new(answer, salt).ok().filter(|_| ballots.contains(number))?;
            Some(terms.voice(
                self.charter,
                self.result(&reveal, &terms.subject, &opening.body(), when).ok()??,
            ))
        };
        let voices: HashSet<_> = testimony
            .witnesses
            .iter()
            .take(terms.ballots_max() as usize)
            .filter_map(voice)
            .collect();
        if voices.len() < terms.threshold.max(1) as usize {
            return Err(untrusted(format!(
                "{} voters signed its answer, not {}",
                voices.len(),
                terms.threshold
            )));
        }
        Ok(())
    }
}
