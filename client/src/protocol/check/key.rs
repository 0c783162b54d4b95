//! One key that agents change by compare-and-swap, over a network that loses and delays.
//!
//! A revision is never reused, so all that matters about one is whether it is still the latest.
//! Keeping only that makes the search finite, however often a lease is renewed.
//!
//! | Fault | Here |
//! |---|---|
//! | A write is lost | It is given up, and never lands |
//! | It lands late | It lands after any other steps, even once it is given up or its writer is dead |
//! | Its acknowledgement is lost | It lands, and is then given up |
//! | It is sent again | Nothing: only one copy can land |
//! | A read is stale | It gives the value before the latest; an agent's own view may be of any age |

pub const AGENTS_MAX: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct View<V> {
    pub value: V,
    pub is_latest: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Read {
    Fresh,
    Stale,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Write<V, P> {
    pub value: V,
    /// What its writer meant by it.
    pub purpose: P,
    fate: Fate,
}

/// A refused write has none, since it is as if it had never been sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Fate {
    OnItsWay,
    Stored,
    Overwritten,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Agent<V, P, M> {
    /// What it is doing, and the view that it writes from. A crash loses both.
    pub memory: Option<(M, View<V>)>,
    /// The write whose answer it awaits.
    pub write: Option<Write<V, P>>,
}

/// What the network or a machine can do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    /// This agent's write lands, or else the one that nobody awaits.
    Land(Option<usize>),
    /// The acknowledgement arrives, or the agent reads its own nonce.
    Hear(usize),
    GiveUp(usize),
    /// The agent's view catches up, after a refusal or by a notice.
    CatchUp(usize),
    Crash(usize),
}

/// What a model must take note of after an [`Event`].
pub enum News<V, P> {
    Landed { write: Write<V, P>, over: V },
    Won { agent: usize, view: View<V> },
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key<V, P, M> {
    pub latest: V,
    previous: V,
    pub agents: [Agent<V, P, M>; AGENTS_MAX],
    /// The last write that nobody awaits. Any before it are lost.
    stray: Option<Write<V, P>>,
    /// Whether writes name the revision that they expect.
    guarded: bool,
}

impl<V: Copy, P: Copy, M: Copy> Key<V, P, M> {
    pub fn new(value: V, guarded: bool) -> Self {
        let agents = [Agent { memory: None, write: None }; AGENTS_MAX];
        Self { latest: value, previous: value, agents, stray: None, guarded }
    }

    pub fn read(&self, read: Read) -> View<V> {
        match read {
            Read::Fresh => View { value: self.latest, is_latest: true },
            Read::Stale => View { value: self.previous, is_latest: false },
        }
    }

    /// Sends `value` to be swapped for `view`. With no agent, nobody awaits the answer.
    pub fn send(&mut self, agent: Option<usize>, view: View<V>, value: V, purpose: P) {
        if view.is_latest || !self.guarded {
            *self.slot(agent) = Some(Write { value, purpose, fate: Fate::OnItsWay });
        }
    }

    pub fn events(&self, mut offer: impl FnMut(Event)) {
        if self.stray.is_some() {
            offer(Event::Land(None));
        }
        for (index, agent) in self.agents.iter().enumerate() {
            if let Some(write) = &agent.write {
                offer(match write.fate {
                    Fate::OnItsWay => Event::Land(Some(index)),
                    Fate::Stored | Fate::Overwritten => Event::Hear(index),
                });
                offer(Event::GiveUp(index));
            } else if let Some((_, view)) = &agent.memory {
                offer(Event::Crash(index));
                if !view.is_latest {
                    offer(Event::CatchUp(index));
                }
            }
        }
    }

    pub fn apply(&mut self, event: Event) -> News<V, P> {
        match event {
            Event::Land(agent) => return self.land(agent),
            Event::Hear(agent) => {
                let Write { value, fate, .. } = self.agents[agent].write.take().unwrap();
                let view = View { value, is_latest: fate == Fate::Stored };
                return News::Won { agent, view };
            }
            Event::GiveUp(agent) => {
                let write = self.agents[agent].write.take();
                self.stray = write.filter(|write| write.fate == Fate::OnItsWay).or(self.stray);
            }
            Event::CatchUp(agent) => {
                let view = self.read(Read::Fresh);
                self.agents[agent].memory.as_mut().unwrap().1 = view;
            }
            Event::Crash(agent) => self.agents[agent].memory = None,
        }
        News::Nothing
    }

    fn slot(&mut self, agent: Option<usize>) -> &mut Option<Write<V, P>> {
        match agent {
            Some(agent) => &mut self.agents[agent].write,
            None => &mut self.stray,
        }
    }

    fn land(&mut self, writer: Option<usize>) -> News<V, P> {
        let write = self.slot(writer).take().unwrap();
        (self.previous, self.latest) = (self.latest, write.value);
        if self.guarded {
            self.stray = None;
        }
        for agent in &mut self.agents {
            if let Some((_, view)) = &mut agent.memory {
                view.is_latest = false;
            }
            match &mut agent.write {
                Some(other) if other.fate != Fate::OnItsWay => other.fate = Fate::Overwritten,
                other if self.guarded => *other = None,
                _ => {}
            }
        }
        if writer.is_some() {
            *self.slot(writer) = Some(Write { fate: Fate::Stored, ..write });
        }
        News::Landed { write, over: self.previous }
    }
}
