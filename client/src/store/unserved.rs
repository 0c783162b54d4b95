//! Finds the queued tasks that no worker serves, from the buckets' headers.

use std::collections::{BTreeMap, HashMap};

use futures::TryStreamExt;

use super::Store;
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::layout::{PREFIXES, state_key};
use crate::protocol::subject::Pattern;
use crate::protocol::task::state::State;

/// The most tasks of unserved subjects that are looked at in one bucket.
const TASKS_MAX: usize = 500_000;

impl Store {
    /// How many tasks are queued on each subject that no worker pulls for or holds a lease on,
    /// and whether all tasks were looked at.
    pub async fn unserved(&self) -> Result<(BTreeMap<String, u64>, bool)> {
        let queues = self.consumers().await?.into_values();
        let queues: Vec<(Pattern, bool)> =
            queues.filter_map(|queue| Some((queue.pattern?, queue.activity.pulls > 0))).collect();
        let (mut served, mut silent): (Vec<_>, Vec<_>) =
            queues.into_iter().partition(|(_, pulls)| *pulls);
        let is_in = |queues: &[(Pattern, bool)], subject: &str| {
            queues.iter().any(|(it, _)| it.matches(subject))
        };
        let ((tasks, states), mut counts, mut whole) =
            (PREFIXES[0], BTreeMap::<String, u64>::new(), true);
        for bucket in &self.partitions {
            let (mut queued, mut scan) = (HashMap::new(), bucket.scan::<TaskId>(tasks, ">"));
            while let Some(task) = scan.try_next().await? {
                if queued.len() == TASKS_MAX {
                    whole = false;
                    break;
                } else if !is_in(&served, task.id.subject()) {
                    queued.insert(task.id, task.header.unwrap_or_default());
                }
            }
            let mut scan = bucket.scan::<TaskId>(states, ">");
            while let Some(state) = scan.try_next().await? {
                let header = state.header.unwrap_or_default();
                let (name, stamp) = header.split_once(' ').unwrap_or_default();
                // Both headers go on with the incarnation and the generation.
                let is_its = |task: &String| task.split(' ').take(2).eq(stamp.split(' ').take(2));
                if name == State::Queued.as_str() || !queued.get(&state.id).is_some_and(is_its) {
                    continue;
                }
                queued.remove(&state.id);
                // A worker whose slots are all taken has no pull open.
                let subject = state.id.subject();
                if name == State::Running.as_str()
                    && is_in(&silent, subject)
                    && self.is_leased(&state.id).await?
                {
                    served.extend(silent.extract_if(.., |(pattern, _)| pattern.matches(subject)));
                }
            }
            for id in queued.keys() {
                *counts.entry(id.subject().to_owned()).or_default() += 1;
            }
        }
        counts.retain(|subject, _| !is_in(&served, subject));
        Ok((counts, whole))
    }

    async fn is_leased(&self, id: &TaskId) -> Result<bool> {
        let task = match self.read_task(id).await {
            Err(cause) if !cause.is_passing() => return Ok(false),
            task => task?,
        };
        let state = self.open_state(&task, &self.bucket(id).get(&state_key(id)).await?).await?;
        Ok(state
            .and_then(|state| state.record.lease)
            .is_some_and(|lease| lease.expires_at > self.now()))
    }
}
