//! A tool's answer: one JSON object, as text.
//!
//! There is no `structuredContent`, since a host that prefers it would serialize it again without
//! the escapes below.

use std::fmt::Write;

use fencepost_client::{Error, ErrorKind};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::{Value, json};

use super::data::{Data, PREVIEW};
use crate::sidecar::problem::{Code, Problem};

pub type Result<T = Value, E = Refusal> = std::result::Result<T, E>;

/// A tool error, with the codes of the sidecar's problems.
pub struct Refusal(Value);

impl Refusal {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        Problem::new(code, detail).into()
    }

    /// For a problem whose detail can quote a peer. That goes in `cause`, marked as data.
    pub fn quoting(mut problem: Problem, detail: &str) -> Self {
        let cause = std::mem::replace(&mut problem.detail, detail.to_owned());
        Self::from(problem).with("cause", Data::text(&cause, None).start(PREVIEW))
    }

    pub fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.0[name] = value.into();
        self
    }
}

impl From<Problem> for Refusal {
    fn from(problem: Problem) -> Self {
        Self(pick(&json!(problem), &["code", "detail", "field"]))
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        // These messages can quote a peer's name or record.
        let detail = match error.kind() {
            ErrorKind::Held => "others hold it for now",
            ErrorKind::Stale => "the lease was already lost",
            ErrorKind::Corrupt => "a stored record cannot be read",
            ErrorKind::Unsupported => "a stored record needs a newer Fencepost",
            ErrorKind::Untrusted => "a stored record is unsigned, forged or unauthorised",
            ErrorKind::Rejected => "a result does not pass its check",
            ErrorKind::NoQuorum => "the voters did not agree",
            ErrorKind::Retracted => "the result has been retracted",
            _ => return Problem::from(error).into(),
        };
        Self::quoting(error.into(), detail)
    }
}

impl From<Refusal> for Value {
    fn from(refusal: Refusal) -> Self {
        json!({ "error": refusal.0 })
    }
}

/// Those of an object's fields that are named. A field that the client gains later may hold a
/// peer's words, so none passes unasked.
pub fn pick(object: &Value, names: &[&str]) -> Value {
    names.iter().filter_map(|name| Some((*name, object.get(name)?.clone()))).collect()
}

pub fn finish(outcome: Result, lost_leases: Vec<Value>) -> CallToolResult {
    let make = if outcome.is_ok() { CallToolResult::success } else { CallToolResult::error };
    let mut reply = outcome.unwrap_or_else(Value::from);
    if !lost_leases.is_empty() {
        reply["lost_leases"] = lost_leases.into();
    }
    make(vec![ContentBlock::text(render(&reply))])
}

/// What could close a host's tag or code fence around the reply, or hide text from a person.
fn needs_escape(character: char) -> bool {
    character.is_control()
        || matches!(
            character,
            '<' | '>' | '`' | '\u{ad}' | '\u{61c}' | '\u{180e}' | '\u{feff}'
                | '\u{200b}'..='\u{200f}'
                | '\u{2028}'..='\u{202e}'
                | '\u{2060}'..='\u{206f}'
                | '\u{e0000}'..='\u{e01ef}'
        )
}

/// JSON on one line. The characters to escape can occur only in its strings.
pub fn render(value: &Value) -> String {
    let mut text = String::new();
    for character in value.to_string().chars() {
        if needs_escape(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                _ = write!(text, "\\u{unit:04x}");
            }
        } else {
            text.push(character);
        }
    }
    text
}

/// The longest start of `text` that takes at most `room` bytes once rendered.
pub fn fitting(text: &str, room: usize) -> &str {
    let mut used = 0;
    let over = text.find(|character: char| {
        used += match character {
            '"' | '\\' | '\n' | '\r' | '\t' => 2,
            odd if needs_escape(odd) => 6 * odd.len_utf16(),
            plain => plain.len_utf8(),
        };
        used > room
    });
    &text[..over.unwrap_or(text.len())]
}
