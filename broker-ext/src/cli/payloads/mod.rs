//! What `submit` and `key` share: a subject, one payload or many, and how they are keyed.

pub mod hints;
mod lines;

use anyhow::{Result, anyhow};
use fencepost::input::{Source, read_bytes, read_payload};
use fencepost_client::{IntoPayload, Key, Payload, TaskId};
use serde_json::{Value, json};

pub use self::lines::{PayloadLines, report_line};
use super::optional::With;

/// With no namespace to ask, this is the most that any namespace allows.
pub const ANY_LIMIT_BYTES: usize = 1 << 30;

#[derive(clap::Args)]
#[group(id = "payloads")]
pub struct Args {
    /// Words joined by dots, such as research.summarize
    pub subject: String,
    /// JSON text, @FILE, or - for standard input
    #[arg(allow_negative_numbers = true)]
    pub payload: String,
    /// Key the task by this text instead of by its content
    #[arg(long, conflicts_with_all = ["key_field", "lines"], allow_negative_numbers = true)]
    key: Option<String>,
    /// Key the task by this field alone; may be repeated
    #[arg(long, value_name = "/POINTER", conflicts_with = "raw")]
    key_field: Vec<String>,
    /// Keep the task apart from the same content in other scopes
    #[arg(long, allow_negative_numbers = true)]
    scope: Option<String>,
    /// Take the payload as bytes, not as JSON
    #[arg(long)]
    raw: bool,
    /// Read one payload a line
    #[arg(long)]
    pub lines: bool,
}

/// A payload that has an id, so only a namespace could still refuse it.
pub struct Checked {
    pub id: TaskId,
    pub payload: Payload,
}

impl Args {
    pub fn key(&self) -> Key {
        let key =
            Key::new().with(self.key.as_ref(), Key::explicit).with(self.scope.as_ref(), Key::scope);
        self.key_field.iter().fold(key, Key::field)
    }

    pub fn has_explicit_key(&self) -> bool {
        self.key.is_some()
    }

    pub fn is_keyed(&self) -> bool {
        self.has_explicit_key() || self.scope.is_some() || !self.key_field.is_empty()
    }

    /// Opens the input, after refusing a subject or key that no payload could make good.
    pub async fn open(&self) -> Result<Source> {
        self.check(self.sample()?)?;
        Source::open(&self.payload).await
    }

    pub async fn read_one(&self, source: Source, limit_bytes: usize) -> Result<Checked> {
        if self.raw {
            return self.check(Payload::from_bytes(read_bytes(source, limit_bytes).await?));
        }
        self.parse(&read_payload(source, limit_bytes).await?)
    }

    pub fn read_lines(&self, source: Source, limit_bytes: usize) -> PayloadLines<'_> {
        PayloadLines::new(self, source, limit_bytes)
    }

    fn parse(&self, text: &str) -> Result<Checked> {
        let payload = Payload::from_json(text).map_err(|cause| {
            match hints::for_bad_json(text, text == self.payload) {
                Some(hint) => anyhow!("{cause}; {hint}"),
                None => cause.into(),
            }
        });
        self.check(payload?)
    }

    fn check(&self, payload: Payload) -> Result<Checked> {
        Ok(Checked { id: TaskId::derive(&self.subject, &payload, &self.key())?, payload })
    }

    /// A payload that has every key field.
    fn sample(&self) -> Result<Payload> {
        let mut sample = json!({});
        // The cap keeps an absurd pointer from making an absurdly deep value.
        for names in self.key_field.iter().map(|pointer| pointer.split('/').skip(1).take(99)) {
            names.fold(&mut sample, |parent: &mut Value, name| {
                &mut parent[name.replace("~1", "/").replace("~0", "~")]
            });
        }
        Ok(sample.into_payload()?)
    }
}
