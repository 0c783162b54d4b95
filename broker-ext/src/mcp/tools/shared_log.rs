//! The tools for shared logs.

use fencepost_client::shared_log::{AppendError, LogEntry};
use fencepost_client::{Error, ErrorKind};
use futures::StreamExt;
use rmcp::model::JsonObject;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Effect, Tool, arguments};
use crate::mcp::data::{Data, FULL};
use crate::mcp::reply::{self, Refusal, Result};
use crate::mcp::session::Session;
use crate::sidecar::problem::{Code, Problem};
use crate::sidecar::wire::{Raw, Span, Time};

/// Add an entry to a log that agents share, and get its version. Entries can never be changed or
/// removed. Give exactly one of value, value_json and value_base64. Repeating a call adds a second
/// entry, unless it has if_version.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AppendSharedLog {
    /// The log's name: any text, such as case-7/notes. A new name is an empty log.
    name: String,
    /// The entry, as a JSON object.
    #[serde(default)]
    #[schemars(with = "Option<JsonObject>")]
    value: Raw,
    /// The entry as JSON text. Use this for anything but an object, and for integers above 2^53.
    value_json: Option<String>,
    /// The entry as raw bytes, in base64.
    value_base64: Option<String>,
    /// Appends only if the log is still at this version (0: empty), so that nobody has written
    /// since you read it. Otherwise fails as `wrong_version`.
    if_version: Option<u64>,
}

impl Tool for AppendSharedLog {
    const NAME: &str = "append_shared_log";
    const TITLE: &str = "Append to a shared log";
    const EFFECT: Effect = Effect::Adds;

    async fn call(self, session: &Session) -> Result {
        let value = arguments::content("value", self.value, self.value_json, self.value_base64)?;
        let log = session.client().await?.shared_log(self.name).author(&session.name);
        let appended = match self.if_version {
            Some(version) => log.append_if(version, value).await,
            None => log.append(value).await.map_err(AppendError::from),
        };
        match appended {
            Ok(version) => Ok(json!({ "version": version })),
            Err(wrong @ AppendError::WrongVersion { current, .. }) => {
                let problem = Problem::new(Code::WrongVersion, wrong.to_string());
                Err(Refusal::from(problem.about("if_version")).with("current", current))
            }
            Err(failed) => Err(Error::from(failed).into()),
        }
    }
}

/// Read a shared log's entries in order. `version` is the log's latest; if the reply has
/// `next_from`, call again with that as `from`. For the rest of a value that has `next_offset`,
/// call with its entry's version as `from` and that as `offset`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadSharedLog {
    /// The log's name.
    name: String,
    /// The first version to read. Default: 1, the oldest.
    from: Option<u64>,
    /// The most entries to return, up to 100. Default: 20.
    limit: Option<usize>,
    /// Where to go on from within the first entry's value. Default: 0.
    offset: Option<usize>,
    /// How long to wait if the log has not reached `from`, such as 30s (at most 40s).
    #[schemars(with = "Option<String>")]
    wait: Option<Span>,
}

impl Tool for ReadSharedLog {
    const NAME: &str = "read_shared_log";
    const TITLE: &str = "Read a shared log";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, session: &Session) -> Result {
        let (from, limit) = (self.from.unwrap_or(1).max(1), arguments::limit(self.limit)?);
        let log = session.client().await?.shared_log(self.name);
        let mut head = log.head().await?;
        if head < from && self.wait.is_some() {
            _ = timeout(arguments::wait(self.wait), log.follow(from).next()).await;
            head = log.head().await?;
        }
        let mut found = log.entries(from..=head.min(from.saturating_add(limit as u64 - 1)));
        let (mut entries, mut bytes, mut next) = (Vec::new(), 0, from);
        while let Some(entry) = found.next().await {
            let offset = self.offset.filter(|_| next == from).unwrap_or(0);
            let mut entry = view(entry, offset)?;
            entry["version"] = next.into();
            bytes += reply::render(&entry).len();
            if bytes > FULL && next > from {
                break;
            }
            entries.push(entry);
            next += 1;
        }
        let mut page = json!({ "entries": entries, "version": head });
        if next <= head {
            page["next_from"] = next.into();
        }
        Ok(page)
    }
}

/// An unreadable entry is an error in its place, so that it hides none of the others.
fn view(entry: Result<LogEntry, Error>, offset: usize) -> Result<Value> {
    match entry {
        Ok(entry) => {
            let value = Data::payload(&entry.value, Some(&entry.author)).resume(offset, FULL)?;
            Ok(json!({ "at": Time(entry.at), "value": value }))
        }
        Err(cause) if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
            Ok(Refusal::from(cause).into())
        }
        Err(cause) => Err(cause.into()),
    }
}
