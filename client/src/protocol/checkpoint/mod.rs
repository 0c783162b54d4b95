//! A checkpoint, and its JSON form. `docs/checkpoint.schema.json` describes the same form.

mod parse;
pub(crate) mod record;

use std::collections::BTreeMap;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::limits::MIB;
use super::payload::{FromPayload, IntoPayload, Payload};
use crate::error::{Error, ErrorKind, Result, quote};

const VERSION: u32 = 1;

/// Where a task's work stands: enough for another owner to carry on.
///
/// Serialized with `serde_json`, it is the checkpoint file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Checkpoint {
    /// The phase that the work has reached.
    pub phase: String,
    /// What it has produced so far, by name.
    pub outputs: BTreeMap<String, Output>,
    /// What the next owner should do first.
    pub next_action: Option<String>,
}

/// Something that a task has produced.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Output {
    /// JSON, held in the checkpoint itself.
    Value(Payload),
    /// A file, which the checkpoint names but does not hold.
    #[non_exhaustive]
    File {
        /// Relative to the checkpoint file's folder, with `/` between its parts.
        path: String,
        /// The SHA-256 of its content, in hex.
        sha256: String,
    },
}

impl Checkpoint {
    /// The most JSON that a checkpoint may take.
    pub const BYTES_MAX: usize = MIB;

    /// A checkpoint with no outputs and no next action.
    pub fn new(phase: impl Into<String>) -> Self {
        Self { phase: phase.into(), outputs: BTreeMap::new(), next_action: None }
    }

    /// Says what the next owner should do first.
    #[must_use]
    pub fn next_action(mut self, action: impl Into<String>) -> Self {
        self.next_action = Some(action.into());
        self
    }

    /// Adds or replaces an output that is a JSON value.
    pub fn output(mut self, name: impl Into<String>, value: impl IntoPayload) -> Result<Self> {
        self.outputs.insert(name.into(), Output::Value(value.into_payload()?));
        Ok(self)
    }

    /// Adds or replaces an output that is a file. Saving checks the path's and the digest's form.
    #[must_use]
    pub fn file(
        mut self,
        name: impl Into<String>,
        path: impl Into<String>,
        sha256: impl Into<String>,
    ) -> Self {
        self.outputs.insert(name.into(), Output::File { path: path.into(), sha256: sha256.into() });
        self
    }

    /// Reads the output of this name, which must be a value.
    pub fn value<T: FromPayload>(&self, name: &str) -> Result<T> {
        let Some(Output::Value(value)) = self.outputs.get(name) else {
            let message = format!("the checkpoint has no value named {}", quote(name));
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        T::from_payload(value.clone())
    }

    /// Reads a checkpoint file's text. An error names the field at fault.
    pub fn from_json(text: &str) -> Result<Self> {
        parse::checkpoint(text)
    }

    /// Its JSON, checked just as a file is.
    pub(crate) fn to_payload(&self) -> Result<Payload> {
        let payload = self.into_payload()?;
        Self::from_json(payload.as_json().unwrap_or_default())?;
        Ok(payload)
    }
}

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("version", &VERSION)?;
        map.serialize_entry("phase", &self.phase)?;
        map.serialize_entry("outputs", &self.outputs)?;
        if let Some(action) = &self.next_action {
            map.serialize_entry("next_action", action)?;
        }
        map.end()
    }
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        use serde::ser::Error;

        let mut map = serializer.serialize_map(None)?;
        match self {
            Self::Value(value) => {
                let raw = || S::Error::custom("an output must be JSON or a file, not raw bytes");
                let text = value.as_json().ok_or_else(raw)?;
                let json: &serde_json::value::RawValue =
                    serde_json::from_str(text).map_err(S::Error::custom)?;
                map.serialize_entry("value", json)?;
            }
            Self::File { path, sha256 } => {
                map.serialize_entry("path", path)?;
                map.serialize_entry("sha256", sha256)?;
            }
        }
        map.end()
    }
}
