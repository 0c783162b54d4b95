//! The headers of a task's two records, which let a reader follow a bucket without its bodies.
//!
//! Words that a reader doesn't know are skipped, so more can be added at the end.

use std::fmt::Write;
use std::time::Duration;

use super::record::StoredTask;
use super::state::{State, StateRecord};
use crate::protocol::id::TaskId;
use crate::protocol::layout::PREFIXES;
use crate::protocol::subject::is_internal;
use crate::protocol::time::Time;

/// How long a writer gets to do its own follow-ups.
const HEAD_START: Duration = Duration::from_secs(1);

/// `<incarnation> <generation> <due>`, and `from=<time>` if it is delayed.
pub fn of_task(task: &StoredTask) -> String {
    let flat = task.submission.policy.run.as_ref().and_then(|terms| terms.flat_after_ms);
    let soon = if is_internal(task.id().as_str()) {
        Some(HEAD_START)
    } else {
        flat.map(|flat| flat.get())
    };
    let record = &task.record;
    let due = soon.map_or(record.deadline, |soon| record.deadline.min(record.queued_at + soon));
    let mut header = format!("{} {} {}", task.submission.incarnation, record.generation, due.0);
    if let Some(from) = record.not_before {
        _ = write!(header, " from={}", from.0);
    }
    header
}

/// `<state> <incarnation> <generation>`, then `<due>` if it needs tending, and then any of
/// `from=<time>`, `until=<time>` and `handoff`.
pub fn of_state(state: &StateRecord) -> String {
    let mut header = String::with_capacity(64);
    _ = write!(header, "{} {} {}", state.state, state.incarnation, state.generation);
    if state.needs_tending() {
        _ = write!(header, " {}", (state.at + HEAD_START).0);
    }
    _ = match (state.state, state.not_before, &state.lease) {
        (State::Queued, Some(from), _) => write!(header, " from={}", from.0),
        (.., Some(lease)) => write!(header, " until={}", lease.expires_at.0),
        (State::Waiting, ..) if state.ties().handoff.is_some() => write!(header, " handoff"),
        _ => Ok(()),
    };
    header
}

/// An incarnation and a generation.
pub type Stamp = (u64, u32);

/// What a header says. Anything that is missing or garbled is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// Only in a state record's.
    pub state: Option<State>,
    pub stamp: Option<Stamp>,
    /// When the keeper should look.
    pub due: Option<Time>,
    /// The end of a delay or a backoff.
    pub from: Option<Time>,
    /// The end of the lease.
    pub until: Option<Time>,
    pub handed_off: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Task,
    State,
}

impl Header {
    pub fn parse(kind: Kind, text: Option<&str>) -> Self {
        let (mut words, mut header) = (text.unwrap_or_default().split(' '), Self::default());
        if kind == Kind::State {
            header.state = words.next().and_then(|word| word.parse().ok());
        }
        let incarnation = words.next().and_then(|word| u64::from_str_radix(word, 16).ok());
        header.stamp = incarnation.zip(words.next().and_then(|word| word.parse().ok()));
        let time = |text: &str| text.parse().ok().map(Time);
        for (index, word) in words.enumerate() {
            match word.split_once('=') {
                Some(("from", text)) => header.from = time(text),
                Some(("until", text)) => header.until = time(text),
                None if word == "handoff" => header.handed_off = true,
                None if index == 0 => header.due = time(word),
                _ => {}
            }
        }
        header
    }
}

/// A write of a task record or a state record, as its key and header tell it.
#[derive(Clone, Debug)]
pub struct Sighting {
    pub id: TaskId,
    pub kind: Kind,
    pub header: Header,
    pub revision: u64,
    /// When the broker stored it.
    pub at: Time,
}

impl Sighting {
    /// `None` for any other key.
    pub fn of(key: &str, header: Option<&str>, revision: u64, at: Time) -> Option<Self> {
        let (kind, id) = PREFIXES.iter().find_map(|(tasks, states)| {
            let task = key.strip_prefix(tasks).map(|id| (Kind::Task, id));
            task.or_else(|| key.strip_prefix(states).map(|id| (Kind::State, id)))
        })?;
        Some(Self { id: id.parse().ok()?, kind, header: Header::parse(kind, header), revision, at })
    }
}
