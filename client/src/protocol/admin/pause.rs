//! Which subjects are paused, and how the deliveries that meet a pause are put off.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::subject::{self, Pattern};
use crate::protocol::time::Time;
use crate::protocol::trust::judge::Judge;

/// In the lasting bucket.
pub const PAUSED_KEY: &str = "paused";
const PAUSES_MAX: usize = 100;
const REASON_BYTES_MAX: usize = 256;

/// The shortest that a paused task's delivery is parked.
const HOLD_MIN: Duration = Duration::from_secs(10);
/// How far apart the deliveries that one client has parked come back.
const HOLD_GAP: Duration = Duration::from_millis(10);
const HELD_MAX: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pauses {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    /// By pattern.
    pub patterns: BTreeMap<String, Paused>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Paused {
    pub since: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for Pauses {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl Default for Pauses {
    fn default() -> Self {
        let (patterns, unknown) = Default::default();
        Self { v: FORMAT_VERSION, requires: Vec::new(), patterns, unknown }
    }
}

impl Pauses {
    /// A record that is refused here as `Untrusted` pauses nothing, and the next change replaces it.
    pub fn open(judge: Judge<'_>, entry: &Entry) -> Result<Self> {
        let Some(value) = &entry.value else { return Ok(Self::default()) };
        let opened = judge.seal(PAUSED_KEY, value).and_then(|_| codec::decode(value));
        opened.map_err(|cause| match cause.kind() {
            ErrorKind::Corrupt => cause.as_kind(ErrorKind::Untrusted),
            _ => codec::unreadable(PAUSED_KEY, &cause),
        })
    }

    /// Whether the tasks on `subject` are paused; for a pattern, whether one pause has them all.
    pub fn hold(&self, subject: &str) -> bool {
        self.patterns.keys().any(|pattern| subject::covers(pattern, subject))
    }

    /// A pause that holds the tasks on `subject`, and its pattern. None holds a question.
    pub fn holding(&self, subject: &str) -> Option<(&str, &Paused)> {
        let found = self.patterns.iter().find(|(pattern, _)| subject::covers(pattern, subject));
        found
            .filter(|_| !subject::is_internal(subject))
            .map(|(pattern, paused)| (&**pattern, paused))
    }

    /// Pausing again changes only the reason, and only if one is given.
    pub fn pause(
        &mut self,
        pattern: &Pattern,
        reason: Option<&str>,
        by: Option<String>,
        now: Time,
    ) -> Result<()> {
        if let Some(bytes) = reason.map(str::len).filter(|bytes| *bytes > REASON_BYTES_MAX) {
            let message = format!("the reason has {bytes} bytes; the most is {REASON_BYTES_MAX}");
            return Err(Error::invalid(message).about("reason"));
        }
        if self.patterns.len() >= PAUSES_MAX && !self.patterns.contains_key(pattern.as_str()) {
            let message = format!(
                "{PAUSES_MAX} subjects are paused already; resume some, or pause a pattern instead"
            );
            return Err(Error::invalid(message).about("subject"));
        }
        let fresh = Paused { since: now, reason: None, by, unknown: Unknown::new() };
        let paused = self.patterns.entry(pattern.as_str().to_owned()).or_insert(fresh);
        if let Some(reason) = reason.filter(|reason| !reason.is_empty()) {
            paused.reason = Some(reason.to_owned());
        }
        Ok(())
    }
}

/// The deliveries that one client has parked for a pause, in the order of their return.
///
/// They come back at a fixed pace however many they are, so a backlog costs the broker little. The
/// client wakes them on a resume; their return is only the backstop for its death.
#[derive(Debug)]
pub struct Held<T>(VecDeque<(Time, T)>);

impl<T> Default for Held<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Held<T> {
    /// When one more should come back. `spread`, from 0 to 1, scatters those that find no room.
    fn next_return(&self, now: Time, spread: f64) -> Time {
        let last = self.0.back().map_or(now, |(time, _)| *time + HOLD_GAP).max(now + HOLD_MIN);
        if self.0.len() < HELD_MAX { last } else { last + last.since(now).mul_f64(spread) }
    }

    /// Forgets those that have come back, and remembers this one if there is room.
    pub fn add(&mut self, now: Time, spread: f64, delivery: T) -> Time {
        while self.0.pop_front_if(|(time, _)| *time <= now).is_some() {}
        let time = self.next_return(now, spread);
        if self.0.len() < HELD_MAX {
            self.0.push_back((time, delivery));
        }
        time
    }

    /// Takes out those that are to be woken.
    pub fn release(&mut self, is_free: impl Fn(&T) -> bool) -> Vec<T> {
        let (free, kept): (VecDeque<_>, _) =
            std::mem::take(&mut self.0).into_iter().partition(|(_, held)| is_free(held));
        self.0 = kept;
        free.into_iter().map(|(_, held)| held).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backlog_comes_back_at_a_fixed_pace_in_bounded_memory() {
        let (mut held, now) = (Held::default(), Time(1));
        let times: Vec<_> = (0..HELD_MAX + 5).map(|n| held.add(now, 0.5, n)).collect();
        assert_eq!(times[0], now + HOLD_MIN);
        assert!(times[..HELD_MAX].windows(2).all(|pair| pair[1] == pair[0] + HOLD_GAP));
        assert!(times[HELD_MAX] > times[HELD_MAX - 1]);
        held.add(times[1], 0.5, 0);
        assert_eq!(held.release(|n| *n < 4), [2, 3, 0]);
        assert_eq!(held.release(|_| true).len(), HELD_MAX - 4);
    }
}
