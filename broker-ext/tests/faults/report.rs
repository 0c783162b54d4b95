//! The figures of a run.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::Write;

use crate::check::{Violation, memory, progress};
use crate::run::Record;
use crate::settings::Settings;

const SHOWN_FOR_EACH_CHECK: usize = 10;

/// The test harness captures `eprintln!`, but not this.
pub fn say(line: String) {
    _ = writeln!(std::io::stderr(), "{line}");
}

pub fn print(record: &Record, settings: &Settings, violations: &[(&str, Violation)]) {
    let Record { history, store, .. } = record;
    let (seed, seconds) = (settings.seed, record.under_faults.as_secs());
    let (tasks, calls) = (history.accepted.len(), history.ops.len());
    say(format!("faults: seed {seed}: {seconds} s of faults, {tasks} tasks, {calls} calls"));
    row("faults", &record.faults);
    row("tasks", count(store.values().map(|task| task.view.state.to_string())));
    row("errors", count(history.ops.iter().filter_map(|op| op.outcome.error())));
    for (what, times) in progress::counts(history, store) {
        say(format!("  {times:>7} {what}"));
    }
    for series in &record.memory {
        let mib = |kib: u64| format!("{:.1}", kib as f64 / 1024.0);
        let quarters = memory::quarters(&series.own).map(mib).join(", ");
        let peak = mib(series.resident.iter().copied().max().unwrap_or(0));
        let name = &series.name;
        say(format!("  {name}: own memory by quarter {quarters} MiB; peak resident {peak} MiB"));
    }
    say(format!("  {} violations", violations.len()));
    for of_one_check in violations.chunk_by(|(one, _), (other, _)| one == other) {
        for (check, violation) in of_one_check.iter().take(SHOWN_FOR_EACH_CHECK) {
            say(format!("  VIOLATION of \"{check}\": {violation}"));
        }
    }
}

fn count<T: Ord>(items: impl Iterator<Item = T>) -> BTreeMap<T, usize> {
    let mut counts = BTreeMap::new();
    items.for_each(|item| *counts.entry(item).or_default() += 1);
    counts
}

fn row(title: &str, counts: impl IntoIterator<Item = (impl Display, impl Display)>) {
    let counts = Vec::from_iter(counts.into_iter().map(|(what, times)| format!("{times} {what}")));
    say(format!("  {title}: {}", counts.join(", ")));
}
