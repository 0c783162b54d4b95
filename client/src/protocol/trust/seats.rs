//! `seats.<vote>.<round>`: which voice has which ballot, so that no two ballots go to one.
//!
//! This only saves work. The count goes by signatures, whatever is written here.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocol::codec::{FORMAT_VERSION, Record};
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::protocol::time::Time;

/// How long a voter has to claim the ballot whose seat it has taken.
const CLAIM_TIME: Duration = Duration::from_secs(1);

pub fn seats_key(vote: &StoredTask) -> String {
    format!("seats.{}.{}-{}", vote.id(), vote.submission.incarnation, vote.record.generation)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seats {
    v: u32,
    pub writer: Nonce,
    taken: Vec<Seat>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Seat {
    number: u64,
    voice: String,
    at: Time,
}

impl Default for Seats {
    fn default() -> Self {
        Self { v: FORMAT_VERSION, writer: Nonce::default(), taken: Vec::new() }
    }
}

impl Record for Seats {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &[])
    }
}

impl Seats {
    pub fn of(&self, voice: &str) -> Option<u64> {
        self.taken.iter().find(|seat| seat.voice == voice).map(|seat| seat.number)
    }

    /// Frees the voice of its seat at a ballot that another has won.
    pub fn leave(&mut self, number: u64, voice: &str) {
        self.taken.retain(|seat| seat.number != number || seat.voice != voice);
    }

    /// Seats the voice at a ballot that is free to be claimed, if it may sit there. A voice that
    /// has let the ballot go loses the seat, and may take another.
    pub fn take(&mut self, number: u64, voice: &str, now: Time) -> bool {
        let in_the_way = |seat: &Seat| match seat.number == number {
            true => seat.voice != voice && now < seat.at + CLAIM_TIME,
            false => seat.voice == voice,
        };
        if self.taken.iter().any(in_the_way) {
            return false;
        }
        self.taken.retain(|seat| seat.number != number);
        self.taken.push(Seat { number, voice: voice.to_owned(), at: now });
        true
    }
}
