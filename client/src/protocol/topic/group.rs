//! `group.<name>`: a subscriber group, and the task that it gets for an event.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::event::{Origin, StoredEvent};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use crate::protocol::config::Config;
use crate::protocol::id::TaskId;
use crate::protocol::layout::GROUP_PREFIX;
use crate::protocol::name::token;
use crate::protocol::payload::Body;
use crate::protocol::run::link::Kin;
use crate::protocol::subject::{GROUP_TOKEN, Pattern, is_plain};
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::{Nonce, StoredTask, Submission};
use crate::protocol::time::{Millis, Time};

/// How much younger than its event a task may be and still share the event's blob. It is well
/// within the margin by which blobs outlive records.
const SHARING_AGE_MAX: Duration = Duration::from_secs(60);
const READABLE_CHARACTERS: usize = 24;

pub fn group_key(name: &str) -> Result<String> {
    Ok([GROUP_PREFIX, &token("group name", name)?].concat())
}

/// What a subscriber asks of its group.
#[derive(Clone, Debug)]
pub struct Request {
    pub name: String,
    pub pattern: String,
    pub only_new: bool,
    pub wishes: Wishes,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct GroupRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    writer: Nonce,
    pub name: String,
    /// Keeps the group apart from a removed one of the same name.
    pub incarnation: Nonce,
    pub created_at: Time,
    pub pattern: String,
    /// For a group that takes only new events: each work bucket's last revision before them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<u64>,
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt_timeout_ms: Option<Millis>,
    pub backoff_ms: (Millis, Millis),
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for GroupRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl Request {
    fn check_pattern(&self) -> Result<()> {
        Pattern::parse_unreserved(&self.pattern).map(drop).map_err(|cause| cause.about("pattern"))
    }

    /// The record of a group that doesn't exist yet.
    pub fn found(
        &self,
        after: Vec<u64>,
        config: &Config,
        now: Time,
        writer: Nonce,
    ) -> Result<GroupRecord> {
        self.check_pattern()?;
        let policy = self.wishes.settle(config)?;
        Ok(GroupRecord {
            v: FORMAT_VERSION,
            requires: Vec::new(),
            writer,
            name: self.name.clone(),
            incarnation: writer,
            created_at: now,
            pattern: self.pattern.clone(),
            after,
            attempts: policy.attempts,
            attempt_timeout_ms: policy.attempt_timeout_ms,
            backoff_ms: policy.backoff_ms,
            unknown: Unknown::new(),
        })
    }

    /// The record with the options that were given; `None` if it has them already.
    pub fn amend(
        &self,
        group: &GroupRecord,
        config: &Config,
        writer: Nonce,
    ) -> Result<Option<GroupRecord>> {
        self.check_pattern()?;
        if self.pattern != group.pattern {
            let message = format!(
                "conflict: the group {} subscribes to {}, not {}; use another name, or remove the \
                 group first",
                quote(&group.name),
                group.pattern,
                self.pattern
            );
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        let (given, mut wishes) = (&self.wishes, group.wishes());
        wishes.attempts = given.attempts.or(wishes.attempts);
        wishes.attempt_timeout = given.attempt_timeout.or(wishes.attempt_timeout);
        wishes.backoff = given.backoff.or(wishes.backoff);
        let policy = wishes.settle(config)?;
        let next = GroupRecord {
            attempts: policy.attempts,
            attempt_timeout_ms: policy.attempt_timeout_ms,
            backoff_ms: policy.backoff_ms,
            ..group.clone()
        };
        Ok((next != *group).then_some(GroupRecord { writer, ..next }))
    }
}

impl GroupRecord {
    /// `None` if the group is absent or removed.
    pub fn decode(entry: &Entry) -> Result<Option<Self>> {
        let decode = |bytes: &[u8]| {
            let group: Self = codec::decode(bytes)?;
            let checked = group_key(&group.name)
                .and(Pattern::parse(&group.pattern))
                .and(group.wishes().settle(&Config::default()));
            checked.map(|_| group).map_err(|cause| codec::corrupt(&cause.to_string()))
        };
        entry.value.as_deref().map(decode).transpose()
    }

    fn wishes(&self) -> Wishes {
        Wishes {
            attempts: Some(self.attempts),
            attempt_timeout: self.attempt_timeout_ms.map(Millis::get),
            backoff: Some((self.backoff_ms.0.get(), self.backoff_ms.1.get())),
            ..Wishes::default()
        }
    }

    /// The subject of the group's tasks.
    pub fn subject(&self) -> String {
        let plain = self.name.chars().filter(|character| is_plain(*character));
        let readable: String = plain.take(READABLE_CHARACTERS).collect();
        format!("{GROUP_TOKEN}.{readable}-{}", self.incarnation)
    }

    /// The durable consumer of the group's events, on each work bucket.
    pub fn relay_name(&self) -> String {
        format!("group_{}", self.incarnation)
    }

    /// The revision after which the group's events begin in a partition.
    pub fn starts_after(&self, partition: usize) -> Option<u64> {
        self.after.get(partition).copied()
    }

    /// Whether the group has to handle this event.
    pub fn takes(&self, event: &StoredEvent, config: &Config) -> bool {
        let id = &event.said.id;
        let start = self.starts_after(id.0.partition(config.partitions as usize));
        start.is_none_or(|start| event.revision > start)
            && Pattern::parse(&self.pattern).is_ok_and(|pattern| pattern.matches(id.topic()))
    }

    /// Every relay works out the same id, so an event becomes one task however often it arrives.
    pub fn task_id(&self, event: &StoredEvent) -> TaskId {
        TaskId::for_event(&self.subject(), event.said.id.as_str(), event.said.incarnation.0)
    }

    /// The group's task for an event.
    ///
    /// Its deadline is never before the event's retention ends, so relaying an event cannot make it
    /// expire sooner, whatever the backlog and however long the group is then offline. Its listener
    /// is the event's incarnation, so one subscription hears of all the groups' tasks.
    pub fn task(
        &self,
        event: &StoredEvent,
        payload: Body,
        config: &Config,
        now: Time,
    ) -> Result<StoredTask> {
        let said = &event.said;
        let wishes = Wishes { deadline: Some(config.longest_deadline()), ..self.wishes() };
        let kin = Kin { id: self.task_id(event), incarnation: said.incarnation };
        let submission = Submission {
            event: Some(Origin { id: said.id.clone(), group: self.name.clone() }),
            publisher: event.proof.clone(),
            trace: said.trace.clone(),
            ..Submission::new(kin, now, payload, wishes.settle(config)?)
        };
        let mut task = StoredTask::new(submission, Duration::ZERO, Some(said.incarnation));
        let retained_until = said.at.min(now) + config.retention_ms.get();
        task.record.deadline = task.record.deadline.max(retained_until);
        Ok(task)
    }
}

/// Whether a task made now needs a blob of its own, because it would outlive the event's.
pub fn needs_own_blob(event: &StoredEvent, config: &Config, now: Time) -> bool {
    let limit = SHARING_AGE_MAX.min(config.retention_ms.get() / 100);
    event.said.payload.blob.is_some() && now.since(event.said.at) > limit
}

/// Whether the event is older than the retention, as only a restored one can be. A group's task for
/// it may have come and gone, so it gets no other.
pub fn has_lapsed(event: &StoredEvent, config: &Config, now: Time) -> bool {
    now.since(event.said.at) > config.retention_ms.get()
}
