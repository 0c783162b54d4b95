//! The judge. It sees every change in the store and every answer that an agent is given.
//!
//! It uses the production code to decode records, and for nothing that it checks.

mod answers;
mod leases;
mod runs;
mod tasks;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Arguments;
use std::hash::{DefaultHasher, Hash, Hasher};

use fencepost_model::{Event, Fault, Message, Record};

use super::Millis;
use super::plan::{Plan, RETENTION_MIN};
use super::weather::Weather;
use super::world::micros;
use crate::protocol::codec;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

/// How far an agent's idea of the time may drift ahead between two samples.
const DRIFT: Millis = 100;

/// How often each noteworthy thing happened, and a digest of all that reached the broker.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub counts: BTreeMap<&'static str, u64>,
    pub digest: u64,
}

/// What the store holds and has held. Restoring a backup takes this back too.
#[derive(Clone, Default)]
pub struct Ledger {
    /// By id.
    tasks: BTreeMap<String, tasks::Slot>,
    /// By key.
    leases: BTreeMap<String, leases::Holders>,
    /// By lease: each value that its key has had, with the fence that wrote it.
    values: BTreeMap<String, Vec<(u64, u64)>>,
    /// By key.
    runs: BTreeMap<String, runs::Spending>,
}

#[derive(Default)]
pub struct Oracle {
    pub now: Millis,
    /// When the agents first started.
    pub began: Millis,
    /// The process whose turn it is.
    pub running: u32,
    pub is_founded: bool,
    /// Those not yet done, by agent and place.
    pub errands: BTreeSet<(usize, usize)>,
    pub violation: Option<String>,
    pub ledger: Ledger,
    /// Every fence that was issued for a task, and to which process. No restore takes these back.
    grants: BTreeMap<(String, u64), tasks::Grant>,
    /// The highest fence of each task and lease, likewise.
    fences: BTreeMap<String, u64>,
    /// If a restore has lost writes: the last process to start before it, and its time.
    rolled_back: Option<(u32, Millis)>,
    /// The effects in the outside world, by idempotency key.
    effects: BTreeMap<String, runs::Effect>,
    is_mild: bool,
    ages: bool,
    has_keeper: bool,
    skew: Millis,
    is_traced: bool,
    counts: BTreeMap<&'static str, u64>,
    digest: DefaultHasher,
}

thread_local! {
    static ORACLE: RefCell<Oracle> = RefCell::default();
}

pub fn reset(oracle: Oracle) {
    ORACLE.set(oracle);
}

pub fn with<T>(ask: impl FnOnce(&mut Oracle) -> T) -> T {
    ORACLE.with_borrow_mut(ask)
}

pub fn count(what: &'static str) {
    with(|oracle| oracle.count(what));
}

/// Adds a line to the trace, if there is one.
pub fn note(line: Arguments<'_>) {
    with(|oracle| oracle.note(line));
}

/// A record's key, split after its first token.
fn key_of(record: &Record) -> (&str, &str) {
    let key = record.message.subject.splitn(3, '.').nth(2).unwrap_or_default();
    key.split_once('.').unwrap_or((key, ""))
}

fn decode<R: codec::Record>(record: &Record) -> R {
    codec::decode(&record.message.payload).expect("a client writes only what it can read")
}

impl Oracle {
    pub fn new(plan: &Plan, weather: &Weather, is_traced: bool) -> Self {
        let agents = plan.agents.iter().enumerate();
        let errands = agents.flat_map(|(seat, it)| (0..it.errands.len()).map(move |n| (seat, n)));
        let Weather { is_mild, skew, .. } = *weather;
        let ages = plan.retention.is_some();
        let has_keeper = plan.agents.iter().any(|agent| agent.has_keeper);
        let errands = errands.collect();
        Self { errands, is_mild, skew, ages, has_keeper, is_traced, ..Self::default() }
    }

    pub fn require(&mut self, holds: bool, violation: impl FnOnce() -> String) {
        if !holds && self.violation.is_none() {
            self.violation = Some(format!("at {} ms: {}", self.now, violation()));
        }
    }

    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    fn note(&self, line: Arguments<'_>) {
        if self.is_traced {
            println!("{:>7} {line}", self.now);
        }
    }

    /// Whether some broker's clock may have reached `time`.
    fn may_be(&self, time: Time) -> bool {
        micros(self.now + self.skew + DRIFT) >= time.0
    }

    /// Whether records can rightly have vanished by now.
    pub fn may_lose(&self) -> bool {
        let may_have_aged = self.now + 2 * self.skew + 1000 > self.began + RETENTION_MIN;
        (self.ages && may_have_aged) || self.rolled_back.is_some()
    }

    /// A fence must be above all that the store has had. One from a process that started after a
    /// restore must be above those that the restore has lost too, as far as the slowest broker's
    /// clock had passed them.
    fn issue(&mut self, by: u32, name: &str, fence: u64, stored: u64) {
        let ever = self.fences.get(name).copied().unwrap_or(0);
        let floor = match self.rolled_back {
            None => ever,
            Some((last, _)) if by <= last => stored,
            Some((_, at)) => stored.max(ever.min(micros(at) - 1000 * (self.skew + DRIFT))),
        };
        self.require(fence > floor, || format!("P4: {name} gave fence {fence} after {floor}"));
        self.fences.insert(name.to_owned(), ever.max(fence));
    }

    pub fn request(&mut self, from: u32, message: &Message, fault: Fault) {
        self.count("requests");
        if message.header("Nats-Batch-Commit").is_some() {
            self.count("batches");
        }
        (self.now, from, &message.subject, message.payload.is_empty()).hash(&mut self.digest);
        if self.is_traced {
            let Message { subject, headers, payload, .. } = message;
            let text = std::str::from_utf8(payload).ok().filter(|text| text.len() < 200);
            self.note(format_args!("  p{from} {subject} {headers:?} {text:?} {fault:?}"));
        }
    }

    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::Stored { by, record } => {
                self.note(format_args!(
                    "p{by} stores {} at {}",
                    record.message.subject, record.revision
                ));
                match key_of(record) {
                    ("task" | "run-task", id) => self.task_written(id, record),
                    ("state" | "run-state", id) => self.state_written(*by, id, record),
                    (kind @ ("step" | "spawn" | "checkpoint"), rest) => {
                        self.written_beside(*by, kind, rest, record);
                    }
                    ("run", rest) => self.run_written(rest, record),
                    ("lease" | "semaphore" | "busy" | "keeper", _) => {
                        self.lease_written(*by, record)
                    }
                    ("value", rest) => self.value_written(rest, record),
                    _ => {}
                }
            }
            Event::Removed(record) => {
                self.note(format_args!("{} is removed", record.message.subject));
                self.removed(record);
            }
            Event::Acked(record) => {
                if let ("task", id) = key_of(record) {
                    self.acked(id, record);
                }
            }
        }
    }

    fn removed(&mut self, record: &Record) {
        match key_of(record) {
            ("task" | "run-task", id) => self.slot(id).lose_task(),
            ("state" | "run-state", id) => self.slot(id).lose_state(),
            ("step", rest) => self.step_removed(rest, record),
            ("run", rest) => _ = self.ledger.runs.remove(rest),
            ("busy", _) => _ = self.ledger.leases.remove(&record.message.subject),
            _ => {}
        }
    }

    /// `written` are the restore's own writes. If it loses others, `newest` is the last process so far.
    pub fn restored(&mut self, ledger: &Ledger, written: &[Event], newest: Option<u32>) {
        self.ledger = ledger.clone();
        self.rolled_back = newest.map(|last| (last, self.now)).or(self.rolled_back);
        let mut kept = BTreeSet::new();
        for event in written {
            let Event::Stored { record, .. } = event else { continue };
            match key_of(record) {
                ("lease" | "semaphore" | "keeper", _) => self.lease_restored(record),
                key => _ = kept.insert(key),
            }
        }
        // What was about to age out is left out.
        for (id, slot) in &mut self.ledger.tasks {
            let has =
                |kinds: [&str; 2]| kinds.iter().any(|kind| kept.contains(&(*kind, id.as_str())));
            if !has(["task", "run-task"]) {
                slot.lose_task();
            }
            if !has(["state", "run-state"]) {
                slot.lose_state();
            }
        }
        self.ledger.runs.retain(|rest, _| kept.contains(&("run", rest.as_str())));
    }

    /// Something that has yet to come to its end.
    pub fn unfinished(&self) -> Option<String> {
        let errand =
            self.errands.first().map(|errand| format!("the errand {errand:?} is not done"));
        // No worker has the delivery of a question, a join, or a task that is cancelled after it has
        // succeeded. The follow-ups that a crash leaves of those are a keeper's work.
        let is_excused = |id: &str, slot: &tasks::Slot| {
            let ended = slot.state.as_ref().filter(|state| state.state.is_final());
            let is_disowned = |it: &StateRecord| it.state == State::Succeeded && it.ties().disowned;
            !self.has_keeper && ended.is_some_and(|it| id.starts_with("_run.") || is_disowned(it))
        };
        let mut slots = self.ledger.tasks.iter().filter(|(id, slot)| !is_excused(id, slot));
        slots.find_map(|(_, slot)| slot.unfinished()).or(errand)
    }

    /// The checks that can be made only once everything has ended.
    pub fn conclude(&mut self) -> Result<Tally, String> {
        self.audit_sagas();
        self.audit_submissions();
        let tally =
            Tally { counts: std::mem::take(&mut self.counts), digest: self.digest.finish() };
        self.violation.take().map_or(Ok(tally), Err)
    }
}
