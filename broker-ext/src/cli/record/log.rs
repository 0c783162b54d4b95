//! A run's log, for people.

use anyhow::Result;
use fencepost_client::trust::{LoggedContent, LoggedInput, RunLog, RunLogEntry};

use super::who;
use crate::cli::output::{self, shorten, table};
use crate::cli::value::{self, one_line};

const HEADER: [&str; 5] = ["TIME", "WHO", "WHAT", "TASK", "SAID"];
const TEXT_CHARACTERS: usize = 200;

pub fn print(log: &RunLog, json: bool) -> Result<()> {
    if json {
        return output::print_json(log);
    }
    output::print(table::render(
        [HEADER.map(String::from)].into_iter().chain(log.entries.iter().map(row)),
    ))?;
    if !log.signed {
        output::note(
            "this namespace does not require signatures: names are self-declared, and anyone who \
             can write to the broker can have written any of this",
        );
    }
    if log.truncated {
        output::note(format!("the run is too large; only {} entries were read", log.entries.len()));
    }
    Ok(())
}

fn row(entry: &RunLogEntry) -> [String; 5] {
    let signer = entry.agent.clone().or(entry.key.map(|key| key.to_string()));
    let named = [
        ("state", entry.state.map(|state| state.to_string())),
        ("attempt", entry.attempt.map(|attempt| attempt.to_string())),
        ("voter", entry.voter.clone()),
        (
            "parent",
            entry.parent.as_ref().filter(|_| entry.parent != entry.from).map(ToString::to_string),
        ),
        ("from", entry.from.as_ref().map(ToString::to_string)),
        ("reason", entry.reason.as_ref().map(|reason| shorten(reason, TEXT_CHARACTERS))),
        ("instructions", entry.instructions.as_ref().map(content)),
    ];
    let named = named.into_iter().filter_map(|(name, text)| Some(format!("{name}: {}", text?)));
    let said = entry.content.iter().map(content).chain(named).chain(entry.inputs.iter().map(input));
    [
        humantime::format_rfc3339_millis(entry.at).to_string(),
        who(signer.as_deref(), entry.worker.as_deref()),
        entry.kind.to_string(),
        entry.task.to_string(),
        said.map(|line| one_line(&line)).collect::<Vec<_>>().join("\n"),
    ]
}

fn content(content: &LoggedContent) -> String {
    match &content.value {
        Some(bytes) if bytes.as_json().is_none() => {
            format!("({} raw bytes, SHA-256 {})", content.size, content.sha256)
        }
        Some(json) => shorten(&value::show(json), TEXT_CHARACTERS),
        None => format!("({} bytes, SHA-256 {})", content.size, content.sha256),
    }
}

fn input(input: &LoggedInput) -> String {
    let source = match (&input.tool, &input.source) {
        (Some(tool), _) => format!("the tool {tool:?}"),
        (None, source) => source.as_ref().map(ToString::to_string).unwrap_or_default(),
    };
    let proof = match &input.agent {
        Some(agent) => format!("signed by {agent}"),
        None => "unverified".to_owned(),
    };
    let checked = if input.checked { ", checked" } else { "" };
    format!("input {:?} from {source} ({proof}{checked}): {}", input.name, content(&input.content))
}
