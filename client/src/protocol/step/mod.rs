//! `step.<id>.<name>`: one effect of a task, and every change of its record.

#[cfg(test)]
mod tests;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};

use super::codec::{self, Entry, FORMAT_VERSION, Record, Unknown};
use super::id::{Frames, TaskId};
use super::name::token;
use super::payload::{Body, Payload};
use super::task::history::{Cause, shorten};
use super::task::policy::Policy;
use super::task::record::{Nonce, StoredTask};
use super::task::state::{Current, State};
use super::time::Time;
use crate::error::{Error, ErrorKind, Result, quote};

const ERROR_BYTES_MAX: usize = 1024;
const IDEMPOTENCY_KEY_BYTES: usize = 16;

pub fn step_key(id: &TaskId, name: &str) -> Result<String> {
    Ok(format!("step.{id}.{}", token("step name", name)?))
}

/// Matches the keys of all the task's steps.
pub fn step_keys(id: &TaskId) -> String {
    format!("step.{id}.*")
}

pub fn idempotency_key(task: &StoredTask, name: &str) -> String {
    let mut hash = Frames::default();
    hash.push("fencepost.step.1").push(task.id().as_str());
    hash.push(task.submission.incarnation.0.to_be_bytes()).push(name);
    HEXLOWER.encode(&hash.finish()[..IDEMPOTENCY_KEY_BYTES])
}

pub fn input_digest(input: &Payload) -> Result<Bytes> {
    let mut hash = Frames::default();
    hash.push_content(input)?;
    Ok(hash.finish())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The intent is recorded, and nothing since.
    Started,
    /// The effect returned an error, and may have acted all the same.
    Failed,
    NotDone,
    Done,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    incarnation: Nonce,
    pub name: String,
    input: Bytes,
    pub unsafe_to_repeat: bool,
    pub stage: Stage,
    /// The attempt and the call that last started the effect.
    pub fence: u64,
    call: Nonce,
    pub runs: u32,
    pub started_at: Time,
    pub at: Time,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Body>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// Whether the stage is someone's word, rather than the effect's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub settled: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undo: Option<UndoRecord>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Record for StepRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

/// The task that undoes a step's effect.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UndoRecord {
    pub subject: String,
    pub input: Body,
    pub policy: Policy,
    /// A revision from just before the step first began. The highest is undone first.
    pub order: u64,
}

/// One call of a step by the holder of `fence`.
#[derive(Clone, Debug)]
pub struct Call {
    pub name: String,
    pub input: Bytes,
    pub unsafe_to_repeat: bool,
    pub fence: u64,
    pub nonce: Nonce,
    /// Earlier calls in this attempt that are known to run no longer.
    pub abandoned: Vec<Nonce>,
    pub undo: Option<UndoRecord>,
}

/// What a call does about the record that it found.
#[derive(Clone, Debug, PartialEq)]
pub enum Opening {
    /// Write this intent, then run the effect.
    Start(Box<StepRecord>),
    /// This call's intent is already there: run the effect.
    Run,
    Replay(Body),
    /// Another call in this attempt is running the effect.
    Busy,
    /// Fail the task.
    Halt(Cause, Error),
}

impl StepRecord {
    /// `None` if the key is absent, or left over from another incarnation.
    pub fn decode(task: &StoredTask, key: &str, entry: &Entry) -> Result<Option<Self>> {
        let decode = |bytes: &[u8]| {
            let record: Self = codec::decode(bytes)?;
            if record.result.is_some() != (record.stage == Stage::Done) {
                return Err(codec::corrupt("its stage and result do not agree"));
            }
            Ok(record)
        };
        let record = entry.value.as_deref().map(decode).transpose();
        let record = record.map_err(|cause| codec::unreadable(key, &cause))?;
        Ok(record.filter(|record| record.incarnation == task.submission.incarnation))
    }

    pub fn open(task: &StoredTask, found: Option<&Self>, call: &Call, now: Time) -> Opening {
        let intent = Self {
            v: FORMAT_VERSION,
            requires: found.map(|found| found.requires.clone()).unwrap_or_default(),
            incarnation: task.submission.incarnation,
            name: call.name.clone(),
            input: call.input.clone(),
            unsafe_to_repeat: call.unsafe_to_repeat,
            stage: Stage::Started,
            fence: call.fence,
            call: call.nonce,
            runs: found.map_or(1, |found| found.runs.saturating_add(1)),
            started_at: found.map_or(now, |found| found.started_at),
            at: now,
            result: None,
            error: None,
            settled: false,
            undo: found
                .filter(|found| found.stage != Stage::NotDone)
                .and_then(|found| found.undo.clone())
                .or_else(|| call.undo.clone()),
            unknown: found.map(|found| found.unknown.clone()).unwrap_or_default(),
        };
        let Some(found) = found else { return Opening::Start(Box::new(intent)) };
        if found.input != call.input {
            let message = format!(
                "the step {} was first called with other input; give each effect a name of its \
                 own, and make what varies between attempts the result of an earlier step",
                quote(&call.name)
            );
            return Opening::Halt(Cause::StepMismatch, Error::new(ErrorKind::Conflict, message));
        }
        if let Some(result) = &found.result {
            return Opening::Replay(result.clone());
        }
        let live = found.stage == Stage::Started && found.fence == call.fence;
        if live && found.call == call.nonce {
            Opening::Run
        } else if live && !call.abandoned.contains(&found.call) {
            Opening::Busy
        } else if found.stage != Stage::NotDone && (found.unsafe_to_repeat || call.unsafe_to_repeat)
        {
            Opening::Halt(Cause::OutcomeUnknown, found.outcome_unknown(task.id()))
        } else {
            Opening::Start(Box::new(intent))
        }
    }

    /// The record once the effect that `fence` started has returned. A result is never replaced,
    /// and the error of one `call` says nothing about a later one.
    pub fn close(
        found: Option<&Self>,
        name: &str,
        (fence, call): (u64, Option<Nonce>),
        ending: &Ending,
        now: Time,
    ) -> Result<Self> {
        let begun = found.filter(|found| found.fence == fence || found.stage == Stage::Done);
        let Some(found) = begun else {
            let message = format!("the step {} has not begun under fence {fence}", quote(name));
            return Err(Error::new(ErrorKind::WrongState, message));
        };
        let (stage, result, error) = match ending {
            _ if found.stage == Stage::Done => return Ok(found.clone()),
            Ending::Done(result) => (Stage::Done, Some(result.clone()), None),
            _ if found.stage != Stage::Started => return Ok(found.clone()),
            _ if call.is_some_and(|call| call != found.call) => return Ok(found.clone()),
            Ending::Failed(error) => (Stage::Failed, None, Some(error)),
            Ending::NotDone(error) => (Stage::NotDone, None, Some(error)),
        };
        let error = error.map(|error| shorten(error, ERROR_BYTES_MAX));
        Ok(Self { stage, result, error, at: now, ..found.clone() })
    }

    /// Why the task must stop, if an effect that is unsafe to repeat has failed.
    pub fn halts(&self, id: &TaskId) -> Option<Error> {
        (self.unsafe_to_repeat && self.stage == Stage::Failed).then(|| self.outcome_unknown(id))
    }

    /// The record once someone has said that the effect gave `result`, or did not happen.
    /// Saying the same again changes nothing.
    pub fn settle(&self, result: Option<&Body>, now: Time) -> Result<Self> {
        let content = |body: &Body| {
            (body.encoding, body.data.clone(), body.blob.as_ref().map(|blob| blob.sha256.clone()))
        };
        if matches!(self.stage, Stage::Started | Stage::Failed) {
            let stage = if result.is_some() { Stage::Done } else { Stage::NotDone };
            let result = result.cloned();
            return Ok(Self { stage, result, settled: true, at: now, ..self.clone() });
        }
        if self.settled && self.result.as_ref().map(content) == result.map(content) {
            return Ok(self.clone());
        }
        let known = if self.stage == Stage::Done { "done" } else { "not done" };
        let message =
            format!("cannot settle the step {}: it is already known as {known}", quote(&self.name));
        Err(Error::new(ErrorKind::WrongState, message))
    }

    /// Refuses a settlement that is about another run than the latest.
    pub fn check_run(&self, run: u32) -> Result<()> {
        if run == self.runs {
            return Ok(());
        }
        let (name, runs) = (quote(&self.name), self.runs);
        let message = format!(
            "the step {name} is at run {runs}, not {run}; find out whether run {runs} took \
             effect, then settle that one with --run {runs}"
        );
        Err(Error::new(ErrorKind::WrongState, message))
    }

    fn outcome_unknown(&self, id: &TaskId) -> Error {
        let what = match &self.error {
            Some(error) => format!("failed ({error})"),
            None => "began, but its end was never recorded".to_owned(),
        };
        let message = format!(
            "outcome unknown: the step {} is unsafe to repeat, and it {what}; find out whether it \
             took effect, then run `fencepost step settle {id} NAME` with --result, or with \
             --not-done --run {}",
            quote(&self.name),
            self.runs
        );
        Error::new(ErrorKind::OutcomeUnknown, message)
    }
}

/// How an effect ended.
#[derive(Clone, Debug)]
pub enum Ending {
    Done(Body),
    Failed(String),
    NotDone(String),
}

/// Whether a task is retried once one of its steps is settled. A settlement that changed nothing
/// still retries a task that waits for one, since the first caller may have died in between.
pub fn resumes(current: &Current, changed: bool) -> bool {
    let last = current.record.history.0.last().map(|failed| Cause::parse(&failed.cause));
    current.record.state == State::Failed && (changed || last == Some(Cause::OutcomeUnknown))
}
