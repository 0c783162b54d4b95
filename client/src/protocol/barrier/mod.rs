//! `barrier.<name>`: the terms, the arrivals and the outcome in one record, so that one
//! compare-and-swap orders every arrival against the deadline.

pub mod terms;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use self::terms::{Parties, Room, Terms, check_party};
use super::codec::{FORMAT_VERSION, Record, Unknown};
use super::id::{Key, TaskId};
use super::layout::{Namespace, partition_of_key};
use super::name::token;
use super::payload::{Body, Payload};
use super::task::record::Nonce;
use super::time::{Millis, Time, spell};
use crate::error::{Error, ErrorKind, Result, quote};

/// Where a barrier is kept.
pub struct Place {
    pub key: String,
}

impl Place {
    pub fn of(name: &str) -> Result<Self> {
        Ok(Self { key: format!("barrier.{}", token("barrier name", name)?) })
    }

    pub fn partition(&self, partitions: usize) -> usize {
        partition_of_key(&self.key, partitions)
    }

    pub fn notices(&self, namespace: &Namespace) -> String {
        format!("fencepost.{}.{}", namespace.as_str(), self.key)
    }
}

/// Where a barrier stands. Once it is not `Open`, it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum BarrierState {
    /// Some parties have yet to arrive.
    Open,
    /// Every party arrived in time.
    Complete,
    /// The deadline came first.
    Expired,
}

impl fmt::Display for BarrierState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Open => "open",
            Self::Complete => "complete",
            Self::Expired => "expired",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BarrierRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    pub writer: Nonce,
    pub parties: u32,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub names: BTreeSet<String>,
    pub opened_at: Time,
    deadline_ms: Millis,
    pub state: BarrierState,
    pub arrivals: Vec<Arrived>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Arrived {
    pub party: String,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub value: Option<Body>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for BarrierRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

/// What a caller wants of a barrier.
pub enum Wish {
    Look,
    Open,
    Arrive { party: String, value: Option<Payload> },
}

#[derive(Debug, PartialEq)]
pub enum Step {
    /// The record that was found is the answer.
    Done(BarrierRecord),
    /// Swap this in, and then decide again.
    Write(BarrierRecord),
}

/// The next step towards a wish. An error's text goes after the barrier's name.
pub fn decide(
    found: Option<BarrierRecord>,
    terms: &Terms,
    wish: &Wish,
    room: Room,
    now: Time,
) -> Result<Step> {
    let is_new = found.is_none();
    let mut record = match found {
        Some(record) => record,
        None => BarrierRecord::open(terms, wish, now)?,
    };
    record.check_terms(terms)?;
    if record.state == BarrierState::Open && now >= record.deadline() {
        record.state = BarrierState::Expired;
        return Ok(Step::Write(record));
    }
    let changed = match wish {
        Wish::Arrive { party, value } => record.admit(party, value.as_ref(), room, now)?,
        Wish::Look | Wish::Open => false,
    };
    Ok(if is_new || changed { Step::Write(record) } else { Step::Done(record) })
}

impl BarrierRecord {
    fn open(terms: &Terms, wish: &Wish, now: Time) -> Result<Self> {
        let stated = terms.parties.as_ref().zip(terms.span);
        let Some((parties, span)) = stated.filter(|_| !matches!(wish, Wish::Look)) else {
            let why = "it has not been opened, or its retention has passed; the first to arrive \
                       opens it, by giving the parties and the deadline";
            return Err(Error::new(ErrorKind::NotFound, why));
        };
        Ok(Self {
            v: FORMAT_VERSION,
            requires: Vec::new(),
            writer: Nonce::default(),
            parties: parties.count(),
            names: match parties {
                Parties::Count(_) => BTreeSet::new(),
                Parties::Names(names) => names.clone(),
            },
            opened_at: now,
            deadline_ms: span.into(),
            state: BarrierState::Open,
            arrivals: Vec::new(),
            unknown: Unknown::new(),
        })
    }

    pub fn deadline(&self) -> Time {
        self.opened_at + self.deadline_ms.get()
    }

    pub fn missing(&self) -> impl Iterator<Item = &String> {
        self.names.iter().filter(|name| self.arrivals.iter().all(|came| came.party != **name))
    }

    fn expected(&self) -> Parties {
        if self.names.is_empty() {
            Parties::Count(self.parties)
        } else {
            Parties::Names(self.names.clone())
        }
    }

    fn check_terms(&self, terms: &Terms) -> Result<()> {
        let (theirs, ours) = match (&terms.parties, terms.span) {
            (Some(parties), _) if *parties != self.expected() => {
                (format!("for {}", self.expected().describe()), parties.describe())
            }
            (_, Some(span)) if Millis::from(span) != self.deadline_ms => {
                (format!("with a deadline of {}", spell(self.deadline_ms.get())), spell(span))
            }
            _ => return Ok(()),
        };
        let why = format!("it was opened {theirs}, not {ours}; agree on the terms, or rename one");
        Err(Error::new(ErrorKind::Conflict, why))
    }

    /// Adds the arrival, unless it is a repeat. Says whether the record has changed.
    fn admit(
        &mut self,
        party: &str,
        value: Option<&Payload>,
        room: Room,
        at: Time,
    ) -> Result<bool> {
        check_party(party)?;
        let who = quote(party);
        if let Some(earlier) = self.arrivals.iter().find(|came| came.party == party) {
            let first = earlier.value.as_ref().map(|body| body.open(body.data.clone()));
            if content(first.transpose()?.as_ref())? == content(value)? {
                return Ok(false);
            }
            let why = format!("{who} has already arrived with another value, which stands");
            return Err(Error::new(ErrorKind::Conflict, why));
        }
        if !self.names.is_empty() && !self.names.contains(party) {
            let why = format!("{who} is not among {}", self.expected().describe());
            return Err(Error::invalid(why).about("party"));
        }
        if self.state != BarrierState::Open {
            let why = format!("it has ended as {}, without {who}", self.state);
            return Err(Error::new(ErrorKind::WrongState, why));
        }
        if let Some(value) = value {
            let limit = room.value_bytes(self.parties);
            value.check_size("arrival's value", limit).map_err(|cause| cause.about("value"))?;
        }
        let (party, value) = (party.to_owned(), value.map(Body::inline));
        self.arrivals.push(Arrived { party, at, value, unknown: Unknown::new() });
        if self.arrivals.len() >= self.parties as usize {
            self.state = BarrierState::Complete;
        }
        Ok(true)
    }
}

/// Equal for values that are the same content, as tasks judge it: key order doesn't count.
fn content(value: Option<&Payload>) -> Result<Option<TaskId>> {
    value.map(|value| TaskId::derive("arrival", value, &Key::new())).transpose()
}
