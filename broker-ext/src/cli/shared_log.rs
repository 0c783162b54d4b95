//! `fencepost shared-log`

use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::ErrorKind;
use fencepost_client::shared_log::{AppendError, LogEntry, SharedLog};
use futures::{Stream, StreamExt};
use serde_json::json;

use super::optional::With;
use super::signals::Signals;
use super::{Global, exit_code, output, value};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Add an entry, and print its version
    Append {
        /// The log's name: any text
        name: String,
        /// JSON text, @FILE, or - for standard input
        #[arg(allow_negative_numbers = true)]
        value: String,
        /// Append only if the log is at this version; 0 is the empty log
        #[arg(long, value_name = "VERSION")]
        if_version: Option<u64>,
        /// Who the entry is from [default: pid-<process id>]
        #[arg(long)]
        author: Option<String>,
        /// Take the value as bytes, not as JSON
        #[arg(long)]
        raw: bool,
    },
    /// Print the entries, oldest first
    Read {
        /// The log's name
        name: String,
        /// Start at this version
        #[arg(long, value_name = "VERSION", default_value_t = 1)]
        from: u64,
        /// Print the log as it stood at this version [default: the latest]
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
        /// Print this entry alone
        #[arg(long, value_name = "VERSION", conflicts_with_all = ["from", "to"])]
        at: Option<u64>,
    },
    /// Print the latest version; 0 if the log is empty
    Head {
        /// The log's name
        name: String,
    },
    /// Print the entries, and then each new one as it is appended
    Follow {
        /// The log's name
        name: String,
        /// Start at this version
        #[arg(long, value_name = "VERSION", default_value_t = 1)]
        from: u64,
        /// Stop after this version [default: at Ctrl-C]
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
    },
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let open = async |name| anyhow::Ok(global.connection.connect().await?.shared_log(name));
    match command {
        Command::Append { name, value, if_version, author, raw } => {
            let value = value::read(&value, raw).await?;
            let log = open(name).await?.with(author, SharedLog::author);
            let appended = match if_version {
                Some(version) => log.append_if(version, value).await,
                None => Ok(log.append(value).await?),
            };
            if let Err(AppendError::WrongVersion { current, .. }) = &appended
                && global.json
            {
                output::print_json(&json!({ "current": current }))?;
            }
            print_version(appended?, global.json)
        }
        Command::Read { name, from, to, at } => {
            let log = open(name).await?;
            let last = match at.or(to) {
                Some(version) => version,
                None => log.head().await?,
            };
            print_all(log.entries(at.unwrap_or(from)..=last), global.json).await
        }
        Command::Head { name } => print_version(open(name).await?.head().await?, global.json),
        Command::Follow { name, from, to } => {
            let count = to.map_or(u64::MAX, |last| last.saturating_add(1).saturating_sub(from));
            let entries = open(name).await?.follow(from);
            let printing = print_all(entries.take(count.try_into()?), global.json);
            Signals::stop()?.interrupt(printing).await.unwrap_or(Ok(ExitCode::SUCCESS))
        }
    }
}

fn print_version(version: u64, json: bool) -> Result<ExitCode> {
    if json {
        output::print_json(&json!({ "version": version }))?;
    } else {
        output::print(version)?;
    }
    Ok(ExitCode::SUCCESS)
}

/// An unreadable entry is a warning, and fails the command once the rest are printed.
async fn print_all(
    mut entries: impl Stream<Item = fencepost_client::Result<LogEntry>> + Unpin,
    json: bool,
) -> Result<ExitCode> {
    let mut whole = true;
    while !output::stdout_is_closed()
        && let Some(entry) = entries.next().await
    {
        match entry {
            Ok(entry) if json => output::print_json(&entry)?,
            Ok(LogEntry { version, author, at, value, .. }) => {
                let (at, author) = (value::time(at), value::one_line(&author));
                output::print(format!("{version}  {at}  {author}  {}", value::show(&value)))?;
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
                output::note(format!("warning: {cause}"));
                whole = false;
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    Ok(exit_code(whole))
}
