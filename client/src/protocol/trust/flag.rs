//! Retractions. Each is kept in the state of the task that gave the result, and of every task that
//! relied on it.

use serde::{Deserialize, Serialize};

use super::judge::Judge;
use super::seal::Proof;
use super::testimony::Testimony;
use super::{said, untrusted};
use crate::error::{Error, Result};
use crate::protocol::id::TaskId;
use crate::protocol::limits::{FLAGS_MAX, KIB, RETRACTION_BYTES_MAX};
use crate::protocol::run::link::Kin;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

/// A state may hold one flag for so many bytes of the broker's largest message.
const MESSAGE_BYTES_A_FLAG: usize = 32 * KIB;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FlagRecord {
    /// The task whose worker gave the result.
    pub source: Kin,
    pub reason: String,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

/// The place of the statement by which a result is retracted.
pub fn retraction_place(source: &TaskId) -> String {
    format!("retract.{source}")
}

/// Where an agent hears of its flagged tasks. With no agent: where the unsigned ones are told of.
pub fn topic(agent: Option<&str>) -> String {
    ["fencepost.retracted"].into_iter().chain(agent).collect::<Vec<_>>().join(".")
}

pub fn check_reason(reason: &str) -> Result<()> {
    let why = match reason.len() {
        _ if reason.trim().is_empty() => "the reason is empty".to_owned(),
        size if size > RETRACTION_BYTES_MAX => format!("the reason has {size} bytes"),
        _ => return Ok(()),
    };
    let message = format!("{why}; say what is wrong in 1 to {RETRACTION_BYTES_MAX} bytes");
    Err(Error::invalid(message).about("reason"))
}

/// The task whose worker gave this one's result: itself, a successor or a shared task.
pub fn origin(task: &StoredTask, state: &StateRecord) -> Option<Kin> {
    (state.state == State::Succeeded).then(|| Testimony::of_state(task, state).origin())
}

impl FlagRecord {
    /// Whether it takes back this task's own result, and not just one that the task relied on.
    pub fn retracts(&self, task: &StoredTask, state: &StateRecord) -> bool {
        origin(task, state).is_some_and(|origin| origin == self.source)
    }
}

impl Judge<'_> {
    pub fn may_retract(
        &self,
        agent: Option<&str>,
        task: &StoredTask,
        state: &StateRecord,
    ) -> Result<()> {
        // A vote's answer is not that of whoever counted.
        let own = state.testimony.as_ref().filter(|testimony| testimony.witnesses.is_empty());
        let proofs = [task.submitter(), own.and_then(|own| own.proof.as_ref())];
        let is_entitled = |name: &str| {
            self.charter.is_administrator(name)
                || proofs.iter().any(|proof| self.agent(*proof) == Ok(Some(name)))
        };
        if !self.charter.requires_signatures() || agent.is_some_and(is_entitled) {
            return Ok(());
        }
        Err(untrusted(format!(
            "the agent {} may not retract the result of {}: only its author, the task's submitter \
             or the administrator may",
            agent.unwrap_or("-"),
            task.id()
        )))
    }

    /// The flags that count. Only the source's own records show who was entitled, and a successor's
    /// result may also be retracted by those who submitted its givers.
    pub fn flags(&self, task: &StoredTask, state: &StateRecord) -> Vec<FlagRecord> {
        let is_successor = task.link().is_some_and(|link| link.role.is_successor());
        let check = |FlagRecord { source, reason, at, proof }: &FlagRecord| {
            check_reason(reason)?;
            let said = said::retraction(source.incarnation, *at, reason);
            let agent = self.author(proof.as_ref(), &retraction_place(&source.id), &said)?;
            match *source == task.kin() && !is_successor {
                true => self.may_retract(agent, task, state),
                false => Ok(()),
            }
        };
        state.flags.iter().take(FLAGS_MAX).filter(|flag| check(flag).is_ok()).cloned().collect()
    }

    /// The state with these flags too, if that is news. The first for each source stands. Once it
    /// is full, it takes only the retraction of its own result.
    pub fn flagged(
        &self,
        task: &StoredTask,
        state: &StateRecord,
        added: &[FlagRecord],
        message_limit: usize,
    ) -> Option<StateRecord> {
        let room = (message_limit / MESSAGE_BYTES_A_FLAG).clamp(1, FLAGS_MAX);
        let (mut flags, mut is_news) = (self.flags(task, state), false);
        for flag in added {
            let is_known = flags.iter().any(|known| known.source == flag.source);
            if !is_known && (flags.len() < room || flag.retracts(task, state)) {
                flags.truncate(room - 1);
                flags.push(flag.clone());
                is_news = true;
            }
        }
        is_news.then(|| {
            let mut next = state.clone();
            next.flags = flags;
            next
        })
    }
}
