//! Creating, joining, listing and removing subscriber groups.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::json::rfc3339;
use crate::protocol::task::policy::Wishes;
use crate::protocol::time::{Millis, spell};
use crate::protocol::topic::group::{GroupRecord, Request};
use crate::task::list::List;
use crate::worker::WorkerBuilder;

impl Client {
    /// Prepares a subscriber group. In its pattern of topics, `*` stands for one token and a final
    /// `>` for the rest. Its name is any text.
    pub fn group(&self, pattern: impl Into<String>, name: impl Into<String>) -> GroupBuilder {
        let (name, pattern) = (name.into(), pattern.into());
        let request = Request { name, pattern, only_new: false, wishes: Wishes::default() };
        GroupBuilder { client: self.clone(), request }
    }

    /// Every subscriber group, by name.
    pub async fn groups(&self) -> Result<Vec<Group>> {
        Ok(self.store.read_groups().await?.into_iter().map(Group::new).collect())
    }

    /// Lists a group's tasks, one for each event. Those in the state `failed` are its dead letters.
    pub async fn group_tasks(&self, name: &str) -> Result<List> {
        let (_, group) = self.store.read_group(name).await?;
        Ok(self.tasks().subject(group.ok_or_else(|| self.no_group(name))?.subject()))
    }

    /// Removes a group. Its subscribers finish what they are running and stop, and nobody waits for
    /// it any more. A new group of the same name starts afresh.
    pub async fn remove_group(&self, name: &str) -> Result<()> {
        self.store.remove_group(name).await?.then_some(()).ok_or_else(|| self.no_group(name))
    }

    fn no_group(&self, name: &str) -> Error {
        let (name, namespace) = (quote(name), self.store.namespace.as_str());
        let message = format!("group {name} not found in the namespace {namespace:?}");
        Error::new(ErrorKind::NotFound, message)
    }
}

/// A group that is yet to be created or joined.
///
/// If the group exists, its pattern must be the same, or the error is [`ErrorKind::Conflict`]. The
/// retry options that are given replace its own, for the events that have no task yet.
#[derive(Clone, Debug)]
#[must_use]
pub struct GroupBuilder {
    client: Client,
    request: Request,
}

impl GroupBuilder {
    /// Leaves out the events from before the group's creation. By default a new group starts with
    /// all that are retained. This has no effect on a group that exists.
    pub fn only_new(mut self) -> Self {
        self.request.only_new = true;
        self
    }

    /// How many attempts may fail before an event is a dead letter of this group. Default: 5.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.request.wishes.attempts = Some(attempts);
        self
    }

    /// Fails an attempt that runs longer than this.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.request.wishes.attempt_timeout = Some(timeout);
        self
    }

    /// The pause after a failed attempt starts at `first` and doubles up to `longest`. Default: 1
    /// second and 5 minutes.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.request.wishes.backoff = Some((first, longest));
        self
    }

    /// Creates the group with no subscriber, so that publishers wait for it. Safe to repeat.
    pub async fn create(self) -> Result<Group> {
        Ok(Group::new(self.client.store.ensure_group(&self.request).await?.1))
    }

    /// Prepares a worker for the group's events. Starting it creates the group if need be.
    ///
    /// A group's subscribers share its events. A handler acknowledges one by succeeding, and learns
    /// which it is from [`Attempt::event`](crate::Attempt::event).
    pub fn subscriber(self) -> WorkerBuilder {
        self.client.worker(&self.request.pattern).for_group(self.request)
    }
}

/// A subscriber group's settings. [`GroupBuilder`] describes each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Group {
    /// Its name.
    pub name: String,
    /// The topics that it takes.
    pub pattern: String,
    /// Whether it leaves out the events from before its creation.
    pub only_new: bool,
    /// When it was created, by the broker's clock.
    #[serde(serialize_with = "rfc3339")]
    pub created_at: SystemTime,
    /// How many attempts an event gets.
    pub attempts: u32,
    /// How long an attempt may run.
    #[serde(serialize_with = "span", skip_serializing_if = "Option::is_none")]
    pub attempt_timeout: Option<Duration>,
    /// The first and the longest pause between attempts.
    #[serde(serialize_with = "spans")]
    pub backoff: (Duration, Duration),
    /// The subject of its tasks.
    pub task_subject: String,
}

impl Group {
    fn new(group: GroupRecord) -> Self {
        Self {
            task_subject: group.subject(),
            only_new: !group.after.is_empty(),
            created_at: group.created_at.into(),
            attempts: group.attempts,
            attempt_timeout: group.attempt_timeout_ms.map(Millis::get),
            backoff: (group.backoff_ms.0.get(), group.backoff_ms.1.get()),
            name: group.name,
            pattern: group.pattern,
        }
    }
}

fn span<S: Serializer>(span: &Option<Duration>, serializer: S) -> Result<S::Ok, S::Error> {
    span.map(spell).serialize(serializer)
}

fn spans<S: Serializer>(spans: &(Duration, Duration), serializer: S) -> Result<S::Ok, S::Error> {
    [spans.0, spans.1].map(spell).serialize(serializer)
}
