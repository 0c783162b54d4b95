//! `run.…`: what a run has spent and how far it has come. `charge.…`: each charge, by name.
//!
//! A charge counts when the run's record is swapped, which also keeps it as `last`. The next writer
//! first copies it to its own key. So a writer that reads the run's record and then that key
//! always finds an earlier charge of the same name.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_zero;
use super::link::{Kin, RunTerms};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{FORMAT_VERSION, Record, Unknown};
use crate::protocol::limits::{BUDGET_UNITS_MAX, RUN_TASKS_DEFAULT, UNIT_BYTES_MAX};
use crate::protocol::name::token;
use crate::protocol::subject::is_plain;
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

/// The unit that each child and each handoff costs one of.
pub const TASKS: &str = "tasks";

pub fn run_key(root: &Kin) -> String {
    format!("run.{}.{}", root.id, root.incarnation)
}

pub fn check_unit(unit: &str) -> Result<()> {
    if (1..=UNIT_BYTES_MAX).contains(&unit.len()) && unit.chars().all(is_plain) {
        return Ok(());
    }
    let message = format!(
        "invalid unit {}: use 1 to {UNIT_BYTES_MAX} ASCII letters, digits, '-' or '_'",
        quote(unit)
    );
    Err(Error::invalid(message).about("unit"))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    Charge,
    /// Gives back part of the charge with the same name.
    Refund,
    Spawn,
    Handoff,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    v: u32,
    pub task: Kin,
    pub purpose: Purpose,
    pub name: String,
    pub unit: String,
    pub amount: u64,
}

impl Record for Charge {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &[])
    }
}

impl Charge {
    pub fn new(task: Kin, purpose: Purpose, name: &str, unit: &str, amount: u64) -> Self {
        Self {
            v: FORMAT_VERSION,
            task,
            purpose,
            name: name.to_owned(),
            unit: unit.to_owned(),
            amount,
        }
    }

    pub fn key(&self) -> Result<String> {
        let (Kin { id, incarnation }, name) = (&self.task, token("charge's name", &self.name)?);
        Ok(format!("charge.{id}.{incarnation}-{}-{name}", self.purpose as u8))
    }

    /// Whether this repeats the earlier one of its name.
    pub fn check_repeat(&self, earlier: &Self) -> Result<()> {
        if (&self.unit, self.amount) == (&earlier.unit, earlier.amount) {
            return Ok(());
        }
        let (name, amount, unit) = (quote(&self.name), earlier.amount, quote(&earlier.unit));
        let message = format!(
            "the name {name} already stands for {amount} of {unit}; give each charge its own"
        );
        Err(Error::new(ErrorKind::Conflict, message))
    }

    pub fn add_to(&self, spent: &mut BTreeMap<String, u64>) {
        let sum = spent.entry(self.unit.clone()).or_default();
        *sum = match self.purpose {
            Purpose::Refund => sum.saturating_sub(self.amount),
            _ => sum.saturating_add(self.amount),
        };
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "is_zero")]
    requires: Vec<String>,
    pub writer: Nonce,
    pub spent: BTreeMap<String, u64>,
    /// The limits that a person has raised.
    #[serde(default, skip_serializing_if = "is_zero")]
    raised: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "is_zero")]
    pub last: Option<Charge>,
    /// The highest progress declared, and when that was.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub progress: Option<(u64, Time)>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Default for RunRecord {
    fn default() -> Self {
        let (requires, writer, spent, raised, last, progress, unknown) = Default::default();
        Self { v: FORMAT_VERSION, requires, writer, spent, raised, last, progress, unknown }
    }
}

impl Record for RunRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

/// A charge that the budget has no room for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shortfall {
    pub unit: String,
    pub limit: u64,
    pub spent: u64,
    pub wanted: u64,
}

impl Shortfall {
    pub fn error(&self) -> Error {
        let Self { unit, limit, spent, wanted } = self;
        let message = format!(
            "the run's budget of {limit} {unit} is spent: {spent} are used, and {wanted} more were wanted"
        );
        Error::new(ErrorKind::BudgetSpent, message)
    }
}

impl RunRecord {
    pub fn limit(&self, terms: &RunTerms, unit: &str) -> Option<u64> {
        let set = self.raised.get(unit).or(terms.budget.get(unit)).copied();
        set.or((unit == TASKS).then_some(RUN_TASKS_DEFAULT))
    }

    /// The record once a new charge counts.
    pub fn charged(&self, terms: &RunTerms, charge: &Charge) -> Result<Result<Self, Shortfall>> {
        let Charge { unit, amount: wanted, .. } = charge.clone();
        let spent = self.spent.get(&unit).copied();
        let limit = self.limit(terms, &unit);
        if spent.or(limit).is_none() && self.spent.len() >= BUDGET_UNITS_MAX {
            let message = format!("a run can be charged in at most {BUDGET_UNITS_MAX} units");
            return Err(Error::invalid(message).about("unit"));
        }
        let spent = spent.unwrap_or(0);
        let over = |limit: &u64| spent.checked_add(wanted).is_none_or(|sum| sum > *limit);
        if let Some(limit) = limit.filter(over).filter(|_| charge.purpose != Purpose::Refund) {
            return Ok(Err(Shortfall { unit, limit, spent, wanted }));
        }
        let mut next = Self { last: Some(charge.clone()), ..self.clone() };
        charge.add_to(&mut next.spent);
        Ok(Ok(next))
    }

    /// Raises the limit that fell short: by `more`, or else to twice itself and at least to what was
    /// wanted. Says whether that was still to do.
    pub fn raise(&mut self, terms: &RunTerms, short: &Shortfall, more: Option<u64>) -> bool {
        let due = self.limit(terms, &short.unit) == Some(short.limit);
        if due {
            let more = more.unwrap_or(short.limit.max(short.wanted));
            self.raised.insert(short.unit.clone(), short.limit.saturating_add(more));
        }
        due
    }

    /// Says whether `progress` is a new height.
    pub fn advance(&mut self, progress: u64, now: Time) -> bool {
        let rises = self.progress.is_none_or(|(highest, _)| progress > highest);
        if rises {
            self.progress = Some((progress, now));
        }
        rises
    }
}
