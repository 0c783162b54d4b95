//! What must hold of a task, and what the search must reach for that to mean anything.

use stateright::Property;

use super::model::{Purpose, Size, Tasks, World};
use super::rules::result;
use crate::protocol::check::search::Marks;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

pub const ONE_OUTCOME: &str = "a final state changes only by the retry of one that did not succeed";
pub const FENCES_RISE: &str = "fences strictly rise";
pub const NO_OLD_FENCE: &str = "no write under an old fence counts";
pub const ATTEMPTS: &str = "attempts stay within the limit";
pub const ONE_HOLDER: &str = "one holder at most, who keeps the task until its lease ends";
pub const NO_DEAD_END: &str = "the task can still end, by its deadline";

#[derive(Clone, Copy)]
pub enum Mark {
    TwoOutcomes,
    FenceFell,
    OldFenceCounted,
    LeaseCutShort,
    TakenOver,
    OldOwnerRefused,
    ClaimedForNobody,
    RenewedLate,
    Repeated,
}

impl From<Mark> for u8 {
    fn from(mark: Mark) -> Self {
        mark as Self
    }
}

/// What has happened, by the writes that landed. No agent sees it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ledger {
    pub top_fence: u64,
    pub hand_backs: u8,
    /// The fence whose result is stored.
    pub winner: Option<u64>,
    /// The fence of the attempt that has begun and not ended.
    owner: Option<u64>,
    retries: u32,
    /// This generation's claims, less those handed back.
    charged: u32,
    has_ended: bool,
}

impl Ledger {
    pub fn landed(
        &mut self,
        over: Option<&StateRecord>,
        next: &StateRecord,
        purpose: Purpose,
        now: Time,
        marks: &mut Marks,
    ) {
        marks.set(Mark::TwoOutcomes, self.has_ended || next.generation != self.retries + 1);
        marks.set(Mark::FenceFell, next.fence < self.top_fence);
        let lease_end = over.and_then(|over| over.lease.as_ref()).map(|lease| lease.expires_at);
        match purpose {
            Purpose::Claim => {
                marks.set(Mark::FenceFell, next.fence == self.top_fence);
                marks.set(Mark::LeaseCutShort, lease_end.is_some_and(|end| now < end));
                marks.set(Mark::TakenOver, lease_end.is_some());
                (self.owner, self.charged) = (Some(next.fence), self.charged + 1);
            }
            Purpose::Attempt { fence, hands_back } => {
                marks.set(Mark::OldFenceCounted, self.owner != Some(fence));
                let is_late = lease_end.is_some_and(|end| end <= now);
                marks.set(Mark::RenewedLate, is_late && next.lease.is_some());
                self.hand_backs += u8::from(hands_back);
                self.charged = self.charged.saturating_sub(hands_back.into());
            }
            Purpose::Other => {}
        }
        if next.state == State::Succeeded {
            let stored = next.outcome().unwrap().and_then(|outcome| outcome.result);
            marks.set(Mark::OldFenceCounted, stored != self.owner.map(result));
            self.winner = self.owner;
        }
        self.owner = self.owner.filter(|_| next.lease.is_some());
        self.top_fence = self.top_fence.max(next.fence);
        self.has_ended |= next.state.is_final();
    }

    pub fn retried(&mut self, marks: &mut Marks) {
        marks.set(Mark::TwoOutcomes, !self.has_ended || self.winner.is_some());
        (self.retries, self.charged, self.has_ended) = (self.retries + 1, 0, false);
    }
}

fn stored(world: &World, test: impl FnOnce(&StateRecord) -> bool) -> bool {
    world.state.latest.as_deref().is_some_and(test)
}

fn has_one_holder(model: &Tasks, world: &World) -> bool {
    let attempts = world.state.agents.iter().filter_map(|agent| agent.memory);
    let mut valid =
        attempts.filter(|(it, _)| model.rules.holds(it.task, world.state.latest, it.fence));
    valid.next().is_none_or(|(it, _)| world.ledger.owner == Some(it.fence))
        && valid.next().is_none()
        && !world.marks.has(Mark::LeaseCutShort)
}

pub fn all(size: Size) -> Vec<Property<Tasks>> {
    type P = Property<Tasks>;
    let mut all = vec![
        P::always(ONE_OUTCOME, |_, world| !world.marks.has(Mark::TwoOutcomes)),
        P::always(FENCES_RISE, |_, world| !world.marks.has(Mark::FenceFell)),
        P::always(NO_OLD_FENCE, |_, world| !world.marks.has(Mark::OldFenceCounted)),
        P::always(ATTEMPTS, |model, world| world.ledger.charged <= model.size.attempts),
        P::always(ONE_HOLDER, has_one_holder),
        P::always(NO_DEAD_END, |model, world| match world.acked {
            true => world.ledger.has_ended,
            false => model.rules.ends_in_time(world.task, world.state.latest, world.tick),
        }),
        P::sometimes("it succeeds", |_, world| world.acked && world.ledger.winner.is_some()),
        P::sometimes("it fails", |_, world| stored(world, |it| it.state == State::Failed)),
        P::sometimes("it expires during an attempt", |_, world| {
            stored(world, |it| it.state == State::Expired && !it.history.is_empty())
        }),
        P::sometimes("a claim lands that nobody awaits", |_, world| {
            world.marks.has(Mark::ClaimedForNobody)
        }),
        P::sometimes("an ended lease is renewed", |_, world| world.marks.has(Mark::RenewedLate)),
    ];
    if size.attempts > 1 {
        all.push(P::sometimes("it is taken over", |_, world| world.marks.has(Mark::TakenOver)));
    }
    if size.workers > 1 {
        all.push(P::sometimes("two handlers run at once", |_, world| {
            world.state.agents.iter().filter(|agent| agent.memory.is_some()).count() > 1
        }));
        all.push(P::sometimes("an old owner is refused", |_, world| {
            world.marks.has(Mark::OldOwnerRefused)
        }));
    }
    if size.hand_backs > 0 {
        all.push(P::sometimes("it succeeds after a hand-back", |_, world| {
            world.ledger.hand_backs > 0 && world.ledger.winner.is_some()
        }));
    }
    if size.operator {
        all.push(P::sometimes("it is cancelled during an attempt", |_, world| {
            stored(world, |it| it.state == State::Cancelled && !it.history.is_empty())
        }));
        all.push(P::sometimes("a retry succeeds", |_, world| {
            world.ledger.retries > 0 && world.ledger.winner.is_some()
        }));
    }
    if size.reports {
        all.push(P::sometimes("a result is reported twice", |_, world| {
            world.marks.has(Mark::Repeated)
        }));
    }
    all
}
