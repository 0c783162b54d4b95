//! Messages, and the subjects that they match.

use bytes::Bytes;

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

    /// What a client's message counts towards `max_payload`: its headers and its body.
    pub fn size(&self) -> usize {
        self.header_size() + self.payload.len()
    }

    pub(crate) fn header_size(&self) -> usize {
        let fields =
            self.headers.iter().map(|(name, text)| name.len() + text.len() + ": \r\n".len());
        if self.headers.is_empty() { 0 } else { "NATS/1.0\r\n\r\n".len() + fields.sum::<usize>() }
    }

    /// What it counts towards the `max_bytes` of a stream in files.
    pub(crate) fn stored_size(&self) -> u64 {
        let framing = if self.headers.is_empty() { 30 } else { 34 };
        (framing + self.subject.len() + self.size()) as u64
    }

    pub(crate) fn status(subject: &str, code: u16, text: &'static str) -> Self {
        Self { subject: subject.to_owned(), status: Some((code, text)), ..Self::default() }
    }

    /// Adds a header.
    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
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
