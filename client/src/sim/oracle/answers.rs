//! Checks what submitters, waiters and handlers are told against what the store has held.

use std::time::SystemTime;

use super::Oracle;
use super::tasks::Life;
use crate::sim::handler::{Done, Parcel};
use crate::{Error, State, Task};

impl Oracle {
    pub fn accepted(&mut self, id: &str, tag: u32, is_duplicate: bool, state: State) {
        self.note(format_args!("p{} has submitted {id}: {state}, {is_duplicate}", self.running));
        self.count(if is_duplicate { "duplicates joined" } else { "submissions" });
        if self.rolled_back.is_some() {
            return;
        }
        let slot = self.slot(id);
        let has_had =
            |life: &Life| life.outcomes.values().any(|(outcome, _)| outcome.state == state);
        let is_stored = !state.is_final() || slot.every_life().any(has_had);
        let lives = &mut slot.lives;
        let newest = lives.values_mut().max_by_key(|life| life.task.as_ref().map(|it| it.revision));
        let content = newest.and_then(|life| {
            life.fresh += u32::from(!is_duplicate);
            life.task.as_ref().map(|task| task.submission.payload.clone())
        });
        self.require(content.is_some(), || format!("P1: {id} was accepted, and never stored"));
        self.require(is_stored, || format!("P3: {id} was seen as {state}, and never was"));
        let parcel = content.and_then(|body| serde_json::from_slice::<Parcel>(&body.data).ok());
        self.require(parcel.is_none_or(|it| it.job.tag == tag), || {
            format!("P2: {id} is another job")
        });
    }

    /// Each incarnation is new to one submitter at most, and with no lasting fault to exactly one.
    pub(super) fn audit_submissions(&mut self) {
        for (id, slot) in self.ledger.tasks.clone() {
            let (fresh, made) =
                (slot.lives.values().map(|it| it.fresh).sum::<u32>(), slot.lives.len());
            self.require(fresh as usize <= made, || format!("P2: {id} was new {fresh} times"));
        }
    }

    pub fn saw(&mut self, task: &Task) {
        let (id, generation, state) = (task.id.as_str(), task.generation, task.state);
        self.note(format_args!(
            "p{} sees {id} as {state} in generation {generation}",
            self.running
        ));
        if !state.is_final() || self.rolled_back.is_some() {
            return;
        }
        self.count("outcomes read");
        let is_it = |life: &&Life| {
            life.task
                .as_ref()
                .is_some_and(|it| SystemTime::from(it.submission.at) == task.submitted_at)
        };
        // The first outcome counts. A later one was written in the place of one that had aged out.
        let lives = self.slot(id).every_life().filter(is_it);
        let stored = lives.filter_map(|life| life.outcomes.get(&generation)).next().cloned();
        let result = task.result.as_ref().map(|result| result.decode::<Done>().expect("a result"));
        let agrees = stored.as_ref().is_some_and(|(outcome, fence)| {
            let has_result = task.handed_to.is_some() || result.is_none_or(|it| it.fence == *fence);
            outcome.state == state && outcome.error == task.error && has_result
        });
        self.require(agrees, || format!("P3: {id} was seen as {state}, but has {stored:?}"));
    }

    /// An accepted task, or its content, was not found.
    pub fn missed(&mut self, id: &str, cause: &Error) {
        self.require(self.may_lose(), || format!("P1: {id} is lost: {cause}"));
    }

    pub fn started(&mut self, id: &str, fence: u64) {
        let process = self.running;
        self.note(format_args!("p{process} starts {id} under {fence}"));
        let grant =
            self.grants.get_mut(&(id.to_owned(), fence)).filter(|grant| grant.to == process);
        let is_first = grant.is_some_and(|grant| !std::mem::replace(&mut grant.has_started, true));
        self.require(is_first, || format!("P4: p{process} started {id} under a fence not its own"));
    }
}
