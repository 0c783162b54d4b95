//! `fencepost task changes`

use std::process::ExitCode;

use anyhow::Result;
use futures::TryStreamExt;

use crate::cli::signals::Signals;
use crate::cli::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    /// Only this subject; * stands for one word and a final > for the rest
    #[arg(long, default_value = ">")]
    subject: String,
}

pub async fn run(Args { subject }: Args, global: &Global) -> Result<ExitCode> {
    let mut signals = Signals::stop()?;
    let follow = async {
        let client = global.connection.connect().await?;
        let mut changes = client.changes(&subject).await?;
        output::note(format!("ready: following {subject}"));
        while !output::stdout_is_closed()
            && let Some(change) = changes.try_next().await?
        {
            if global.json {
                output::print_json(&change)?;
            } else {
                let at = humantime::format_rfc3339_millis(change.at);
                output::print(format!("{at}  {:9}  {}", change.state, change.id))?;
            }
        }
        anyhow::Ok(())
    };
    signals.interrupt(follow).await.transpose()?;
    Ok(ExitCode::SUCCESS)
}
