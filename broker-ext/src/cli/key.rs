//! `fencepost key`

use std::process::ExitCode;

use anyhow::Result;
use serde_json::json;

use super::payloads::{self, ANY_LIMIT_BYTES, Checked};
use super::{Global, brief, exit_code, output};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    payloads: payloads::Args,
    #[command(flatten)]
    brief: brief::Args,
    #[command(flatten)]
    voting: brief::Voting,
}

pub async fn run(
    Args { payloads: args, brief, voting }: Args,
    global: &Global,
) -> Result<ExitCode> {
    brief.check(&args.payload)?;
    let source = args.open().await?;
    let client = if brief.names_tasks() { Some(global.connection.connect().await?) } else { None };
    let brief = brief.read(&voting, client.as_ref()).await?;
    let print = |task: Checked| {
        let id = brief.id(&args.subject, &task.payload, &args.key())?;
        if global.json { output::print_json(&json!({"id": id})) } else { output::print(id) }
    };
    if !args.lines {
        print(args.read_one(source, ANY_LIMIT_BYTES).await?)?;
        return Ok(ExitCode::SUCCESS);
    }
    let mut lines = args.read_lines(source, ANY_LIMIT_BYTES);
    let mut all_good = true;
    while !output::stdout_is_closed()
        && let Some((number, checked)) = lines.next().await?
    {
        match checked {
            Ok(checked) => print(checked)?,
            Err(cause) => {
                payloads::report_line(number, cause);
                all_good = false;
            }
        }
    }
    Ok(exit_code(all_good))
}
