//! Schedules: when they tick, what is stored about them, and which tasks they warrant.

pub mod agenda;
pub mod calendar;
mod horizon;
pub mod missed;
pub mod record;
pub mod terms;
#[cfg(test)]
mod tests;

use super::name::token;
use crate::error::Result;

/// In the lasting bucket.
pub const SCHEDULE_PREFIX: &str = "schedule.";

pub fn schedule_key(name: &str) -> Result<String> {
    Ok(format!("{SCHEDULE_PREFIX}{}", token("schedule name", name)?))
}
