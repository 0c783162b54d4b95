//! Whether a submission is put together as Fencepost does it. An agent can sign any bytes, and a
//! field in the wrong kind of task would have honest processes act, and sign, on its word.

use super::said;
use super::{check, untrusted, vote};
use crate::error::Result;
use crate::protocol::codec;
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::run::link::{Link, Role};
use crate::protocol::run::question::{Action, Asking, Trouble, With};
use crate::protocol::run::{JOIN_SUBJECT, QUESTION_SUBJECT};
use crate::protocol::subject::{check_subject, check_unreserved, is_groups, is_internal};
use crate::protocol::task::record::{Nonce, StoredTask, Submission};

impl Submission {
    /// The incarnation of a signed task that has no parent. A result is signed for an incarnation,
    /// so this keeps one that was given for other content from being taken as this task's.
    pub fn bound_incarnation(&self) -> Option<Nonce> {
        let mut hash = Frames::default();
        hash.push("fencepost.incarnation.1").push(self.salt?.0.to_be_bytes()).push(self.asks());
        hash.digest().first_chunk().map(|head| Nonce(u64::from_be_bytes(*head)))
    }

    /// A digest of what is asked, and of what the answer must pass.
    pub fn asks(&self) -> [u8; 32] {
        let mut hash = Frames::default();
        hash.push(said::content(&self.payload))
            .push(self.brief.as_deref().map_or([0; 32], said::content));
        hash.push(self.policy.check.as_ref().map(codec::encode).unwrap_or_default());
        hash.push(self.policy.vote.as_ref().map(codec::encode).unwrap_or_default());
        hash.digest()
    }
}

pub fn check(task: &StoredTask) -> Result<()> {
    let (own, said, link) = (task.id().subject(), &task.submission, task.link());
    let is_member = |link: &Link| matches!(link.role, Role::Member { .. });
    let asking = link.and_then(|link| link.question.as_ref());
    let in_its_place = asking.is_some() == (own == QUESTION_SUBJECT)
        && link.is_some_and(|link| link.shared.is_some()) == (own == JOIN_SUBJECT)
        && said.policy.vote.is_some() == (own == vote::VOTE_SUBJECT)
        && said.event.is_some() == is_groups(own)
        && (said.tick.is_none() || link.is_none() && !is_internal(own) && !is_groups(own))
        && (said.policy.check.is_none()
            || task.is_chosen() && !is_internal(own) && !is_groups(own));
    let fits = match (link, &said.event) {
        (Some(_), Some(_)) => false,
        (None, Some(event)) => {
            said.brief.is_none()
                && *task.id() == TaskId::for_event(own, event.id.as_str(), said.incarnation.0)
        }
        (None, None) => !is_internal(own) || own == vote::VOTE_SUBJECT,
        (Some(Link { role: Role::Escalation { trouble, .. }, .. }), None) => {
            asking.is_some_and(|asking| is_usual(asking, *trouble))
        }
        (Some(link), None) => {
            !is_internal(own)
                || is_member(link)
                    && [QUESTION_SUBJECT, JOIN_SUBJECT, vote::VOTE_SUBJECT].contains(&own)
        }
    };
    if !(in_its_place && fits) {
        return Err(untrusted("its fields do not fit the kind of task that it is"));
    }
    if let Some(terms) = &said.policy.vote {
        let asked =
            terms.check().and(check_subject(&terms.subject)).and(check_unreserved(&terms.subject));
        asked.map_err(|cause| untrusted(cause.to_string()))?;
    }
    let Some(Link { parent, role, .. }) = link else { return Ok(()) };
    let made = match role {
        Role::Member { spawn, index } => parent.derive(own, "member", spawn, (*index).into()),
        Role::Successor { generation } => parent.derive(own, "handoff", "", (*generation).into()),
        Role::Undo { step } => parent.derive(own, "undo", step, 0),
        Role::Escalation { trouble, occasion } => {
            parent.derive(own, &trouble.to_string(), &occasion.0, occasion.1)
        }
        Role::Check { fence, result } => check::kin(parent, own, *fence, &result.content),
        Role::Ballot { number } => vote::ballot(parent, own, *number),
        Role::Reveal { number } => vote::reveal(parent, own, *number),
    };
    (made == task.kin())
        .then_some(())
        .ok_or_else(|| untrusted("its id is not the one that its parent would give it"))
}

/// Anyone may raise an escalation, but it must not decide itself.
fn is_usual(asking: &Asking, trouble: Trouble) -> bool {
    let is = |action: Option<&Action>| {
        let default = asking.default.as_ref().filter(|default| default.blob.is_none());
        default.is_some_and(|default| {
            serde_json::to_vec(&action).is_ok_and(|text| text == default.data)
        })
    };
    asking.to == With::Person && (is(trouble.actions().last()) || is(Some(&Action::Dismiss)))
}
