//! Acts on one delivery: claims its task, parks it or acks it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::Shared;
use super::gate::{self, Permits};
use super::holder::OUTAGE_PAUSE;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::subject::Pattern;
use crate::protocol::task::history::Cause;
use crate::protocol::trust::judge::Intent;
use crate::trust::warrant::{self, Warrant};

use crate::protocol::id::TaskId;
use crate::protocol::task::lifecycle::{self, Claimant, Step};
use crate::protocol::task::priority::{self, Priority, Ticket, Worth};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{Current, StateRecord};
use crate::run::{again, tend};
use crate::store::{Delivery, Seen, Slip, Written, nonce};

/// The longest that a delivery which this worker cannot act on is put off.
const PUT_OFF_MAX: Duration = Duration::from_secs(300);

/// A task that this process holds.
pub(super) struct Held {
    pub task: Arc<StoredTask>,
    pub current: Current,
    pub permits: Permits,
    pub slip: Option<Slip>,
    /// Whether its attempt was begun by another process.
    pub adopted: bool,
}

/// `None` if the task is not to run here now. The delivery has then been answered.
pub(super) async fn take(shared: &Shared, mut delivery: Delivery) -> Option<Held> {
    let mut permits = None;
    let claimed = claim(shared, &mut delivery, &mut permits).await;
    let permits = permits.unwrap_or_default();
    match claimed {
        Ok(Some((task, current))) if warrant::is_reveal(&task) => {
            Box::pin(crate::trust::poll::reveal(&shared.store, task, current.record.fence)).await;
        }
        Ok(Some((task, current))) => {
            return Some(Held {
                task,
                current,
                permits,
                slip: Some(delivery.slip),
                adopted: false,
            });
        }
        Ok(None) => permits.release().await,
        Err(cause) => put_off(shared, &delivery, cause).await,
    }
    None
}

async fn put_off(shared: &Shared, delivery: &Delivery, cause: Error) {
    let name = quote(delivery.name());
    if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::InvalidInput | ErrorKind::Untrusted) {
        tracing::warn!("skipping the foreign record {name}: {cause}");
        return delivery.ack().await;
    }
    tracing::warn!("leaving {name} for later or for another worker: {cause}");
    // After an outage the delivery has long gone to another worker.
    if cause.kind() != ErrorKind::Unavailable {
        let pause = Duration::from_secs(1 << delivery.count.saturating_sub(1).min(16));
        delivery.park(shared.store.now() + pause.min(PUT_OFF_MAX)).await;
    }
}

/// The task and its state if this worker now holds it. Otherwise the delivery has been answered.
async fn claim(
    shared: &Shared,
    delivery: &mut Delivery,
    permits: &mut Option<Permits>,
) -> Result<Option<(Arc<StoredTask>, Current)>> {
    let store = &shared.store;
    let id: TaskId = delivery.name().parse()?;
    let task = match delivery.level() {
        Some(level) => Box::pin(redeem(shared, &id, level, delivery)).await?,
        None => store.open_task(&id, &delivery.entry, Intent::Read).await?.map(Arc::new),
    };
    let Some(task) = task else {
        delivery.ack().await;
        return Ok(None);
    };
    let delivery = &*delivery;
    let takes = |topics: &Pattern| topics.matches(task.ruled_by());
    if !shared.topics.as_ref().is_none_or(takes) {
        Box::pin(store.evict(&task, "its event is on a topic that the group does not take"))
            .await?;
        delivery.ack().await;
        return Ok(None);
    }
    // A first delivery almost always finds no state. If there is one, the swap is refused. A task
    // under a limit is read first, so that one which has ended never takes a turn.
    let limited = shared.settings.limits.apply_to(&task) && !warrant::is_reveal(&task);
    let mut warranted = !warrant::is_needed(store, &task);
    let is_new = delivery.count == 1 && task.record.generation == 1 && !task.record.woken;
    let mut may_be_disowned = task.may_be_disowned();
    let mut is_backstop = task.ticket_level().is_some() && delivery.level().is_none();
    let mut state =
        if is_new && !limited && task.ticket_level().is_none() && !task.submission.is_warranted() {
            Some(Current::untouched(&task))
        } else {
            Box::pin(store.read_state(&task)).await?
        };
    while let Some(current) = &state {
        let claimant = Claimant {
            holder: &shared.settings.name,
            lease: shared.settings.lease,
            ack: delivery.ack_subject(),
            permits: permits.as_ref().map_or(&[], Permits::recorded),
            reachable_since: store.bucket(&id).reachable_since(),
            holds_it: shared.running.contains(&(id.clone(), current.record.fence)),
        };
        let step = lifecycle::on_delivery(&task, current, &claimant, store.now());
        if is_backstop
            && let Some(time) = priority::backstop(&task, &current.record, &step, store.now())
        {
            if Box::pin(leave_to_ticket(shared, &task)).await? {
                delivery.park(time).await;
                return Ok(None);
            }
            is_backstop = false;
            continue;
        }
        let next = match step {
            Step::Claim(_) if store.is_paused(task.ruled_by()) => {
                Box::pin(store.hold_back(&task, delivery, &shared.pattern)).await;
                return Ok(None);
            }
            Step::Claim(_) if may_be_disowned => {
                may_be_disowned = false;
                match Box::pin(again::heed_parent(store, &task)).await {
                    Err(cause) if cause.is_passing() => return Err(cause),
                    Err(cause) => {
                        tracing::warn!("running {id}, whatever its parent's fate: {cause}")
                    }
                    Ok(()) => state = Box::pin(store.read_state(&task)).await?,
                }
                continue;
            }
            Step::Claim(_) if !warranted => {
                match Box::pin(warrant::check(store, &task, &shared.settings.name)).await? {
                    Warrant::Granted => {
                        warranted = true;
                        continue;
                    }
                    Warrant::ForAnother => {
                        delivery.park(store.now() + warrant::pause(delivery.count)).await;
                        return Ok(None);
                    }
                    Warrant::Forged => break,
                    Warrant::Refused(why) => match lifecycle::abort(
                        &task,
                        &current.record,
                        Cause::GaveUp,
                        &why,
                        store.now(),
                    ) {
                        Some(failed) => failed,
                        None => break,
                    },
                }
            }
            Step::Claim(_) if limited && permits.is_none() => {
                *permits = Box::pin(gate::pass(shared, &task, delivery)).await?;
                if permits.is_none() {
                    return Ok(None);
                }
                continue;
            }
            Step::Claim(next) | Step::Settle(next) => next,
            Step::Park(time) => {
                delivery.park(time).await;
                return Ok(None);
            }
            Step::Tend => {
                let seen = Seen { task: task.clone(), current: current.clone() };
                if delivery.count > 1 && current.record.state.is_final() {
                    Box::pin(store.announce_again(&task, current)).await;
                }
                match Box::pin(tend::with_delivery(store, seen, delivery, delivery.count > 1)).await
                {
                    Some(due) if due <= store.now() => state = store.read_state(&task).await?,
                    Some(due) => {
                        delivery.park(due).await;
                        return Ok(None);
                    }
                    None => break,
                }
                continue;
            }
            Step::Ack => {
                // The writer may have died before its notice, since it never acked.
                if delivery.count > 1 {
                    Box::pin(store.announce_again(&task, current)).await;
                }
                break;
            }
        };
        state = match write_surely(shared, &task, current, next).await? {
            Written::Won(current) if current.record.lease.is_some() => {
                return Ok(Some((task, current)));
            }
            Written::Won(current) => Some(current),
            Written::Lost(found) => found,
        };
    }
    delivery.ack().await;
    Ok(None)
}

/// The task that a ticket stands for, if any.
async fn redeem(
    shared: &Shared,
    id: &TaskId,
    level: Priority,
    ticket: &mut Delivery,
) -> Result<Option<Arc<StoredTask>>> {
    let task = match shared.store.read_task(id).await {
        Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
        task => task?,
    };
    match Ticket::worth(&ticket.entry, level, &task).after(ticket.count) {
        Worth::Valid => {
            ticket.slip.stand_for(&task);
            Ok(Some(task))
        }
        Worth::Void => Ok(None),
        Worth::Early => Err(Error::new(ErrorKind::Other, "its latest record cannot be read yet")),
    }
}

/// Whether the task has a ticket that this worker's queue serves. If that can't be had, the task
/// loses its priority and nothing else.
async fn leave_to_ticket(shared: &Shared, task: &StoredTask) -> Result<bool> {
    let Some(lookout) = shared.lookout.clone() else { return Ok(false) };
    if !lookout.demand().await {
        return Ok(false);
    }
    match shared.store.issue_ticket(task, task.revision).await {
        Err(cause) if cause.kind() != ErrorKind::Unavailable => {
            tracing::warn!("running {} as if it had no priority: {cause}", task.id());
            Ok(false)
        }
        issued => issued.map(|()| true),
    }
}

/// Repeats the write through an outage. A claim that landed unseen would cost the task an attempt.
async fn write_surely(
    shared: &Shared,
    task: &StoredTask,
    current: &Current,
    next: StateRecord,
) -> Result<Written> {
    let writer = nonce();
    loop {
        let may_wait =
            || shared.store.now() < task.record.deadline && !shared.stopping.is_cancelled();
        match shared.store.write_state(task, current, next.clone(), writer).await {
            Err(cause) if cause.kind() == ErrorKind::Unavailable && may_wait() => {
                sleep(OUTAGE_PAUSE).await
            }
            written => return written,
        }
    }
}
