//! The keeper's index: when each task next needs a look, from the records' headers alone.

use std::collections::{BTreeSet, HashMap};

use crate::protocol::id::TaskId;
use crate::protocol::task::header::{self, Header, Kind};
use crate::protocol::task::state::State;
use crate::protocol::time::Time;

type Stamp = Option<header::Stamp>;

pub struct Index {
    capacity: usize,
    tasks: HashMap<TaskId, (Stamp, Time)>,
    order: BTreeSet<(Time, TaskId)>,
    /// The earliest time of those that there was no room for. Then it must be built again.
    pub outdated_at: Option<Time>,
}

impl Index {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, tasks: HashMap::new(), order: BTreeSet::new(), outdated_at: None }
    }

    /// A record with no header is looked at at once, unless a final state follows.
    pub fn note(&mut self, id: &TaskId, kind: Kind, &Header { state, stamp, due, .. }: &Header) {
        let is_current = |(known, _): &(Stamp, Time)| known.is_none() || *known == stamp;
        if kind == Kind::Task {
            self.put(id.clone(), stamp, due.unwrap_or_default());
        } else if let Some(due) = due {
            self.put(id.clone(), None, due);
        } else if state.is_some_and(State::is_final) && self.tasks.get(id).is_some_and(is_current) {
            self.remove(id);
        }
    }

    /// Has the task looked at by `due`.
    pub fn put(&mut self, id: TaskId, stamp: Stamp, due: Time) {
        let (known, earlier) = self.remove(&id).unwrap_or((None, due));
        self.order.insert((due.min(earlier), id.clone()));
        self.tasks.insert(id, (stamp.or(known), due.min(earlier)));
        if self.tasks.len() > self.capacity
            && let Some((due, id)) = self.order.pop_last()
        {
            self.tasks.remove(&id);
            self.outdated_at = Some(self.outdated_at.map_or(due, |time| time.min(due)));
        }
    }

    fn remove(&mut self, id: &TaskId) -> Option<(Stamp, Time)> {
        let (stamp, due) = self.tasks.remove(id)?;
        self.order.remove(&(due, id.clone()));
        Some((stamp, due))
    }

    pub fn next_due(&self) -> Option<Time> {
        self.order.first().map(|(due, _)| *due)
    }

    /// Takes out a task whose time has come.
    pub fn pop(&mut self, now: Time) -> Option<(TaskId, Stamp)> {
        let (_, id) = self.order.first().filter(|(due, _)| *due <= now)?.clone();
        self.remove(&id).map(|(stamp, _)| (id, stamp))
    }
}
