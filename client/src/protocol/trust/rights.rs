//! What an agent may do. Writers ask before they write, and readers ask again.

use std::collections::BTreeSet;

use super::charter::Charter;
use super::check::Check;
use super::rule::Rule;
pub use super::rule::{NOW, When};
use super::{shape, untrusted};
use crate::error::Result;
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::run::link::Role;
use crate::protocol::run::question::Answerer;
use crate::protocol::subject::{is_groups, is_internal};
use crate::protocol::task::record::StoredTask;

impl StoredTask {
    /// The subject whose policy is the task's: an event's topic, what a vote asks, or its own.
    pub fn ruled_by(&self) -> &str {
        match (&self.submission.event, &self.submission.policy.vote) {
            (Some(event), _) => event.id.topic(),
            (_, Some(vote)) => &vote.subject,
            _ => self.id().subject(),
        }
    }

    /// Whether an agent chose to ask for it. The others are made by whoever tends their parent.
    pub fn is_chosen(&self) -> bool {
        self.link()
            .is_none_or(|link| matches!(link.role, Role::Member { .. } | Role::Successor { .. }))
    }

    pub fn when(&self) -> When {
        When::stored(self.id(), self.revision)
    }
}

impl Charter {
    /// What is allowed now is, too, whenever it was stored.
    fn allows(
        &self,
        agent: Option<&str>,
        subject: &str,
        when: When,
        pick: fn(&Rule) -> &Option<BTreeSet<String>>,
    ) -> bool {
        let allows = |when| {
            self.rules
                .find(subject, when, pick)
                .is_none_or(|agents| agent.is_some_and(|agent| agents.contains(agent)))
        };
        allows(NOW) || allows(when)
    }

    pub fn may_submit(&self, agent: Option<&str>, subject: &str, when: When) -> Result<()> {
        if self.allows(agent, subject, when, |rule| &rule.submit) {
            return Ok(());
        }
        Err(untrusted(format!("the agent {} may not submit to {subject}", agent.unwrap_or("-"))))
    }

    pub fn may_serve(&self, agent: Option<&str>, subject: &str, when: When) -> Result<()> {
        // A group's subject doesn't tell its topic; its tasks are judged by their events.
        let what = match subject {
            _ if is_groups(subject) || self.allows(agent, subject, when, |rule| &rule.serve) => {
                return Ok(());
            }
            QUESTION_SUBJECT => "answer for people".to_owned(),
            _ => format!("serve {subject}"),
        };
        Err(untrusted(format!("the agent {} may not {what}", agent.unwrap_or("-"))))
    }

    pub fn may_answer(
        &self,
        agent: Option<&str>,
        question: &StoredTask,
        answerer: Answerer,
        when: When,
    ) -> Result<()> {
        let above = question
            .link()
            .and_then(|link| link.question.as_ref())
            .map_or(&[][..], |asking| &asking.above);
        let serves_one =
            || above.iter().any(|subject| self.may_serve(agent, subject, when).is_ok());
        match answerer {
            Answerer::Person => self.may_serve(agent, QUESTION_SUBJECT, when),
            Answerer::Task if !self.requires_signatures() || serves_one() => Ok(()),
            _ => Err(untrusted("its answer is not from one who was asked")),
        }
    }

    pub fn verifier(&self, subject: &str, when: When) -> Option<Check> {
        self.rules.find(subject, when, |rule| &rule.verifier).cloned().map(Check::Verifier)
    }

    /// Whether the agent may have a task on `subject` checked in this way. A verifier is given the
    /// task's content, so choosing one is like submitting to it. The subject's own cannot be passed over.
    pub fn may_choose(
        &self,
        agent: Option<&str>,
        subject: &str,
        check: &Check,
        when: When,
    ) -> Result<()> {
        match (self.verifier(subject, when), check) {
            (Some(own), _) if own == *check => Ok(()),
            (Some(Check::Verifier(own)), _) => {
                Err(untrusted(format!("the results on {subject} are for {own} to verify")))
            }
            (_, Check::Verifier(chosen)) => self.may_submit(agent, chosen, when),
            (_, Check::Caller) => Ok(()),
        }
    }

    /// Whether the agent may be the author of this submission.
    ///
    /// Any agent may make a compensation, a check, a ballot or a reveal, so a worker compares each
    /// with its parent before it takes it.
    pub fn may_make(&self, agent: Option<&str>, task: &StoredTask, when: When) -> Result<()> {
        shape::check(task)?;
        let subject = task.ruled_by();
        // A group's task rests on its publisher's word, whoever relayed it, and a tick's on that
        // of the schedule's setter, whoever fired it.
        if task.submission.event.is_some() || task.submission.tick.is_some() || !task.is_chosen() {
            return Ok(());
        }
        task.link().map_or(Ok(()), |link| self.may_serve(agent, link.parent.id.subject(), when))?;
        if is_internal(subject) { Ok(()) } else { self.may_submit(agent, subject, when) }
    }

    /// Whether the task has the verifier that its subject asks for, or asked for when it was stored.
    pub fn is_checked_enough(&self, task: &StoredTask, when: When) -> Result<()> {
        let (subject, policy) = (task.id().subject(), &task.submission.policy);
        let lacks =
            |when| self.verifier(subject, when).filter(|own| policy.check.as_ref() != Some(own));
        let is_plain = task.is_chosen() && !is_internal(subject) && !is_groups(subject);
        match lacks(NOW)
            .and_then(|_| lacks(when))
            .filter(|_| is_plain && self.requires_signatures())
        {
            Some(Check::Verifier(own)) => {
                Err(untrusted(format!("it is not to be verified by {own}, as {subject} requires")))
            }
            _ => Ok(()),
        }
    }
}
