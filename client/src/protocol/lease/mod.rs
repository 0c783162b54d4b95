//! The record behind a named lease, and its state machine.
//!
//! A lease is a semaphore with one permit, so semaphores, per-key limits and shared calls use the
//! same record. Each method changes a copy, which the caller then swaps in.

#[cfg(test)]
mod tests;
pub(crate) mod value;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::codec::{FORMAT_VERSION, Record, Unknown};
use super::limits::{HOLDER_BYTES_MAX, LEASE_DEFAULT, LEASE_MAX, LEASE_MIN};
use super::task::history::shorten;
use super::task::record::Nonce;
use super::time::{Millis, Time, spell};
use crate::error::{Error, Result};

/// How long a waiter has to renew a lease that was handed to it. It may have died in the queue.
const PICKUP: Duration = Duration::from_secs(3);
/// How much later each waiter acts on an expiry than the one before it, so that they don't collide.
const STAGGER: Duration = Duration::from_millis(25);
const PARKED_MAX: usize = 128;
const ACK_BYTES_MAX: usize = 200;
/// More than one, so that a hint which is out of date doesn't leave the permit idle.
const WOKEN_AT_ONCE: usize = 2;
/// A bound on one holder or waiter, encoded.
const ENTRY_BYTES: usize = 192;
const PERMITS_MAX: usize = 500;

/// What an acquirer asks for.
#[derive(Clone, Debug)]
pub struct Terms {
    pub holder: String,
    pub ttl: Duration,
    pub longest_hold: Option<Duration>,
    pub permits: u32,
}

impl Terms {
    pub fn new(permits: u32) -> Self {
        let holder = format!("process-{}", std::process::id());
        Self { holder, ttl: LEASE_DEFAULT, longest_hold: None, permits }
    }

    /// The most holders, and the most waiters, that a record of `bytes` has room for.
    pub fn room(bytes: usize) -> usize {
        (bytes / ENTRY_BYTES / 2).clamp(1, PERMITS_MAX)
    }

    pub fn check(&self, room: usize) -> Result<()> {
        let [least, most] = [LEASE_MIN, LEASE_MAX].map(spell);
        let (field, why) = if !(LEASE_MIN..=LEASE_MAX).contains(&self.ttl) {
            ("ttl", format!("the ttl must be {least} to {most}, not {}", spell(self.ttl)))
        } else if self.longest_hold.is_some_and(|longest| longest < LEASE_MIN) {
            ("longest_hold", format!("the longest hold must be at least {least}"))
        } else if !(1..=room).contains(&(self.permits as usize)) {
            ("permits", format!("the limit must be 1 to {room}, not {}", self.permits))
        } else {
            return Ok(());
        };
        Err(Error::invalid(why).about(field))
    }

    pub fn ticket(&self, token: Nonce, until: Time) -> Ticket {
        Ticket {
            token,
            holder: shorten(&self.holder, HOLDER_BYTES_MAX),
            ttl_ms: self.ttl.into(),
            longest_ms: self.longest_hold.map(Millis::from),
            until,
            unknown: Unknown::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeaseRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    pub writer: Nonce,
    /// The highest fence ever issued under this name.
    pub fence: u64,
    pub permits: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holders: Vec<Grant>,
    /// First come, first served.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub queue: Vec<Ticket>,
    /// The revisions and ack subjects of some tasks that this limit holds back. Only hints.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parked: Vec<(u64, String)>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ticket {
    /// Tells one call to acquire from every other.
    pub token: Nonce,
    holder: String,
    ttl_ms: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    longest_ms: Option<Millis>,
    /// When the waiter gives up.
    pub until: Time,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub token: Nonce,
    pub holder: String,
    pub fence: u64,
    pub since: Time,
    pub expires_at: Time,
    ttl_ms: Millis,
    /// The end of the longest hold, past which nothing renews it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    ends_at: Option<Time>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Grant {
    /// When the holder must consider it lost: a little before anyone else may take it, since their
    /// clocks are not quite its own.
    pub fn good_until(&self) -> Time {
        let span = self.ttl_ms.get().min(self.expires_at.since(self.since));
        let margin = (span / 10).min(Duration::from_secs(2));
        Time(self.expires_at.0.saturating_sub(margin.as_micros() as u64))
    }

    /// `None` once only the longest hold limits it.
    pub fn renew_at(&self, now: Time) -> Option<Time> {
        (self.ends_at != Some(self.expires_at)).then(|| now + self.expires_at.since(now) / 3)
    }

    /// A lease that was handed over is renewed at once, to get its whole ttl.
    pub fn first_renewal(&self, now: Time) -> Option<Time> {
        let short = self.expires_at < self.since + self.ttl_ms.get();
        self.renew_at(now).map(|due| if short { now } else { due })
    }

    fn extend(&mut self, until: Time) {
        self.expires_at = self.expires_at.max(self.ends_at.map_or(until, |end| until.min(end)));
    }
}

impl Default for LeaseRecord {
    fn default() -> Self {
        let (requires, writer, holders, queue, parked, unknown) = Default::default();
        Self {
            v: FORMAT_VERSION,
            requires,
            writer,
            fence: 0,
            permits: 1,
            holders,
            queue,
            parked,
            unknown,
        }
    }
}

impl Record for LeaseRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl LeaseRecord {
    /// The record as a restore stores it. A holder may have lost its grant since the backup, so none
    /// gets it back; or it may still act on it, so each grant runs out under a fence that nobody has.
    pub fn disowned(mut self, now: Time, writer: Nonce) -> Self {
        for grant in &mut self.holders {
            self.fence = now.next_fence(self.fence);
            (grant.fence, grant.token) = (self.fence, Nonce(writer.0 ^ self.fence));
        }
        Self { writer, queue: Vec::new(), parked: Vec::new(), ..self }
    }

    pub fn live(&self, now: Time) -> impl Iterator<Item = &Grant> {
        self.holders.iter().filter(move |grant| now < grant.expires_at)
    }

    pub fn waiting(&self, now: Time) -> usize {
        self.queue.iter().filter(|ticket| now < ticket.until).count()
    }

    /// The grant under this fence, unless it has ended. An ended one never comes back.
    pub fn held(&self, fence: u64, now: Time) -> Option<&Grant> {
        self.live(now).find(|grant| grant.fence == fence)
    }

    pub fn granted(&self, token: Nonce) -> Option<&Grant> {
        self.holders.iter().find(|grant| grant.token == token)
    }

    /// Takes a free permit, or else a place in the queue if the ticket has time left and there is
    /// `room`. Repeating it changes nothing. Says whether there is anything to write.
    pub fn request(&mut self, ticket: &Ticket, permits: u32, room: usize, now: Time) -> bool {
        let fence = self.fence;
        let known = self.granted(ticket.token).is_some_and(|grant| now < grant.expires_at)
            || self.queue.iter().any(|other| other.token == ticket.token && now < other.until);
        if !known {
            self.permits = permits;
        }
        self.advance(now, ticket.token);
        if known {
            return self.fence != fence;
        }
        if self.holders.len() < permits as usize {
            self.grant(ticket, now, ticket.ttl_ms.get());
        } else if now < ticket.until && self.queue.len() < room {
            self.queue.push(ticket.clone());
            return true;
        }
        self.fence != fence
    }

    /// Says whether the fence still holds.
    pub fn renew(&mut self, fence: u64, now: Time) -> bool {
        let live = |grant: &&mut Grant| grant.fence == fence && now < grant.expires_at;
        let grant = self.holders.iter_mut().find(live);
        grant.map(|grant| grant.extend(now + grant.ttl_ms.get())).is_some()
    }

    /// Renews the grant and puts it under a new token, so that the process which kept it until now
    /// cannot give it back by leaving. Says whether the fence still holds.
    pub fn resume(&mut self, fence: u64, token: Nonce, now: Time) -> bool {
        let held = self.renew(fence, now);
        if let Some(grant) = self.holders.iter_mut().find(|grant| held && grant.fence == fence) {
            grant.token = token;
        }
        held
    }

    /// Ends this token's grant or wait, and hands the permit on. Says whether it had either.
    pub fn leave(&mut self, token: Nonce, now: Time) -> bool {
        let before = self.holders.len() + self.queue.len();
        self.holders.retain(|grant| grant.token != token);
        self.queue.retain(|ticket| ticket.token != token);
        let left = self.holders.len() + self.queue.len() < before;
        self.advance(now, token);
        left
    }

    /// Ends the grant under this fence, whichever token it is under by now.
    pub fn release(&mut self, fence: u64, now: Time) -> bool {
        let token = self.holders.iter().find(|grant| grant.fence == fence).map(|grant| grant.token);
        token.is_some_and(|token| self.leave(token, now))
    }

    /// Notes a task to wake when a permit comes back, or forgets it if `token` has got one. Says
    /// whether that changed anything.
    pub fn park(&mut self, token: Nonce, (revision, ack): (u64, &str)) -> bool {
        let before = self.parked.len();
        if self.granted(token).is_some() {
            self.parked.retain(|(other, _)| *other != revision);
        } else if before < PARKED_MAX
            && ack.len() <= ACK_BYTES_MAX
            && self.parked.iter().all(|(other, _)| *other != revision)
        {
            self.parked.push((revision, ack.to_owned()));
        }
        self.parked.len() != before
    }

    /// The ack subjects to wake on a release.
    pub fn unpark(&mut self) -> Vec<String> {
        self.parked.drain(..self.parked.len().min(WOKEN_AT_ONCE)).map(|(_, ack)| ack).collect()
    }

    /// When this token's waiter should next act, if no notice comes: as a holder's time runs out.
    pub fn next_expiry(&self, token: Nonce) -> Time {
        let place = self.queue.iter().position(|ticket| ticket.token == token);
        let soonest = self.holders.iter().map(|grant| grant.expires_at).min().unwrap_or_default();
        soonest + STAGGER * place.unwrap_or(self.queue.len()).min(40) as u32
    }

    /// Drops what has run out, and grants free permits to the head of the queue. The `writer` is
    /// known to be alive, so it alone gets its whole ttl.
    fn advance(&mut self, now: Time, writer: Nonce) {
        self.holders.retain(|grant| now < grant.expires_at);
        self.queue.retain(|ticket| now < ticket.until);
        while self.holders.len() < self.permits as usize && !self.queue.is_empty() {
            let ticket = self.queue.remove(0);
            let ttl = ticket.ttl_ms.get();
            self.grant(&ticket, now, if ticket.token == writer { ttl } else { ttl.min(PICKUP) });
        }
    }

    fn grant(&mut self, ticket: &Ticket, now: Time, span: Duration) {
        self.fence = now.next_fence(self.fence);
        let mut grant = Grant {
            token: ticket.token,
            holder: ticket.holder.clone(),
            fence: self.fence,
            since: now,
            expires_at: now,
            ttl_ms: ticket.ttl_ms,
            ends_at: ticket.longest_ms.map(|longest| now + longest.get()),
            unknown: ticket.unknown.clone(),
        };
        // What a ticket doesn't know, a grant may.
        grant
            .unknown
            .retain(|name, _| !["fence", "since", "expires_at", "ends_at"].contains(&&**name));
        grant.extend(now + span);
        self.holders.push(grant);
    }
}
