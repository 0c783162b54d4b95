//! Task ids, derived from content.

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use data_encoding::{Encoding, Specification};
use sha2::{Digest, Sha256};

use super::json;
use super::limits::{KEY_BYTES_MAX, KEY_FIELDS_MAX};
use super::payload::Payload;
use super::subject::{check_subject, check_unreserved};
use crate::error::{Error, Result, quote};

const HASH_BYTES: usize = 20;
const HASH_CHARS: usize = 32;

/// RFC 4648 base32 in lower case.
static BASE32: LazyLock<Encoding> = LazyLock::new(|| {
    let mut specification = Specification::new();
    specification.symbols.push_str("abcdefghijklmnopqrstuvwxyz234567");
    specification.encoding().expect("32 distinct symbols")
});

/// The part of an id after its subject.
pub(crate) type Hash = [u8; HASH_BYTES];

/// The least and the greatest hash whose text begins like this.
pub(crate) fn hashes_beginning(text: &str) -> Option<(Hash, Hash)> {
    let padded = |padded: String| BASE32.decode(padded.as_bytes()).ok()?.try_into().ok();
    padded(format!("{text:a<HASH_CHARS$}")).zip(padded(format!("{text:7<HASH_CHARS$}")))
}

/// What makes two submissions on one subject the same task. By default, their whole content.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Key {
    pub(crate) explicit: Option<String>,
    pub(crate) fields: BTreeSet<String>,
    pub(crate) scope: Option<String>,
}

impl Key {
    /// Keys by the whole content.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keys by this text. Other content under the same key is a conflict.
    pub fn explicit(mut self, key: impl Into<String>) -> Self {
        self.explicit = Some(key.into());
        self
    }

    /// Keys by the field at this JSON pointer, with any others given, in any order. The remaining
    /// fields are ignored, and the first payload stands.
    pub fn field(mut self, pointer: impl Into<String>) -> Self {
        self.fields.insert(pointer.into());
        self
    }

    /// Keeps this task apart from the same content in any other scope.
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.scope = Some(scope.into());
        self
    }

    fn check(&self) -> Result<()> {
        let fields = self.fields.iter().map(|field| ("key field", "key_fields", field));
        let texts = self.explicit.iter().map(|key| ("key", "key", key)).chain(fields);
        for (what, field, text) in
            texts.chain(self.scope.iter().map(|scope| ("scope", "scope", scope)))
        {
            if text.is_empty() || text.len() > KEY_BYTES_MAX {
                let size = text.len();
                let message = format!("a {what} must be 1 to {KEY_BYTES_MAX} bytes, not {size}");
                return Err(Error::invalid(message).about(field));
            }
        }
        if self.fields.len() > KEY_FIELDS_MAX {
            return Err(Error::invalid(format!("at most {KEY_FIELDS_MAX} key fields are allowed"))
                .about("key_fields"));
        }
        if self.explicit.is_some() && !self.fields.is_empty() {
            return Err(
                Error::invalid("give an explicit key or key fields, not both").about("key_fields")
            );
        }
        Ok(())
    }
}

/// Names a task: its subject, a dot, and 160 bits of hash. Cloning is cheap.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct TaskId(Arc<str>);

impl TaskId {
    /// The id that a submission gets, worked out with no broker.
    pub fn derive(subject: &str, payload: &Payload, key: &Key) -> Result<Self> {
        Ok(Self::derive_with_digest(subject, payload, None, key)?.0)
    }

    /// Also returns the content's digest, where the id does not already bind the content. `brief`
    /// is the digest of any instructions and inputs, which are content too.
    pub(crate) fn derive_with_digest(
        subject: &str,
        payload: &Payload,
        brief: Option<&Bytes>,
        key: &Key,
    ) -> Result<(Self, Option<Bytes>)> {
        check_subject(subject)?;
        check_unreserved(subject)?;
        key.check()?;
        let mut hash = Frames::default();
        hash.push("fencepost.task.1").push(subject).push(key.scope.as_deref().unwrap_or(""));
        let mut digest = None;
        if let Some(explicit) = &key.explicit {
            hash.push("key").push(explicit);
            let mut content = Frames::default();
            content.push_content(payload)?;
            brief.inspect(|brief| _ = content.push(brief));
            digest = Some(Bytes::copy_from_slice(&content.0.finalize()));
        } else if key.fields.is_empty() {
            hash.push_content(payload)?;
            brief.inspect(|brief| _ = hash.push(brief));
        } else {
            let raw = || {
                Error::invalid("key fields need a JSON payload, not raw bytes").about("key_fields")
            };
            let text = json::canonical(payload.as_json().ok_or_else(raw)?)?;
            hash.push("fields");
            for pointer in &key.fields {
                hash.push(pointer)
                    .push(json::select(&text, pointer).map_err(|cause| cause.about("key_fields"))?);
            }
        }
        let hash = BASE32.encode(&hash.0.finalize()[..HASH_BYTES]);
        Ok((Self([subject, ".", &hash].concat().into()), digest))
    }

    /// The id of the task on a subscriber group's `subject` for one incarnation of an event.
    pub(crate) fn for_event(subject: &str, event: &str, incarnation: u64) -> Self {
        let mut hash = Frames::default();
        hash.push("fencepost.group-task.1")
            .push(subject)
            .push(event)
            .push(incarnation.to_be_bytes());
        Self::of_hash(subject, &hash.finish())
    }

    /// `hash` is a SHA-256, or at least its first 20 bytes.
    pub(crate) fn of_hash(subject: &str, hash: &[u8]) -> Self {
        Self([subject, ".", &BASE32.encode(&hash[..HASH_BYTES])].concat().into())
    }

    /// The part after the subject.
    pub(crate) fn hash(&self) -> &str {
        &self.0[self.0.len() - HASH_CHARS..]
    }

    pub(crate) fn hash_bytes(&self) -> Hash {
        let mut hash = Hash::default();
        // An id holds only base32, so this cannot fail.
        _ = BASE32.decode_mut(self.hash().as_bytes(), &mut hash);
        hash
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// The subject that the task was submitted to.
    pub fn subject(&self) -> &str {
        &self.0[..self.0.len() - HASH_CHARS - 1]
    }

    /// The hash's first four bytes, big-endian, modulo the count.
    pub(crate) fn partition(&self, partitions: usize) -> usize {
        let mut head = [0; 5];
        let hash = &self.0.as_bytes()[self.0.len() - HASH_CHARS..];
        // An id holds only base32, so this cannot fail.
        _ = BASE32.decode_mut(&hash[..8], &mut head);
        let [word @ .., _] = head;
        u32::from_be_bytes(word) as usize % partitions.max(1)
    }
}

/// SHA-256 over parts that each follow their length, so no two lists of parts hash alike.
#[derive(Default)]
pub(crate) struct Frames(Sha256);

impl Frames {
    pub fn finish(self) -> Bytes {
        Bytes::copy_from_slice(&self.0.finalize())
    }

    pub fn digest(self) -> [u8; 32] {
        self.0.finalize().into()
    }

    pub fn push(&mut self, part: impl AsRef<[u8]>) -> &mut Self {
        self.0.update((part.as_ref().len() as u64).to_be_bytes());
        self.0.update(part);
        self
    }

    pub fn push_content(&mut self, payload: &Payload) -> Result<()> {
        match payload.as_json() {
            Some(text) => self.push("json").push(json::canonical(text)?),
            None => self.push("bytes").push(payload.as_bytes()),
        };
        Ok(())
    }
}

impl FromStr for TaskId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_base32 = |byte| matches!(byte, b'a'..=b'z' | b'2'..=b'7');
        let parts = text.len().checked_sub(HASH_CHARS).and_then(|at| text.split_at_checked(at));
        let valid = parts.is_some_and(|(subject, hash)| {
            let subject = subject.strip_suffix('.');
            hash.bytes().all(is_base32)
                && subject.is_some_and(|subject| check_subject(subject).is_ok())
        });
        valid.then(|| Self(text.into())).ok_or_else(|| {
            Error::invalid(format!(
                "invalid task id {}: an id is a subject, a dot and {HASH_CHARS} characters of hash, \
                 as submit returns it",
                quote(text)
            )).about("id")
        })
    }
}

impl AsRef<str> for TaskId {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

impl fmt::Debug for TaskId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "TaskId({})", self.0)
    }
}

impl serde::Serialize for TaskId {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.0)
    }
}

impl<'de> serde::Deserialize<'de> for TaskId {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
    }
}
