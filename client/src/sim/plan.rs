//! The work of one seed: who runs, and what they submit, await and hold.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Millis;
use super::machine::{chance, one_of, random, within};
use crate::Priority;
use crate::run::OnExpiry;

/// Content that has this much padding goes to the object store, in two chunks.
pub const LARGE: usize = 34_000;
pub const UNIT: &str = "tokens";
pub const RETENTION_MIN: Millis = 20_000;

#[derive(Clone, Debug)]
pub struct Plan {
    pub replicas: u32,
    pub partitions: u32,
    /// `None` if nothing ages out.
    pub retention: Option<Millis>,
    /// How long the faults last.
    pub storm: Millis,
    pub agents: Arc<[Agent]>,
}

#[derive(Debug)]
pub struct Agent {
    /// Zero if it has no worker.
    pub slots: usize,
    pub lease: Millis,
    pub has_keeper: bool,
    /// When its worker is stopped and started again.
    pub restarts_at: Option<Millis>,
    /// Each has a time. One that a crash cuts short is begun again.
    pub errands: Vec<(Millis, Errand)>,
}

#[derive(Clone, Debug)]
pub enum Errand {
    Submit(Order, Vec<Then>),
    /// Takes the lease, and this many times adds one to a value under it.
    Count {
        lease: &'static str,
        times: u64,
        releases: bool,
    },
    HoldPermit(Millis),
}

#[derive(Clone, Debug)]
pub struct Order {
    pub job: Job,
    pub attempts: u32,
    pub deadline: Option<Millis>,
    pub delay: Millis,
    pub attempt_timeout: Option<Millis>,
    pub priority: Priority,
    pub is_exclusive: bool,
    pub budget: Option<u64>,
    /// Whether the submitting call itself awaits the end.
    pub waits: bool,
}

/// What a submitter does next with its handle.
#[derive(Clone, Copy, Debug)]
pub enum Then {
    Pause(Millis),
    Read,
    Wait,
    Cancel,
    Retry,
}

/// A task's payload, which its handler acts out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// Differs from every other job's.
    pub tag: u32,
    pub acts: Vec<Act>,
    pub end: End,
    pub is_large: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Act {
    Work(Millis),
    Report,
    Checkpoint,
    Step {
        millis: Millis,
        is_risky: bool,
        has_undo: bool,
    },
    Charge(u64),
    Sleep(Millis),
    Ask,
    /// Waits for a task that others may be waiting for too.
    Share(Box<Job>),
    Spawn {
        children: Vec<Job>,
        join: Join,
        expiry: Option<(Millis, OnExpiry)>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Join {
    All,
    Any,
    Not,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum End {
    /// Fails this many attempts first.
    Succeed(u32),
    GiveUp,
    HandOff(Box<Job>),
}

impl Plan {
    pub fn draw() -> Self {
        let retention = chance(0.15).then(|| within(RETENTION_MIN..=26_000));
        let busy = within(2000..=10_000);
        let mut agents: Vec<_> = (0..within(2..=4)).map(|seat| Agent::draw(seat, busy)).collect();
        let mut give = |time, errand| {
            let seat = within(0..=agents.len() as u64 - 1);
            agents[seat as usize].errands.push((time, errand));
        };
        let shared = Job::draw(0, &Job::new(Vec::new(), End::Succeed(0)));
        for _ in 0..within(1..=4) {
            let (order, time) = (Order::draw(retention, &shared), within(0..=busy));
            let mut submit = |time| {
                let order = Order { waits: chance(0.3), ..order.clone() };
                give(time, Errand::Submit(order, Then::draw(retention)));
            };
            submit(time);
            if chance(0.3) {
                submit(time + within(0..=one_of(&[2, 4000])));
            }
            // The task's own record has then just aged out, and those beside it have not.
            if let Some(retention) = retention {
                submit(time + retention + within(0..=one_of(&[300, 3000])));
            }
        }
        for _ in 0..one_of(&[0, 0, 2, 4]) {
            let (lease, times) = (one_of(&["a", "a", "b"]), within(1..=4));
            give(within(0..=busy), Errand::Count { lease, times, releases: chance(0.7) });
        }
        for _ in 0..one_of(&[0, 0, 0, 0, 3]) {
            give(within(0..=busy), Errand::HoldPermit(within(0..=3000)));
        }
        Self {
            replicas: one_of(&[1, 3, 3]),
            partitions: one_of(&[1, 1, 1, 2]),
            retention,
            storm: retention.unwrap_or(0) + busy + within(1000..=8000),
            agents: agents.into(),
        }
    }
}

impl Agent {
    fn draw(seat: u64, busy: Millis) -> Self {
        Self {
            slots: if seat < 2 || chance(0.5) { within(1..=4) as usize } else { 0 },
            lease: one_of(&[1500, 3000, 6000]),
            has_keeper: chance(0.2),
            restarts_at: chance(0.15).then(|| within(0..=busy)),
            errands: Vec::new(),
        }
    }
}

impl Order {
    fn draw(retention: Option<Millis>, shared: &Job) -> Self {
        let soon = chance(0.15).then(|| within(1000..=8000));
        Self {
            job: Job::draw(one_of(&[0, 1, 1, 2]), shared),
            attempts: one_of(&[1, 3, 10, 10]),
            deadline: soon.or(retention.map(|retention| retention / 2)),
            delay: if chance(0.1) { within(1..=900) } else { 0 },
            attempt_timeout: chance(0.1).then(|| within(500..=3000)),
            priority: if chance(0.1) {
                one_of(&[Priority::High, Priority::Low])
            } else {
                Priority::Normal
            },
            is_exclusive: chance(0.1),
            budget: chance(0.4).then(|| within(5..=30)),
            waits: false,
        }
    }
}

impl Then {
    fn draw(retention: Option<Millis>) -> Vec<Self> {
        let pause = || Self::Pause(within(0..=one_of(&[20, 3000])));
        match (within(0..=7), retention) {
            (0, _) => Vec::new(),
            (1, _) => vec![pause(), Self::Cancel, Self::Read, Self::Retry, Self::Wait],
            (2, _) => vec![Self::Wait, Self::Retry, Self::Wait],
            (3, _) => vec![pause(), Self::Cancel, Self::Wait],
            (4, Some(retention)) => vec![Self::Pause(retention + within(0..=5000)), Self::Wait],
            _ => vec![pause(), Self::Read, Self::Wait, Self::Read],
        }
    }
}

impl Job {
    fn new(acts: Vec<Act>, end: End) -> Self {
        Self { tag: random(), acts, end, is_large: false }
    }

    fn draw(depth: u32, shared: &Job) -> Self {
        let millis = || within(0..=one_of(&[5, 5, 700, 3000]));
        let below = || Self::draw(depth - 1, shared);
        let act = |_| match within(if depth > 0 { 0..=15 } else { 0..=9 }) {
            0 | 1 => Act::Work(millis()),
            2 => one_of(&[Act::Report, Act::Checkpoint]),
            3..=6 => Act::Step { millis: millis(), is_risky: chance(0.2), has_undo: chance(0.6) },
            7 | 8 => Act::Charge(within(1..=10)),
            9 => {
                if chance(0.7) {
                    Act::Sleep(millis())
                } else {
                    Act::Ask
                }
            }
            10 => Act::Share(Box::new(shared.clone())),
            _ => {
                let actions =
                    [OnExpiry::Fail, OnExpiry::Skip, OnExpiry::Again(1), OnExpiry::Escalate];
                Act::Spawn {
                    children: (0..within(1..=3)).map(|_| below()).collect(),
                    join: one_of(&[Join::All, Join::All, Join::All, Join::Any, Join::Not]),
                    expiry: chance(0.2).then(|| (within(1000..=4000), one_of(&actions))),
                }
            }
        };
        let mut acts: Vec<_> = (0..within(0..=3)).map(act).collect();
        let end = match within(0..=9) {
            0 | 1 => End::GiveUp,
            2 if depth > 0 => End::HandOff(Box::new(below())),
            3 => End::Succeed(within(1..=2) as u32),
            _ => End::Succeed(0),
        };
        if depth > 0 && matches!(end, End::GiveUp) && chance(0.5) {
            // This child ends in time only if its parent's end reaches it.
            let children = vec![Self::new(vec![Act::Sleep(3_600_000)], End::Succeed(0))];
            acts.push(Act::Spawn { children, join: Join::Not, expiry: None });
        }
        Self { is_large: chance(0.02), ..Self::new(acts, end) }
    }
}
