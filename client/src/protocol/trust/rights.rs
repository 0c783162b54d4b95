//! What an agent may do. Writers ask before they write, and readers ask again.

use super::charter::Charter;
use super::check::Check;
use super::{check, untrusted, vote};
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::run::link::Role;
use crate::protocol::run::question::{Action, Trouble, With};
use crate::protocol::subject::{is_groups, is_internal};
use crate::protocol::task::record::StoredTask;
use crate::protocol::time::Time;

/// As a time of acting: the policy holds as it is now, with no allowance for what came before it.
pub const NOW: Time = Time(u64::MAX);

impl StoredTask {
    /// The subject whose policy is the task's: an event's topic, what a vote asks, or its own.
    pub fn ruled_by(&self) -> &str {
        match (&self.submission.event, &self.submission.policy.vote) {
            (Some(event), _) => event.id.topic(),
            (_, Some(vote)) => &vote.subject,
            _ => self.id().subject(),
        }
    }
}

impl Charter {
    pub fn may_submit(&self, agent: Option<&str>, subject: &str, acted: Time) -> Result<()> {
        match self.rules.find(subject, |rule| &rule.submit).filter(|rule| acted >= rule.since) {
            Some(rule) if agent.is_none_or(|agent| !rule.value.contains(agent)) => Err(untrusted(
                format!("the agent {} may not submit to {subject}", agent.unwrap_or("-")),
            )),
            _ => Ok(()),
        }
    }

    pub fn may_serve(&self, agent: Option<&str>, subject: &str, acted: Time) -> Result<()> {
        // A group's subject doesn't tell its topic; its tasks are judged by their events.
        let rule = self.rules.find(subject, |rule| &rule.serve).filter(|_| !is_groups(subject));
        match rule.filter(|rule| acted >= rule.since) {
            Some(rule) if agent.is_none_or(|agent| !rule.value.contains(agent)) => {
                let what = match subject {
                    QUESTION_SUBJECT => "answer for people".to_owned(),
                    _ => format!("serve {subject}"),
                };
                Err(untrusted(format!("the agent {} may not {what}", agent.unwrap_or("-"))))
            }
            _ => Ok(()),
        }
    }

    /// Whether the agent may have a task on `subject` checked in this way. A verifier is given the
    /// task's content, so choosing one is like submitting to it. The subject's own cannot be passed over.
    pub fn may_choose(&self, agent: Option<&str>, subject: &str, check: &Check) -> Result<()> {
        match (self.rules.find(subject, |rule| &rule.verifier), check) {
            (Some(rule), Check::Verifier(chosen)) if rule.value == *chosen => Ok(()),
            (Some(rule), _) => {
                Err(untrusted(format!("the results on {subject} are for {} to verify", rule.value)))
            }
            (None, Check::Verifier(chosen)) => self.may_submit(agent, chosen, NOW),
            (None, Check::Caller) => Ok(()),
        }
    }

    /// Whether the agent may be the author of this submission.
    ///
    /// Compensations, checks, ballots and reveals are made by whoever tends their parent, so any
    /// agent may; a worker compares each with its parent before it takes it.
    pub fn may_make(&self, agent: Option<&str>, task: &StoredTask, acted: Time) -> Result<()> {
        let (subject, own) = (task.ruled_by(), task.id().subject());
        let Some(link) = task.link() else {
            return match &task.submission.event {
                Some(event)
                    if *task.id()
                        == TaskId::for_event(
                            own,
                            event.id.as_str(),
                            task.submission.incarnation.0,
                        )
                        && is_groups(own) =>
                {
                    self.may_serve(agent, subject, acted)
                }
                None if !is_groups(own)
                    && is_internal(own) == task.submission.policy.vote.is_some() =>
                {
                    self.may_submit(agent, subject, acted)
                }
                _ => Err(untrusted("its subject does not fit what it says it is")),
            };
        };
        let parent = &link.parent;
        let made = match &link.role {
            Role::Member { spawn, index } => parent.derive(own, "member", spawn, (*index).into()),
            Role::Successor { generation } => {
                parent.derive(own, "handoff", "", (*generation).into())
            }
            Role::Undo { step } => parent.derive(own, "undo", step, 0),
            Role::Check { fence, result } => check::kin(parent, own, *fence, &result.content),
            Role::Ballot { number } => vote::ballot(parent, own, *number),
            Role::Reveal { number } => vote::reveal(parent, own, *number),
            Role::Escalation { trouble } => return escalation(task, *trouble),
        };
        let is_vote = task.submission.policy.vote.is_some();
        if made != task.kin()
            || task.submission.event.is_some()
            || is_groups(own)
            || (is_vote && !is_internal(own))
        {
            return Err(untrusted("its id is not the one that its parent would give it"));
        }
        if matches!(link.role, Role::Member { .. } | Role::Successor { .. }) {
            self.may_serve(agent, parent.id.subject(), acted)?;
            if !is_internal(subject) {
                self.may_submit(agent, subject, acted)?;
            }
        }
        Ok(())
    }
}

/// Anyone may raise one, but it must not decide itself.
fn escalation(task: &StoredTask, trouble: Trouble) -> Result<()> {
    let asking = task.link().and_then(|link| link.question.as_ref());
    let default = asking.and_then(|asking| asking.default.as_ref());
    let usual = [trouble.actions().last(), Some(&Action::Dismiss)]
        .map(|action| serde_json::to_vec(&action).unwrap_or_default());
    let fits = task.id().subject() == QUESTION_SUBJECT
        && asking.is_some_and(|asking| asking.to == With::Person)
        && default.is_some_and(|default| {
            default.blob.is_none() && usual.iter().any(|usual| *usual == default.data)
        });
    fits.then_some(()).ok_or_else(|| untrusted("it is not an escalation as Fencepost raises them"))
}
