//! Which tasks a listing or a bulk change picks.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

/// A task must meet all that is set.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    pub state: Option<State>,
    pub older_than: Option<Duration>,
    pub newer_than: Option<Duration>,
    pub error: Option<String>,
}

impl Filter {
    pub fn check(&self) -> Result<()> {
        if self.error.as_deref() == Some("") {
            let message = "the error text is empty, so it would match every error";
            return Err(Error::invalid(message).about("error"));
        }
        if self.older_than.zip(self.newer_than).is_some_and(|(least, most)| least >= most) {
            let message = "no task can be that old and that new; swap the two ages";
            return Err(Error::invalid(message).about("older_than"));
        }
        Ok(())
    }

    pub fn picks(&self, task: &StoredTask, state: &StateRecord, now: Time) -> bool {
        let age = now.since(task.submission.at);
        self.state.is_none_or(|wanted| wanted == state.state)
            && self.older_than.is_none_or(|least| age >= least)
            && self.newer_than.is_none_or(|most| age < most)
            && self.error.as_deref().is_none_or(|text| has_error(task, state, text))
    }
}

/// Looks in the error that the task ended with, or else in that of its last failed attempt.
fn has_error(task: &StoredTask, state: &StateRecord, text: &str) -> bool {
    match state.outcome() {
        Ok(Some(outcome)) => outcome.error.is_some_and(|error| error.contains(text)),
        _ => state.history.0.last().is_some_and(|failed| {
            failed.generation == task.record.generation && failed.reason.contains(text)
        }),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Retry,
    Cancel,
}

impl Change {
    /// Refuses a filter for a state that this change is never made in.
    pub fn check(self, filter: &Filter) -> Result<()> {
        let Some(state) = filter.state.filter(|state| !self.applies(filter, *state)) else {
            return Ok(());
        };
        let (done, states) = match self {
            Self::Retry => ("retried", "failed, cancelled or expired"),
            Self::Cancel => ("cancelled", "queued, running or waiting"),
        };
        let message = format!("a task in the state {state} cannot be {done}; choose {states}");
        Err(Error::invalid(message).about("state"))
    }

    /// A cancellation was someone's decision, so it is undone only if its state is asked for.
    pub fn applies(self, filter: &Filter, state: State) -> bool {
        match (self, state) {
            (Self::Cancel, _) => !state.is_final(),
            (Self::Retry, State::Cancelled) => filter.state.is_some(),
            (Self::Retry, _) => matches!(state, State::Failed | State::Expired),
        }
    }
}
