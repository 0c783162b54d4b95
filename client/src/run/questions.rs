//! Takes an open question up the tree, to a task that takes questions or else to people.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::inbox::Question;
use super::tend::{By, Next, nudge, tend};
use crate::client::Client;
use crate::error::{ErrorKind, Result};
use crate::protocol::run::question::{self, Asked, With};
use crate::protocol::run::spawn::Pointer;
use crate::protocol::task::state::StateRecord;
use crate::store::{Seen, Store};

pub(super) async fn asked(store: &Store, question: &Seen) -> Result<Asked> {
    store.unpack(&question.task.submission.payload).await?.decode()
}

/// `None` if the question has no details of this shape.
pub(super) async fn details<T: DeserializeOwned>(
    store: &Store,
    question: &Seen,
) -> Result<Option<T>> {
    let details = asked(store, question).await?.details;
    Ok(details.and_then(|details| serde_json::from_str(details.get()).ok()))
}

/// Tells an open question's holder of it.
pub(super) async fn deliver(store: &Arc<Store>, seen: &Seen) -> Result<Next> {
    let (task, state) = (&seen.task, &seen.current.record);
    match question::holder(task, state).filter(|_| !state.ties().delivered) {
        None => return Ok(Next::Until(task.record.deadline)),
        Some(With::Person) => publish(store, seen).await?,
        Some(With::Task(id)) => {
            let Some(mut holder) = store.find(id).await? else {
                return Ok(Next::write(passed(state, With::Person)));
            };
            store.point(Pointer::ASKED, id, task.id()).await?;
            // The write keeps the holder from parking or ending without seeing the question.
            let note = |_: &_, state: &StateRecord| {
                let mut next = state.clone();
                next.ties_mut().has.questions = true;
                Ok(Some(next).filter(|next| !next.state.is_final()))
            };
            if !store.change(&mut holder, note).await? {
                return Ok(Next::write(passed(state, question::above(&holder.task))));
            }
            nudge(store, &holder.task.kin()).await?;
        }
    }
    let mut next = state.clone();
    next.ties_mut().delivered = true;
    Ok(Next::write(next))
}

async fn publish(store: &Arc<Store>, seen: &Seen) -> Result<()> {
    let question = Question::load(store, seen).await?;
    let topic = match question.trouble {
        Some(trouble) => format!("fencepost.escalation.{trouble}"),
        None => "fencepost.question".to_owned(),
    };
    let key = format!("{} {}", question.id, seen.task.record.generation);
    match (Client { store: store.clone() }).publish(topic, &question).key(key).owed().await {
        Err(cause) if cause.kind() == ErrorKind::Conflict => Ok(()),
        // It is in the inbox all the same.
        Err(cause) if !cause.is_circumstantial() => {
            tracing::warn!("cannot publish the question {}: {cause}", question.id);
            Ok(())
        }
        published => published.map(drop),
    }
}

pub(super) fn passed(state: &StateRecord, to: With) -> StateRecord {
    let mut next = state.clone();
    let ties = next.ties_mut();
    (ties.with, ties.delivered) = (Some(to), false);
    next
}

/// The first open question that the task has, and the cursor just before it.
pub(super) async fn next_for(store: &Store, holder: &Seen) -> Result<(Option<Seen>, u64)> {
    let ties = holder.current.record.ties();
    let (me, mut cursor, mut heard) =
        (With::Task(holder.task.id().clone()), ties.heard, ties.heard);
    while ties.has.questions
        && let Some(seen) =
            store.next_pointed(Pointer::ASKED, holder.task.id(), &mut cursor).await?
    {
        if question::check_open(&seen.task, &seen.current.record, &me).is_ok() {
            return Ok((Some(seen), heard));
        }
        heard = cursor;
    }
    Ok((None, cursor))
}

/// Passes up each question that the task has. Returns the state that says so, if that is news.
pub(super) async fn pass_all(store: &Arc<Store>, holder: &Seen) -> Result<Option<StateRecord>> {
    if !holder.current.record.ties().has.questions {
        return Ok(None);
    }
    let (mut next, me) = (holder.clone(), With::Task(holder.task.id().clone()));
    loop {
        let (question, heard) = next_for(store, &next).await?;
        next.current.record.ties_mut().heard = heard;
        let Some(mut question) = question else { break };
        let pass = |task: &_, state: &_| {
            Ok(question::check_open(task, state, &me)
                .ok()
                .map(|()| passed(state, question::above(&holder.task))))
        };
        store.change(&mut question, pass).await?;
        tend(store, question, By::Other).await?;
    }
    Ok(Some(next.current.record).filter(|next| *next != holder.current.record))
}
