//! `fencepost task explain`

use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::TaskHandle;
use fencepost_client::admin::Explanation;

use crate::cli::{Global, output, value};

pub async fn run(task: &TaskHandle, global: &Global) -> Result<ExitCode> {
    let explanation = task.explain().await?;
    if global.json {
        output::print_json(&explanation)?;
    } else {
        output::print(text(&explanation))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn text(it: &Explanation) -> String {
    let mut facts =
        vec![it.state.to_string(), format!("{} of {} attempts used", it.attempts, it.max_attempts)];
    facts.extend(it.holder.as_ref().map(|holder| format!("holder {}", value::one_line(holder))));
    facts.extend(it.fence.map(|fence| format!("fence {fence}")));
    let mut text = format!("{}\n  {}", it.id, facts.join(", "));
    for sentence in [&it.now, &it.next].into_iter().chain(&it.advice) {
        text += &format!("\n  {}", output::escape::line(sentence));
    }
    if let Some(below) = &it.blocked_by {
        text += &format!("\n\nIt is held up by {}", self::text(below));
    }
    text
}
