//! What a check found.

use std::fmt::{self, Write};

use serde::Serialize;

use super::diff::diff;

/// What [`Idempotency`](super::Idempotency) found. `Display` writes it for people.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// The answer.
    pub verdict: Verdict,
    /// Why the check could not be finished.
    pub reason: Option<String>,
    /// The difference that `reason` speaks of, if it speaks of one.
    pub diff: Vec<String>,
    /// The state after a single run.
    pub baseline: Option<String>,
    /// The scenarios that were finished.
    pub scenarios: Vec<Scenario>,
}

/// The answer of a check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Verdict {
    /// No scenario showed a difference that counts.
    Idempotent,
    /// A scenario differed or failed.
    NotIdempotent,
    /// States could not be compared. [`Report::reason`] says why.
    #[default]
    Inconclusive,
}

/// One way of running the handler more than once.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Scenario {
    /// `twice`, `concurrent` or `killed`.
    pub name: &'static str,
    /// How it compares with a single run.
    pub outcome: Outcome,
    /// What was done, and any error of the handler's.
    pub detail: String,
    /// Lines that start with `-` (only in the baseline), `+` (only here) or a space.
    pub diff: Vec<String>,
}

/// How a scenario compares with a single run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Outcome {
    /// It left the same state.
    Same,
    /// It left another state.
    Differs,
    /// The last attempt failed, or one never ended.
    Failed,
    /// It differed or failed, but only in a race too narrow to count.
    Warning,
    /// The handler gave no chance to kill it.
    Skipped,
}

/// What keeps a check from going on.
pub(super) struct Obstacle {
    reason: String,
    diff: Vec<String>,
}

impl Obstacle {
    pub(super) fn new(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), diff: Vec::new() }
    }

    pub(super) fn unless_same(expected: &str, seen: &str, reason: &str) -> Result<(), Self> {
        let diff = diff(expected, seen);
        if diff.is_empty() { Ok(()) } else { Err(Self { reason: reason.to_owned(), diff }) }
    }
}

impl Report {
    /// Whether the verdict is [`Verdict::Idempotent`].
    pub fn passed(&self) -> bool {
        self.verdict == Verdict::Idempotent
    }

    pub(super) fn conclude(mut self, obstacle: Option<Obstacle>) -> Self {
        self.verdict = match obstacle {
            _ if self.has(Outcome::Differs) || self.has(Outcome::Failed) => Verdict::NotIdempotent,
            Some(_) => Verdict::Inconclusive,
            None => Verdict::Idempotent,
        };
        if let Some(obstacle) = obstacle {
            (self.reason, self.diff) = (Some(obstacle.reason), obstacle.diff);
        }
        self
    }

    fn has(&self, outcome: Outcome) -> bool {
        self.scenarios.iter().any(|scenario| scenario.outcome == outcome)
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for Scenario { name, outcome, detail, diff } in &self.scenarios {
            let outcome = format!("{outcome:?}").to_lowercase();
            entry(f, &format!("{name:<12}{outcome:<9}{detail}"), diff)?;
        }
        if let Some(reason) = &self.reason {
            entry(f, reason, &self.diff)?;
        }
        f.write_str(match self.verdict {
            Verdict::Idempotent if self.has(Outcome::Warning) => {
                "idempotent, but for a race too narrow to count"
            }
            Verdict::Idempotent => "idempotent",
            Verdict::NotIdempotent => "not idempotent",
            Verdict::Inconclusive => "inconclusive",
        })
    }
}

/// Writes a line and the diff below it, with control characters as escapes.
fn entry(f: &mut fmt::Formatter<'_>, heading: &str, diff: &[String]) -> fmt::Result {
    let lines = diff.iter().map(|line| ("    ", line.as_str()));
    for (indent, line) in [("", heading)].into_iter().chain(lines) {
        f.write_str(indent)?;
        for character in line.chars() {
            match character.is_control() {
                true => write!(f, "{}", character.escape_default())?,
                false => f.write_char(character)?,
            }
        }
        f.write_char('\n')?;
    }
    Ok(())
}
