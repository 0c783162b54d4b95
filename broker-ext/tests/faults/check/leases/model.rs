//! A lease and its value, as one sequential object, and the calls that it must explain.

use std::collections::{HashMap, HashSet};

use crate::agent::TTL;
use crate::history::{Call, History, Op, Reply, Time, nanos};

/// How long after it was asked for a lease is sure not to have run out. The rest of the ttl allows for
/// the error in a client's reading of the brokers' clock.
const SURELY_HELD: Time = nanos(TTL) / 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action<'a> {
    /// The lease can pass on from `free_from`: once its holder has begun to release it, has died,
    /// or may have let it run out.
    Acquire {
        free_from: Time,
    },
    Put(&'a str),
    Get(Option<&'a str>),
}

/// A call that has taken effect, at some moment from `earliest` to `latest`.
#[derive(Clone, Copy, Debug)]
pub struct Effect<'a> {
    pub fence: u64,
    pub action: Action<'a>,
    pub earliest: Time,
    pub latest: Time,
    pub op: &'a Op,
}

/// The effects of one lease's calls, in the order of the calls.
///
/// A write that was not acknowledged may take effect at any later time, or never. If nobody has read
/// its value then "never" explains as much as any time, so it is left out. A release is no effect of
/// its own, since one that comes after a takeover does nothing. Its call lets the next holder in, and
/// its acknowledgement is the latest moment for anything under its fence.
pub fn effects<'a>(history: &History, ops: &[&'a Op]) -> Vec<Effect<'a>> {
    let (mut read, mut releasing, mut released) = (HashSet::new(), HashMap::new(), HashMap::new());
    for op in ops {
        match (&op.call, op.outcome.reply()) {
            (_, Some(Reply::Value(Some(value)))) => _ = read.insert(value),
            (Call::Release { fence, .. }, reply) => {
                releasing.entry(*fence).or_insert(op.invoked);
                if reply.is_some() {
                    released.entry(*fence).or_insert(op.ended);
                }
            }
            _ => {}
        }
    }
    let effect = |&op: &&'a Op| {
        let (fence, action, latest) = match (&op.call, op.outcome.reply()) {
            (Call::Acquire { .. }, Some(Reply::Fence(fence))) => {
                let ends = (op.invoked + SURELY_HELD).min(history.lives[op.life].last_entry);
                let free_from = releasing.get(fence).map_or(ends, |release| ends.min(*release));
                (fence, Action::Acquire { free_from }, op.ended)
            }
            (Call::Put { fence, value, .. }, Some(_)) => (fence, Action::Put(value), op.ended),
            (Call::Put { fence, value, .. }, None) if read.contains(value) => {
                (fence, Action::Put(value), Time::MAX)
            }
            (Call::Get { fence, .. }, Some(Reply::Value(value))) => {
                (fence, Action::Get(value.as_deref()), op.ended)
            }
            _ => return None,
        };
        let latest = released.get(fence).map_or(latest, |release| latest.min(*release));
        Some(Effect { fence: *fence, action, earliest: op.invoked, latest, op })
    };
    ops.iter().filter_map(effect).collect()
}

#[derive(Clone, Copy, Default)]
pub struct Model<'a> {
    now: Time,
    fence: u64,
    free_from: Time,
    value: Option<&'a str>,
}

impl<'a> Model<'a> {
    /// Takes the next effect at the earliest moment possible, or says why it cannot be the next.
    pub fn apply(mut self, effect: &Effect<'a>) -> Result<Self, String> {
        self.now = self.now.max(effect.earliest);
        if self.now > effect.latest {
            return Err(format!("it cannot have happened before {}", self.now));
        }
        let holder = self.fence;
        match effect.action {
            Action::Acquire { .. } if effect.fence <= holder => {
                return Err(format!("the fence was already {holder}"));
            }
            Action::Acquire { .. } if self.free_from > effect.latest => {
                return Err(format!("{holder} held the lease until {}", self.free_from));
            }
            Action::Acquire { free_from } => {
                self.now = self.now.max(self.free_from);
                (self.fence, self.free_from) = (effect.fence, free_from);
            }
            _ if effect.fence != holder => return Err(format!("the holder was {holder}")),
            Action::Put(value) => self.value = Some(value),
            Action::Get(value) if value == self.value => {}
            Action::Get(_) => return Err(format!("the value was {:?}", self.value)),
        }
        Ok(self)
    }
}
