//! Leases are linearizable: some order of the calls agrees with real time and with [`Model`].
//!
//! No search is needed. The model takes holders only by rising fence, a holder makes one call at a
//! time, and a value is written once, so a read says where a write with no answer must go. That
//! leaves one order to try, and the model then judges it.

mod model;
mod tests;

use std::collections::{HashMap, HashSet};

use super::{Violation, group};
use crate::history::{Call, History, Op};
use model::{Action, Effect, Model, effects};

pub fn linearizable(history: &History) -> Vec<Violation> {
    let mut found = Vec::new();
    for ops in by_lease(history).into_values() {
        let order = order(effects(history, &ops));
        found.extend(replay(history, &order).err());
        found.extend(unfair_refusals(history, &ops, &order));
    }
    found
}

fn by_lease(history: &History) -> HashMap<&str, Vec<&Op>> {
    group(history.ops.iter().filter_map(|op| match &op.call {
        Call::Acquire { lease }
        | Call::Release { lease, .. }
        | Call::Put { lease, .. }
        | Call::Get { lease, .. } => Some((&**lease, op)),
        _ => None,
    }))
}

/// A write with no answer goes just before its holder's first read of it, or else after all of its
/// holder's other calls.
fn order(mut effects: Vec<Effect>) -> Vec<Effect> {
    effects.sort_by_key(|effect| (effect.fence, effect.earliest));
    let mut order = Vec::with_capacity(effects.len());
    for tenure in effects.chunk_by(|one, other| one.fence == other.fence) {
        let (mut unanswered, answered): (Vec<Effect>, Vec<Effect>) =
            tenure.iter().partition(|effect| effect.op.outcome.reply().is_none());
        for effect in answered {
            if let Action::Get(Some(value)) = effect.action {
                order.extend(unanswered.extract_if(.., |put| put.action == Action::Put(value)));
            }
            order.push(effect);
        }
        order.append(&mut unanswered);
    }
    order
}

/// After the first effect that does not fit, the model's state means nothing.
fn replay(history: &History, order: &[Effect]) -> Result<(), Violation> {
    let mut model = Model::default();
    for (index, effect) in order.iter().enumerate() {
        model = model.apply(effect).map_err(|why| {
            let before = order[index.saturating_sub(4)..index].iter();
            let before =
                before.map(|effect| format!("\n    after {}", history.describe(effect.op)));
            format!("{}, but {why}{}", history.describe(effect.op), String::from_iter(before))
        })?;
    }
    Ok(())
}

/// A call may be refused as stale only once its fence may have ended.
fn unfair_refusals(history: &History, ops: &[&Op], order: &[Effect]) -> Vec<Violation> {
    let ends: HashMap<_, _> = (order.iter())
        .filter_map(|effect| match effect.action {
            Action::Acquire { free_from } => Some((effect.fence, free_from)),
            _ => None,
        })
        .collect();
    let mut reported = HashSet::new();
    let is_unfair = |op: &&&Op| match op.call {
        Call::Put { fence, .. } | Call::Get { fence, .. } if op.outcome.is_stale() => {
            ends.get(&fence).is_some_and(|end| op.ended < *end) && reported.insert(fence)
        }
        _ => false,
    };
    let unfair = ops.iter().filter(is_unfair);
    unfair.map(|op| format!("{}, but its fence still held", history.describe(op))).collect()
}
