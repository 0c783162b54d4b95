//! One task, its workers, and those who cancel, expire, retry or report for it.
//!
//! Any generation can be delivered at any time, acked or not. A retry is one atomic step.

use std::sync::atomic::{AtomicUsize, Ordering};

use stateright::{Model, Property};

use super::properties::{self, Ledger, Mark};
use super::rules::{Ask, Decision, Rules, Say, Task, Value, time};
use crate::protocol::check::key::{Event, Key, News, Read, View};
use crate::protocol::check::search::{Marks, Searched};

#[derive(Clone, Copy, Debug)]
pub struct Size {
    /// How many run at once. One that dies is replaced.
    pub workers: usize,
    pub attempts: u32,
    /// In ticks. A lease lasts one.
    pub deadline: u8,
    /// By how many ticks a clock may be behind, each time that it is read.
    pub lag: u8,
    pub hand_backs: u8,
    /// Whether it can be cancelled, and retried once.
    pub operator: bool,
    /// Whether other processes report for an attempt, by its fence.
    pub reports: bool,
}

/// A protection that the agents leave out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// A write names no revision.
    NoGuard,
    /// A holder acts under whichever fence it reads.
    BorrowedFence,
    /// A holder acks the delivery as it sends the outcome.
    EarlyAck,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    Claim,
    Attempt { fence: u64, hands_back: bool },
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Attempt {
    pub task: Task,
    pub fence: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    pub tick: u8,
    pub task: Task,
    pub state: Key<Value, Purpose, Attempt>,
    /// Whether the broker may never deliver this generation again.
    pub acked: bool,
    pub ledger: Ledger,
    pub marks: Marks,
}

/// `clock` is the tick that the agent takes it to be.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Tick,
    Network(Event),
    /// With no read, the worker takes the task to be untouched, as on a first delivery.
    Deliver {
        worker: usize,
        generation: u32,
        read: Option<Read>,
        clock: u8,
    },
    Hold {
        worker: usize,
        say: Say,
        clock: u8,
    },
    Outsider {
        generation: u32,
        ask: Ask,
        read: Read,
        clock: u8,
    },
    Retry {
        read: Read,
        clock: u8,
    },
}

pub struct Tasks {
    pub size: Size,
    pub rules: Rules,
    flaw: Option<Flaw>,
    first: Task,
    expanded: AtomicUsize,
}

impl Tasks {
    pub fn new(size: Size, flaw: Option<Flaw>) -> Self {
        let rules = Rules::default();
        let first = rules.submit(size.attempts, size.deadline);
        Self { size, rules, flaw, first, expanded: AtomicUsize::new(0) }
    }

    fn task(&self, world: &World, generation: u32) -> Task {
        if generation == 1 { self.first } else { world.task }
    }

    fn says(&self, world: &World) -> &'static [Say] {
        match world.ledger.hand_backs < self.size.hand_backs {
            true => &[Say::Renew, Say::Succeed, Say::Fail, Say::HandBack],
            false => &[Say::Renew, Say::Succeed, Say::Fail],
        }
    }

    fn offer(&self, world: &World, clock: u8, actions: &mut Vec<Action>) {
        let (workers, latest) =
            (&world.state.agents[..self.size.workers], world.task.record.generation);
        // Idle workers are all alike.
        let idle = workers.iter().position(|it| it.memory.is_none() && it.write.is_none());
        if let Some(worker) = idle {
            for generation in 1..=latest {
                for read in [Some(Read::Fresh), Some(Read::Stale), None] {
                    actions.push(Action::Deliver { worker, generation, read, clock });
                }
            }
        }
        let mut asks = vec![(latest, Ask::Expire)];
        if self.size.operator {
            asks.push((latest, Ask::Cancel));
        }
        for (worker, agent) in workers.iter().enumerate() {
            let Some((Attempt { task, fence }, _)) = agent.memory else { continue };
            for &say in self.says(world) {
                if agent.write.is_none() {
                    actions.push(Action::Hold { worker, say, clock });
                }
                if self.size.reports {
                    asks.push((task.record.generation, Ask::Report(fence, say)));
                }
            }
        }
        for read in [Read::Fresh, Read::Stale] {
            for &(generation, ask) in &asks {
                actions.push(Action::Outsider { generation, ask, read, clock });
            }
            if self.size.operator && latest == 1 {
                actions.push(Action::Retry { read, clock });
            }
        }
    }

    fn deliver(&self, world: &mut World, worker: usize, task: Task, view: View<Value>, clock: u8) {
        match self.rules.decide(task, view.value, clock, Ask::Deliver) {
            Decision::Claim(next) => {
                world.state.send(Some(worker), view, Some(next), Purpose::Claim)
            }
            // Deciding again afterwards is just another delivery.
            Decision::Stop(next) => world.state.send(None, view, Some(next), Purpose::Other),
            Decision::Ack => world.acked |= task == world.task,
            _ => {}
        }
    }

    fn hold(&self, world: &mut World, worker: usize, say: Say, clock: u8) {
        let (Attempt { task, fence }, view) = world.state.agents[worker].memory.unwrap();
        let named = match self.flaw {
            Some(Flaw::BorrowedFence) => view.value.unwrap().fence,
            _ => fence,
        };
        match self.rules.decide(task, view.value, clock, Ask::Hold(named, say)) {
            Decision::Write(next) => {
                let purpose = Purpose::Attempt { fence, hands_back: say == Say::HandBack };
                world.state.send(Some(worker), view, Some(next), purpose);
                world.acked |= self.flaw == Some(Flaw::EarlyAck) && next.state.is_final();
            }
            _ => {
                world.state.agents[worker].memory = None;
                world.marks.set(Mark::OldOwnerRefused, fence < world.ledger.top_fence);
            }
        }
    }

    fn intervene(&self, world: &mut World, task: Task, ask: Ask, read: Read, clock: u8) {
        let view = world.state.read(read);
        let (next, purpose) = match (self.rules.decide(task, view.value, clock, ask), ask) {
            (Decision::Write(next), Ask::Report(fence, say)) => {
                (next, Purpose::Attempt { fence, hands_back: say == Say::HandBack })
            }
            (Decision::Stop(next), Ask::Report(fence, _)) => {
                (next, Purpose::Attempt { fence, hands_back: false })
            }
            (Decision::Write(next), _) => (next, Purpose::Other),
            (Decision::Repeat, Ask::Report(fence, Say::Succeed)) => {
                world.marks.set(Mark::Repeated, true);
                return world.marks.set(Mark::TwoOutcomes, world.ledger.winner != Some(fence));
            }
            _ => return,
        };
        world.state.send(None, view, Some(next), purpose);
    }

    fn happen(&self, world: &mut World, event: Event) {
        match world.state.apply(event) {
            News::Landed { write, over } => {
                let (next, now) = (write.value.unwrap(), time(world.tick));
                world.ledger.landed(over.as_deref(), &next, write.purpose, now, &mut world.marks);
                let is_stray_claim = event == Event::Land(None) && write.purpose == Purpose::Claim;
                world.marks.set(Mark::ClaimedForNobody, is_stray_claim);
            }
            News::Won { agent, view } => {
                let record = view.value.unwrap();
                let task = self.task(world, record.generation);
                let attempt = Attempt { task, fence: record.fence };
                world.state.agents[agent].memory =
                    record.lease.is_some().then_some((attempt, view));
                world.acked |= record.state.is_final() && task == world.task;
            }
            News::Nothing => {}
        }
    }
}

impl Model for Tasks {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let state = Key::new(None, self.flaw != Some(Flaw::NoGuard));
        let (ledger, marks) = Default::default();
        vec![World { tick: 0, task: self.first, state, acked: false, ledger, marks }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        self.expanded.fetch_add(1, Ordering::Relaxed);
        if world.tick < self.size.deadline + self.size.lag {
            actions.push(Action::Tick);
        }
        world.state.events(|event| actions.push(Action::Network(event)));
        for clock in world.tick.saturating_sub(self.size.lag)..=world.tick {
            self.offer(world, clock, actions);
        }
    }

    fn next_state(&self, before: &World, action: Action) -> Option<World> {
        let before = World { marks: Marks::default(), ..*before };
        let mut world = before;
        match action {
            Action::Tick => world.tick += 1,
            Action::Network(event) => self.happen(&mut world, event),
            Action::Deliver { worker, generation, read, clock } => {
                let untouched = View { value: None, is_latest: world.state.latest.is_none() };
                let view = read.map_or(untouched, |read| world.state.read(read));
                self.deliver(&mut world, worker, self.task(&before, generation), view, clock);
            }
            Action::Hold { worker, say, clock } => self.hold(&mut world, worker, say, clock),
            Action::Outsider { generation, ask, read, clock } => {
                self.intervene(&mut world, self.task(&before, generation), ask, read, clock);
            }
            Action::Retry { read, clock } => {
                world.task = self.rules.retry(world.task, world.state.read(read).value, clock)?;
                world.acked = false;
                world.ledger.retried(&mut world.marks);
            }
        }
        (world != before).then(|| {
            // Worlds that differ only in which worker is which count as one.
            world.state.agents[..self.size.workers].sort_unstable();
            world
        })
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(self.size)
    }
}

impl Searched for Tasks {
    fn expanded(&self) -> &AtomicUsize {
        &self.expanded
    }
}
