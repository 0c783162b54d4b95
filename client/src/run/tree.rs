//! Reads a whole run, and watches that an active one gets somewhere.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;

use super::escalate::{self, Escalation};
use super::report::{self, Edge, Node, Run, Spending};
use super::waiting::READS_IN_FLIGHT;
use super::{budget, lineage, saga};
use crate::TaskHandle;
use crate::error::{Result, quote};
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::run::after::Stage;
use crate::protocol::run::budget::Charge;
use crate::protocol::run::link::Role;
use crate::protocol::run::question::{self, Trouble, With};
use crate::protocol::run::tally::Need;
use crate::protocol::run::ties::{Until, Wait};
use crate::protocol::subject::is_internal;
use crate::protocol::task::state::State;
use crate::protocol::time::{Time, spell};
use crate::protocol::trust::vote;
use crate::store::{Seen, Store, Walk};
use crate::trust::Signer;

const NODES_MAX: usize = 200_000;
/// How many of a flat run's active tasks go into the evidence.
const ACTIVE_SHOWN: usize = 20;

impl TaskHandle {
    /// The whole run that this task is part of.
    pub async fn run(&self) -> Result<Run> {
        let store = &self.client.store;
        let line = lineage::ancestry(store, &*store.read_task(self.id()).await?).await?;
        let root = store.see(line.first().map_or(self.id(), |root| root.id()), None).await?;
        read(store, &root).await
    }
}

async fn read(store: &Store, root: &Seen) -> Result<Run> {
    let (terms, record) = (root.task.terms(), budget::read_run(store, &root.task.root()).await?.1);
    let mut found: HashMap<TaskId, (Node, Vec<TaskId>)> = HashMap::new();
    let (mut level, mut truncated) = (vec![root.task.id().clone()], false);
    while !level.is_empty() {
        let visits = stream::iter(std::mem::take(&mut level))
            .map(|id| visit(store, id, record.last.as_ref()));
        let mut visits = visits.buffered(READS_IN_FLIGHT).boxed();
        while let Some(visited) = visits.try_next().await? {
            let Some((node, mut below)) = visited.filter(|(node, _)| !found.contains_key(&node.id))
            else {
                continue;
            };
            let room = NODES_MAX.saturating_sub(found.len() + level.len());
            truncated |= below.len() > room;
            below.truncate(room);
            level.extend(below.iter().cloned());
            found.insert(node.id.clone(), (node, below));
        }
    }
    let (mut nodes, mut stack) = (Vec::new(), vec![(root.task.id().clone(), 0)]);
    while let Some((id, depth)) = stack.pop() {
        if let Some((node, below)) = found.remove(&id) {
            nodes.push(Node { depth, ..node });
            stack.extend(below.into_iter().rev().map(|id| (id, depth + 1)));
        }
    }
    let units: HashSet<_> = terms.budget.keys().chain(record.spent.keys()).collect();
    let spending = |unit: &String| {
        let spent = record.spent.get(unit).copied().unwrap_or(0);
        (unit.clone(), Spending { spent, limit: record.limit(&terms, unit) })
    };
    Ok(Run {
        id: root.task.id().clone(),
        budget: units.into_iter().map(spending).collect(),
        progress: record.progress.map(|(progress, _)| progress),
        orphans: report::orphans(&nodes),
        convoys: report::convoys(&nodes),
        nodes,
        truncated,
    })
}

/// The task, and the ids of those that may be just below it.
async fn visit(
    store: &Store,
    id: TaskId,
    last_charge: Option<&Charge>,
) -> Result<Option<(Node, Vec<TaskId>)>> {
    let Some(seen) = store.find(&id).await? else { return Ok(None) };
    let (kin, state, mut below) = (seen.task.kin(), &seen.current.record, Vec::new());
    for spawn in store.spawns(&seen, Walk::ToShow).await? {
        below.extend((0..spawn.count).map(|index| spawn.member(&kin, index).id));
    }
    below.extend(state.ties().handoff.as_ref().map(|handoff| handoff.to.clone()));
    below.extend(
        Box::pin(store.reviews(&seen))
            .await?
            .into_iter()
            .chain(vote::tasks(&seen.task, state))
            .map(|kin| kin.id),
    );
    below.extend(escalate::holding(&seen).map(|question| question.id));
    if state.state.is_final() && state.undoes() {
        below.extend(saga::undoable(store, &seen.task).await?.into_iter().map(|(kin, ..)| kin.id));
    }

    let (mut charges, mut after) = (Vec::from_iter(last_charge.cloned()), 0);
    while state.ties().has.charges
        && let Some(entry) = store.next_beside(&id, "charge", after).await?
    {
        after = entry.revision;
        let charge = entry.value.and_then(|bytes| codec::decode::<Charge>(&bytes).ok());
        charges.extend(charge.filter(|charge| Some(charge) != last_charge));
    }
    // A refund counts after its charge.
    charges.sort_by_key(|charge| charge.purpose as u8);
    let mut spent = BTreeMap::new();
    charges.iter().filter(|charge| charge.task == kin).for_each(|charge| charge.add_to(&mut spent));
    Ok(Some((node(store, &seen, spent)?, below)))
}

fn node(store: &Store, seen: &Seen, spent: BTreeMap<String, u64>) -> Result<Node> {
    let (now, charter) = (store.now(), store.charter());
    let (task, state, link) = (&seen.task, &seen.current.record, seen.task.link());
    let reason = link.and_then(|link| link.hop.as_ref()).map(|hop| hop.reason.clone());
    let (edge, name) = match link.map(|link| (link, &link.role)) {
        None => (Edge::Root, None),
        Some((_, Role::Successor { .. })) => (Edge::Handoff, reason),
        Some((_, Role::Check { .. })) => (Edge::Check, None),
        Some((_, Role::Ballot { .. })) => (Edge::Ballot, None),
        Some((_, Role::Reveal { .. })) => (Edge::Reveal, None),
        Some((_, Role::Undo { step })) => (Edge::Undo, Some(step.clone())),
        Some((_, Role::Escalation { trouble, .. })) => {
            (Edge::Escalation, Some(trouble.to_string()))
        }
        Some((link, Role::Member { spawn, .. })) if link.question.is_some() => {
            (Edge::Question, Some(shown(spawn).to_owned()))
        }
        Some((link, Role::Member { spawn, .. })) if link.shared.is_some() => {
            (Edge::Join, Some(shown(spawn).to_owned()))
        }
        Some((_, Role::Member { spawn, .. })) => (Edge::Child, reason.or(Some(spawn.clone()))),
    };
    let end = if state.state.is_final() { state.at } else { now };
    let (mut times, mut age) = (state.ties().times, end.since(task.record.queued_at));
    times.stop_waiting(end);
    state.lease.as_ref().inspect(|lease| times.work(lease.started_at, end));
    if state.state.is_final() && state.ties.is_none() {
        age = Duration::ZERO;
    }
    let working = Duration::from_micros(times.worked_us);
    let waiting =
        if is_internal(task.id().as_str()) { age } else { Duration::from_micros(times.waited_us) };
    Ok(Node {
        id: task.id().clone(),
        parent: link.map(|link| link.parent.id.clone()),
        depth: 0,
        edge,
        name,
        shared: link.and_then(|link| link.shared.clone()),
        state: state.state,
        sender: Signer::of_task(&charter, task),
        signer: Signer::of_state(&charter, state),
        attempts: state.attempts,
        waits_for: waits_for(seen, now),
        error: state.outcome()?.and_then(|outcome| outcome.error),
        queued: age.saturating_sub(working).saturating_sub(waiting),
        working,
        waiting,
        spent,
        concurrency_key: task.submission.policy.concurrency.as_ref().map(|(key, _)| key.clone()),
        settled: state.is_settled(),
    })
}

/// A spawn's name, less the hash that Fencepost adds to its own.
fn shown(name: &str) -> &str {
    name.rsplit_once(" #").filter(|(_, hash)| hash.len() == 32).map_or(name, |(name, _)| name)
}

pub(crate) fn waits_for(seen: &Seen, now: Time) -> Option<String> {
    let (task, state, ties) = (&seen.task, &seen.current.record, seen.current.record.ties());
    match (state.state, ties.after) {
        (_, Some(Stage::Deciding)) => {
            return Some("a decision on whether it runs again".to_owned());
        }
        (_, Some(Stage::Undoing)) if ties.unstopped.is_some_and(|(_, end)| now < end) => {
            return Some("its last holder to stop".to_owned());
        }
        (_, Some(Stage::Undoing)) => return Some("its steps to be undone".to_owned()),
        (State::Waiting, _) if ties.proposed.is_some() => {
            return Some("its result to be checked".to_owned());
        }
        (State::Waiting, _) if task.submission.policy.vote.is_some() => {
            return Some("its voters".to_owned());
        }
        (State::Waiting, _) => {}
        _ => return None,
    }
    let shared = task.link().and_then(|link| link.shared.as_ref());
    Some(match (question::holder(task, state), shared, &ties.wait) {
        (Some(With::Person), ..) => "a person's answer".to_owned(),
        (Some(With::Task(id)), ..) => format!("an answer from {id}"),
        (_, Some(id), _) => format!("the shared task {id}"),
        (.., Some(Wait(Until::Time(end)))) => {
            format!("{} more of sleep", spell(Duration::from_secs(end.since(now).as_secs() + 1)))
        }
        (.., Some(Wait(Until::Join { spawn, count: 1, .. }))) => quote(shown(spawn)),
        (.., Some(Wait(Until::Join { spawn, need: Need::Some(wanted), count, .. }))) => {
            format!("{wanted} of the {count} children {}", quote(spawn))
        }
        (.., Some(Wait(Until::Join { spawn, count, .. }))) => {
            format!("all {count} children {}", quote(spawn))
        }
        (.., None) => "the task that it handed off to".to_owned(),
    })
}

/// Raises the alarm if this is the root of a run that is active but flat. Returns when to look again.
pub(super) async fn watch_progress(store: &Arc<Store>, root: &Seen) -> Result<Option<Time>> {
    let span = root.task.terms().flat_after_ms.filter(|_| !root.current.record.state.is_final());
    let Some(span) = span.map(|span| span.get()) else { return Ok(None) };
    let progress = budget::read_run(store, &root.task.root()).await?.1.progress;
    let since = root.task.record.queued_at.max(progress.map(|(_, at)| at).unwrap_or_default());
    if store.now() < since + span {
        return Ok(Some(since + span));
    }
    let (trouble, occasion) = (Trouble::FlatProgress, ("", since.0));
    if store.find_kin(&escalate::kin(&root.task, trouble, occasion)).await?.is_none() {
        let run = read(store, root).await?;
        // A run that only sleeps, or waits for people, is not active.
        let active =
            run.nodes.iter().filter(|node| matches!(node.state, State::Running | State::Queued));
        let active: Vec<_> = active.take(ACTIVE_SHOWN).collect();
        if !active.is_empty() {
            let prompt =
                format!("The run {} is active, but has not advanced for {}.", run.id, spell(span));
            let evidence =
                json!({ "progress": run.progress, "budget": run.budget, "active": active });
            let actions = trouble.actions();
            Escalation {
                about: &root.task,
                trouble,
                occasion,
                prompt,
                evidence,
                actions,
                span: None,
            }
            .raise(store)
            .await?;
        }
    }
    Ok(Some(store.now() + span))
}
