//! Fires one schedule. Any number of processes may do so at once, and any may die at any step.

use super::write;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::TaskId;
use crate::protocol::layout::task_key;
use crate::protocol::room::Work;
use crate::protocol::schedule::agenda::Reading;
use crate::protocol::schedule::record::Stored;
use crate::protocol::schedule::terms::Template;
use crate::protocol::task::record::Admission;
use crate::protocol::time::Time;
use crate::store::Contention;
use crate::store::{Store, Swap, nonce};

/// Notes the ticks that are due, submits their tasks, and then moves the cursor.
pub async fn fire(store: &Store, key: &str, name: &str) -> Result<Reading> {
    let (mut entry, mut contention) =
        (store.lasting.get_surely(key).await?, Contention::new(store));
    loop {
        let Ok(Some(mut stored)) = Stored::decode(key, &entry) else {
            return Ok(Reading { revision: entry.revision, due: None });
        };
        match advance(store, key, name, entry.revision, &mut stored).await? {
            Swap::Won(revision) => return Ok(Reading { revision, due: stored.due() }),
            Swap::Lost(found) if contention.pause().await => entry = found,
            Swap::Lost(_) => {
                return Err(Error::new(ErrorKind::Unavailable, "others keep changing it"));
            }
        }
    }
}

async fn advance(
    store: &Store,
    key: &str,
    name: &str,
    mut revision: u64,
    stored: &mut Stored,
) -> Result<Swap> {
    if stored.owed().is_none() {
        if stored.next_tick().is_none_or(|tick| tick > store.now()) {
            return Ok(Swap::Won(revision));
        }
        let is_blocked = is_blocked(store, stored).await?;
        stored.begin(store.now(), is_blocked);
        match write(store, key, revision, stored).await? {
            Swap::Won(noted) => revision = noted,
            lost => return Ok(lost),
        }
    }
    let Some((ticks, template)) = stored.owed() else { return Ok(Swap::Won(revision)) };
    let (ticks, template) = (ticks.to_vec(), template.clone());
    let reported = stored.record.error.as_ref().map(|(tick, _)| *tick);
    for tick in ticks {
        match submit(store, &template, name, tick).await {
            Ok(id) => stored.fired(tick, id),
            // The fault is the schedule's own, so trying this tick again would not help.
            Err(cause)
                if matches!(
                    cause.kind(),
                    ErrorKind::Untrusted | ErrorKind::InvalidInput | ErrorKind::Corrupt
                ) =>
            {
                if stored.record.error.is_none() {
                    tracing::warn!("the schedule {name:?} does not fire: {cause}");
                }
                stored.failed(tick, &cause.to_string());
            }
            Err(cause) => {
                // Each write wakes the keeper, so a tick's failure is written only once.
                if reported != Some(tick) && cause.kind() != ErrorKind::Unavailable {
                    stored.failed(tick, &cause.to_string());
                    _ = write(store, key, revision, stored).await;
                }
                return Err(cause);
            }
        }
    }
    stored.finish();
    write(store, key, revision, stored).await
}

/// Whether the next tick must be skipped, since the last one's task has not ended.
pub async fn is_blocked(store: &Store, stored: &Stored) -> Result<bool> {
    let Some(id) = stored.blocker() else { return Ok(false) };
    match Box::pin(store.see(id, None)).await {
        Ok(seen) => Ok(!seen.current.record.state.is_final()),
        Err(cause) if cause.is_circumstantial() => Err(cause),
        Err(_) => Ok(false),
    }
}

/// Stores the tick's task, unless it is there.
async fn submit(store: &Store, template: &Template, name: &str, tick: Time) -> Result<TaskId> {
    let make = || store.judge(|judge| template.task(judge, &store.config(), (name, tick)));
    let task = match make() {
        Ok(task) => task,
        Err(_) => Box::pin(store.refresh_charter()).await.and_then(|()| make())?,
    };
    let (id, body) = (task.id(), &template.payload);
    store.check_payload(id.subject(), &body.open(body.data.clone())?).await?;
    let mut over = 0;
    loop {
        let found = match store.room_for(Work::New, id, body.data.len()).await {
            Ok(_pass) => match store.create_task(&task, over).await? {
                Ok(_) => return Ok(id.clone()),
                Err(found) => found,
            },
            Err(full) => Box::pin(store.found_despite(full, id, &task_key(id), over)).await?,
        };
        match Box::pin(store.admit(id, None, &found)).await? {
            // One that was planted before its time has lost its delivery to a worker's refusal.
            Admission::Join(other) if store.requires_signatures() => {
                Box::pin(store.rewrite_task(&other, |task| task.wake_up(nonce()))).await?;
                return Ok(id.clone());
            }
            Admission::Join(_) => return Ok(id.clone()),
            Admission::Write(revision) => over = revision,
        }
    }
}
