//! Why a result is to be believed: who gave it, how it came here, and what it has passed.

use std::collections::HashSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::check::{self, Check, Review};
use super::judge::Judge;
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
use crate::protocol::run::question::{Answerer, With};
use crate::protocol::subject::{check_subject, is_internal};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::time::Time;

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

/// When a proof counts as made: no earlier than the task that it is about was submitted.
fn acted(proof: Option<&Proof>, submitted: Time) -> Time {
    proof.map_or(submitted, |proof| proof.at().max(submitted))
}

impl<'a> Judge<'a> {
    /// Checks that one who serves `subject` handed off, and returns the successor.
    pub fn leg(&self, giver: &Kin, subject: &str, leg: &Leg, submitted: Time) -> Result<Kin> {
        check_subject(&leg.subject).map_err(|cause| untrusted(cause.to_string()))?;
        let (successor, proof) = (leg.successor(giver), leg.proof.as_ref());
        let said = proof.map(Proof::said).filter(|said| *said != said::NOTHING).unwrap_or([1; 32]);
        let agent = self.author(proof, &task_key(&successor.id), &said)?;
        self.charter.may_serve(agent, subject, acted(proof, submitted)).map(|()| successor)
    }

    /// The agent that gave a result, which had the right to. `subject` rules the first task.
    pub fn result(
        &self,
        testimony: &Testimony,
        subject: &str,
        result: &Body,
        submitted: Time,
    ) -> Result<Option<&'a str>> {
        if testimony.legs.len() > HOPS_MAX {
            return Err(untrusted("it came through too many handoffs"));
        }
        let (mut origin, mut subject) = (testimony.of.clone(), subject);
        for leg in &testimony.legs {
            (origin, subject) = (self.leg(&origin, subject, leg, submitted)?, &leg.subject);
        }
        let proof = testimony.proof.as_ref();
        let agent =
            self.author(proof, &state_key(&origin.id), &said::result(origin.incarnation, result))?;
        if !is_internal(subject) {
            self.charter.may_serve(agent, subject, acted(proof, submitted))?;
        }
        Ok(agent)
    }

    /// The agent that accepted a result which `author` gave. `None` if that is nobody's name.
    pub fn acceptance(
        &self,
        testimony: &Testimony,
        author: Option<&str>,
        result: &Body,
        submitted: Time,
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
                match self.result(testimony, subject, review, submitted)? {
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
    ) -> Result<()> {
        let policy = &task.submission.policy;
        let shared = task
            .link()
            .and_then(|link| link.shared.as_ref())
            .filter(|_| is_internal(task.id().as_str()));
        let (subject, submitted) = match shared {
            Some(id) if *id == testimony.of.id => (id.subject(), Time(0)),
            None if testimony.of == task.kin() => (task.ruled_by(), task.submission.at),
            _ => return Err(untrusted("its result is another task's")),
        };
        if let Some(terms) = &policy.vote {
            return self.quorum(task, terms, testimony, result);
        }
        let author = self.result(testimony, subject, result, submitted)?;
        if task.id().subject() == QUESTION_SUBJECT {
            return self.answer(task, state, testimony, author, result);
        }
        let Some(check) = &policy.check else { return Ok(()) };
        let accepter = self.acceptance(testimony, author, result, submitted)?;
        let fits = match (check, &testimony.accepted) {
            (Check::Caller, Some(Acceptance::Caller(_))) => {
                let submitter = self.agent(task.record.author.as_ref())?;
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
    ) -> Result<()> {
        let asking = task.link().and_then(|link| link.question.as_ref());
        let at = acted(testimony.proof.as_ref(), task.submission.at);
        match (asking, state.ties().answerer) {
            _ if !testimony.legs.is_empty() => Err(untrusted("a question cannot be handed off")),
            (Some(asking), Some(Answerer::Default))
                if asking.default.as_ref() == Some(answer)
                    && self.now + CLOCK_SLACK >= task.record.deadline =>
            {
                Ok(())
            }
            (Some(asking), Some(Answerer::Task)) if asking.to != With::Person => {
                let by = state.outcome()?.and_then(|outcome| outcome.by?.parse::<TaskId>().ok());
                self.charter.may_serve(
                    author,
                    by.ok_or_else(|| untrusted("no task answered it"))?.subject(),
                    at,
                )
            }
            (Some(_), Some(Answerer::Person)) => {
                self.charter.may_serve(author, QUESTION_SUBJECT, at)
            }
            _ => Err(untrusted("its answer is not from one who was asked")),
        }
    }

    fn quorum(
        &self,
        task: &StoredTask,
        terms: &VoteTerms,
        testimony: &Testimony,
        answer: &Body,
    ) -> Result<()> {
        let mut voices = HashSet::new();
        for Witness { number, salt, proof } in
            testimony.witnesses.iter().take(vote::VOTERS_MAX as usize)
        {
            let reveal = Testimony::new(
                vote::reveal(&task.kin(), &terms.subject, *number),
                Some(proof.clone()),
            );
            let opening =
                Opening::new(answer, salt).map_err(|cause| untrusted(cause.to_string()))?;
            let agent =
                self.result(&reveal, &terms.subject, &opening.body(), task.submission.at)?;
            let in_round = vote::generation(*number) == task.record.generation;
            voices.extend(agent.filter(|_| in_round).map(|agent| terms.voice(self.charter, agent)));
        }
        if voices.len() < terms.threshold as usize {
            return Err(untrusted(format!(
                "{} voters signed its answer, not {}",
                voices.len(),
                terms.threshold
            )));
        }
        Ok(())
    }
}
