//! Counts a child's end in its parent's join. Ends that come together share one write.

use std::sync::Arc;

use super::tend::nudge;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::run::link::Kin;
use crate::protocol::run::tally::{Mark, Tally, tally_key};
use crate::store::{Cell, Haste, Seen, Store};

pub(super) fn cell(store: &Arc<Store>, parent: &Kin, name: &str) -> Result<Cell> {
    Ok(Cell::passing(store, tally_key(parent, name)?))
}

/// Returns once the end is counted, and the parent is woken if that ends its wait.
pub(super) async fn tell(
    store: &Arc<Store>,
    child: &Seen,
    parent: &Kin,
    name: &str,
    index: u32,
) -> Result<()> {
    let (mark, mut generation) = (child.current.record.mark(), 0);
    if mark != Mark::Succeeded {
        // A retried parent retries its children before it forgets their failures. So a failure
        // that still stands after the tally was read belongs to the generation that was read.
        generation = cell(store, parent, name)?.read::<Tally>().await?.record.generation;
        let now = store.find_kin(&child.task.kin()).await?;
        if now.is_some_and(|now| now.task.record.generation != child.task.record.generation) {
            return Ok(());
        }
    }
    count(store, parent, name, (index, mark, generation)).await
}

/// Counts a child whose record is gone as failed.
pub(super) async fn lost(
    store: &Arc<Store>,
    parent: &Kin,
    name: &str,
    index: u32,
    generation: u32,
) -> Result<()> {
    count(store, parent, name, (index, Mark::Failed, generation)).await
}

async fn count(store: &Arc<Store>, parent: &Kin, name: &str, end: (u32, Mark, u32)) -> Result<()> {
    let cell = cell(store, parent, name)?;
    let place = store.marks.join(&cell.key);
    let mut counted = place.line.leave(end);
    let dropped = || Err(Error::new(ErrorKind::Unavailable, "the count was cut short"));
    let turn = tokio::select! {
        biased;
        counted = &mut counted => return counted.unwrap_or_else(|_| dropped()),
        turn = place.line.turn.lock() => turn,
    };
    let (ends, tellers): (Vec<_>, Vec<_>) = place.line.collect().into_iter().unzip();
    if ends.is_empty() {
        drop(turn);
        return counted.await.unwrap_or_else(|_| dropped());
    }
    let write = async {
        let mut view = cell.read().await?;
        cell.update(&mut view, Haste::Patient, |tally: &mut Tally, _| tally.mark(&ends)).await?;
        // The parent's end may lead back here, to count its other children.
        drop(turn);
        nudge(store, parent).await
    };
    let written = Box::pin(write).await;
    tellers.into_iter().for_each(|teller| _ = teller.send(written.clone()));
    counted.await.unwrap_or(written)
}
