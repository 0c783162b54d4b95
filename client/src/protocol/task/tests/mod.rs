mod format;
mod properties;
mod stories;

use std::time::Duration;

use super::lifecycle::{self, Claimant, Step, StopReason, Verdict};
use super::policy::Wishes;
use super::record::{Nonce, StoredTask, Submission};
use super::state::{Current, StateRecord};
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::Config;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::payload::{Body, IntoPayload};
use crate::protocol::time::Time;

const START: Time = Time(1_800_000_000_000_000);
const LEASE: Duration = Duration::from_secs(15);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn body(value: u64) -> Body {
    Body::inline(&value.into_payload().unwrap())
}

fn new_task(wishes: &Wishes, incarnation: u64, at: Time) -> StoredTask {
    let submission = Submission {
        id: TaskId::derive("math.double", &21.into_payload().unwrap(), &Key::new()).unwrap(),
        incarnation: Nonce(incarnation),
        at,
        payload: body(21),
        digest: None,
        event: None,
        link: None,
        brief: None,
        publisher: None,
        tick: None,
        salt: None,
        trace: None,
        policy: wishes.settle(&Config::default()).unwrap(),
    };
    StoredTask::new(submission, wishes.delay, None)
}

fn claimant() -> Claimant<'static> {
    Claimant {
        holder: "a",
        lease: LEASE,
        ack: "ack",
        permits: &[],
        reachable_since: Time(0),
        holds_it: false,
    }
}

/// One task's two keys, with every state passing through its stored form.
struct World {
    task: StoredTask,
    state: Entry,
    last_revision: u64,
    now: Time,
}

impl World {
    fn new(wishes: &Wishes) -> Self {
        let task = StoredTask { revision: 1, ..new_task(wishes, 7, START) };
        Self { task, state: Entry::default(), last_revision: 1, now: START }
    }

    fn current(&self) -> Current {
        Current::of(&self.task, &self.state).unwrap().unwrap()
    }

    fn put_task(&mut self, task: StoredTask) {
        self.last_revision += 1;
        self.task = StoredTask { revision: self.last_revision, ..task };
    }

    fn put_bytes(&mut self, value: impl Into<bytes::Bytes>) {
        self.last_revision += 1;
        self.state = Entry { revision: self.last_revision, value: Some(value.into()) };
    }

    fn put(&mut self, next: &StateRecord) {
        self.put_bytes(codec::encode(next));
    }

    fn pass(&mut self, span: Duration) {
        self.now = self.now + span;
    }

    fn step(&self, claimant: &Claimant<'_>) -> Step {
        lifecycle::on_delivery(&self.task, &self.current(), claimant, self.now)
    }

    /// Delivers the task, and returns the fence if it was claimed.
    fn deliver(&mut self) -> Option<u64> {
        let (Step::Claim(next) | Step::Settle(next)) = self.step(&claimant()) else { return None };
        self.put(&next);
        next.lease.map(|_| next.fence)
    }

    fn finish(&mut self, fence: u64, verdict: &Verdict) -> Result<(), StopReason> {
        let next = lifecycle::finish(&self.task, &self.current(), fence, verdict, self.now, 0)?;
        self.put(&next);
        Ok(())
    }

    fn retry(&mut self) -> crate::Result<()> {
        let next = self.task.retry(&self.current(), &Config::default(), self.now, Nonce(9))?;
        self.put_task(next);
        Ok(())
    }
}
