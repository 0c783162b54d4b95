//! Finding and removing the queues and subscriber groups that nobody uses.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use futures::TryStreamExt;
use serde::Serialize;

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::json::rfc3339;
use crate::protocol::admin::unused::Activity;
use crate::protocol::layout::{EVENT_PREFIX, queue_name};
use crate::protocol::subject::{Pattern, is_groups};
use crate::protocol::topic::group::GroupRecord;

/// How much a queue or a group is used, over all partitions.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Usage {
    /// The requests for work that are open. A worker with a free slot has one.
    pub pulls: u64,
    /// The records that it has yet to deliver.
    pub undelivered: u64,
    /// The tasks that it has delivered and that are running, delayed or waiting.
    pub unfinished: u64,
    /// Its last delivery or acknowledgement, or else its creation.
    #[serde(serialize_with = "rfc3339")]
    pub last_active: SystemTime,
}

impl From<Activity> for Usage {
    fn from(Activity { pulls, undelivered, unfinished, last }: Activity) -> Self {
        Self { pulls, undelivered, unfinished, last_active: last.into() }
    }
}

/// A durable consumer that Fencepost has made.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct QueueInfo {
    /// The consumer's name.
    pub name: String,
    /// The subject or pattern that it serves, unless it is a subscriber group's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pattern: Option<String>,
    /// The group that it serves. With neither this nor a pattern, a removed group left it behind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group: Option<String>,
    /// How much it is used.
    #[serde(flatten)]
    pub usage: Usage,
}

/// A subscriber group that no subscriber has served for a while.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct UnusedGroup {
    /// Its name.
    pub name: String,
    /// The topics that it takes.
    pub pattern: String,
    /// How much it is used.
    #[serde(flatten)]
    pub usage: Usage,
}

impl Client {
    /// Every queue, by name. Consumers that others have put on the buckets are left out.
    pub async fn queues(&self) -> Result<Vec<QueueInfo>> {
        Ok(self.read_queues().await?.into_iter().map(|(queue, _)| queue).collect())
    }

    /// The queues with no worker, no task and no delivery for `idle`, and those of removed groups.
    pub async fn unused_queues(&self, idle: Duration) -> Result<Vec<QueueInfo>> {
        let (mut queues, now) = (self.read_queues().await?, self.store.now());
        queues.retain(|(queue, activity)| match queue.pattern {
            Some(_) => activity.undelivered == 0 && activity.is_idle(idle, now),
            None => queue.group.is_none(),
        });
        Ok(queues.into_iter().map(|(queue, _)| queue).collect())
    }

    /// The queue with this name, or for exactly this subject or pattern.
    pub async fn queue(&self, name: &str) -> Result<QueueInfo> {
        let mut queues = self.queues().await?.into_iter();
        queues
            .find(|queue| queue.name == name || queue.pattern.as_deref() == Some(name))
            .ok_or_else(|| {
                let list = self.store.namespace.command("queue list");
                Error::new(
                    ErrorKind::NotFound,
                    format!("no queue is named {} or serves it; see {list}", quote(name)),
                )
            })
    }

    /// Removes a queue. No task is lost: the next worker makes it again, from the retained tasks.
    pub async fn remove_queue(&self, queue: &QueueInfo) -> Result<()> {
        self.store.delete_consumer(&queue.name).await
    }

    /// The groups with no subscriber, no unfinished task, no paused topic and no delivery for `idle`.
    /// [`remove_group`](Self::remove_group) removes one.
    pub async fn unused_groups(&self, idle: Duration) -> Result<Vec<UnusedGroup>> {
        let (mut groups, consumers) =
            (self.store.read_groups().await?, self.store.consumers().await?);
        // The subscribers of a paused topic don't pull, so they can't be seen.
        let pauses = self.paused().await?;
        groups.retain(|group| !pauses.iter().any(|pause| pause.touches(&group.pattern)));
        let mut unused = Vec::new();
        for group in groups {
            let own: Vec<_> =
                consumers_of(&group).map(|name| Some(consumers.get(&name)?.activity)).collect();
            let mut activity = own
                .iter()
                .flatten()
                .copied()
                .fold(Activity::since(group.created_at), Activity::and);
            if own.iter().any(Option::is_none) && activity.is_idle(idle, self.store.now()) {
                activity = activity.and(Box::pin(self.activity_from_records(&group)).await?);
            }
            if activity.is_idle(idle, self.store.now()) {
                let GroupRecord { name, pattern, .. } = group;
                unused.push(UnusedGroup { name, pattern, usage: activity.into() });
            }
        }
        Ok(unused)
    }

    /// For a group that lacks a consumer, as all do after a restore. Any retained event may be unread.
    async fn activity_from_records(&self, group: &GroupRecord) -> Result<Activity> {
        let mut activity = Activity::since(self.store.created_at().await?);
        let topics = Pattern::parse(&group.pattern)?.ids();
        for bucket in &self.store.partitions {
            let events = bucket.scan::<String>(EVENT_PREFIX, &topics);
            activity.undelivered += events.try_fold(0, async |count, _| Ok(count + 1)).await?;
        }
        let mut tasks = self.tasks().subject(group.subject()).seen();
        while let Some(seen) = tasks.try_next().await? {
            activity.unfinished += u64::from(!seen.current.record.state.is_final());
        }
        Ok(activity)
    }

    async fn read_queues(&self) -> Result<Vec<(QueueInfo, Activity)>> {
        // A group is made before its consumers, so in this order a new one's never seem left behind.
        let (consumers, groups) = (self.store.consumers().await?, self.store.read_groups().await?);
        let owners = groups
            .iter()
            .flat_map(|group| consumers_of(group).map(|name| (name, group.name.clone())));
        let mut owners: BTreeMap<_, _> = owners.collect();
        let queues = consumers.into_iter().map(|(name, consumer)| {
            let pattern = consumer.pattern.map(|pattern| pattern.as_str().to_owned());
            let (pattern, group) =
                (pattern.filter(|pattern| !is_groups(pattern)), owners.remove(&name));
            (QueueInfo { name, pattern, group, usage: consumer.activity.into() }, consumer.activity)
        });
        Ok(queues.collect())
    }
}

fn consumers_of(group: &GroupRecord) -> impl Iterator<Item = String> + use<> {
    let tasks = Pattern::parse(&group.subject()).map(|pattern| queue_name(&pattern));
    tasks.into_iter().chain([group.relay_name()])
}
