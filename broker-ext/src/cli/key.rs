//! `fencepost key`

use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::TaskId;
use serde_json::json;

use super::{Global, exit_code, output, payloads};

/// With no namespace to ask, this is the most that any namespace allows.
const LIMIT_BYTES: usize = 1 << 30;

pub async fn run(args: payloads::Args, global: &Global) -> Result<ExitCode> {
    let print = |id: &TaskId| {
        if global.json { output::print_json(&json!({"id": id})) } else { output::print(id) }
    };
    let source = args.open().await?;
    if !args.lines {
        print(&args.read_one(source, LIMIT_BYTES).await?.id)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut lines = args.read_lines(source, LIMIT_BYTES);
    let mut all_good = true;
    while !output::stdout_is_closed()
        && let Some((number, checked)) = lines.next().await?
    {
        match checked {
            Ok(checked) => print(&checked.id)?,
            Err(cause) => {
                payloads::report_line(number, cause);
                all_good = false;
            }
        }
    }
    Ok(exit_code(all_good))
}
