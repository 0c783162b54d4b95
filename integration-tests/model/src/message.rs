//! Messages, and the subjects that they match.

use bytes::Bytes;
use serde_json::{Value, json};

/// A NATS message.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message {
    /// Where it is sent.
    pub subject: String,
    /// Where an answer goes.
    pub reply: Option<String>,
    /// A code and its description, in a message of the server's own.
    pub status: Option<(u16, &'static str)>,
    /// Names and values.
    pub headers: Vec<(String, String)>,
    /// The body.
    pub payload: Bytes,
}

impl Message {
    /// The first value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }

    /// The status and the headers as they are sent and stored. Empty if there are none.
    pub fn header_block(&self) -> String {
        let first = match self.status {
            None if self.headers.is_empty() => return String::new(),
            None => "NATS/1.0".to_owned(),
            Some((code, text)) => format!("NATS/1.0 {code} {text}").trim_end().to_owned(),
        };
        let fields = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n"));
        format!("{first}\r\n{}\r\n", fields.collect::<String>())
    }

    pub(crate) fn status(subject: &str, code: u16, text: &'static str) -> Self {
        Self { subject: subject.to_owned(), status: Some((code, text)), ..Self::default() }
    }

    pub(crate) fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }
}

/// JetStream's "no": an HTTP-like code, its own code, and a description.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Refusal(pub u16, pub u32, pub &'static str);

impl Refusal {
    pub const NO_LEADER: Self = Self(503, 10008, "JetStream system temporarily unavailable");
    pub const NO_CONSUMER: Self = Self(404, 10014, "consumer not found");
    pub const NO_MESSAGE: Self = Self(404, 10037, "no message found");
    pub const STREAM_EXISTS: Self = Self(400, 10058, "stream name already in use");
    pub const NO_STREAM: Self = Self(404, 10059, "stream not found");
    pub const WRONG_REVISION: Self = Self(400, 10071, "wrong last sequence");
    pub const FULL: Self = Self(503, 10077, "maximum bytes exceeded");
    pub const NO_ROLLUP: Self = Self(500, 10111, "rollup not permitted");
    pub const CONSUMER_EXISTS: Self = Self(400, 10148, "consumer already exists");
    pub const IN_FLIGHT: Self = Self(400, 10164, "wrong last sequence");
    pub const BATCH_INCOMPLETE: Self = Self(400, 10176, "atomic publish batch is incomplete");

    pub fn to_json(self) -> Value {
        json!({ "error": { "code": self.0, "err_code": self.1, "description": self.2 } })
    }
}

/// Whether `subject` matches `filter`, which may have wildcards.
pub(crate) fn matches(filter: &str, subject: &str) -> bool {
    let literal = filter.find(['*', '>']).unwrap_or(filter.len());
    let Some(rest) = subject.strip_prefix(&filter[..literal]) else { return false };
    if literal == filter.len() {
        return rest.is_empty();
    }
    let mut tokens = rest.split('.');
    for wanted in filter[literal..].split('.') {
        match tokens.next() {
            Some(_) if wanted == ">" => return true,
            Some(token) if wanted == "*" || wanted == token => {}
            _ => return false,
        }
    }
    tokens.next().is_none()
}
