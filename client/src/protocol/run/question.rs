//! Questions, approvals and escalations. Each is a task whose payload is what was asked, and whose
//! result is the answer.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::id::TaskId;
use crate::protocol::json;
use crate::protocol::payload::{Body, Payload};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};

/// What the protocol needs of a question without reading its payload.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Asking {
    /// Who gets it first.
    pub to: With,
    /// The answer at its deadline. Never a blob.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub default: Option<Body>,
    /// Where signatures are required: the subjects of the tasks that it can come to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub above: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum With {
    Task(TaskId),
    Person,
}

/// Where an answer came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answerer {
    /// A person.
    Person,
    /// An ancestor of the task that asked.
    Task,
    /// Nobody answered in time.
    Default,
}

/// What an escalation is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Trouble {
    /// A task that asked for this has used up its attempts.
    AttemptsUsed,
    /// A step that is unsafe to repeat may have taken effect.
    OutcomeUnknown,
    /// A compensation has failed or expired.
    UndoFailed,
    /// A delegation, a wait or a hop was refused because it would go in a circle.
    Loop,
    /// A run is active, but its declared progress has not risen.
    FlatProgress,
    /// A run's budget had no room for a charge.
    BudgetSpent,
    /// A child that was marked so has reached its deadline.
    Expired,
    /// A vote that asked for this has ended with no quorum.
    NoQuorum,
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Trouble {
    /// What a person can do about it. The last is the default.
    pub(crate) fn actions(self) -> &'static [Action] {
        use Action::*;
        match self {
            Self::AttemptsUsed | Self::NoQuorum => &[Retry, Fail],
            Self::OutcomeUnknown => &[Done, NotDone, Fail],
            Self::UndoFailed => &[Retry, Skip],
            Self::Expired => &[Retry, Skip, Fail],
            Self::Loop | Self::FlatProgress => &[Cancel, Dismiss],
            Self::BudgetSpent => &[Raise, Fail],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Retry,
    Skip,
    Fail,
    Done,
    NotDone,
    Raise,
    Cancel,
    Dismiss,
}

/// An answer to an escalation: an action's name, or an object with it and what it needs.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Decision {
    pub action: Action,
    /// With `done`: the step's result. `null` by default.
    pub result: Option<Box<RawValue>>,
    /// With `raise`: by how much.
    pub by: Option<std::num::NonZeroU64>,
}

impl Decision {
    pub fn parse(answer: &Payload) -> Result<Self> {
        let text = answer.as_json().unwrap_or_default();
        let decision = match text.starts_with('{') {
            true => serde_json::from_str(text),
            false => {
                serde_json::from_str(text).map(|action| Self { action, result: None, by: None })
            }
        };
        decision.map_err(|cause| {
            Error::invalid(format!("this is not an action: {}", quote(&cause.to_string())))
                .about("answer")
        })
    }
}

/// A question's payload. Its id is derived from this, so an answer covers exactly this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Asked {
    /// `question`, `approval` or `escalation`.
    pub kind: String,
    pub prompt: String,
    /// What is to be approved, or an escalation's evidence.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Box<RawValue>>,
    /// The answers that are allowed. Any is, if there are none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub options: Vec<Box<RawValue>>,
}

impl Asked {
    pub fn check_answer(&self, answer: &Payload) -> Result<()> {
        let refuse = |why: String| Err(Error::invalid(why).about("answer"));
        let Some(text) = answer.as_json() else {
            return refuse("an answer must be JSON".to_owned());
        };
        let chosen = match self.kind == "escalation" && text.starts_with('{') {
            true => serde_json::to_string(&Decision::parse(answer)?.action).unwrap_or_default(),
            false => json::canonical(text)?,
        };
        let matches =
            |option: &RawValue| json::canonical(option.get()).is_ok_and(|option| option == chosen);
        if self.options.is_empty() || self.options.iter().any(|option| matches(option)) {
            return Ok(());
        }
        let options: Vec<_> = self.options.iter().map(|option| option.get()).collect();
        refuse(format!(
            "the answer {} is not one of the options: {}",
            quote(text),
            options.join(", ")
        ))
    }
}

/// Who has a question now. `None` if the task is not a question.
pub fn holder<'a>(task: &'a StoredTask, state: &'a StateRecord) -> Option<&'a With> {
    let first = &task.link()?.question.as_ref()?.to;
    Some(state.ties().with.as_ref().unwrap_or(first))
}

/// Refuses a question that is closed, or that `actor`, if it is a task, does not have.
pub fn check_open(task: &StoredTask, state: &StateRecord, actor: &With) -> Result<()> {
    let id = task.id();
    let with = holder(task, state)
        .ok_or_else(|| Error::invalid(format!("{id} is not a question")).about("id"))?;
    let why = match (state.state, state.ties().answerer) {
        (State::Succeeded, Some(Answerer::Default)) => {
            "its deadline passed, and the default was taken".to_owned()
        }
        (State::Succeeded, _) => format!(
            "{} has answered it",
            quote(&state.outcome()?.and_then(|outcome| outcome.by).unwrap_or_default())
        ),
        (State::Cancelled, _) => "it was withdrawn".to_owned(),
        (state, _) if state.is_final() => "its deadline passed".to_owned(),
        _ if *actor == With::Person || actor == with => return Ok(()),
        _ => {
            let message = format!(
                "the question {id} is not this task's to answer or pass on: questions go up only, one holder at a time"
            );
            return Err(Error::new(ErrorKind::WrongState, message));
        }
    };
    Err(Error::new(ErrorKind::WrongState, format!("the question {id} is closed: {why}")))
}

/// Who is above a task: its parent, or for a root, a person.
pub fn above(task: &StoredTask) -> With {
    task.link().map_or(With::Person, |link| With::Task(link.parent.id.clone()))
}
