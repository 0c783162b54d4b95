//! Hand-made histories, for the checkers' own tests. Times are in milliseconds.

use std::ops::Range;

use fencepost_client::State;

use super::Violation;
use crate::agent::{Answer, Job, Kind};
use crate::history::{Call, History, Life, Note, Op, Outcome, Reply, Time, View};
use crate::store::{Store, Stored};

pub const MS: Time = 1_000_000;

/// The calls of one agent that never dies. A task's id is its job's name, unless a test says not.
pub struct Sketch {
    pub history: History,
    pub store: Store,
}

impl Sketch {
    pub fn new() -> Self {
        let life = Life { agent: "agent".to_owned(), last_entry: Time::MAX, ..Life::default() };
        Self { history: History { lives: vec![life], ..History::default() }, store: Store::new() }
    }

    pub fn op(mut self, span: Range<Time>, call: Call, outcome: Outcome) -> Self {
        let (invoked, ended) = (span.start * MS, span.end * MS);
        self.history.ops.push(Op { life: 0, invoked, ended, call, outcome });
        self
    }

    pub fn ok(self, span: Range<Time>, call: Call, reply: Reply) -> Self {
        self.op(span, call, Outcome::Ok(reply))
    }

    pub fn error(self, span: Range<Time>, call: Call, name: &str) -> Self {
        self.op(span, call, Outcome::of_error(name))
    }

    pub fn accepted(self, span: Range<Time>, job: Job, id: &str, duplicate: bool) -> Self {
        self.ok(span, Call::Submit(job), Reply::Accepted { id: id.to_owned(), duplicate })
    }

    pub fn note(mut self, at: Time, note: Note) -> Self {
        self.history.notes.push((at * MS, note));
        self
    }

    pub fn began(self, at: Time, id: &str, fence: u64, number: u32) -> Self {
        self.note(at, Note::Began { id: id.to_owned(), fence, number })
    }

    pub fn stored(mut self, job: Job, view: View) -> Self {
        self.store.insert(job.name.clone(), Stored { job, view, failures: Vec::new() });
        self
    }

    pub fn check(&self, checker: fn(&History, &Store) -> Vec<Violation>) -> Vec<Violation> {
        checker(&self.history, &self.store)
    }
}

pub fn job(name: &str, kind: Kind) -> Job {
    Job { name: name.to_owned(), kind }
}

pub fn plain(name: &str) -> Job {
    job(name, Kind::Plain)
}

pub fn succeeded(name: &str, fence: u64) -> View {
    let result = Some(Answer { name: name.to_owned(), fence });
    View { state: State::Succeeded, fence: Some(fence), result }
}

pub fn without_result(state: State) -> View {
    View { state, fence: None, result: None }
}

#[track_caller]
pub fn passes(found: Vec<Violation>) {
    assert_eq!(found, [""; 0]);
}

#[track_caller]
pub fn finds(found: Vec<Violation>, words: &str) {
    assert!(matches!(&found[..], [one] if one.contains(words)), "{found:?}");
}
