//! A small value that a command stores or shows: a log entry, an arrival's, or a fenced one.

use std::time::SystemTime;

use anyhow::{Result, anyhow, bail};
use fencepost::input::{Source, read_bytes, read_payload};
use fencepost_client::{IntoPayload, Payload, TaskId};

use super::payloads::hints;

/// More than any such value may have. The client applies the exact limit.
const INPUT_BYTES_MAX: usize = 1 << 20;

/// Reads JSON text, `@FILE` or `-`; as bytes if `raw`.
pub async fn read(argument: &str, raw: bool) -> Result<Payload> {
    let mut source = Source::open(argument).await?;
    if !source.ends_within(INPUT_BYTES_MAX).await? {
        bail!("{} is too large: it is over 1 MiB; store a reference to the data", source.name());
    }
    if raw {
        return Ok(Payload::from_bytes(read_bytes(source, INPUT_BYTES_MAX).await?));
    }
    let text = read_payload(source, 2 * INPUT_BYTES_MAX).await?;
    Payload::from_json(&text).map_err(|cause| {
        let hint = hints::for_bad_json(&text, text == argument);
        // These commands take one value, and have no --lines.
        match hint.filter(|hint| !hint.contains("--lines")) {
            Some(hint) => anyhow!("{cause}; {hint}"),
            None => cause.into(),
        }
    })
}

/// JSON text if it is or looks like that, and otherwise a string.
pub fn word_or_json(text: &str) -> Result<Payload> {
    match Payload::from_json(text) {
        Err(_) if !text.trim_start().starts_with(['{', '[', '"']) => Ok(text.into_payload()?),
        parsed => Ok(parsed?),
    }
}

/// What a program printed: JSON if it parses, else the text as printed, else the bytes.
pub fn of_output(bytes: Vec<u8>) -> fencepost_client::Result<Payload> {
    match String::from_utf8(bytes) {
        Ok(text) => Payload::from_json(&text).or_else(|_| text.into_payload()),
        Err(not_text) => Ok(Payload::from_bytes(not_text.into_bytes())),
    }
}

pub fn amount(text: &str) -> Result<u64, &'static str> {
    text.parse().map_err(|_| match text.starts_with('-') {
        true => "it cannot be negative",
        false => "write a whole number, and count in a small unit, such as cents",
    })
}

/// The part of an id after its subject.
pub fn hash(id: &TaskId) -> &str {
    &id.as_str()[id.subject().len() + 1..]
}

/// For a script: a string as it is, and other JSON as text.
pub fn printed_line(value: &Payload) -> Vec<u8> {
    (value.decode().unwrap_or_else(|_| show(value)) + "\n").into_bytes()
}

/// The value on one line, for people.
pub fn show(value: &Payload) -> String {
    match (value.as_json(), str::from_utf8(value.as_bytes())) {
        (Some(json), _) => json.to_owned(),
        (None, Ok(text)) => one_line(text),
        (None, Err(_)) => format!("({} bytes; --json prints them)", value.as_bytes().len()),
    }
}

/// Keeps a user's text from passing for further rows.
pub fn one_line(text: &str) -> String {
    text.replace('\n', "\\n")
}

pub fn time(time: SystemTime) -> String {
    humantime::format_rfc3339_seconds(time).to_string()
}
