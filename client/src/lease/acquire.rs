//! Taking a lease or a permit, and waiting in its queue.

use std::time::Duration;

use tokio::time::sleep;

use super::hold::Hold;
use super::status::Named;
use crate::error::{ErrorKind, Result};
use crate::protocol::lease::{LeaseRecord, Terms};
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;
use crate::store::{Cell, Haste, Notices, View, nonce};

/// A notice can be lost, so a waiter also reads this often.
const READ_AFTER: Duration = Duration::from_secs(10);
pub(crate) const OUTAGE_PAUSE: Duration = Duration::from_millis(100);

/// A ticket that may be in the record. If this is dropped, it is taken out again.
struct Pending(Option<Cell>, Nonce);

impl Drop for Pending {
    fn drop(&mut self) {
        let (Some(cell), token) = (self.0.take(), self.1) else { return };
        cell.store.clone().clean_up(async move {
            let mut view: View<LeaseRecord> = cell.read().await?;
            cell.update(&mut view, Haste::Patient, |record, now| record.leave(token, now)).await
        });
    }
}

impl Named {
    /// Fails as `Held` once `wait` has passed. `parked` is a task to wake on a release.
    pub async fn acquire(
        &self,
        terms: &Terms,
        wait: Duration,
        parked: Option<(u64, &str)>,
    ) -> Result<Hold> {
        let (cell, store, room) = (&self.cell, &self.cell.store, self.cell.store.lease_room());
        terms.check(room)?;
        let ticket = terms.ticket(nonce(), store.now() + wait);
        let mut notices = cell.notices().await?;
        let mut pending = Pending(None, ticket.token);
        let mut view: View<LeaseRecord> = loop {
            match cell.read().await {
                Err(cause)
                    if cause.kind() == ErrorKind::Unavailable && store.now() < ticket.until =>
                {
                    sleep(OUTAGE_PAUSE).await
                }
                read => break read?,
            }
        };
        loop {
            let request = |record: &mut LeaseRecord, now| {
                let mut changed = record.request(&ticket, terms.permits, room, now);
                if changed && pending.0.is_none() {
                    pending.0 = Some(cell.clone());
                }
                changed |= parked.is_some_and(|task| record.park(ticket.token, task));
                changed
            };
            let requested = cell.update(&mut view, Haste::Patient, request).await;
            let now = store.now();
            let grant = view.record.granted(ticket.token).filter(|grant| now < grant.good_until());
            if let Some(grant) = grant.cloned() {
                pending.0 = None;
                // With many holders, each one's notices would cost more than they save.
                let notices = (terms.permits == 1).then_some(notices);
                return Ok(Hold::start(self.clone(), grant, view, notices));
            }
            let waited = match requested {
                Ok(()) if now >= ticket.until => {
                    let mentioned = view.record.granted(ticket.token).is_some() || !wait.is_zero();
                    pending.0 = pending.0.take().filter(|_| mentioned);
                    return Err(self.held(&view.record));
                }
                Ok(()) => {
                    let wake = view.record.next_expiry(ticket.token).min(ticket.until);
                    self.next_view(&mut notices, &mut view, wake).await
                }
                failed => failed,
            };
            match waited {
                Err(cause)
                    if cause.kind() == ErrorKind::Unavailable && store.now() < ticket.until =>
                {
                    sleep(OUTAGE_PAUSE).await;
                }
                waited => waited?,
            }
        }
    }

    /// Waits for the record to change, or for `wake`, and brings `view` up to date.
    pub async fn next_view(
        &self,
        notices: &mut Notices,
        view: &mut View<LeaseRecord>,
        wake: Time,
    ) -> Result<()> {
        let store = &self.cell.store;
        let noticed = tokio::select! {
            biased;
            entry = notices.after(view.revision) => Some(entry),
            () = store.reconnected() => None,
            () = sleep(wake.since(store.now()).clamp(Duration::from_millis(1), READ_AFTER)) => None,
        };
        *view = match noticed {
            Some(entry) => self.cell.view(&entry)?,
            None => self.cell.read().await?,
        };
        Ok(())
    }
}
