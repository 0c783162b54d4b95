//! Gathers what explains a task, and follows its wait down to the task that holds it up.

use std::sync::Arc;

use super::status;
use crate::TaskHandle;
use crate::error::Result;
use crate::protocol::admin::explain::{self, Explanation, Scene};
use crate::protocol::admin::pause::Pauses;
use crate::protocol::admin::status::Counts;
use crate::protocol::layout::concurrency_key;
use crate::protocol::lease::LeaseRecord;
use crate::protocol::task::state::State;
use crate::run::{blocker, waits_for};
use crate::store::{Cell, Seen, Store};

/// More than a run may be deep.
const DESCENT_MAX: usize = 128;

impl TaskHandle {
    /// Who has the task, what it waits for, what happens next and what to do, in sentences.
    pub async fn explain(&self) -> Result<Explanation> {
        let store = &self.client.store;
        let seen = Box::pin(store.see(self.id(), None)).await?;
        let mut below = None;
        for _ in 0..DESCENT_MAX {
            let Some(next) = Box::pin(blocker(store, below.as_ref().unwrap_or(&seen))).await?
            else {
                break;
            };
            below = Some(next);
        }
        let (counts, pauses) = match seen.current.record.state.is_final() && below.is_none() {
            true => Default::default(),
            false => {
                futures::try_join!(Box::pin(status::glance(store)), Box::pin(store.read_pauses()))?
            }
        };
        let mut explanation = one(store, &seen, &counts, &pauses).await?;
        if let Some(below) = below {
            explanation.blocked_by = Some(Box::new(one(store, &below, &counts, &pauses).await?));
        }
        Ok(explanation)
    }
}

async fn one(
    store: &Arc<Store>,
    seen: &Seen,
    counts: &Counts,
    pauses: &Pauses,
) -> Result<Explanation> {
    let (task, state, now) = (&seen.task, &seen.current.record, store.now());
    let mut key_holders = Vec::new();
    if let Some((key, limit)) = &task.submission.policy.concurrency
        && state.state == State::Queued
    {
        let key = Box::pin(Cell::passing(store, concurrency_key(key)?).read::<LeaseRecord>())
            .await?
            .record;
        if key.live(now).count() >= *limit as usize {
            key_holders.extend(key.live(now).take(5).map(|grant| grant.holder.clone()));
        }
    }
    let subject =
        task.submission.event.as_ref().map_or(task.id().subject(), |event| event.id.topic());
    let pause =
        pauses.holding(subject).map(|(pattern, paused)| (pattern, paused.reason.as_deref()));
    let (namespace, waits_for) = (&store.namespace, waits_for(seen, now));
    Ok(explain::explain(
        task,
        state,
        &Scene { namespace, now, counts, pause, waits_for, key_holders },
    ))
}
