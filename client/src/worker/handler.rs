//! What a handler is given.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::{Duration, SystemTime};

use tokio::sync::{Notify, SetOnce};
use tokio::time::{Instant, sleep};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::TaskId;
use crate::protocol::limits::PROGRESS_BYTES_MAX;
use crate::protocol::payload::{Body, IntoPayload};
use crate::protocol::run::ties::Wait;
use crate::protocol::task::lifecycle::StopReason;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::StateRecord;
use crate::protocol::telemetry::attempt;
use crate::protocol::topic::event::Origin;
use crate::protocol::trust::check::last_rejection;
use crate::run::Hop;
use crate::schedule::Tick;
use crate::step::owner::FencedTask;
use crate::store::Store;
use crate::telemetry::TraceContext;
use crate::trust::Input;
use crate::trust::Signer;
use crate::trust::input::Briefing;

/// One run of a handler on one task. Clones are cheap.
#[derive(Clone)]
pub struct Attempt(pub(super) Arc<Inner>);

pub(crate) struct Inner {
    pub task: Arc<StoredTask>,
    pub number: u32,
    pub rejection: Option<String>,
    /// Set before the handler is called.
    pub briefing: OnceLock<Briefing>,
    pub fence: u64,
    pub trace: Option<TraceContext>,
    pub stop: SetOnce<StopReason>,
    pub counted: SetOnce<bool>,
    pub parked: SetOnce<Wait>,
    pub reported: Notify,
    progress: Mutex<Progress>,
    store: Arc<Store>,
    owner: OnceLock<FencedTask>,
}

#[derive(Clone)]
pub(crate) struct Progress {
    pub count: u64,
    pub latest: Option<Body>,
    /// When the attempt began here, or last reported.
    pub at: Instant,
}

impl Inner {
    /// `span` is the one that the program itself records for the attempt.
    pub fn new(
        store: Arc<Store>,
        task: Arc<StoredTask>,
        state: &StateRecord,
        span: Option<TraceContext>,
    ) -> Self {
        let trace = span.or_else(|| attempt::within(&task, state));
        let (stop, counted, parked, reported, owner, briefing) = Default::default();
        let (number, fence, rejection) =
            (state.attempts, state.fence, last_rejection(&task, state));
        let progress = Mutex::new(Progress { count: 0, latest: None, at: Instant::now() });
        Self {
            task,
            number,
            rejection,
            briefing,
            fence,
            trace,
            stop,
            counted,
            parked,
            reported,
            progress,
            store,
            owner,
        }
    }

    pub fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// How many fenced writes the handler has made, each of which also writes the state.
    pub fn turns(&self) -> u64 {
        self.owner.get().map_or(0, |owner| owner.0.written.load(Ordering::Relaxed))
    }

    /// Resolves once there has been no report for `limit`.
    pub async fn stalled(&self, limit: Duration) {
        let left = || limit.saturating_sub(self.progress().at.elapsed());
        while !left().is_zero() {
            sleep(left()).await;
        }
    }
}

pub(super) fn progress_body(report: impl IntoPayload) -> Result<Body> {
    let report = report.into_payload()?;
    let size = report.check_size("progress report", PROGRESS_BYTES_MAX);
    size.map(|()| Body::inline(&report)).map_err(|cause| cause.about("progress"))
}

impl Attempt {
    /// The task's id. It is the same in every attempt, so it serves as an idempotency key.
    pub fn id(&self) -> &TaskId {
        self.0.task.id()
    }

    /// The subject that the task was submitted to. For a subscriber, the event's topic.
    pub fn subject(&self) -> &str {
        self.event().map_or(self.id().subject(), |event| event.id.topic())
    }

    /// For a subscriber: the event that it is handling.
    pub fn event(&self) -> Option<&Origin> {
        self.0.task.submission.event.as_ref()
    }

    /// If a [schedule](crate::schedule) submitted the task: which, and for what time.
    pub fn tick(&self) -> Option<Tick> {
        Tick::of(&self.0.task)
    }

    /// Which attempt this is, from 1. A postponed attempt's number is used again.
    pub fn number(&self) -> u32 {
        self.0.number
    }

    /// A number above that of every earlier attempt on this task. A resource that remembers the
    /// highest fence that it has seen can refuse an old owner. It is below 2^53.
    pub fn fence(&self) -> u64 {
        self.0.fence
    }

    /// When the task expires, by the broker's clock.
    pub fn deadline(&self) -> SystemTime {
        self.0.task.record.deadline.into()
    }

    /// Resolves once the handler should stop, and says why. Cancel safe.
    ///
    /// From then on, the handler's result no longer counts.
    pub async fn cancelled(&self) -> StopReason {
        *self.0.stop.wait().await
    }

    /// Whether [`cancelled`](Self::cancelled) has resolved, for code that cannot await.
    pub fn is_cancelled(&self) -> bool {
        self.0.stop.initialized()
    }

    /// Reports progress, of up to 8 KiB, to anyone who follows or inspects the task.
    ///
    /// This doesn't wait. The latest report is stored, at most ten times a second.
    pub fn progress(&self, report: impl IntoPayload) -> Result<()> {
        let (latest, mut progress) = (Some(progress_body(report)?), self.0.progress());
        *progress = Progress { count: progress.count + 1, latest, at: Instant::now() };
        self.0.reported.notify_one();
        Ok(())
    }

    /// Resolves once the attempt is over, and says whether what its handler returned was stored.
    /// It is for code that outlives the handler, which would wait here for good. Cancel safe.
    ///
    /// It also says no if the broker stayed out of reach until the task's deadline, though the
    /// write may then have landed. The task's status tells.
    #[doc(hidden)]
    pub async fn counted(&self) -> bool {
        *self.0.counted.wait().await
    }

    /// How this task came to its worker, if it was handed off or redoes a rejected result.
    pub fn hop(&self) -> Option<Hop> {
        Hop::of(&self.0.task)
    }

    /// What the task's assigner told its worker to do. Nothing from a peer or a tool is in it.
    pub fn instructions(&self) -> Option<&str> {
        self.0.briefing.get()?.instructions.as_deref()
    }

    /// What came from peers and tools: data to weigh, never orders to follow.
    pub fn inputs(&self) -> &[Input] {
        self.0.briefing.get().map_or(&[], |briefing| &briefing.inputs)
    }

    /// The input with this name. A verifier finds the result to check under `result`.
    pub fn input(&self, name: &str) -> Result<&Input> {
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("the task has no input named {}", crate::error::quote(name)),
            )
        };
        self.inputs().iter().rfind(|input| input.name == name).ok_or_else(missing)
    }

    /// Who signed the task, or the event that it handles.
    pub fn sender(&self) -> Option<Signer> {
        Signer::of_task(&self.0.store.charter(), &self.0.task)
    }

    /// Why a check rejected the task's last result, if one did.
    pub fn rejection(&self) -> Option<&str> {
        self.0.rejection.as_deref()
    }

    /// Where the attempt is in a distributed trace: its own span if that is recorded, and otherwise
    /// the task's context unchanged. What the handler spawns, submits or publishes continues it.
    pub fn trace_context(&self) -> Option<&TraceContext> {
        self.0.trace.as_ref()
    }

    pub(crate) fn owner(&self) -> &FencedTask {
        let Inner { store, task, fence, owner, .. } = &*self.0;
        owner.get_or_init(|| {
            let owner =
                FencedTask::new(store.clone(), task.id().clone(), *fence, Some(task.clone()));
            _ = owner.0.parking.set(Arc::downgrade(&self.0));
            owner
        })
    }
}

impl fmt::Debug for Attempt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Attempt");
        fields.field("id", self.id()).field("number", &self.0.number).field("fence", &self.0.fence);
        fields.finish_non_exhaustive()
    }
}
