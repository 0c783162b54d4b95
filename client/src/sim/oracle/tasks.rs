//! Checks each write of a task's record and of its state, and each ack.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use fencepost_model::Record;

use super::{Oracle, decode};
use crate::protocol::codec::Entry;
use crate::protocol::run::link::Role;
use crate::protocol::step::StepRecord;
use crate::protocol::subject::is_internal;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{Outcome, State, StateRecord};
use crate::sim::handler::Done;
use crate::sim::plan::RETENTION_MIN;
use crate::sim::world::micros;

/// All that has stood under one id.
#[derive(Clone, Default)]
pub struct Slot {
    /// By incarnation.
    pub lives: BTreeMap<u64, Life>,
    /// Each life as it was when the retention had removed both of its records.
    pub past: Vec<Life>,
    /// The incarnation whose task record is in the store.
    pub present: Option<u64>,
    pub state: Option<StateRecord>,
    /// Whether a question's or a join's record has landed after its state. It has no delivery, so
    /// only its maker or a keeper writes that state again.
    is_state_older: bool,
    fence: u64,
}

#[derive(Clone, Default)]
pub struct Life {
    /// `None` for a child that was cancelled before it was made.
    pub task: Option<StoredTask>,
    /// By generation, each with the fence under which it ended.
    pub outcomes: BTreeMap<u32, (Outcome, u64)>,
    /// The generations that have ended and done their follow-ups.
    closed: BTreeSet<u32>,
    pub steps: BTreeMap<String, StepRecord>,
    /// By key: the steps, spawns and checkpoint as last written.
    pub beside: BTreeMap<String, Bytes>,
    /// By generation and name: the fences of the results that a join gave.
    pub joins: BTreeMap<(u32, String), Vec<u64>>,
    /// How many submitters were told that it was new.
    pub fresh: u32,
    /// Whether the retention has ever removed its task record.
    has_aged: bool,
}

#[derive(Clone, Copy)]
pub struct Grant {
    pub to: u32,
    pub incarnation: u64,
    pub generation: u32,
    pub has_started: bool,
}

impl Life {
    /// That of its latest generation.
    pub fn outcome(&self) -> Option<&Outcome> {
        self.outcomes.get(&self.task.as_ref()?.record.generation).map(|(outcome, _)| outcome)
    }
}

impl Slot {
    pub fn every_life(&self) -> impl Iterator<Item = &Life> {
        self.past.iter().chain(self.lives.values())
    }

    pub fn lose_task(&mut self) {
        if let Some(life) = self.present.take().and_then(|old| self.lives.get_mut(&old)) {
            life.has_aged = true;
        }
    }

    /// An outcome binds only until its task record, and then its state, have gone.
    pub fn lose_state(&mut self) {
        let life = self.state.take().and_then(|state| self.lives.get_mut(&state.incarnation.0));
        if let Some(life) = life.filter(|life| life.has_aged || self.is_state_older) {
            self.past.push(life.clone());
            (life.outcomes, life.closed, life.joins) = Default::default();
        }
    }

    pub fn unfinished(&self) -> Option<String> {
        let task = self.lives[&self.present?].task.as_ref()?;
        let about_it = |state: &&StateRecord| {
            (state.incarnation, state.generation)
                == (task.submission.incarnation, task.record.generation)
        };
        match self.state.as_ref().filter(about_it) {
            Some(state) if state.state.is_final() && state.stage().is_none() => None,
            Some(state) => {
                Some(format!("{} is {}, at {:?}", task.id(), state.state, state.stage()))
            }
            None => Some(format!("{} is untouched", task.id())),
        }
    }
}

fn read_task(id: &str, record: &Record) -> StoredTask {
    let entry = Entry { revision: record.revision, value: Some(record.message.payload.clone()) };
    let task = StoredTask::decode(&id.parse().expect("an id"), &entry);
    task.ok().flatten().expect("a client writes only what it can read")
}

impl Oracle {
    pub(super) fn slot(&mut self, id: &str) -> &mut Slot {
        self.ledger.tasks.entry(id.to_owned()).or_default()
    }

    pub(super) fn life(&mut self, id: &str, incarnation: u64) -> &mut Life {
        self.slot(id).lives.entry(incarnation).or_default()
    }

    pub(super) fn task_written(&mut self, id: &str, record: &Record) {
        let task = read_task(id, record);
        let (incarnation, generation) = (task.submission.incarnation.0, task.record.generation);
        let slot = self.slot(id);
        let (replaced, has_leftovers) = (slot.present.replace(incarnation), slot.state.is_some());
        slot.is_state_older = has_leftovers && replaced.is_none() && is_internal(id);
        self.require(replaced.is_none_or(|old| old == incarnation), || {
            format!("P2: {id} was made anew while it was retained")
        });
        let long_ago = micros(self.now) - 1000 * RETENTION_MIN / 2;
        let slot = self.slot(id);
        let state = slot.state.as_ref().filter(|it| it.incarnation.0 == incarnation);
        let (has_state, lingers) = (state.is_some(), state.is_some_and(|it| it.at.0 < long_ago));
        // A child that has aged out is made anew under its old incarnation.
        if let Some(old) = slot.lives.get_mut(&incarnation).filter(|_| replaced.is_none()) {
            slot.past.push(old.clone());
            // One that was cancelled long before it is first made counts as such.
            old.has_aged |= lingers;
            if !has_state {
                (old.outcomes, old.closed, old.joins, old.has_aged) = Default::default();
            }
        }
        let life = self.life(id, incarnation);
        let (outcome, before) =
            (life.outcome().map(|it| it.state), life.task.replace(task.clone()));
        let Some(before) = before.filter(|_| replaced.is_some()) else {
            self.count(if has_leftovers { "tasks made over leftovers" } else { "tasks" });
            if task.link().is_some_and(|link| matches!(link.role, Role::Undo { .. })) {
                self.undo_made(&task);
            }
            return;
        };
        self.require(before.submission == task.submission, || {
            format!("P2: {id} changed its content")
        });
        if generation != before.record.generation {
            self.count("retries");
            let has_failed = outcome.is_some_and(|state| state != State::Succeeded);
            let is_next = generation == before.record.generation + 1;
            self.require((has_failed && is_next) || self.rolled_back.is_some(), || {
                format!("P3: {id} began generation {generation} after {outcome:?}")
            });
        }
    }

    pub(super) fn state_written(&mut self, by: u32, id: &str, record: &Record) {
        let next: StateRecord = decode(record);
        let (incarnation, generation) = (next.incarnation.0, next.generation);
        self.note(format_args!(
            "  {} generation {generation}, attempt {}, fence {}, {:?}, {:?}",
            next.state,
            next.attempts,
            next.fence,
            next.stage(),
            next.outcome().ok().flatten().and_then(|outcome| outcome.error),
        ));
        let slot = self.slot(id);
        let (before, highest, present) =
            (slot.state.replace(next.clone()), slot.fence, slot.present);
        (slot.fence, slot.is_state_older) = (highest.max(next.fence), false);
        if let Some(before) = &before {
            let goes_back = match before.incarnation == next.incarnation {
                true => generation < before.generation,
                false => present == Some(before.incarnation.0),
            };
            self.require(!goes_back || self.rolled_back.is_some(), || {
                format!("P3: the state of {id} went back to an earlier generation or incarnation")
            });
        }
        // A retry that outlives a restore may begin over an attempt which that has brought back.
        let is_lost =
            |before: &StateRecord| self.rolled_back.is_some() && before.generation < generation;
        let held = before.filter(|before| {
            before.lease.is_some() && before.incarnation == next.incarnation && !is_lost(before)
        });
        if next.lease.is_some() && held.as_ref().is_none_or(|held| held.fence != next.fence) {
            self.claimed(by, id, &next, highest);
        }
        if let Some(held) = &held {
            self.written_over_holder(by, id, held, &next);
        }
        let outcome = next.outcome().expect("a readable outcome");
        let life = self.life(id, incarnation);
        if outcome.is_some() && next.stage().is_none() {
            life.closed.insert(generation);
        }
        match (life.outcomes.get(&generation).cloned(), outcome) {
            (Some((first, _)), now) => self.require(now.as_ref() == Some(&first), || {
                format!("P3: {id} had ended as {}, and is now {}", first.state, next.state)
            }),
            (None, Some(outcome)) => self.ended(id, held.as_ref(), &next, outcome),
            (None, None) => {}
        }
    }

    fn claimed(&mut self, by: u32, id: &str, state: &StateRecord, highest: u64) {
        self.count("attempts");
        self.issue(by, id, state.fence, highest);
        let (incarnation, generation) = (state.incarnation.0, state.generation);
        let grant = Grant { to: by, incarnation, generation, has_started: false };
        self.grants.insert((id.to_owned(), state.fence), grant);
        let allowed =
            self.life(id, incarnation).task.as_ref().map(|it| it.submission.policy.attempts);
        self.require(allowed.is_none_or(|allowed| state.attempts <= allowed), || {
            format!("{id} got attempt {} of {allowed:?}", state.attempts)
        });
    }

    /// Anyone may end a running task, or take over a lease that has run out. All else is its holder's.
    fn written_over_holder(&mut self, by: u32, id: &str, held: &StateRecord, next: &StateRecord) {
        let Some(lease) = &held.lease else { return };
        let closing = next.history.0.last().filter(|last| last.fence == held.fence);
        let is_own = match (closing.map(|last| last.cause.as_str()), &next.lease) {
            (Some("lease_lost"), _) => {
                self.count("takeovers");
                self.require(!self.is_mild, || {
                    format!("{id} lost a lease with no fault to cause it")
                });
                self.require(self.may_be(lease.expires_at), || {
                    format!("P6: {id} was taken over early")
                });
                false
            }
            (Some("cancelled" | "expired" | "budget_spent" | "child_expired"), _) => false,
            (_, Some(renewed)) => renewed != lease || next.progress != held.progress,
            (_, None) => true,
        };
        let holder = self.grants.get(&(id.to_owned(), held.fence)).map(|grant| grant.to);
        self.require(!is_own || holder == Some(by), || {
            format!("P4: p{by} wrote the state of {id} for its holder {holder:?}")
        });
    }

    fn ended(
        &mut self,
        id: &str,
        held: Option<&StateRecord>,
        state: &StateRecord,
        outcome: Outcome,
    ) {
        let inline = outcome.result.as_ref().filter(|body| body.blob.is_none() && held.is_some());
        if let Some(done) = inline.and_then(|body| serde_json::from_slice::<Done>(&body.data).ok())
        {
            self.require(done.fence == state.fence, || {
                format!("P4: {id} has the result of fence {} under {}", done.fence, state.fence)
            });
        }
        let life = self.life(id, state.incarnation.0);
        let task = life.task.as_ref().filter(|task| task.record.generation == state.generation);
        let deadline = task.map(|task| task.record.deadline);
        let is_bad = state.history.0.last().is_some_and(|last| last.cause == "bad_content");
        let why = outcome.error.clone();
        life.outcomes.insert(state.generation, (outcome, state.fence));
        if state.state == State::Expired && state.ties().handoff.is_none() {
            self.count("expiries");
            // One who outlives a restore may know a lost generation of the same number.
            let is_lost = self.rolled_back.is_some() && state.generation > 1;
            self.require(is_lost || deadline.is_none_or(|time| self.may_be(time)), || {
                format!("P6: {id} expired early")
            });
        }
        self.require(!is_bad || self.may_lose(), || format!("P1: {id} lost content: {why:?}"));
    }

    /// The delivery is the task's backstop, so it must stay until nothing is left to do.
    pub(super) fn acked(&mut self, id: &str, record: &Record) {
        let task = read_task(id, record);
        let life = self.life(id, task.submission.incarnation.0);
        let is_closed = life.closed.contains(&task.record.generation);
        self.require(is_closed || self.may_lose(), || {
            format!("P1: {id} was acked before its end and its follow-ups were stored")
        });
    }

    pub fn has_open_question(&self) -> bool {
        let mut questions =
            self.ledger.tasks.iter().filter(|(id, _)| id.starts_with("_run.question"));
        questions.any(|(_, slot)| slot.unfinished().is_some())
    }
}
