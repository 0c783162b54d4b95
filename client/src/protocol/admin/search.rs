//! Finding tasks in the censuses, newest first, at a cost that only the page's size sets.

use std::collections::BTreeMap;
use std::time::SystemTime;

use data_encoding::HEXLOWER;
use serde::Serialize;

use super::census::{Census, Place, Position, Shelves};
use crate::error::{Error, Result};
use crate::protocol::id::{TaskId, hashes_beginning};
use crate::protocol::subject::{self, Pattern};
use crate::protocol::task::state::State;
use crate::protocol::time::{Time, rfc3339};

const LIMIT_MAX: usize = 1000;
/// Fewer characters of a hash would match too many tasks to sort.
const HASH_CHARS_MIN: usize = 3;

/// What to look for with [`Monitor::search`](crate::admin::Monitor::search).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Search {
    subject: Option<String>,
    state: Option<State>,
    text: Option<String>,
    handed_off: bool,
    oldest_first: bool,
    after: Option<String>,
    limit: Option<usize>,
}

impl Search {
    /// Every task but questions, joins and votes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Only the tasks on this subject, which may have wildcards. Questions are on `_run.question`.
    pub fn subject(self, subject: impl Into<String>) -> Self {
        Self { subject: Some(subject.into()), ..self }
    }

    /// Only the tasks in this state.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Only those with this text in their subject, or at the start of their id or of its hash.
    pub fn text(self, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..self }
    }

    /// Only those that have handed off, and wait for their successor.
    pub fn handed_off(self) -> Self {
        Self { handed_off: true, ..self }
    }

    /// Turns the order round, so that new tasks come at the end.
    pub fn oldest_first(self) -> Self {
        Self { oldest_first: true, ..self }
    }

    /// Goes on from a page's [`next`](Page::next).
    pub fn after(self, next: impl Into<String>) -> Self {
        Self { after: Some(next.into()), ..self }
    }

    /// The most tasks on a page: 50 by default, and up to 1,000.
    pub fn limit(self, limit: usize) -> Self {
        Self { limit: Some(limit), ..self }
    }

    fn takes(&self, place: Place) -> bool {
        self.state.is_none_or(|state| state == place.state())
            && (!self.handed_off || place == Place::HandedOff)
    }
}

/// Some of the tasks that a search found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Page {
    /// Newest first, unless the search says otherwise.
    pub tasks: Vec<Listed>,
    /// Where the next page begins, if there is one.
    pub next: Option<String>,
}

/// A task, as far as a monitor knows it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Listed {
    /// Its id.
    pub id: TaskId,
    /// Where it stands.
    pub state: State,
    /// Since when. For a queued task, when it could or can first run.
    #[serde(serialize_with = "rfc3339")]
    pub since: SystemTime,
}

fn parse_position(text: &str) -> Result<Position> {
    let parsed = text.split_once('-').and_then(|(time, hash)| {
        Some((Time(time.parse().ok()?), HEXLOWER.decode(hash.as_bytes()).ok()?.try_into().ok()?))
    });
    parsed.ok_or_else(|| Error::invalid("pass on a page's `next` unchanged").about("after"))
}

pub fn find(censuses: &[&Census], search: &Search, keep: impl Fn(&str) -> bool) -> Result<Page> {
    let limit = search.limit.unwrap_or(50);
    if !(1..=LIMIT_MAX).contains(&limit) {
        let message = format!("the limit must be 1 to {LIMIT_MAX}, not {limit}");
        return Err(Error::invalid(message).about("limit"));
    }
    let pattern = search.subject.as_deref().map(Pattern::parse).transpose()?;
    let end = search.after.as_deref().map(parse_position).transpose()?;
    let text = search.text.as_deref().unwrap_or_default().trim();
    let wants_internal = [search.subject.as_deref().unwrap_or_default(), text]
        .map(subject::is_internal)
        .contains(&true);

    // One more than a page, which shows whether there is a next one.
    let mut best = BTreeMap::<Position, (&Shelves, Place)>::new();
    let oldest_first = search.oldest_first;
    let drop_worst = |best: &mut BTreeMap<Position, _>| {
        if oldest_first { best.pop_last() } else { best.pop_first() }
    };
    for (_, shelves) in censuses.iter().flat_map(|census| census.subjects()) {
        let subject = &*shelves.subject;
        if pattern.as_ref().is_some_and(|pattern| !pattern.matches(subject))
            || (subject::is_internal(subject) && !wants_internal)
            || !keep(subject)
        {
            continue;
        }
        let mut offer = |place: Place, position: Position| {
            best.insert(position, (shelves, place));
            best.len() <= limit + 1
                || drop_worst(&mut best).is_some_and(|(last, _)| last != position)
        };
        let rest = text.strip_prefix(subject).and_then(|rest| rest.strip_prefix('.'));
        if subject.contains(text) || rest == Some("") {
            for place in Place::ALL.into_iter().filter(|place| search.takes(*place)) {
                _ = match oldest_first {
                    true => shelves.within(place, end, None).all(|position| offer(place, position)),
                    false => shelves
                        .within(place, None, end)
                        .rev()
                        .all(|position| offer(place, position)),
                };
            }
        } else if let Some(range) = rest
            .or(Some(text).filter(|text| text.len() >= HASH_CHARS_MIN))
            .and_then(hashes_beginning)
        {
            for (place, position) in shelves.between(range) {
                if search.takes(place)
                    && end.is_none_or(|end| position != end && (position > end) == oldest_first)
                {
                    offer(place, position);
                }
            }
        }
    }
    let has_more = best.len() > limit && drop_worst(&mut best).is_some();
    let mut found = Vec::from_iter(best);
    if !oldest_first {
        found.reverse();
    }
    let next = found.last().filter(|_| has_more);
    let next = next.map(|((time, hash), _)| format!("{}-{}", time.0, HEXLOWER.encode(hash)));
    let tasks = found.into_iter().map(|((since, hash), (shelves, place))| Listed {
        id: shelves.id(&hash),
        state: place.state(),
        since: since.into(),
    });
    Ok(Page { tasks: tasks.collect(), next })
}
