//! A small value that a command stores or shows: a log entry, an arrival's, or a fenced one.

use std::time::SystemTime;

use anyhow::{Result, anyhow, bail};
use fencepost::input::{Source, read_bytes, read_payload};
use fencepost_client::Payload;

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
