//! The keeper's index: when each task next needs a look, from the records' headers alone.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use crate::protocol::id::TaskId;
use crate::protocol::subject::is_internal;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;

/// How long a writer gets to do its own follow-ups.
const HEAD_START: Duration = Duration::from_secs(1);

/// `<incarnation> <generation> <due>`
pub fn task_header(task: &StoredTask) -> String {
    let flat = task.submission.policy.run.as_ref().and_then(|terms| terms.flat_after_ms);
    let soon = if is_internal(task.id().as_str()) {
        Some(HEAD_START)
    } else {
        flat.map(|flat| flat.get())
    };
    let record = &task.record;
    let due = soon.map_or(record.deadline, |soon| record.deadline.min(record.queued_at + soon));
    format!("{} {} {}", task.submission.incarnation, record.generation, due.0)
}

/// `<state> <incarnation> <generation>`, and `<due>` if it needs tending.
pub fn state_header(state: &StateRecord) -> String {
    let mut header = state.header();
    if state.needs_tending() {
        header += &format!(" {}", (state.at + HEAD_START).0);
    }
    header
}

/// An incarnation and a generation.
type Stamp = Option<(u64, u32)>;

fn parse<'a>(mut words: impl Iterator<Item = &'a str>) -> (Stamp, Option<Time>) {
    let incarnation = words.next().and_then(|word| u64::from_str_radix(word, 16).ok());
    let generation = words.next().and_then(|word| word.parse().ok());
    (incarnation.zip(generation), words.next().and_then(|word| word.parse().ok()).map(Time))
}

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
    pub fn note_task(&mut self, id: TaskId, header: Option<&str>) {
        let (stamp, due) = parse(header.unwrap_or_default().split(' '));
        self.put(id, stamp, due.unwrap_or_default());
    }

    pub fn note_state(&mut self, id: TaskId, header: Option<&str>) {
        let mut words = header.unwrap_or_default().split(' ');
        let ended = words.next().and_then(|word| word.parse().ok()).is_some_and(State::is_final);
        let (stamp, due) = parse(words);
        let is_current = |(known, _): &(Stamp, Time)| known.is_none() || *known == stamp;
        if let Some(due) = due {
            self.put(id, None, due);
        } else if ended && self.tasks.get(&id).is_some_and(is_current) {
            self.remove(&id);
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
