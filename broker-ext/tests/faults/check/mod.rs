//! The checkers: pure functions from what was recorded to what is wrong with it.

mod fences;
mod leases;
pub mod memory;
mod outcomes;
mod owners;
pub mod progress;
mod sketch;
mod tasks;

use std::collections::HashMap;
use std::hash::Hash;

use crate::history::{History, Note, Time};
use crate::run::Record;

pub type Violation = String;

/// Each violation, with the name of its check.
pub fn all(record: &Record) -> Vec<(&'static str, Violation)> {
    let Record { history, store, .. } = record;
    let checks = [
        ("no accepted task is lost", tasks::none_lost(history, store)),
        ("same content, same task", tasks::same_content_same_task(history, store)),
        ("the brokers' copies agree", tasks::copies_agree(&record.copies)),
        ("one outcome each", outcomes::one_each(history, store)),
        ("each outcome has its cause", outcomes::each_has_its_cause(history, store)),
        ("no error but those of an outage", outcomes::no_strange_errors(history)),
        ("no old owner's result", owners::no_old_result(history, store)),
        ("no old owner's step", owners::no_old_step(history)),
        ("tasks' fences rise", fences::of_tasks_rise(history, store)),
        ("leases' fences rise", fences::of_leases_rise(history)),
        ("fences follow the brokers' clock", fences::are_timely(history, &record.span)),
        ("leases are linearizable", leases::linearizable(history)),
        ("memory is flat", memory::flat(&record.memory)),
        ("the run was not idle", progress::enough(history, store)),
    ];
    let named = |(check, found): (_, Vec<_>)| found.into_iter().map(move |one| (check, one));
    checks.into_iter().flat_map(named).collect()
}

/// An attempt that reached an agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Attempt {
    fence: u64,
    number: u32,
    /// It had been granted by then.
    began: Time,
}

/// Each task's attempts, by rising fence.
fn attempts(history: &History) -> HashMap<&str, Vec<Attempt>> {
    let mut attempts = group(history.notes.iter().filter_map(|(at, note)| match note {
        &Note::Began { ref id, fence, number } => {
            Some((&**id, Attempt { fence, number, began: *at }))
        }
        _ => None,
    }));
    attempts.values_mut().for_each(|of_one| of_one.sort());
    attempts
}

fn group<K: Eq + Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> HashMap<K, Vec<V>> {
    let mut groups = HashMap::<K, Vec<V>>::new();
    pairs.for_each(|(key, value)| groups.entry(key).or_default().push(value));
    groups
}
