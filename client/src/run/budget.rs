//! Charging a run's budget, and declaring its progress.

use std::sync::Arc;

use serde_json::json;

use super::child::Child;
use super::escalate::{self, Escalation};
use super::spawn::Member;
use super::{cancel, questions};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, Record};
use crate::protocol::id::TaskId;
use crate::protocol::run::budget::{Charge, Purpose, RunRecord, Shortfall, check_unit, run_key};
use crate::protocol::run::link::Kin;
use crate::protocol::run::question::{Action, Decision, Trouble};
use crate::protocol::run::tally::Need;
use crate::protocol::task::history::Cause;
use crate::protocol::task::record::StoredTask;
use crate::step::owner::FencedTask;
use crate::store::Contention;
use crate::store::{Seen, Store, Swap, nonce};

impl FencedTask {
    /// See [`Attempt::charge`](crate::Attempt::charge).
    pub async fn charge(&self, name: &str, unit: &str, amount: u64) -> Result<()> {
        check_unit(unit)?;
        self.parking(async || {
            self.pay(&Charge::new(self.task().await?.kin(), Purpose::Charge, name, unit, amount))
                .await
        })
        .await
    }

    /// See [`Attempt::refund`](crate::Attempt::refund).
    pub async fn refund(&self, name: &str, amount: u64) -> Result<()> {
        self.parking(async || {
            let (store, task) = (&self.0.store, self.task().await?);
            let named = Charge::new(task.kin(), Purpose::Charge, name, "", 0);
            let run = read_run(store, &task.root()).await?.1;
            let name = quote(name);
            match earlier(store, &run, &named).await? {
                None => Err(Error::new(
                    ErrorKind::NotFound,
                    format!("this task has made no charge named {name}"),
                )),
                Some(charge) if amount > charge.amount => Err(Error::invalid(format!(
                    "cannot refund {amount} of the charge {name}, which was {}",
                    charge.amount
                ))
                .about("amount")),
                Some(charge) => {
                    self.pay(&Charge::new(
                        task.kin(),
                        Purpose::Refund,
                        &charge.name,
                        &charge.unit,
                        amount,
                    ))
                    .await
                }
            }
        })
        .await
    }

    /// See [`Attempt::advance`](crate::Attempt::advance).
    pub async fn advance(&self, progress: u64) -> Result<()> {
        self.parking(async || {
            let (store, root) = (&self.0.store, self.task().await?.root());
            self.turn(|_| ()).await?;
            amend_run(store, &root, |run| run.advance(progress, store.now())).await
        })
        .await
    }

    /// Makes the charge count. If there is no room, that stops the run, or waits for a person.
    pub(super) async fn pay(&self, charge: &Charge) -> Result<()> {
        let (store, task) = (&self.0.store, self.task().await?);
        charge.key()?;
        let mut decided = None;
        loop {
            self.turn(|ties| ties.has.charges = true).await?;
            let Err(short) = Box::pin(spend(store, task, charge)).await? else { return Ok(()) };
            let root = store.find_kin(&task.root()).await?.filter(|_| decided != Some(short.limit));
            let Some(root) = root else { return Err(short.error()) };
            let question = Box::pin(raise(store, &root.task, task.id(), &short)).await?;
            if !task.terms().escalate {
                Box::pin(stop(store, root, &short)).await?;
                return Err(short.error());
            }
            let id = question.task.id();
            if !question.current.record.state.is_final() {
                let (name, join) =
                    (format!("budget #{}", id.hash()), Member::new(store, task, &Child::join(id))?);
                Box::pin(self.spawn_members(&name, vec![join], false))
                    .await?
                    .ends(Need::Ended, false)
                    .await?;
            }
            Box::pin(escalate::apply(store, &store.see(id, None).await?)).await?;
            decided = Some(short.limit);
        }
    }
}

async fn raise(
    store: &Arc<Store>,
    root: &StoredTask,
    charger: &TaskId,
    short: &Shortfall,
) -> Result<Seen> {
    let (trouble, Shortfall { unit, limit, spent, wanted }) = (Trouble::BudgetSpent, short);
    let (outlook, actions, span) = match root.terms().escalate {
        true => ("waits", trouble.actions(), Some(root.span_below(None, store.now()))),
        false => ("was stopped", &[Action::Dismiss][..], None),
    };
    let prompt =
        format!("The run {} has spent its budget of {limit} {unit}, and {outlook}.", root.id());
    let evidence =
        json!({ "unit": unit, "limit": limit, "spent": spent, "wanted": wanted, "task": charger });
    let occasion = (&format!("{unit} {}", root.record.generation)[..], *limit);
    Escalation { about: root, trouble, occasion, prompt, evidence, actions, span }
        .raise(store)
        .await
}

async fn stop(store: &Arc<Store>, root: Seen, short: &Shortfall) -> Result<()> {
    cancel::end(store, root, Cause::BudgetSpent, &short.error().to_string()).await
}

/// Carries out the answer to an escalation about a spent budget.
pub(super) async fn decide(store: &Arc<Store>, question: &Seen, decision: &Decision) -> Result<()> {
    let Some(short) = questions::details::<Shortfall>(store, question).await? else {
        return Ok(());
    };
    let (root, terms) = (question.task.root(), question.task.terms());
    match decision.action {
        Action::Raise => {
            amend_run(store, &root, |run| run.raise(&terms, &short, decision.by.map(Into::into)))
                .await
        }
        // A root that was retried after this was raised has an escalation of its own.
        Action::Fail => match store
            .find_kin(&root)
            .await?
            .filter(|root| root.task.record.queued_at <= question.task.record.queued_at)
        {
            Some(root) => stop(store, root, &short).await,
            None => Ok(()),
        },
        _ => Ok(()),
    }
}

async fn read<R: Record>(store: &Store, beside: &TaskId, key: &str) -> Result<(u64, Option<R>)> {
    let entry = store.bucket(beside).get_surely(key).await?;
    let record = entry.value.as_deref().map(codec::decode).transpose();
    Ok((entry.revision, record.map_err(|cause| codec::unreadable(key, &cause))?))
}

pub(super) async fn read_run(store: &Store, root: &Kin) -> Result<(u64, RunRecord)> {
    let (revision, run) = read(store, &root.id, &run_key(root)).await?;
    Ok((revision, run.unwrap_or_default()))
}

async fn write_run(store: &Store, root: &Kin, revision: u64, mut run: RunRecord) -> Result<bool> {
    run.writer = nonce();
    let swap =
        store.bucket(&root.id).swap(&run_key(root), revision, None, &codec::encode(&run)).await?;
    Ok(matches!(swap, Swap::Won(_)))
}

fn outrun() -> Error {
    Error::new(ErrorKind::Unavailable, "other tasks of the run kept this one from its turn")
}

async fn amend_run(
    store: &Store,
    root: &Kin,
    change: impl Fn(&mut RunRecord) -> bool,
) -> Result<()> {
    let (key, mut contention) = (run_key(root), Contention::new(store));
    let place = store.charges.join(&key);
    let _turn = place.line.turn.lock().await;
    loop {
        let (revision, mut run) = read_run(store, root).await?;
        if !change(&mut run) || write_run(store, root, revision, run).await? {
            return Ok(());
        }
        contention.pause().await.then_some(()).ok_or_else(outrun)?;
    }
}

/// The charge that has this one's name. `run` must have been read first.
async fn earlier(store: &Store, run: &RunRecord, charge: &Charge) -> Result<Option<Charge>> {
    let key = charge.key()?;
    match run.last.as_ref().filter(|last| last.key().is_ok_and(|last| last == key)) {
        Some(last) => Ok(Some(last.clone())),
        None => Ok(read(store, &charge.task.id, &key).await?.1),
    }
}

async fn spend(store: &Store, task: &StoredTask, charge: &Charge) -> Result<Result<(), Shortfall>> {
    let (root, terms) = (task.root(), task.terms());
    let (key, mut contention) = (run_key(&root), Contention::new(store));
    let place = store.charges.join(&key);
    let _turn = tokio::time::timeout_at(contention.deadline, place.line.turn.lock())
        .await
        .map_err(|_| outrun())?;
    loop {
        let (revision, run) = read_run(store, &root).await?;
        if let Some(earlier) = earlier(store, &run, charge).await? {
            return charge.check_repeat(&earlier).map(Ok);
        }
        let next = match run.charged(&terms, charge)? {
            Ok(next) => next,
            Err(short) => return Ok(Err(short)),
        };
        if let Some(last) = &run.last {
            store.bucket(&last.task.id).swap(&last.key()?, 0, None, &codec::encode(last)).await?;
        }
        if write_run(store, &root, revision, next).await? {
            return Ok(Ok(()));
        }
        contention.pause().await.then_some(()).ok_or_else(outrun)?;
    }
}
