//! A step's two writes: its intent, and its end.

use std::fmt::Display;
use std::sync::OnceLock;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::{Instant, sleep};

use super::owner::FencedTask;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::payload::{Body, IntoPayload, Payload};
use crate::protocol::step::{
    Call, Ending, Opening, StepRecord, idempotency_key, input_digest, step_key,
};
use crate::protocol::task::history::Cause;
use crate::protocol::task::record::Nonce;
use crate::run::{Child, saga};
use crate::store::{Store, nonce};

const WAIT_DEFAULT: Duration = Duration::from_secs(60);
const BUSY_PAUSE: Duration = Duration::from_millis(200);

/// One call of a named step. [`run`](Self::run) does everything; `begin`, and then `complete`,
/// `fail` or `not_done`, are its parts, for an effect that runs elsewhere.
#[derive(Debug)]
#[must_use]
pub struct Step {
    pub(super) owner: FencedTask,
    pub(super) name: String,
    input: Result<Bytes>,
    unsafe_to_repeat: bool,
    wait: Duration,
    /// Unset in a call that only ends what another process began.
    nonce: OnceLock<Nonce>,
    pub(super) abandoned: Vec<Nonce>,
    undo: Option<Child>,
}

/// What [`Step::begin`] found.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Begun {
    /// See [`Effect::idempotency_key`](super::Effect::idempotency_key).
    pub idempotency_key: String,
    /// The result to replay. If there is none, the caller must run the effect now.
    pub recorded: Option<Payload>,
}

fn digest(input: impl IntoPayload) -> Result<Bytes> {
    input_digest(&input.into_payload()?)
}

pub(super) async fn pack_result(store: &Store, id: &TaskId, result: &Payload) -> Result<Body> {
    let limit = store.config().max_payload_bytes;
    result.check_size("step's result", limit).map_err(|cause| cause.about("result"))?;
    store.pack(id, result).await
}

impl Step {
    pub(super) fn new(owner: FencedTask, name: String) -> Self {
        let (input, nonce, wait) = (digest(()), OnceLock::new(), WAIT_DEFAULT);
        Self {
            owner,
            name,
            input,
            unsafe_to_repeat: false,
            wait,
            nonce,
            abandoned: Vec::new(),
            undo: None,
        }
    }

    pub(super) fn nonce(&self) -> Nonce {
        *self.nonce.get_or_init(nonce)
    }

    /// What the effect depends on; `null` by default. Only its digest is stored. Calling the same
    /// name with other input fails the task, as [`Cause::StepMismatch`].
    pub fn input(mut self, input: impl IntoPayload) -> Self {
        self.input = digest(input);
        self
    }

    /// Never runs the effect again unless it is known not to have happened. Where that is in
    /// doubt, the task fails as [`Cause::OutcomeUnknown`] until someone
    /// [settles](crate::TaskHandle::settle_step) the step.
    pub fn unsafe_to_repeat(mut self) -> Self {
        self.unsafe_to_repeat = true;
        self
    }

    /// Registers a task that undoes the effect, before the effect runs. If this task then fails, is
    /// cancelled or expires, its compensations run one at a time, the latest first.
    ///
    /// The compensation gets an [`Undo`](crate::run::Undo) whose `input` is this child's payload,
    /// of up to 8 KiB. It also runs if the effect only may have happened.
    pub fn undo(mut self, compensation: Child) -> Self {
        self.undo = Some(compensation);
        self
    }

    /// How long to wait for another process that is running this step under the same fence, before
    /// failing as [`ErrorKind::Held`]. The default is a minute.
    pub fn wait(mut self, limit: Duration) -> Self {
        self.wait = limit;
        self
    }

    /// Names this call, so that another process can repeat any of its parts whose answer was
    /// lost. Calls that share an id count as one. The default is random.
    pub fn call_id(mut self, id: u64) -> Self {
        self.nonce = Nonce(id).into();
        self
    }

    /// Returns the recorded result, or else records the intent to run the effect. Safe to repeat
    /// until the effect starts.
    ///
    /// After [`ErrorKind::OutcomeUnknown`], or [`ErrorKind::Conflict`] for other input, the task
    /// has already failed.
    pub async fn begin(&self) -> Result<Begun> {
        let (store, key) = (&self.owner.0.store, step_key(&self.owner.0.id, &self.name)?);
        let mut call = Call {
            undo: self.undo.as_ref().map(|child| saga::register(store, child)).transpose()?,
            name: self.name.clone(),
            input: self.input.clone()?,
            unsafe_to_repeat: self.unsafe_to_repeat,
            fence: self.owner.0.fence,
            nonce: self.nonce(),
            abandoned: self.abandoned.clone(),
        };
        let (task, start) = (self.owner.task().await?, Instant::now());
        let open = |found: Option<StepRecord>, call: &Call| {
            StepRecord::open(task, found.as_ref(), call, store.now())
        };
        let recorded = loop {
            let mut opening = open(store.read_step(task, &key).await?, &call);
            // A result never changes, so a plain read is enough to replay it.
            if !matches!(opening, Opening::Replay(_) | Opening::Busy) {
                if let Some(undo) = &mut call.undo {
                    undo.order = self.owner.turn(|ties| ties.has.undos = true).await?;
                }
                let written = self.owner.amend(&key, |entry| {
                    Ok(match open(StepRecord::decode(task, &key, entry)?, &call) {
                        Opening::Start(intent) => (Some(codec::encode(&intent)), Opening::Run),
                        other => (None, other),
                    })
                });
                opening = written.await?;
            }
            match opening {
                Opening::Start(_) | Opening::Run => break None,
                Opening::Replay(result) => break Some(store.unpack(&result).await?),
                Opening::Halt(cause, why) => return Err(self.halt(cause, why).await?),
                Opening::Busy if start.elapsed() < self.wait => sleep(BUSY_PAUSE).await,
                Opening::Busy => {
                    let name = quote(&self.name);
                    let message =
                        format!("another call in this attempt is running the step {name}");
                    return Err(Error::new(ErrorKind::Held, message));
                }
            }
        };
        Ok(Begun { idempotency_key: idempotency_key(task, &self.name), recorded })
    }

    /// Records the effect's result, and returns the one that later calls replay: the first one
    /// recorded. Safe to repeat.
    pub async fn complete(&self, result: impl IntoPayload) -> Result<Payload> {
        let (store, result) = (&self.owner.0.store, result.into_payload()?);
        let body = pack_result(store, &self.owner.0.id, &result).await?;
        match self.close(&Ending::Done(body.clone())).await?.result {
            Some(first) if first != body => {
                store.discard_blob(&body).await;
                store.unpack(&first).await
            }
            _ => Ok(result),
        }
    }

    /// Records that the effect failed, and may have acted all the same. If the step is unsafe to
    /// repeat, that fails the task, and this returns [`ErrorKind::OutcomeUnknown`].
    pub async fn fail(&self, reason: impl Display) -> Result<()> {
        let ending = Ending::Failed(reason.to_string());
        match self.close(&ending).await?.halts(&self.owner.0.id) {
            Some(why) => Err(self.halt(Cause::OutcomeUnknown, why).await?),
            None => Ok(()),
        }
    }

    /// Records that the effect surely did not happen, so that it may run again.
    pub async fn not_done(&self, reason: impl Display) -> Result<()> {
        let ending = Ending::NotDone(reason.to_string());
        self.close(&ending).await.map(drop)
    }

    async fn close(&self, ending: &Ending) -> Result<StepRecord> {
        let (owner, key) = (&self.owner.0, step_key(&self.owner.0.id, &self.name)?);
        let task = self.owner.task().await?;
        let caller = (owner.fence, self.nonce.get().copied());
        let closed = self.owner.amend(&key, |entry| {
            let (found, now) = (StepRecord::decode(task, &key, entry)?, owner.store.now());
            let next = StepRecord::close(found.as_ref(), &self.name, caller, ending, now)?;
            Ok(((found.as_ref() != Some(&next)).then(|| codec::encode(&next)), next))
        });
        closed.await
    }

    /// Fails the task, and hands back `why`.
    async fn halt(&self, cause: Cause, why: Error) -> Result<Error> {
        let (owner, task) = (&self.owner.0, self.owner.task().await?);
        Box::pin(owner.store.halt(task, owner.fence, cause, &why)).await?;
        Ok(why)
    }
}
