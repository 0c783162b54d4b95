//! Creates a namespace, or changes and repairs one. Stopping at any point is safe.

use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};

use super::api::Api;
use super::bucket::{Bucket, Swap};
use super::{balance, decode_config, streams};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::{Config, NamespaceOptions};
use crate::protocol::id::TaskId;
use crate::protocol::layout::{CONFIG_KEY, Namespace, PREFIXES, state_key, task_key};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::Current;
use crate::protocol::time::{Time, spell};

pub async fn init(api: &Arc<Api>, namespace: &Namespace, options: &NamespaceOptions) -> Result<()> {
    for _ in 0..10 {
        if try_init(api, namespace, options).await? {
            return Ok(());
        }
    }
    Err(Error::new(ErrorKind::Unavailable, "others keep changing the namespace; try again"))
}

/// False if another `init` changed the settings meanwhile.
async fn try_init(
    api: &Arc<Api>,
    namespace: &Namespace,
    options: &NamespaceOptions,
) -> Result<bool> {
    let lasting = Bucket::new(api, &streams::lasting(namespace, 1).name, false);
    let exists = api.stream_info(&lasting.stream).await?.is_some();
    let entry = if exists { lasting.get(CONFIG_KEY).await? } else { Entry::default() };
    let old = decode_config(&entry)?;
    let new = options.apply(old.as_ref())?;

    let shortened = old.as_ref().is_some_and(|old| new.retention_ms.get() < old.retention_ms.get());
    if shortened {
        check_unfinished_tasks_fit(api, namespace, &new).await?;
    }
    if let Some(Some(limit)) = options.max_bytes {
        check_contents_fit(api, namespace, &new, limit).await?;
    }
    if !exists {
        // The other streams need the broker's time, and only a stream's reply tells it.
        streams::blobs(namespace, &new).ensure(api).await?;
    }
    streams::lasting(namespace, new.replicas).ensure(api).await?;

    let store_settings = async || -> Result<bool> {
        let unchanged = old.as_ref() == Some(&new);
        let value = codec::encode(&new);
        Ok(unchanged
            || matches!(
                lasting.swap(CONFIG_KEY, entry.revision, None, &value).await?,
                Swap::Won(_)
            ))
    };
    // The record settles a new namespace's partitions, and it never promises a longer retention
    // than the buckets have.
    let record_first = old.is_none() || shortened;
    if old.is_none() && new.partitions > 1 {
        // Until the record is there no client writes, which a bucket that moves could not bear.
        for stream in streams::expiring(namespace, &new) {
            stream.resized(options.max_bytes).ensure(api).await?;
        }
        balance::spread_new(api, namespace, &new, balance::MOVE_EMPTY).await;
    }
    if record_first && !store_settings().await? {
        return Ok(false);
    }
    for stream in streams::expiring(namespace, &new) {
        stream.resized(options.max_bytes).ensure(api).await?;
    }
    Ok(record_first || store_settings().await?)
}

/// Refuses to lower a size limit to where a bucket would have no headroom.
async fn check_contents_fit(
    api: &Arc<Api>,
    namespace: &Namespace,
    new: &Config,
    limit: u64,
) -> Result<()> {
    for stream in streams::expiring(namespace, new) {
        let Some(info) = api.stream_info(&stream.name).await? else { continue };
        if info.max_bytes().is_none_or(|old| limit < old) {
            let settled = Bucket::new(api, &stream.name, false).count_settled(&info).await?;
            info.room(limit, settled).check_as_limit(&stream.bucket)?;
        }
    }
    Ok(())
}

/// Refuses a retention under which the broker could remove a task before it has ended.
async fn check_unfinished_tasks_fit(
    api: &Arc<Api>,
    namespace: &Namespace,
    new: &Config,
) -> Result<()> {
    for partition in 0..new.partitions as usize {
        let bucket = Bucket::new(api, &streams::work(namespace, new, partition).name, false);
        if api.stream_info(&bucket.stream).await?.is_none() {
            continue;
        }
        let span = new.longest_deadline();
        let since = Time(api.link.clock.now().0.saturating_sub(span.as_micros() as u64));
        if let count @ 1.. = bucket.events_neglected_since(since).await? {
            let message = format!(
                "a retention of {} could lose {count} or more events that a subscriber group has \
                 yet to handle; start its subscribers, or remove it, first",
                spell(new.retention_ms.get())
            );
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        let scans = PREFIXES.map(|(prefix, _)| bucket.scan(prefix, ">"));
        let tasks = futures::stream::iter(scans).flatten().boxed();
        let checks = tasks.map(|found| check_fits(&bucket, found.map(|found| found.id), new));
        checks.buffer_unordered(64).try_collect::<()>().await?;
    }
    Ok(())
}

async fn check_fits(bucket: &Bucket, id: Result<TaskId>, new: &Config) -> Result<()> {
    let id = id?;
    let Ok(Some(task)) = StoredTask::decode(&id, &bucket.get(&task_key(&id)).await?) else {
        return Ok(());
    };
    if task.fits(new) {
        return Ok(());
    }
    let current = Current::of(&task, &bucket.get(&state_key(&id)).await?)?;
    if current.is_some_and(|current| current.record.state.is_final()) {
        return Ok(());
    }
    let message = format!(
        "a retention of {} could lose the unfinished task {id}, whose deadline is {}; let such \
         tasks end, or cancel them, first",
        spell(new.retention_ms.get()),
        spell(task.record.deadline.since(task.record.queued_at))
    );
    Err(Error::new(ErrorKind::WrongState, message))
}
