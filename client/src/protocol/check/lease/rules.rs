//! Asks the lease's state machine, as the client does.

use std::time::Duration;

use crate::protocol::check::memo::{Kept, Memo, Pool};
use crate::protocol::codec;
use crate::protocol::lease::{LeaseRecord, Terms};
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

/// Longer than a waiter has to pick up a lease, so that the two differ.
const TTL: Duration = Duration::from_secs(4);
const LONGEST_HOLD: Duration = Duration::from_secs(5);
const WAIT: Duration = Duration::from_secs(5);
const ROOM: usize = 8;

pub type Value = Kept<LeaseRecord>;

/// One call to acquire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub token: u64,
    pub began_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ask {
    Request(Call),
    Renew(u64),
    Release(u64),
    Leave(Call),
}

pub struct Rules {
    terms: Terms,
    records: Pool<LeaseRecord>,
    changes: Memo<(Value, u64, Ask), Option<Value>>,
    newcomers: Memo<(Value, u64), bool>,
}

impl Rules {
    pub fn new(permits: u32) -> Self {
        let terms =
            Terms { holder: "h".into(), ttl: TTL, longest_hold: Some(LONGEST_HOLD), permits };
        terms.check(ROOM).unwrap();
        let (records, changes, newcomers) = Default::default();
        Self { terms, records, changes, newcomers }
    }

    pub fn keep(&self, record: &LeaseRecord) -> Value {
        self.records.keep(codec::encode(record), |bytes| codec::decode(bytes).unwrap())
    }

    /// The record to swap in, if there is anything to write.
    pub fn change(&self, value: Value, now: Time, ask: Ask) -> Option<Value> {
        self.changes.get((value, now.0, ask), |_| {
            let mut record = LeaseRecord::clone(&value);
            let changed = match ask {
                Ask::Request(call) => {
                    let ticket = self.terms.ticket(Nonce(call.token), Time(call.began_at) + WAIT);
                    record.request(&ticket, self.terms.permits, ROOM, now)
                }
                Ask::Renew(fence) => record.renew(fence, now),
                Ask::Release(fence) => record.release(fence, now),
                Ask::Leave(call) => record.leave(Nonce(call.token), now),
            };
            changed.then(|| self.keep(&record))
        })
    }

    /// Whether a patient newcomer gets a permit once everyone else has died, waiting out each of
    /// them once at most.
    pub fn admits_a_newcomer(&self, value: Value, mut now: Time) -> bool {
        self.newcomers.get((value, now.0), |_| {
            let mut record = LeaseRecord::clone(&value);
            let ticket = self.terms.ticket(Nonce(u64::MAX), Time(u64::MAX));
            (0..=value.holders.len() + value.queue.len()).any(|_| {
                record.request(&ticket, self.terms.permits, ROOM, now);
                let is_granted =
                    record.granted(ticket.token).is_some_and(|it| now < it.good_until());
                now = now.max(record.next_expiry(ticket.token));
                is_granted
            })
        })
    }
}
