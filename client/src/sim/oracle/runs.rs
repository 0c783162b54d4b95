//! Checks steps, joins, budgets and sagas.

use std::collections::BTreeSet;

use fencepost_model::Record;

use super::tasks::{Grant, Life, Slot};
use super::{Oracle, decode};
use crate::protocol::run::budget::RunRecord;
use crate::protocol::run::link::Role;
use crate::protocol::step::{Stage, StepRecord};
use crate::protocol::task::record::StoredTask;
use crate::sim::handler::Done;
use crate::sim::plan::UNIT;
use crate::{State, TaskId};

/// What a run has been charged.
#[derive(Clone, Default)]
pub struct Spending {
    last: Option<String>,
    keys: BTreeSet<String>,
    sum: u64,
}

/// What a step has done to the outside world.
pub struct Effect {
    task: (String, u64),
    step: String,
    runs: u32,
    is_undone: bool,
}

impl Oracle {
    fn grant(&self, id: &str, fence: u64) -> Grant {
        self.grants[&(id.to_owned(), fence)]
    }

    /// A step, a spawn or a checkpoint. Anyone may write one again as it is, to keep it.
    pub(super) fn written_beside(&mut self, by: u32, kind: &str, rest: &str, record: &Record) {
        let id =
            if kind == "checkpoint" { rest } else { rest.rsplit_once('.').unwrap_or_default().0 };
        let (key, value) = (&record.message.subject, &record.message.payload);
        let slot = self.slot(id);
        if slot.lives.values().any(|life| life.beside.get(key) == Some(value)) {
            return;
        }
        let fence = slot.state.as_ref().filter(|state| state.lease.is_some()).map(|it| it.fence);
        let grant = fence.map(|fence| self.grant(id, fence)).filter(|grant| grant.to == by);
        self.require(grant.is_some(), || {
            format!("P4: p{by} wrote {key}, and does not hold the task")
        });
        let Some(grant) = grant else { return };
        let life = self.life(id, grant.incarnation);
        let is_kept = life.beside.insert(key.clone(), value.clone()).is_some();
        if kind == "step" {
            let step: StepRecord = decode(record);
            let before = life.steps.insert(step.name.clone(), step.clone()).filter(|_| is_kept);
            self.require(fence == Some(step.fence), || format!("P4: {key} has an old fence"));
            self.require(before.is_none_or(|before| before.stage != Stage::Done), || {
                format!("the result of {key} was replaced")
            });
        }
    }

    /// A step that has aged out may run again.
    pub(super) fn step_removed(&mut self, rest: &str, record: &Record) {
        let (id, step) =
            (rest.rsplit_once('.').unwrap_or_default().0, decode::<StepRecord>(record));
        self.effects.retain(|_, effect| effect.task.0 != id || effect.step != step.name);
        for life in self.slot(id).lives.values_mut() {
            life.beside.remove(&record.message.subject);
        }
    }

    pub fn effect(&mut self, id: &str, fence: u64, name: &str, key: &str) {
        self.count("effects");
        let (incarnation, step) = (self.grant(id, fence).incarnation, name.to_owned());
        let new = Effect { task: (id.to_owned(), incarnation), step, runs: 0, is_undone: false };
        let effect = self.effects.entry(key.to_owned()).or_insert(new);
        effect.runs += 1;
        let (runs, intent) = (effect.runs, self.life(id, incarnation).steps.get(name).cloned());
        if self.rolled_back.is_none() {
            self.require(intent.is_some(), || {
                format!("the step {name} of {id} ran with no intent")
            });
            self.require(runs == 1 || intent.is_some_and(|it| !it.unsafe_to_repeat), || {
                format!("the step {name} of {id} is unsafe to repeat, and ran twice")
            });
        }
    }

    /// `ran_under` is the fence in the result that the step has returned.
    pub fn step_gave(&mut self, id: &str, fence: u64, name: &str, ran_under: u64) {
        if ran_under != fence {
            self.count("steps replayed");
        }
        let step = self.life(id, self.grant(id, fence).incarnation).steps.get(name);
        let is_stored =
            step.is_some_and(|step| step.stage == Stage::Done && step.fence == ran_under);
        self.require(is_stored || self.rolled_back.is_some(), || {
            format!("the step {name} of {id} gave a result that is not its own")
        });
    }

    /// `is_whole` if there must be a result for each child.
    pub fn joined(
        &mut self,
        id: &str,
        fence: u64,
        name: &str,
        children: &[TaskId],
        results: &[Done],
        is_whole: bool,
    ) {
        self.count("joins");
        if self.rolled_back.is_some() {
            return;
        }
        let slots = children.iter().filter_map(|child| self.ledger.tasks.get(child.as_str()));
        let outcomes = slots.flat_map(Slot::every_life).flat_map(|life| life.outcomes.values());
        let mut stored = outcomes.filter_map(|(outcome, _)| outcome.result.as_ref());
        let is_of = |done: &Done, data: &[u8]| {
            serde_json::from_slice(data)
                .map_or(true, |it: Done| (it.tag, it.fence) == (done.tag, done.fence))
        };
        let in_order = results.iter().all(move |done| stored.any(|body| is_of(done, &body.data)));
        self.require(in_order && (!is_whole || results.len() == children.len()), || {
            format!("the join {name} of {id} gave other results than its children have")
        });
        let Grant { incarnation, generation, .. } = self.grant(id, fence);
        let fences: Vec<_> = results.iter().map(|done| done.fence).collect();
        let joins = &mut self.life(id, incarnation).joins;
        let is_same =
            *joins.entry((generation, name.to_owned())).or_insert(fences.clone()) == fences;
        self.require(is_same, || {
            format!("the join {name} of {id} gave another answer when replayed")
        });
    }

    pub(super) fn run_written(&mut self, rest: &str, record: &Record) {
        let run: RunRecord = decode(record);
        let (root, incarnation) = rest.rsplit_once('.').expect("an id and an incarnation");
        let life = self.life(root, u64::from_str_radix(incarnation, 16).expect("a nonce"));
        let limit = life.task.as_ref().and_then(|task| task.terms().budget.get(UNIT).copied());
        let spending = self.ledger.runs.entry(rest.to_owned()).or_default();
        let key = run.last.as_ref().map(|charge| charge.key().expect("a key"));
        let mut is_repeat = false;
        if let Some((charge, key)) =
            run.last.zip(key).filter(|(_, key)| spending.last.as_ref() != Some(key))
        {
            is_repeat = !spending.keys.insert(key.clone());
            spending.sum += if charge.unit == UNIT { charge.amount } else { 0 };
            spending.last = Some(key);
        }
        let (sum, spent) = (spending.sum, run.spent.get(UNIT).copied().unwrap_or(0));
        self.require(limit.is_none_or(|limit| spent <= limit), || {
            format!("{root} is over its budget")
        });
        self.require((!is_repeat && sum == spent) || self.may_lose(), || {
            format!("{root} has counted a charge twice, or lost one")
        });
    }

    pub fn charged(&mut self, id: &str, fence: u64, name: &str) {
        self.count("charges");
        let key = format!("charge.{id}.{:016x}-0-{name}", self.grant(id, fence).incarnation);
        let is_counted = self.ledger.runs.values().any(|run| run.keys.contains(&key));
        self.require(is_counted || self.may_lose(), || {
            format!("{key} was granted, and not counted")
        });
    }

    /// A compensation is made only for a task that did not succeed, and after those of later steps.
    pub(super) fn undo_made(&mut self, undo: &StoredTask) {
        self.count("compensations");
        let Some((parent, Role::Undo { step })) =
            undo.link().map(|link| (&link.parent, &link.role))
        else {
            return;
        };
        if self.may_lose() {
            return;
        }
        let life = self.life(parent.id.as_str(), parent.incarnation.0).clone();
        let has_failed = life.outcome().is_some_and(|outcome| outcome.state != State::Succeeded);
        self.require(has_failed, || format!("{} is undone, though it has not failed", parent.id));
        for later in life.steps.values().filter(|other| other.name > *step && other.undo.is_some())
        {
            let kin = parent.derive(undo.id().subject(), "undo", &later.name, 0);
            let has_ended = self.life(kin.id.as_str(), kin.incarnation.0).outcome().is_some();
            self.require(has_ended, || {
                format!("{} undoes step {step} before {}", parent.id, later.name)
            });
        }
    }

    pub fn undone(&mut self, task: &str, key: &str) {
        if let Some(effect) = self.effects.get_mut(key).filter(|effect| effect.task.0 == task) {
            effect.is_undone = true;
        }
    }

    /// Every effect that can be undone has been, exactly if its task did not succeed.
    pub(super) fn audit_sagas(&mut self) {
        if self.may_lose() {
            return;
        }
        for Effect { task: (id, incarnation), step, is_undone, .. } in
            std::mem::take(&mut self.effects).into_values()
        {
            let life: &Life = self.life(&id, incarnation);
            let has_failed =
                life.outcome().is_some_and(|outcome| outcome.state != State::Succeeded);
            let is_due = has_failed && life.steps[&step].undo.is_some();
            // A holder that froze may act after the compensation has run, but that must exist.
            let kin =
                life.task.as_ref().map(|task| task.kin().derive("sim.undo", "undo", &step, 0));
            let undo = kin
                .and_then(|kin| self.life(kin.id.as_str(), kin.incarnation.0).outcome().cloned());
            let has_run = undo.is_some_and(|outcome| outcome.state == State::Succeeded);
            self.require(has_run == is_due && (is_due || !is_undone), || {
                format!("the step {step} of {id} is due to be undone: {is_due}, and was: {has_run}")
            });
        }
    }
}
