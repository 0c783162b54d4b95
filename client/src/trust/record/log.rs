//! Reads who said what in a run.

use std::time::SystemTime;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::READS_IN_FLIGHT;
use super::entry::RunLogEntry;
use crate::error::Result;
use crate::protocol::id::TaskId;
use crate::protocol::limits::LOG_BYTES_MAX;
use crate::protocol::run::link::Role;
use crate::protocol::run::question::Answerer;
use crate::protocol::task::history::Failed;
use crate::protocol::task::state::Outcome;
use crate::protocol::time::Time;
use crate::protocol::trust::charter::Charter;
use crate::protocol::trust::count::Fault;
use crate::protocol::trust::flag::FlagRecord;
use crate::protocol::trust::judge::Judge;
use crate::protocol::trust::note::RejectedRecord;
use crate::protocol::trust::seal::Proof;
use crate::protocol::trust::statement::{EntryKind, Said, Statement, abridged};
use crate::protocol::trust::testimony::{Acceptance, Testimony};
use crate::store::{Seen, Store};
use crate::{Client, TaskHandle};

/// Who said what in a run, as far as its records are retained.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct RunLog {
    /// The run's root.
    pub run: TaskId,
    /// Whether the namespace requires signatures. If not, anyone can have written any of this,
    /// under any name.
    pub signed: bool,
    /// Oldest first.
    pub entries: Vec<RunLogEntry>,
    /// Whether the run was too large to read whole.
    pub truncated: bool,
    #[serde(skip)]
    pub(super) client: Client,
    /// What the entries were judged by.
    #[serde(skip)]
    pub(super) charter: Option<Bytes>,
}

impl TaskHandle {
    /// Who said what in the whole run that this task is part of.
    pub async fn log(&self) -> Result<RunLog> {
        let (client, store, run) = (&self.client, &self.client.store, Box::pin(self.run()).await?);
        let (namespace, value) = (store.namespace.as_str(), store.charter_value());
        let charter = Charter::open(namespace, value.as_ref(), None)?;
        let judge = Judge { namespace, charter: &charter, now: store.now() };
        let reads = stream::iter(run.nodes).map(|node| statements(client, node.id));
        let mut reads = reads.buffered(READS_IN_FLIGHT).boxed();
        let (mut timed, mut bytes) = (Vec::<(SystemTime, RunLogEntry)>::new(), 0);
        while bytes <= LOG_BYTES_MAX
            && let Some(said) = reads.try_next().await?
        {
            let submitted = said.first().map(|first| first.at).unwrap_or_default();
            for statement in said {
                // Clocks differ a little, and nothing is said of a task before it is there.
                let at = statement.at.max(submitted).into();
                let entry = RunLogEntry::of(&judge, &statement).or_else(|_| {
                    RunLogEntry::of(&judge, &Statement { proof: None, ..statement })
                })?;
                bytes += serde_json::to_vec(&entry).map_or(0, |text| text.len());
                bytes += entry.evidence.as_ref().map_or(0, Bytes::len);
                timed.push((at, entry));
            }
        }
        timed.sort_by_key(|(at, entry)| (*at, entry.kind == EntryKind::Flagged));
        Ok(RunLog {
            run: run.id,
            signed: charter.requires_signatures(),
            entries: timed.into_iter().map(|(_, entry)| entry).collect(),
            truncated: run.truncated || bytes > LOG_BYTES_MAX,
            client: client.clone(),
            charter: value,
        })
    }
}

fn say(seen: &Seen, at: Time, said: Said, proof: Option<Proof>) -> Statement {
    Statement { task: seen.task.kin(), at, said, proof, worker: None, attempt: None }
}

fn note(kind: EntryKind, from: Option<TaskId>, reason: String) -> Said {
    Said::Note { kind, from, voter: None, reason: Some(reason), content: None }
}

/// All that was said of one task, in order.
async fn statements(client: &Client, id: TaskId) -> Result<Vec<Statement>> {
    let store = &client.store;
    let Some(seen) = store.find(&id).await? else { return Ok(Vec::new()) };
    let (task, state, mut all) = (&seen.task, &seen.current.record, Vec::new());
    // A check, a ballot or a reveal only repeats its parent's content.
    if !task.submission.is_warranted() {
        all.push(submission(store, &seen).await?);
    }
    let rejections = store.rejections(&seen).await?;
    all.extend(state.history.0.iter().map(|failed| failure(&seen, failed, &rejections)));
    if task.submission.policy.vote.is_some() {
        for caught in Box::pin(client.task(&id)?.votes()).await?.caught {
            let what = match caught.fault {
                Fault::Equivocated => "it signed two different answers",
                Fault::BrokeCommitment => "it revealed another answer than it had committed to",
            };
            let tasks: Vec<_> =
                caught.proof.iter().map(|evidence| evidence.task.as_str()).collect();
            let (voter, reason) =
                (Some(caught.agent), Some(format!("{what}, in {}", tasks.join(" and "))));
            let said =
                Said::Note { kind: EntryKind::Caught, from: None, voter, reason, content: None };
            all.push(say(
                &seen,
                if state.state.is_final() { state.at } else { store.now() },
                said,
                None,
            ));
        }
    }
    if let Some(proposed) = state.proposal() {
        let (origin, result) = (task.kin(), abridged(&proposed.result));
        let said = Said::Result { kind: EntryKind::Proposed, origin, result, reason: None };
        let statement = say(&seen, state.at, said, Testimony::of_state(task, state).proof);
        all.push(Statement { worker: Some(proposed.holder.clone()), ..statement });
    }
    all.extend(state.outcome()?.into_iter().flat_map(|outcome| ending(&seen, outcome)));
    for FlagRecord { source, reason, at, proof } in store.flags(&seen) {
        all.push(match source == task.kin() {
            true => say(&seen, at, Said::Retraction { reason }, proof),
            false => say(&seen, at, note(EntryKind::Flagged, Some(source.id), reason), None),
        });
    }
    Ok(all)
}

async fn submission(store: &Store, seen: &Seen) -> Result<Statement> {
    let (task, mut brief) = (&seen.task, None);
    if task.submission.brief.as_ref().is_some_and(|body| body.blob.is_some()) {
        let whole = brief.insert(store.readable_brief(task).await?);
        whole.inputs.iter_mut().for_each(|input| input.content = abridged(&input.content));
    }
    let said = Said::Submission { encoded: task.encoded_submission(), brief };
    let proof = match task.submission.event {
        Some(_) => &task.submission.publisher,
        None => &task.record.author,
    };
    Ok(say(seen, task.submission.at, said, proof.clone()))
}

fn failure(seen: &Seen, failed: &Failed, rejections: &[RejectedRecord]) -> Statement {
    let (said, proof) = match rejections.iter().find(|rejected| rejected.fence == failed.fence) {
        Some(RejectedRecord { result, testimony, reason, .. }) => {
            let (origin, result, reason) =
                (seen.task.kin(), abridged(result), Some(reason.clone()));
            (
                Said::Result { kind: EntryKind::Rejected, origin, result, reason },
                testimony.proof.clone(),
            )
        }
        None => {
            (note(EntryKind::Failed, None, format!("{}: {}", failed.cause, failed.reason)), None)
        }
    };
    let (worker, attempt) = (Some(failed.holder.clone()), Some(failed.attempt));
    Statement { worker, attempt, ..say(seen, failed.ended_at, said, proof) }
}

fn ending(seen: &Seen, outcome: Outcome) -> Vec<Statement> {
    let (task, state, link) = (&seen.task, &seen.current.record, seen.task.link());
    let testimony = Testimony::of_state(task, state);
    let Some(result) = outcome.result.as_ref().map(abridged) else {
        let said = Said::Ending { state: outcome.state, error: outcome.error };
        return vec![say(seen, state.at, said, testimony.proof)];
    };
    if task.submission.policy.vote.is_some() {
        let (kind, content) = (EntryKind::Decided, Some(result));
        let said = Said::Note { kind, from: None, voter: None, reason: None, content };
        return vec![say(seen, state.at, said, None)];
    }
    let origin = testimony.origin();
    let kind = match link.map(|link| &link.role) {
        _ if origin != task.kin() => EntryKind::Relayed,
        _ if link.is_some_and(|link| link.question.is_some()) => EntryKind::Answer,
        Some(Role::Check { .. }) => EntryKind::Review,
        Some(Role::Ballot { .. }) => EntryKind::Commitment,
        Some(Role::Reveal { .. }) => EntryKind::Reveal,
        _ => EntryKind::Result,
    };
    let is_default = state.ties().answerer == Some(Answerer::Default);
    let reason = is_default.then(|| "nobody answered in time, so this is the default".to_owned());
    let said = Said::Result { kind, origin, result: result.clone(), reason };
    // Whoever writes a default down has not chosen it.
    let proof = testimony.proof.filter(|_| !is_default);
    let mut all = vec![Statement { worker: outcome.by, ..say(seen, state.at, said, proof) }];
    if let (EntryKind::Result, Some(Acceptance::Caller(proof))) = (kind, testimony.accepted) {
        all.push(say(seen, state.at, Said::Acceptance { result }, proof));
    }
    all
}
