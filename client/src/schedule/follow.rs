//! The keeper's loop: follows the schedules' records, and fires each when it is due.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::stream::{self, FuturesUnordered, Stream, StreamExt};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use super::fire::fire;
use crate::protocol::codec::Entry;
use crate::protocol::name;
use crate::protocol::schedule::SCHEDULE_PREFIX;
use crate::protocol::schedule::agenda::{Agenda, Reading, SCHEDULES_MAX};
use crate::protocol::schedule::record::Stored;
use crate::store::{Notices, READ_AFTER, Store};

const FIRED_AT_ONCE: usize = 64;
const SHORT_PAUSE: Duration = Duration::from_secs(1);
/// After a failure that waiting won't soon mend.
const LONG_PAUSE: Duration = Duration::from_secs(30);

/// Never ends. With no schedules, it costs the broker one read in ten seconds.
pub(crate) async fn keep(store: &Arc<Store>) {
    let mut writes = std::pin::pin!(writes(store));
    let (mut agenda, mut firing, mut is_full) = (Agenda::default(), FuturesUnordered::new(), false);
    loop {
        while firing.len() < FIRED_AT_ONCE
            && let Some(key) = agenda.take(store.now())
        {
            let (store, own) = (store.clone(), key.clone());
            let fired = AbortOnDropHandle::new(tokio::spawn(async move {
                fire(&store, &own, &name_in(&own).unwrap_or_default()).await
            }));
            firing.push(async move { (key, fired.await) });
        }
        let next = agenda.next_due().filter(|_| firing.len() < FIRED_AT_ONCE);
        tokio::select! {
            () = store.sleep_until(next.unwrap_or_default()), if next.is_some() => {}
            Some((key, fired)) = firing.next() => match fired {
                Ok(Ok(left)) => agenda.done(key, left),
                Ok(Err(cause)) => {
                    tracing::warn!("the keeper leaves {key} for later: {cause}");
                    let pause = if cause.is_passing() { SHORT_PAUSE } else { LONG_PAUSE };
                    agenda.retry(key, store.now() + pause);
                }
                Err(_) => agenda.retry(key, store.now() + LONG_PAUSE),
            },
            Some((key, entry)) = writes.next() => {
                if !agenda.note(&key, read(&key, &entry)) && !std::mem::replace(&mut is_full, true) {
                    tracing::error!("{key} and later ones do not fire: the most is {SCHEDULES_MAX}");
                }
            }
        }
    }
}

fn name_in(key: &str) -> Option<String> {
    name::name(key.strip_prefix(SCHEDULE_PREFIX)?)
}

fn read(key: &str, entry: &Entry) -> Reading {
    let stored = Stored::decode(key, entry).inspect_err(|cause| tracing::warn!("{cause}"));
    let stored = stored.ok().flatten().filter(|_| name_in(key).is_some());
    Reading { revision: entry.revision, due: stored.and_then(|stored| stored.due()) }
}

/// Every schedule's record, and then each as it is written. A key that is rewritten moves ahead of
/// the walk, so none is missed.
fn writes(store: &Store) -> impl Stream<Item = (String, Entry)> {
    stream::unfold((0, None::<Notices>), move |(revision, mut notices)| async move {
        let keys = format!("{SCHEDULE_PREFIX}*");
        loop {
            if notices.is_none() {
                notices = store.lasting_notices(&keys).await.ok();
            }
            match store.lasting.next_keyed(&keys, revision).await {
                Ok(Some((key, entry))) => {
                    let read = entry.revision;
                    // A notice only says to read, so those that have piled up are worth nothing.
                    if let Some(notices) = &mut notices {
                        while notices.after(0).now_or_never().is_some() {}
                    }
                    return Some(((key, entry), (read, notices)));
                }
                Ok(None) => tokio::select! {
                    Some(_) = async { Some(notices.as_mut()?.after(revision).await) } => {}
                    () = store.reconnected() => {}
                    () = sleep(READ_AFTER.1) => {}
                },
                Err(cause) => {
                    tracing::debug!("the keeper cannot read the schedules for now: {cause}");
                    sleep(SHORT_PAUSE).await;
                }
            }
        }
    })
}
