//! What the parties must agree on, and how much a barrier can hold.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::error::{Error, Result, quote};
use crate::protocol::limits::KIB;
use crate::protocol::time::spell;

pub const PARTIES_MAX: usize = 256;
pub const PARTY_BYTES_MAX: usize = 128;
pub const VALUE_BYTES_MAX: usize = 4 * KIB;
/// A party's share of the record besides its value: its name twice, its time and the framing.
const PARTY_OVERHEAD_BYTES: usize = 2 * PARTY_BYTES_MAX + 64;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Parties {
    Count(u32),
    Names(BTreeSet<String>),
}

/// The terms that a caller states. What it leaves out, it takes as it finds it.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub parties: Option<Parties>,
    /// From the opening to the deadline.
    pub span: Option<Duration>,
}

/// What the namespace and the broker allow.
#[derive(Clone, Copy)]
pub struct Room {
    pub longest_span: Duration,
    pub record_bytes: usize,
}

impl Room {
    /// Each party has an equal share, so that early arrivals cannot crowd out the last.
    pub fn value_bytes(self, parties: u32) -> usize {
        let share = self.record_bytes / parties.max(1) as usize;
        share.saturating_sub(PARTY_OVERHEAD_BYTES).min(VALUE_BYTES_MAX)
    }
}

impl Parties {
    pub fn count(&self) -> u32 {
        match self {
            Self::Count(count) => *count,
            Self::Names(names) => names.len().try_into().unwrap_or(u32::MAX),
        }
    }

    pub fn describe(&self) -> String {
        match self {
            Self::Count(count) => format!("any {count} parties"),
            Self::Names(names) => format!("the parties {}", list(names)),
        }
    }
}

impl Terms {
    pub fn check(&self, room: Room) -> Result<()> {
        let most = PARTIES_MAX.min(room.record_bytes / 512);
        if let Some(count) = self.parties.as_ref().map(Parties::count)
            && !(1..=most).contains(&(count as usize))
        {
            let named = matches!(self.parties, Some(Parties::Names(_)));
            let why = format!("a barrier has 1 to {most} parties, not {count}");
            return Err(Error::invalid(why).about(if named { "party_names" } else { "parties" }));
        }
        if let Some(Parties::Names(names)) = &self.parties {
            let checked = names.iter().try_for_each(|name| check_party(name));
            checked.map_err(|cause| cause.about("party_names"))?;
        }
        match self.span {
            Some(span) if span.is_zero() || span > room.longest_span => {
                Err(Error::invalid(format!(
                    "a barrier's deadline must be 1ms to {} (half the retention), not {}",
                    spell(room.longest_span),
                    spell(span)
                ))
                .about("deadline"))
            }
            _ => Ok(()),
        }
    }
}

pub fn check_party(party: &str) -> Result<()> {
    if (1..=PARTY_BYTES_MAX).contains(&party.len()) {
        return Ok(());
    }
    let (party, size) = (quote(party), party.len());
    let message =
        format!("the party {party} has {size} bytes; it must have 1 to {PARTY_BYTES_MAX}");
    Err(Error::invalid(message).about("party"))
}

fn list(names: &BTreeSet<String>) -> String {
    let mut shown: Vec<_> = names.iter().take(10).map(|name| quote(name)).collect();
    if names.len() > shown.len() {
        shown.push(format!("and {} more", names.len() - shown.len()));
    }
    shown.join(", ")
}
