//! Runs: trees of tasks, and everything that keeps one from hanging or looping.
//!
//! A question, an escalation and a join on a shared task are all tasks too, on reserved subjects
//! that no worker serves. So they have deadlines, are cancelled and are listed like any other.

pub(crate) mod after;
pub(crate) mod budget;
pub(crate) mod hop;
pub(crate) mod index;
pub(crate) mod link;
pub(crate) mod question;
pub(crate) mod spawn;
pub(crate) mod tally;
#[cfg(test)]
mod tests;
pub(crate) mod ties;

/// What a task or a state lists in `requires` once it is part of a run.
pub const FEATURE: &str = "runs";
pub const QUESTION_SUBJECT: &str = "_run.question";
pub const JOIN_SUBJECT: &str = "_run.join";

pub fn is_zero<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
