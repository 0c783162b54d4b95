//! What a subject's policy asks of payloads and results on their way in and out.

use std::sync::Arc;

use super::input::Briefing;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::layout::state_key;
use crate::protocol::payload::{Body, Payload};
use crate::protocol::run::link::Role;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::StoredTask;
use crate::protocol::trust::brief::sources;

use crate::protocol::trust::check::Check;
use crate::protocol::trust::rights::{NOW, When};
use crate::protocol::trust::rule::Rule;
use crate::protocol::trust::said;
use crate::protocol::trust::testimony::Testimony;
use crate::store::{Seen, Store};

type Pick = fn(&Rule) -> &Option<String>;

/// Whether the task's stored result is what a handler returned for the subject.
fn has_plain_result(task: &StoredTask) -> bool {
    let role = task.link().map(|link| &link.role);
    task.submission.event.is_none()
        && !matches!(role, Some(Role::Ballot { .. } | Role::Reveal { .. }))
}

impl Store {
    /// Adds the subject's verifier, unless the task has a check or voters of its own.
    pub fn ruled(&self, subject: &str, mut wishes: Wishes) -> Wishes {
        if wishes.check.is_none() && wishes.vote.is_none() {
            wishes.check = self.charter().verifier(subject, NOW);
        }
        wishes
    }

    /// What is wrong with the content, by the schema of that time.
    async fn fault(
        &self,
        subject: &str,
        pick: Pick,
        when: When,
        content: &Payload,
    ) -> Result<Option<String>> {
        let charter = self.charter();
        match charter.rules.find(subject, when, pick) {
            Some(name) => Ok(Box::pin(self.schema(name)).await?.check(content).err()),
            None => Ok(None),
        }
    }

    pub async fn check_payload(&self, subject: &str, payload: &Payload) -> Result<()> {
        let fault = self.fault(subject, |rule| &rule.payload_schema, NOW, payload).await?;
        let refuse = |fault| {
            Error::invalid(format!("the payload does not match the schema of {subject}: {fault}"))
        };
        fault.map_or(Ok(()), |fault| Err(refuse(fault).about("payload")))
    }

    pub async fn check_result(&self, subject: &str, when: When, result: &Payload) -> Result<()> {
        let fault = self.fault(subject, |rule| &rule.result_schema, when, result).await?;
        let refuse = |fault| format!("the result does not match the schema of {subject}: {fault}");
        fault.map_or(Ok(()), |fault| Err(Error::new(ErrorKind::Rejected, refuse(fault))))
    }

    /// Refuses what this client may not submit, before any of it is stored.
    pub async fn check_submission(
        &self,
        subject: &str,
        payload: &Payload,
        check: Option<&Check>,
    ) -> Result<()> {
        self.permit(|charter, me| {
            charter.may_submit(me, subject, NOW)?;
            check.map_or(Ok(()), |check| charter.may_choose(me, subject, check, NOW))
        })
        .await?;
        self.check_payload(subject, payload).await
    }

    /// Refuses a worker that could take none of its pattern's tasks.
    pub async fn permit_worker(&self, pattern: &str) -> Result<()> {
        let is_one_subject = !pattern.contains(['*', '>']);
        self.permit(
            |charter, me| if is_one_subject { charter.may_serve(me, pattern, NOW) } else { Ok(()) },
        )
        .await
    }

    /// All that a handler is given.
    pub async fn take_in(self: &Arc<Self>, task: &StoredTask) -> Result<(Payload, Briefing)> {
        let payload = self.unpack(&task.submission.payload).await?;
        self.check_payload(task.ruled_by(), &payload).await?;
        let is_briefed = task.submission.brief.is_some() || task.submission.is_warranted();
        if !is_briefed {
            return Ok((payload, Briefing::default()));
        }
        let briefing = Box::pin(self.briefing(task)).await?;
        // A ballot has its vote's inputs, and a check's own task has been taken in before.
        let owner = match task.link().map(|link| (&link.role, &link.parent)) {
            Some((Role::Check { .. }, _)) => return Ok((payload, briefing)),
            Some((Role::Ballot { .. }, vote)) => vote.clone(),
            _ => task.kin(),
        };
        let sources = sources(briefing.inputs.iter().map(|input| &*input.record));
        Box::pin(self.flag_by_inputs(&owner, sources)).await?;
        Ok((payload, briefing))
    }

    /// What to store for the result of the attempt under `fence`. One that its schema refuses is
    /// recorded, and is `Rejected`.
    pub async fn hand_in(&self, task: &StoredTask, fence: u64, result: &Payload) -> Result<Body> {
        self.permit(|charter, me| charter.may_serve(me, task.ruled_by(), NOW)).await?;
        let role = task.link().map(|link| &link.role);
        let is_ballot = matches!(role, Some(Role::Ballot { .. }));
        if (is_ballot || has_plain_result(task))
            && let Err(cause) = self.check_result(task.ruled_by(), NOW, result).await
        {
            // A voter's answer stays secret, even one that is refused.
            if cause.kind() == ErrorKind::Rejected && !is_ballot {
                Box::pin(self.note_refused(task, fence, result, &cause)).await?;
            }
            return Err(cause);
        }
        match is_ballot {
            true => Ok(Body::inline(&super::poll::commit(self, task, result)?)),
            false => self.pack(task.id(), result).await,
        }
    }

    async fn note_refused(
        &self,
        task: &StoredTask,
        fence: u64,
        result: &Payload,
        why: &Error,
    ) -> Result<()> {
        let body = self.pack(task.id(), result).await?;
        let proof = self
            .sign(&state_key(task.id()), said::refused(task.submission.incarnation, &body), &[])
            .await?;
        self.note_rejected(task, fence, body, Testimony::new(task.kin(), proof), &why.to_string())
            .await
    }

    /// A stored result, which its reader checks too: its worker may have skipped that.
    pub async fn take_result(&self, Seen { task, current }: &Seen, body: &Body) -> Result<Payload> {
        let result = self.unpack(body).await?;
        if task.link().is_some_and(|link| link.shared.is_some()) {
            Box::pin(crate::run::shared::confirm(self, task, &current.record, body)).await?;
        }
        // A result that is older than the schema stays readable. Its state may have been written since.
        if has_plain_result(task) && self.check_result(task.ruled_by(), NOW, &result).await.is_err()
        {
            self.check_result(task.ruled_by(), task.when(), &result).await?;
        }
        Ok(result)
    }
}
