//! Reads and writes events and subscriber groups.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures::future::try_join_all;
use futures::stream::BoxStream;
use serde::de::IgnoredAny;
use serde_json::json;

use super::bucket::{DELETE_MARKER, Swap};
use super::{Pulled, Queue, Store, nonce};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry};
use crate::protocol::layout::{EVENT_PREFIX, GROUP_PREFIX, queue_name};
use crate::protocol::subject::Pattern;
use crate::protocol::topic::event::{EventId, StoredEvent};
use crate::protocol::topic::group::{GroupRecord, Request, group_key};
use crate::protocol::trust::judge::Intent;

impl Store {
    pub async fn read_event(&self, id: &EventId) -> Result<StoredEvent> {
        let entry = self.bucket(&id.0).get_surely(&id.key()).await?;
        self.open_event(id, &entry, Intent::Read).await?.ok_or_else(|| {
            let message = format!(
                "event {id} not found in the namespace {:?}: it was never published there, or its \
                 retention has passed",
                self.namespace.as_str()
            );
            Error::new(ErrorKind::NotFound, message)
        })
    }

    /// The revision of the group's key, and the group unless it is absent.
    pub async fn read_group(&self, name: &str) -> Result<(u64, Option<GroupRecord>)> {
        let key = group_key(name)?;
        let entry = self.lasting.get_surely(&key).await?;
        let group = GroupRecord::decode(&entry).and_then(|group| match group {
            Some(group) if group.name != name => Err(codec::corrupt("it is another group's")),
            group => Ok(group),
        });
        Ok((entry.revision, group.map_err(|cause| codec::unreadable(&key, &cause))?))
    }

    /// Every group, by name. Unlike a scan, this cannot miss one that is rewritten meanwhile.
    pub async fn read_groups(&self) -> Result<Vec<GroupRecord>> {
        let (keys, mut groups, mut revision) = (format!("{GROUP_PREFIX}*"), BTreeMap::new(), 0);
        loop {
            let (entry, _) = self.lasting.next_after(&keys, revision).await?;
            if entry.revision <= revision {
                return Ok(groups.into_values().collect());
            }
            revision = entry.revision;
            let unreadable = |cause| codec::unreadable(&format!("{keys} at {revision}"), &cause);
            match GroupRecord::decode(&entry).map_err(unreadable) {
                Ok(group) => groups.extend(group.map(|group| (group.name.clone(), group))),
                Err(cause) if cause.kind() == ErrorKind::Corrupt => tracing::warn!("{cause}"),
                Err(cause) => return Err(cause),
            }
        }
    }

    /// Creates the group, or brings its options into line. Also returns its revision.
    pub async fn ensure_group(&self, request: &Request) -> Result<(u64, GroupRecord)> {
        let (key, config) = (group_key(&request.name)?, self.config());
        loop {
            let (revision, found) = self.read_group(&request.name).await?;
            let next = match found {
                Some(group) => match request.amend(&group, &config, nonce())? {
                    Some(next) => next,
                    None => return Ok((revision, group)),
                },
                None => {
                    let after = if request.only_new { self.ends().await? } else { Vec::new() };
                    request.found(after, &config, self.now(), nonce())?
                }
            };
            let swap = self.lasting.swap(&key, revision, None, &codec::encode(&next)).await?;
            if let Swap::Won(revision) = swap {
                return Ok((revision, next));
            }
        }
    }

    /// Each work bucket's last revision.
    pub(super) async fn ends(&self) -> Result<Vec<u64>> {
        let infos = self.partitions.iter().map(|bucket| self.api.stream_info(&bucket.stream));
        let infos = try_join_all(infos).await?.into_iter();
        Ok(infos.map(|info| info.map_or(0, |info| info.state.last_seq)).collect())
    }

    /// False if there was no such group. A damaged record is removed too.
    pub async fn remove_group(&self, name: &str) -> Result<bool> {
        let key = group_key(name)?;
        let mut entry = self.lasting.get_surely(&key).await?;
        if entry.value.is_none() {
            return Ok(false);
        }
        let read = |entry: &Entry| match GroupRecord::decode(entry) {
            Ok(group) => Ok(group.filter(|group| group.name == name)),
            Err(cause) if cause.kind() == ErrorKind::Corrupt => Ok(None),
            Err(cause) => Err(codec::unreadable(&key, &cause)),
        };
        let (group, marker) = (read(&entry)?, Some((DELETE_MARKER, "DEL".to_owned())));
        while let Swap::Lost(found) =
            self.lasting.swap(&key, entry.revision, marker.clone(), &Bytes::new()).await?
        {
            // Anything but the same group with other options means that it has been removed.
            let both = group.as_ref().zip(read(&found)?);
            if both.is_none_or(|(group, found)| group.incarnation != found.incarnation) {
                break;
            }
            entry = found;
        }
        if let Some(group) = &group {
            self.delete_queues(group).await;
        }
        Ok(true)
    }

    /// The group's consumer of events on each work bucket.
    pub async fn open_relays(
        &self,
        group: &GroupRecord,
    ) -> Result<Vec<(Queue, BoxStream<'static, Pulled>)>> {
        let keys = format!("{EVENT_PREFIX}{}", Pattern::parse(&group.pattern)?.ids());
        let opening = self.partitions.iter().enumerate().map(|(partition, bucket)| {
            Queue::on_keys(bucket, group.relay_name(), &keys, group.starts_after(partition))
        });
        try_join_all(opening).await
    }

    /// Deletes a removed group's consumers. One that is left behind is idle, and harms nothing.
    pub async fn delete_queues(&self, group: &GroupRecord) {
        let tasks = Pattern::parse(&group.subject()).ok().map(|pattern| queue_name(&pattern));
        for name in tasks.into_iter().chain([group.relay_name()]) {
            for bucket in &self.partitions {
                let endpoint = format!("CONSUMER.DELETE.{}.{name}", bucket.stream);
                if self.api.call::<IgnoredAny>(&endpoint, &json!({})).await.is_err() {
                    return;
                }
            }
        }
    }
}
