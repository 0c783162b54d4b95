//! `fencepost run handoffs`

use std::time::SystemTime;

use anyhow::Result;
use fencepost_client::TaskHandle;
use fencepost_client::run::HandoffStatus;

use crate::cli::output::{self, table};
use crate::cli::{Global, value};

pub async fn print(task: &TaskHandle, global: &Global) -> Result<()> {
    let chain = task.handoffs().await?;
    if global.json {
        return chain.iter().try_for_each(output::print_json);
    }
    if chain.is_empty() {
        output::note(format!("{} is part of no handoff", task.id()));
        return Ok(());
    }
    output::print(chain.iter().map(describe).collect::<Vec<_>>().join("\n\n"))
}

fn describe(handoff: &HandoffStatus) -> String {
    let fact = |time: Option<SystemTime>| time.map_or("no".to_owned(), value::time);
    let fields = [
        ("from", handoff.from.to_string()),
        ("to", handoff.to.to_string()),
        ("reason", value::one_line(&handoff.reason)),
        ("state", handoff.state.to_string()),
        ("offered", value::time(handoff.offered_at)),
        ("claimed", fact(handoff.claimed_at)),
        ("finished", fact(handoff.finished_at)),
        ("fetched", fact(handoff.fetched_at)),
    ];
    table::render(fields.map(|(name, value)| [name.to_owned(), value]))
}
