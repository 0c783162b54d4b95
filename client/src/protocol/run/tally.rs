//! `tally.…`: how each child of a spawn has ended, in two bits. Marking one again changes nothing,
//! and a mark never changes within a generation, so a join that is replayed ends the same way.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::link::Kin;
use crate::error::{Error, Result};
use crate::protocol::codec::{FORMAT_VERSION, Record, Unknown};
use crate::protocol::limits::SPAWN_CHILDREN_MAX;
use crate::protocol::name::token;
use crate::protocol::task::record::Nonce;

/// So many successes are kept in the order of their arrival.
const ORDERED_MAX: usize = 16;
const OPEN: u8 = 0;
const SUCCEEDED: u8 = 1;
const FAILED: u8 = 2;
const SKIPPED: u8 = 3;

pub fn tally_key(parent: &Kin, name: &str) -> Result<String> {
    Ok(format!("tally.{}.{}-{}", parent.id, parent.incarnation, token("name", name)?))
}

/// How many of a spawn's children a join waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Need {
    /// Every one must succeed. The join fails as soon as one has not.
    All,
    /// This many must succeed. The join fails once too few are left.
    Some(u32),
    /// Every one must end, however it ends.
    Ended,
}

impl Need {
    pub(crate) fn check(self, count: u32) -> Result<()> {
        match self {
            Self::Some(wanted) if !(1..=count).contains(&wanted) => {
                Err(Error::invalid(format!("cannot wait for {wanted} of {count} children"))
                    .about("need"))
            }
            _ => Ok(()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Succeeded,
    Failed,
    /// Failed in the way that fails a parent which needs it.
    Expired,
    Skipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Open,
    Met,
    /// This child failed first.
    Unmet(u32),
    /// This child's expiry fails the parent.
    Fatal(u32),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    pub writer: Nonce,
    /// The parent's generation that the failures belong to.
    pub generation: u32,
    /// The last generation in which every child was made.
    pub created: u32,
    /// Four children a byte, from the lowest bits.
    marks: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_failed: Option<u32>,
    /// With how many had failed before it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    first_expired: Option<(u32, u32)>,
    /// The successes that joins have been given, in order, as big-endian 16-bit indexes.
    #[serde(default, skip_serializing_if = "Bytes::is_empty")]
    winners: Bytes,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Default for Tally {
    fn default() -> Self {
        let (requires, writer, marks, first_failed, first_expired, winners, unknown) =
            Default::default();
        Self {
            v: FORMAT_VERSION,
            requires,
            writer,
            generation: 1,
            created: 0,
            marks,
            first_failed,
            first_expired,
            winners,
            unknown,
        }
    }
}

impl Record for Tally {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

fn bits(marks: &[u8], index: u32) -> u8 {
    marks.get(index as usize / 4).map_or(OPEN, |byte| byte >> (index % 4 * 2) & 3)
}

/// How many have succeeded, failed and been skipped.
fn counts(marks: &[u8]) -> [u32; 3] {
    let mut counts = [0; 3];
    for chunk in marks.chunks(16) {
        let mut bytes = [0; 16];
        bytes[..chunk.len()].copy_from_slice(chunk);
        let (word, mask) = (u128::from_le_bytes(bytes), u128::MAX / 3);
        let (low, high) = (word & mask, word >> 1 & mask);
        for (count, bits) in counts.iter_mut().zip([low & !high, high & !low, low & high]) {
            *count += bits.count_ones();
        }
    }
    counts
}

impl Tally {
    /// Records each child's end, and says whether any was news. A failure comes with the generation
    /// in which it was known to stand.
    pub fn mark(&mut self, ends: &[(u32, Mark, u32)]) -> bool {
        let mut marks = self.marks.to_vec();
        for &(index, mark, generation) in ends {
            let outdated = mark != Mark::Succeeded && generation != self.generation;
            if outdated || index as usize >= SPAWN_CHILDREN_MAX || bits(&marks, index) != OPEN {
                continue;
            }
            let value = match mark {
                Mark::Succeeded => SUCCEEDED,
                Mark::Skipped => SKIPPED,
                Mark::Failed | Mark::Expired => FAILED,
            };
            if mark == Mark::Expired {
                self.first_expired.get_or_insert_with(|| (index, counts(&marks)[1]));
            }
            marks.resize(marks.len().max(index as usize / 4 + 1), 0);
            marks[index as usize / 4] |= value << (index % 4 * 2);
            if value == FAILED {
                self.first_failed.get_or_insert(index);
            } else if value == SUCCEEDED && self.winners.len() < 2 * ORDERED_MAX {
                self.add_winners(&[index]);
            }
        }
        std::mem::replace(&mut self.marks, marks.into()) != self.marks
    }

    /// Forgets all but the successes that still stand, if `generation` is a later one.
    pub fn begin(&mut self, generation: u32, stands: impl Fn(u32) -> bool) -> bool {
        if generation <= self.generation {
            return false;
        }
        let all = self.winners().chain(0..4 * self.marks.len().min(SPAWN_CHILDREN_MAX) as u32);
        let kept = all.filter(|index| self.has_succeeded(*index) && stands(*index));
        let kept: Vec<_> = kept.map(|index| (index, Mark::Succeeded, generation)).collect();
        let winners: Vec<_> = self.winners().filter(|index| stands(*index)).collect();
        (self.generation, self.first_failed, self.first_expired) = (generation, None, None);
        self.marks = Bytes::new();
        self.mark(&kept);
        self.winners = Bytes::new();
        self.add_winners(&winners);
        true
    }

    pub fn is_open(&self, index: u32) -> bool {
        bits(&self.marks, index) == OPEN
    }

    pub fn has_succeeded(&self, index: u32) -> bool {
        bits(&self.marks, index) == SUCCEEDED
    }

    pub fn standing(&self, need: Need, count: u32) -> Standing {
        let [succeeded, failed, skipped] = counts(&self.marks);
        let all_ended = succeeded + failed + skipped >= count;
        let wanted = match need {
            Need::Ended => return if all_ended { Standing::Met } else { Standing::Open },
            Need::All => count,
            Need::Some(wanted) => wanted.min(count),
        };
        match (self.first_expired, self.first_failed) {
            // A join that had failed before the expiry must fail the same way in a replay.
            (Some((index, before)), _) if (before..failed).contains(&(count - wanted)) => {
                Standing::Fatal(index)
            }
            (_, first) if failed > count - wanted => Standing::Unmet(first.unwrap_or(0)),
            _ if succeeded >= wanted || all_ended => Standing::Met,
            _ => Standing::Open,
        }
    }

    /// Fixes which successes are the first `wanted`. Says whether that took a change.
    pub fn choose(&mut self, wanted: u32, count: u32) -> bool {
        let chosen: std::collections::HashSet<u32> = self.winners().collect();
        let others =
            (0..count).filter(|index| self.has_succeeded(*index) && !chosen.contains(index));
        let added: Vec<_> = others.take((wanted as usize).saturating_sub(chosen.len())).collect();
        self.add_winners(&added);
        !added.is_empty()
    }

    pub fn winners(&self) -> impl Iterator<Item = u32> {
        self.winners.as_chunks().0.iter().map(|pair| u16::from_be_bytes(*pair).into())
    }

    fn add_winners(&mut self, indexes: &[u32]) {
        let added = indexes.iter().flat_map(|index| (*index as u16).to_be_bytes());
        self.winners = self.winners.iter().copied().chain(added).collect();
    }
}
