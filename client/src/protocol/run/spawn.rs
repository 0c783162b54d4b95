//! `spawn.<id>.<name>`: a named group of children, or a sleep. It is written under the parent's
//! fence before any of the children is.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::link::Kin;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::id::TaskId;
use crate::protocol::limits::{SPAWN_CHILDREN_MAX, SPAWN_SUBJECTS_MAX};
use crate::protocol::name::token;
use crate::protocol::subject::check_subject;
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

pub fn spawn_key(id: &TaskId, name: &str) -> Result<String> {
    Ok(format!("spawn.{id}.{}", token("name", name)?))
}

/// A record whose only content is that `other` concerns the task beside which it stands: a join
/// that waits for it, a question that was put to it, or a task that has its result as an input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pointer {
    v: u32,
    pub other: TaskId,
    writer: Nonce,
}

impl Record for Pointer {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &[])
    }
}

impl Pointer {
    pub const WAITER: &str = "waiter";
    pub const ASKED: &str = "asked";
    pub const USED: &str = "used";

    pub fn new(other: TaskId, writer: Nonce) -> Self {
        Self { v: FORMAT_VERSION, other, writer }
    }

    pub fn key(&self, kind: &str, beside: &TaskId) -> String {
        format!("{kind}.{beside}.{}", self.other.hash())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SpawnRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    incarnation: Nonce,
    /// The parent's generation that last made this call.
    pub generation: u32,
    pub name: String,
    /// Of what was asked, so that a replay with other children is noticed.
    digest: Bytes,
    pub count: u32,
    subjects: Vec<String>,
    /// For each child, its subject's place in `subjects`. Empty if there is only one.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    picks: Bytes,
    /// The end of the sleep, or the first of the children's deadlines.
    pub due: Time,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for SpawnRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl SpawnRecord {
    pub fn new(
        parent: &Kin,
        generation: u32,
        name: &str,
        digest: Bytes,
        children: &[&str],
        due: Time,
    ) -> Result<Self> {
        let refuse = |what, most| {
            let message =
                format!("the spawn {} has more than {most} {what}; split it", quote(name));
            Err(Error::invalid(message).about("children"))
        };
        if children.len() > SPAWN_CHILDREN_MAX {
            return refuse("children", SPAWN_CHILDREN_MAX);
        }
        let (mut subjects, mut picks) = (Vec::<String>::new(), Vec::new());
        for subject in children {
            let place =
                subjects.iter().position(|known| known == subject).unwrap_or(subjects.len());
            if place == SPAWN_SUBJECTS_MAX {
                return refuse("subjects", SPAWN_SUBJECTS_MAX);
            } else if place == subjects.len() {
                subjects.push((*subject).to_owned());
            }
            picks.push(place as u8);
        }
        Ok(Self {
            v: FORMAT_VERSION,
            requires: Vec::new(),
            incarnation: parent.incarnation,
            generation,
            name: name.to_owned(),
            digest,
            count: children.len() as u32,
            picks: if subjects.len() > 1 { picks.into() } else { Bytes::new() },
            subjects,
            due,
            unknown: Unknown::new(),
        })
    }

    /// `None` if the key is absent, or left over from another incarnation.
    pub fn decode(parent: &Kin, key: &str, entry: &Entry) -> Result<Option<Self>> {
        let decode = |bytes: &[u8]| {
            let record: Self = codec::decode(bytes)?;
            let whole = record.count as usize <= SPAWN_CHILDREN_MAX
                && record.subjects.iter().all(|subject| check_subject(subject).is_ok())
                && (0..record.count).all(|index| record.subject(index).is_some());
            whole.then_some(record).ok_or_else(|| codec::corrupt("its children have no subjects"))
        };
        let record = entry.value.as_deref().map(decode).transpose();
        let record = record.map_err(|cause| codec::unreadable(key, &cause))?;
        Ok(record.filter(|record| record.incarnation == parent.incarnation))
    }

    fn subject(&self, index: u32) -> Option<&str> {
        let place = self.picks.get(index as usize).copied().unwrap_or(0);
        self.subjects.get(usize::from(place)).map(String::as_str)
    }

    pub fn member(&self, parent: &Kin, index: u32) -> Kin {
        parent.derive(self.subject(index).unwrap_or_default(), "member", &self.name, index.into())
    }

    /// What to write in place of what was found, if anything. A sleep keeps its first end.
    pub fn over(&self, found: Option<&Self>) -> Result<Option<Self>> {
        match found {
            None => Ok(Some(self.clone())),
            Some(found) if found.digest != self.digest => {
                let message = format!(
                    "the name {} was first used for other children or another sleep; give each call \
                     a name of its own, and make what varies between attempts the result of a step",
                    quote(&self.name)
                );
                Err(Error::new(ErrorKind::Conflict, message))
            }
            Some(found) if found.generation >= self.generation => Ok(None),
            Some(found) => {
                let due = if found.count == 0 { found.due } else { self.due };
                Ok(Some(Self { generation: self.generation, due, ..found.clone() }))
            }
        }
    }
}
