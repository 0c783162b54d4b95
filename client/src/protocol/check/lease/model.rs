//! One lease or semaphore, the agents that want it, and a value that it guards.

use std::sync::atomic::{AtomicUsize, Ordering};

use stateright::{Model, Property};

use super::properties::{self, Mark};
use super::rules::{Ask, Call, Rules, Value};
use crate::protocol::check::key::{Event, Key, News, Read, View};
use crate::protocol::check::search::{Marks, Searched};
use crate::protocol::lease::{Grant, LeaseRecord};
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

/// How far the second agent's clock is ahead, in milliseconds: the whole margin of a lease that
/// was handed over.
const SKEW: u64 = 300;

#[derive(Clone, Copy, Debug)]
pub struct Size {
    pub agents: usize,
    pub permits: u32,
    /// How often they try to acquire it, in all.
    pub calls: u64,
    /// The instants that time passes through, in milliseconds. A lease lasts 4,000.
    pub instants: &'static [u64],
    /// Whether an outsider may release one grant by its fence.
    pub breaks: bool,
}

/// A protection that the agents leave out.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flaw {
    /// A write of the lease names no revision.
    NoGuard,
    /// A write of the value doesn't name the lease's revision.
    UnfencedValue,
    /// A holder counts on its lease up to the very end.
    NoMargin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Waiter(Call),
    Holder { fence: u64, good_until: u64 },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct World {
    /// In milliseconds.
    now: u64,
    calls: u64,
    pub lease: Key<Value, Ask, Role>,
    /// The fence of a write of the value that can still land.
    put: Option<u64>,
    /// The fence that an outsider set out to break. Its holder can't know that at once.
    pub broken: Option<u64>,
    /// The highest fence in any write that landed.
    pub top_fence: u64,
    pub marks: Marks,
}

impl World {
    pub fn clock(&self, agent: usize) -> Time {
        let skew = if agent == 1 { SKEW } else { 0 };
        Time((1_000_000 + self.now + skew) * 1000)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Reach(u64),
    Network(Event),
    Begin(usize, Read),
    /// A waiter asks, or asks again, from its view.
    Request(usize),
    Renew(usize),
    /// A holder releases, or a waiter withdraws.
    Quit(usize),
    Put(usize),
    LandPut,
    Break(u64),
}

pub struct Leases {
    pub size: Size,
    pub rules: Rules,
    flaw: Option<Flaw>,
    expanded: AtomicUsize,
}

impl Leases {
    pub fn new(size: Size, flaw: Option<Flaw>) -> Self {
        Self { size, rules: Rules::new(size.permits), flaw, expanded: AtomicUsize::new(0) }
    }

    fn holder(&self, grant: &Grant) -> Role {
        let end = match self.flaw {
            Some(Flaw::NoMargin) => grant.expires_at,
            _ => grant.good_until(),
        };
        Role::Holder { fence: grant.fence, good_until: end.0 }
    }

    /// What an agent makes of the record that a change has left it with.
    fn conclude(&self, world: &mut World, agent: usize, view: View<Value>) {
        let ((role, _), now) = (world.lease.agents[agent].memory.unwrap(), world.clock(agent));
        let role = match role {
            Role::Waiter(call) => {
                let grant = view.value.granted(Nonce(call.token));
                let grant = grant.filter(|grant| now < grant.good_until());
                Some(grant.map_or(role, |grant| self.holder(grant)))
            }
            Role::Holder { fence, good_until } => {
                let grant = view.value.held(fence, now).filter(|_| now.0 < good_until);
                grant.map(|grant| self.holder(grant))
            }
        };
        world.lease.agents[agent].memory = role.map(|role| (role, view));
    }

    fn update(&self, world: &mut World, agent: usize) {
        let (role, view) = world.lease.agents[agent].memory.unwrap();
        let ask = match role {
            Role::Waiter(call) => Ask::Request(call),
            Role::Holder { fence, .. } => Ask::Renew(fence),
        };
        match self.rules.change(view.value, world.clock(agent), ask) {
            Some(next) => world.lease.send(Some(agent), view, next, ask),
            None => self.conclude(world, agent, view),
        }
    }

    fn send_and_forget(&self, world: &mut World, view: View<Value>, now: Time, ask: Ask) {
        if let Some(next) = self.rules.change(view.value, now, ask) {
            world.lease.send(None, view, next, ask);
        }
    }

    fn happen(&self, world: &mut World, event: Event) {
        match world.lease.apply(event) {
            News::Landed { write, over } => {
                properties::landed(world, &over, write.purpose);
                if self.flaw != Some(Flaw::UnfencedValue) {
                    world.marks.set(Mark::PutRefused, world.put.take().is_some());
                }
            }
            News::Won { agent, view } => self.conclude(world, agent, view),
            News::Nothing => {}
        }
    }
}

impl Model for Leases {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let absent = self.rules.keep(&LeaseRecord::default());
        let lease = Key::new(absent, self.flaw != Some(Flaw::NoGuard));
        let (put, broken, marks) = Default::default();
        vec![World { now: 0, calls: 0, lease, put, broken, top_fence: 0, marks }]
    }

    fn actions(&self, world: &World, actions: &mut Vec<Action>) {
        self.expanded.fetch_add(1, Ordering::Relaxed);
        let later = self.size.instants.iter().find(|instant| **instant > world.now);
        actions.extend(later.copied().map(Action::Reach));
        world.lease.events(|event| actions.push(Action::Network(event)));
        actions.extend(world.put.map(|_| Action::LandPut));
        if self.size.breaks && world.broken.is_none() {
            actions.extend(world.lease.latest.holders.iter().map(|it| Action::Break(it.fence)));
        }
        for (index, agent) in world.lease.agents[..self.size.agents].iter().enumerate() {
            match agent.memory {
                _ if agent.write.is_some() => {}
                None if world.calls == self.size.calls => {}
                None => {
                    actions.extend([Read::Fresh, Read::Stale].map(|it| Action::Begin(index, it)))
                }
                Some((Role::Waiter(_), _)) => {
                    actions.extend([Action::Request(index), Action::Quit(index)]);
                }
                Some((Role::Holder { .. }, _)) => {
                    actions.extend([Action::Renew(index), Action::Quit(index)]);
                    actions.extend((self.size.permits == 1).then_some(Action::Put(index)));
                }
            }
        }
    }

    fn next_state(&self, before: &World, action: Action) -> Option<World> {
        let before = World { marks: Marks::default(), ..*before };
        let mut world = before;
        match action {
            Action::Reach(instant) => world.now = instant,
            Action::Network(event) => self.happen(&mut world, event),
            Action::Begin(agent, read) => {
                world.calls += 1;
                let call = Call { token: world.calls, began_at: world.clock(agent).0 };
                world.lease.agents[agent].memory =
                    Some((Role::Waiter(call), world.lease.read(read)));
                self.update(&mut world, agent);
            }
            Action::Request(agent) | Action::Renew(agent) => self.update(&mut world, agent),
            Action::Quit(agent) => {
                let (role, view) = world.lease.agents[agent].memory.take()?;
                let ask = match role {
                    Role::Waiter(call) => Ask::Leave(call),
                    Role::Holder { fence, .. } => Ask::Release(fence),
                };
                self.send_and_forget(&mut world, view, before.clock(agent), ask);
            }
            Action::Put(agent) => {
                let (Role::Holder { fence, .. }, view) = world.lease.agents[agent].memory? else {
                    return None;
                };
                view.value.held(fence, world.clock(agent))?;
                if view.is_latest || self.flaw == Some(Flaw::UnfencedValue) {
                    world.put = Some(fence);
                }
            }
            Action::LandPut => {
                let fence = world.put.take()?;
                properties::put_landed(&mut world, fence);
            }
            Action::Break(fence) => {
                world.broken = Some(fence);
                let view = world.lease.read(Read::Fresh);
                self.send_and_forget(&mut world, view, before.clock(0), Ask::Release(fence));
            }
        }
        (world != before).then_some(world)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        properties::all(self.size)
    }
}

impl Searched for Leases {
    fn expanded(&self) -> &AtomicUsize {
        &self.expanded
    }
}
