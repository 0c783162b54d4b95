//! What each client asked, what it was told, and when.
//!
//! Each life of an agent has a file of JSON lines, `[time, entry]`. A call is written before it is
//! made, and each line is one write, so a history is whole however its process dies.

mod clock;
mod reader;
mod writer;

use std::collections::HashSet;

use fencepost_client::{State, Task};
use serde::{Deserialize, Serialize};

pub use clock::{Time, nanos, now, wall_ms};
pub use reader::Reader;
pub use writer::Writer;

use crate::agent::{Answer, Job};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Entry {
    Invoke(u64, Call),
    Ok(u64, Reply),
    /// With the error's name.
    Error(u64, String),
    Note(Note),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Submit(Job),
    Wait {
        id: String,
    },
    Read {
        id: String,
    },
    Cancel {
        id: String,
    },
    /// Recorded only once it has failed.
    Claim,
    Step {
        id: String,
        fence: u64,
    },
    Finish {
        id: String,
        fence: u64,
    },
    Acquire {
        lease: String,
    },
    Release {
        lease: String,
        fence: u64,
    },
    Put {
        lease: String,
        fence: u64,
        value: String,
    },
    Get {
        lease: String,
        fence: u64,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Accepted {
        id: String,
        duplicate: bool,
    },
    Task(View),
    /// That of a new holder, or that of the attempt whose effect a step has recorded.
    Fence(u64),
    Value(Option<String>),
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Note {
    /// The agent has been handed an attempt.
    Began { id: String, fence: u64, number: u32 },
    /// A step's effect has run, and is not recorded yet.
    Effect { id: String, fence: u64 },
    /// What its wall clock says, in milliseconds.
    Clock(i64),
    /// It submits and acquires no more, and all those calls have ended.
    Drained,
}

/// A task as one reader saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub state: State,
    pub fence: Option<u64>,
    pub result: Option<Answer>,
}

impl From<&Task> for View {
    fn from(task: &Task) -> Self {
        let result = task.result.as_ref().map(|result| result.decode().expect("an answer"));
        Self { state: task.state, fence: task.fence, result }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Ok(Reply),
    /// Refused, with the error's name.
    Fail(String),
    /// It may have taken effect, or may yet.
    Unknown(String),
}

impl Outcome {
    pub const STALE: &str = "Stale";
    pub const NOT_FOUND: &str = "NotFound";
    /// Of a call that its process did not outlive.
    pub const UNANSWERED: &str = "Unanswered";

    pub fn of_error(name: &str) -> Self {
        if [Self::STALE, Self::NOT_FOUND, "Held", "WrongState"].contains(&name) {
            Self::Fail(name.to_owned())
        } else {
            Self::Unknown(name.to_owned())
        }
    }

    pub fn reply(&self) -> Option<&Reply> {
        if let Self::Ok(reply) = self { Some(reply) } else { None }
    }

    pub fn error(&self) -> Option<&str> {
        if let Self::Fail(name) | Self::Unknown(name) = self { Some(name) } else { None }
    }

    pub fn is_stale(&self) -> bool {
        self.error() == Some(Self::STALE)
    }
}

#[derive(Clone, Debug)]
pub struct Op {
    /// An index into [`History::lives`].
    pub life: usize,
    pub invoked: Time,
    /// `Time::MAX` if it never ended.
    pub ended: Time,
    pub call: Call,
    pub outcome: Outcome,
}

/// One process of an agent, and the latest that it has written.
#[derive(Clone, Debug, Default)]
pub struct Life {
    pub agent: String,
    pub born: Time,
    pub last_entry: Time,
    /// When it invoked the latest submission that was accepted.
    pub last_accepted: Time,
    /// When it invoked the latest wait that saw a task end.
    pub last_awaited: Time,
    pub last_began: Time,
    /// A reading of its wall clock, and when it was taken.
    pub clock: Option<(Time, i64)>,
    pub is_drained: bool,
}

/// The histories of all clients. The calls of one life are in the order of their invocation.
#[derive(Debug, Default)]
pub struct History {
    pub lives: Vec<Life>,
    pub ops: Vec<Op>,
    /// Only those about attempts.
    pub notes: Vec<(Time, Note)>,
    /// The ids of the accepted tasks.
    pub accepted: HashSet<String>,
}

impl History {
    /// The agent's latest life.
    pub fn life_of(&self, agent: &str) -> Option<&Life> {
        self.lives.iter().filter(|life| life.agent == agent).max_by_key(|life| life.born)
    }

    /// A call, in words for a report.
    pub fn describe(&self, op: &Op) -> String {
        let Op { life, invoked, ended, call, outcome } = op;
        format!("{} {call:?} gave {outcome:?}, from {invoked} to {ended}", self.lives[*life].agent)
    }
}
