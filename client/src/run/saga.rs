//! Undoing the steps of a task that has not succeeded, the latest first.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::child::Child;
use super::kin::Draft;
use super::successor::successor;
use super::tend::{By, FAILURE_PAUSE, Next, tend};
use crate::error::{Error, ErrorKind, Result};
use crate::json::content;
use crate::protocol::id::TaskId;
use crate::protocol::limits::SMALL_CONTENT_BYTES_MAX;
use crate::protocol::payload::{Body, IntoPayload, Payload};
use crate::protocol::run::link::{Kin, Link, OnExpiry, Role};
use crate::protocol::step::{Stage, StepRecord, UndoRecord, idempotency_key};
use crate::protocol::subject::check_subject;
use crate::protocol::task::policy::Policy;
use crate::protocol::task::record::StoredTask;
use crate::protocol::telemetry::attempt;
use crate::protocol::trust::rights::NOW;
use crate::store::{Seen, Store, Walk};

/// Bounds on the pause between looks at a successor that is being undone.
const SUCCESSOR_PAUSE: (Duration, Duration) = (Duration::from_millis(250), Duration::from_secs(60));

/// The payload of a compensation. Raw bytes would be in `input_base64` and `result_base64`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[non_exhaustive]
pub struct Undo<I, R = serde_json::Value> {
    /// The task whose step is to be undone.
    pub task: TaskId,
    /// The step's name.
    pub step: String,
    /// The key that the step's effect was given.
    pub idempotency_key: String,
    /// The payload that was registered with the step.
    pub input: I,
    /// The step's result. Without one, the effect may or may not have happened.
    pub result: Option<R>,
}

struct Envelope<'a>(&'a StoredTask, &'a str, &'a Payload, Option<&'a Payload>);

impl Serialize for Envelope<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self(task, step, input, result) = *self;
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("task", task.id())?;
        map.serialize_entry("step", step)?;
        map.serialize_entry("idempotency_key", &idempotency_key(task, step))?;
        content(&mut map, "input", Some(input))?;
        content(&mut map, "result", result)?;
        map.end()
    }
}

/// Checks a compensation, so that it cannot be refused when it is needed.
pub(crate) fn register(store: &Store, child: &Child) -> Result<UndoRecord> {
    let checked = || {
        let (subject, input) = child.own(store, "a compensation")?;
        input.check_size("compensation's input", SMALL_CONTENT_BYTES_MAX)?;
        // It will be nested one level deeper.
        input.as_json().map(|text| Payload::from_json(&format!("[{text}]"))).transpose()?;
        if child.on_expiry != OnExpiry::Fail || !child.wishes.delay.is_zero() {
            return Err(Error::invalid(
                "a compensation takes no delay, and no action at its deadline: a person is asked",
            ));
        }
        if !child.wishes.brief.is_empty() || child.wishes.check.is_some() {
            return Err(Error::invalid("a compensation takes no instructions, inputs or verifier"));
        }
        store.permit_now(|charter, me| charter.may_submit(me, subject, NOW))?;
        Ok(UndoRecord {
            subject: subject.to_owned(),
            input: Body::inline(&input),
            policy: store.settle(&child.wishes)?,
            order: 0,
        })
    };
    checked().map_err(|cause| cause.about("undo"))
}

/// The steps that may have had an effect and can be undone, in the order of their undoing.
pub(super) async fn undoable(
    store: &Store,
    task: &StoredTask,
) -> Result<Vec<(Kin, StepRecord, UndoRecord)>> {
    let (mut steps, mut after) = (Vec::<(Kin, StepRecord, UndoRecord)>::new(), 0);
    while let Some(entry) = store.next_signed(task, "step", after, Walk::ToAct).await? {
        after = entry.revision;
        let Ok(Some(mut step)) = StepRecord::decode(task, "step", &entry) else { continue };
        steps.retain(|(_, earlier, _)| earlier.name != step.name);
        if let Some(undo) = step
            .undo
            .take()
            .filter(|undo| step.stage != Stage::NotDone && check_subject(&undo.subject).is_ok())
        {
            steps.push((task.kin().derive(&undo.subject, "undo", &step.name, 0), step, undo));
        }
    }
    steps.sort_by_key(|(_, _, undo)| Reverse(undo.order));
    Ok(steps)
}

pub(super) async fn undo(store: &Arc<Store>, seen: &Seen) -> Result<Next> {
    let (task, state) = (&seen.task, &seen.current.record);
    if let Some((_, lease_end)) = state.ties().unstopped.filter(|(_, end)| store.now() < *end) {
        return Ok(Next::Until(lease_end));
    }
    // Its successor acted later, so that one's steps are undone first.
    let successor = successor(store, seen).await?.map(|successor| successor.current.record);
    if successor.is_some_and(|state| !state.state.is_final() || state.stage().is_some()) {
        let pause = (store.now().since(state.at) / 4).clamp(SUCCESSOR_PAUSE.0, SUCCESSOR_PAUSE.1);
        return Ok(Next::Until(store.now() + pause));
    }
    for (kin, step, undo) in undoable(store, task).await? {
        let compensation = match store.find_kin(&kin).await? {
            Some(found) => found,
            None => {
                let draft = draft(store, task, kin, step, undo).await?;
                store.make(&Draft { trace: attempt::within(task, state), ..draft }).await?
            }
        };
        let other = &compensation.current.record;
        if !other.is_settled() {
            let due = match other.state.is_final() {
                true => tend(store, compensation, By::Other).await?.unwrap_or_default(),
                false => compensation.task.record.deadline,
            };
            return Ok(Next::Until(due.max(store.now() + FAILURE_PAUSE)));
        }
    }
    Ok(Next::write(state.at_stage(None)))
}

/// The payload of the compensation for a step of `task`, if it is due.
pub(crate) async fn due_payload(
    store: &Store,
    task: &Seen,
    wanted: &Kin,
) -> Result<Option<Payload>> {
    let state = &task.current.record;
    let steps = if state.is_settled() && state.undoes() {
        undoable(store, &task.task).await?
    } else {
        Vec::new()
    };
    match steps.into_iter().find(|(kin, ..)| kin == wanted) {
        Some((kin, step, undo)) => {
            Ok(Some(draft(store, &task.task, kin, step, undo).await?.payload))
        }
        None => Ok(None),
    }
}

async fn draft(
    store: &Store,
    task: &StoredTask,
    kin: Kin,
    step: StepRecord,
    undo: UndoRecord,
) -> Result<Draft> {
    let input = store.unpack(&undo.input).await?;
    let result = match &step.result {
        Some(body) => match store.unpack(body).await {
            Err(cause) if cause.kind() == ErrorKind::Corrupt => None,
            result => Some(result?),
        },
        None => None,
    };
    // A result that is nested as deep as may be doesn't fit, but the undoing must go on.
    let payload = Envelope(task, &step.name, &input, result.as_ref()).into_payload();
    let payload = payload.or_else(|_| Envelope(task, &step.name, &input, None).into_payload())?;
    let priority = undo.policy.priority.or(task.submission.policy.priority);
    let policy = Policy { priority, run: Some(task.terms_below(0)), ..undo.policy };
    let link = Link::new(task.kin(), Role::Undo { step: step.name });
    Ok(Draft::new(kin, payload, policy, link, store.now()))
}
