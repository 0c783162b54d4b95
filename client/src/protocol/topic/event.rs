//! `event.<id>`: what was published. Written once.

use std::fmt;
use std::str::FromStr;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::id::{Key, TaskId};
use crate::protocol::layout::EVENT_PREFIX;
use crate::protocol::payload::{Body, Payload};
use crate::protocol::task::record::Nonce;
use crate::protocol::telemetry::context::{self, TraceContext};
use crate::protocol::time::Time;
use crate::protocol::trust::seal::Proof;

/// Names an event: its topic, a dot, and 160 bits of hash. Cloning is cheap.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct EventId(pub(crate) TaskId);

impl EventId {
    /// The id that an event gets, worked out with no broker, exactly as a task's is.
    pub fn derive(topic: &str, payload: &Payload, key: &Key) -> Result<Self> {
        TaskId::derive(topic, payload, key).map(Self)
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        self.0.as_str()
    }

    /// The topic that the event was published on.
    pub fn topic(&self) -> &str {
        self.0.subject()
    }

    pub(crate) fn key(&self) -> String {
        [EVENT_PREFIX, self.as_str()].concat()
    }
}

impl FromStr for EventId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.parse().map(Self).map_err(|_| {
            Error::invalid(format!(
                "invalid event id {}: an id is a topic, a dot and a hash, as publish returns it",
                quote(text)
            ))
            .about("id")
        })
    }
}

impl AsRef<str> for EventId {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "EventId({self})")
    }
}

/// The event that a task handles, and for whom.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Origin {
    /// The event's id, which also gives its topic.
    pub id: EventId,
    /// The subscriber group's name.
    pub group: String,
}

#[derive(Serialize, Deserialize)]
struct EventRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    /// An encoded [`Publication`].
    publication: Bytes,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for EventRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

/// What the publisher said.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Publication {
    pub id: EventId,
    pub incarnation: Nonce,
    pub at: Time,
    pub payload: Body,
    /// The content's digest, stored only under an explicit key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<Bytes>,
    /// The span that it continues. No part of its id.
    #[serde(
        default,
        skip_serializing_if = "Option::is_none",
        deserialize_with = "context::stored"
    )]
    pub trace: Option<TraceContext>,
}

impl Publication {
    /// The event record that holds it.
    pub fn encode(&self) -> Bytes {
        codec::encode(&EventRecord {
            v: FORMAT_VERSION,
            requires: Vec::new(),
            publication: codec::encode(self),
            unknown: Unknown::new(),
        })
    }
}

/// An event record that was read.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredEvent {
    pub revision: u64,
    pub said: Publication,
    /// Its publisher's seal.
    pub proof: Option<Proof>,
}

impl StoredEvent {
    /// Decodes the entry under `id`'s key; `None` if it is absent.
    pub fn decode(id: &EventId, entry: &Entry) -> Result<Option<Self>> {
        let decode = |bytes: &Bytes| {
            let record: EventRecord = codec::decode(bytes)?;
            let said: Publication = codec::decode_part(&record.publication)?;
            if said.id != *id {
                return Err(codec::corrupt("it was written for another event"));
            }
            Ok(Self { revision: entry.revision, said, proof: None })
        };
        let decoded = entry.value.as_ref().map(decode).transpose();
        decoded.map_err(|cause| codec::unreadable(&id.key(), &cause))
    }

    /// Whether a publisher that finds this entry in its event's place has a duplicate. If not, it
    /// writes over the entry, so that a damaged or forged record cannot block its id.
    pub fn is_repeated(
        id: &EventId,
        digest: Option<&Bytes>,
        found: Result<Option<Self>>,
    ) -> Result<bool> {
        match found {
            Ok(Some(event)) if event.said.digest.as_ref() == digest => Ok(true),
            Ok(Some(event)) if event.said.digest.is_some() != digest.is_some() => Ok(false),
            Ok(Some(_)) => Err(Error::new(
                ErrorKind::Conflict,
                format!(
                    "conflict: this key already names the event {id}, which has other content; \
                     use a new key for new content"
                ),
            )),
            Err(cause) if !matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Untrusted) => {
                Err(cause)
            }
            Ok(None) | Err(_) => Ok(false),
        }
    }
}
