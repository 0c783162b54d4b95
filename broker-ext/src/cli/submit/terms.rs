//! The options that hold for a whole run, so only its root takes them.

use std::time::Duration;

use fencepost_client::Submit;

use crate::cli::optional::With;
use crate::cli::{duration, value};

#[derive(clap::Args)]
pub struct Terms {
    /// Limit what the whole run may charge in a unit, such as tokens=50000; may be repeated
    #[arg(long, value_name = "UNIT=N", value_parser = parse_budget)]
    budget: Vec<(String, u64)>,
    /// When the budget runs out, ask a person to raise it instead of stopping the run
    #[arg(long)]
    escalate_when_spent: bool,
    /// Raise an alarm if the run stays active this long without `run advance`
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    flat_after: Option<Duration>,
}

impl Terms {
    pub fn are_given(&self) -> bool {
        !self.budget.is_empty() || self.escalate_when_spent || self.flat_after.is_some()
    }

    pub fn apply(&self, task: Submit) -> Submit {
        (self.budget.iter().fold(task, |task, (unit, limit)| task.budget(unit, *limit)))
            .with(self.escalate_when_spent.then_some(()), |task, ()| task.escalate_when_spent())
            .with(self.flat_after, Submit::flat_after)
    }
}

fn parse_budget(text: &str) -> Result<(String, u64), &'static str> {
    let (unit, limit) = text.split_once('=').ok_or("write UNIT=N, such as tokens=50000")?;
    Ok((unit.to_owned(), value::amount(limit)?))
}
