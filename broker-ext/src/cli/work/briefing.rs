//! Hands a command what its task has beside the payload, in variables and private files.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use fencepost::process::Command;
use fencepost_client::Attempt;
use humantime::format_rfc3339_seconds;
use tempfile::TempPath;

pub const INPUTS: &str = "FENCEPOST_INPUTS";
const INSTRUCTIONS: &str = "FENCEPOST_INSTRUCTIONS";
const SENDER: &str = "FENCEPOST_SENDER";
const SENDER_KEY: &str = "FENCEPOST_SENDER_KEY";
const REJECTION: &str = "FENCEPOST_REJECTION";
const SCHEDULE: &str = "FENCEPOST_SCHEDULE";
const SCHEDULED_AT: &str = "FENCEPOST_SCHEDULED_AT";
/// Each is set only where it applies, and is never inherited.
pub const VARIABLES: [&str; 7] =
    [INSTRUCTIONS, INPUTS, SENDER, SENDER_KEY, REJECTION, SCHEDULE, SCHEDULED_AT];

/// The files last while the paths are kept. A variable could hold neither their size nor a NUL.
pub fn give(
    command: Command,
    attempt: &Attempt,
    folder: &Path,
) -> Result<(Command, Vec<TempPath>)> {
    let mut command = VARIABLES.into_iter().fold(command, Command::env_remove);
    let (sender, tick) = (attempt.sender(), attempt.tick());
    let texts = [
        (SENDER_KEY, sender.as_ref().map(|sender| sender.key.to_string())),
        (SENDER, sender.and_then(|sender| sender.agent)),
        (REJECTION, attempt.rejection().map(str::to_owned)),
        (SCHEDULED_AT, tick.as_ref().map(|tick| format_rfc3339_seconds(tick.at).to_string())),
        (SCHEDULE, tick.map(|tick| tick.schedule)),
    ];
    for (name, text) in texts.into_iter().filter_map(|(name, text)| Some((name, text?))) {
        command = command.env(name, text.replace('\0', "\\u0000"));
    }
    let inputs = Some(attempt.inputs()).filter(|inputs| !inputs.is_empty());
    let files = [
        attempt
            .instructions()
            .map(|text| (INSTRUCTIONS, write(folder, |out| out.write_all(text.as_bytes())))),
        inputs.map(|inputs| (INPUTS, write(folder, |out| Ok(serde_json::to_writer(out, inputs)?)))),
    ];
    let mut paths = Vec::new();
    for (name, path) in files.into_iter().flatten() {
        let path =
            path.with_context(|| format!("cannot write the file for {name}; check TMPDIR"))?;
        command = command.env(name, &*path);
        paths.push(path);
    }
    Ok((command, paths))
}

fn write(
    folder: &Path,
    fill: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<TempPath> {
    let (file, path) = tempfile::NamedTempFile::new_in(folder)?.into_parts();
    let mut out = BufWriter::new(file);
    tokio::task::block_in_place(|| fill(&mut out).and_then(|()| out.flush()))?;
    Ok(path)
}
