//! The worker's side: claiming tasks and running a handler for each.

mod by_fence;
mod claim;
mod credit;
pub(crate) mod failure;
mod gate;
pub(crate) mod handler;
mod holder;
mod intake;
mod lines;
mod plan;
pub(crate) mod pull;
mod relay;
pub(crate) mod running;
mod supervise;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use dashmap::DashSet;
use futures::future::BoxFuture;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};

use self::failure::Failure;
use self::gate::Limits;
use self::handler::Attempt;
use self::relay::Relay;
use self::running::Worker;
use crate::background::Background;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::protocol::id::TaskId;
use crate::protocol::limits::{
    CONCURRENCY_MAX, HOLDER_BYTES_MAX, LEASE_DEFAULT, LEASE_MAX, LEASE_MIN,
};
use crate::protocol::payload::{FromPayload, IntoPayload, Payload};
use crate::protocol::subject::Pattern;
use crate::protocol::task::history::shorten;
use crate::protocol::time::spell;
use crate::protocol::topic::group::Request;
use crate::store::{Attendance, Lookout, Opened, Store, nonce};

type Handler =
    dyn Fn(Payload, Attempt) -> BoxFuture<'static, Result<Payload, Failure>> + Send + Sync;

impl Client {
    /// Prepares a worker for a subject. In it, `*` stands for one token and a final `>` for the rest.
    ///
    /// Any number of workers may serve a subject, also through patterns that overlap.
    pub fn worker(&self, subject: impl Into<String>) -> WorkerBuilder {
        WorkerBuilder {
            client: self.clone(),
            subject: subject.into(),
            group: None,
            settings: Settings {
                name: format!("worker-{}-{:.6}", std::process::id(), nonce().to_string()),
                concurrency: 1,
                idle: false,
                lease: LEASE_DEFAULT,
                progress_timeout: None,
                drain_timeout: Duration::from_secs(30),
                stop_grace: Duration::from_secs(5),
                limits: Limits::default(),
            },
        }
    }
}

#[derive(Clone, Debug)]
struct Settings {
    name: String,
    concurrency: usize,
    idle: bool,
    lease: Duration,
    progress_timeout: Option<Duration>,
    drain_timeout: Duration,
    stop_grace: Duration,
    limits: Limits,
}

/// A worker that is yet to be started.
#[derive(Clone, Debug)]
#[must_use]
pub struct WorkerBuilder {
    client: Client,
    subject: String,
    /// Makes the worker a subscriber, which serves this group's tasks in place of the subject.
    group: Option<Request>,
    settings: Settings,
}

impl WorkerBuilder {
    pub(crate) fn for_group(self, group: Request) -> Self {
        Self { group: Some(group), ..self }
    }

    /// How many tasks run at once. The worker takes no more than it can start. Default: 1.
    pub fn concurrency(mut self, concurrency: usize) -> Self {
        self.settings.concurrency = concurrency;
        self
    }

    /// Takes no task until [`Worker::set_concurrency`] is called.
    #[doc(hidden)]
    pub fn idle(mut self) -> Self {
        self.settings.idle = true;
        self
    }

    /// Fails an attempt that goes this long without calling [`Attempt::progress`].
    pub fn progress_timeout(mut self, timeout: Duration) -> Self {
        self.settings.progress_timeout = Some(timeout);
        self
    }

    /// How long after this worker dies its tasks go to another. It is renewed automatically, so
    /// it doesn't limit how long a handler may run. Default: 15 seconds.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.settings.lease = lease;
        self
    }

    /// The name that a task's status and history give as its holder. Cut to 64 bytes.
    pub fn name(mut self, name: impl AsRef<str>) -> Self {
        self.settings.name = shorten(name.as_ref(), HOLDER_BYTES_MAX);
        self
    }

    /// How long a shutdown waits for running handlers before it stops them. Default: 30 seconds.
    pub fn drain_timeout(mut self, timeout: Duration) -> Self {
        self.settings.drain_timeout = timeout;
        self
    }

    /// How long a handler that was told to stop gets to clean up. After that its future is dropped
    /// and its slot is reused. Default: 5 seconds.
    pub fn stop_grace(mut self, grace: Duration) -> Self {
        self.settings.stop_grace = grace;
        self
    }

    /// Runs each task under a permit of this fleet-wide semaphore. A task that waits for one stays
    /// queued. If the permit is lost, the task is stopped and queued again. Neither costs an attempt.
    pub fn semaphore(mut self, name: impl Into<String>, permits: u32) -> Self {
        let name = name.into();
        self.settings.limits.semaphores.insert(name.clone(), self.client.semaphore(name, permits));
        self
    }

    /// Starts each task on a turn of this fleet-wide rate limit. Waiting costs no attempt.
    pub fn rate_limit(mut self, name: impl Into<String>, count: u32, per: Duration) -> Self {
        let name = name.into();
        self.settings.limits.rates.insert(name.clone(), self.client.rate_limit(name, count, per));
        self
    }

    /// Starts serving, with each attempt as a task on the current Tokio runtime.
    ///
    /// The handler may run more than once for a task, so guard outside effects with the task's id
    /// or [`Attempt::fence`]. A payload that doesn't decode as `P` fails its task at once.
    pub async fn start<P, R, H, F>(self, handler: H) -> Result<Worker>
    where
        P: FromPayload + Send + 'static,
        R: IntoPayload + 'static,
        H: Fn(P, Attempt) -> F + Send + Sync + 'static,
        F: Future<Output = Result<R, Failure>> + Send + 'static,
    {
        self.start_untyped(Arc::new(move |payload, attempt| {
            let run = P::from_payload(payload).map(|payload| handler(payload, attempt));
            Box::pin(async move {
                let result = run.map_err(|cause| Failure::bad_content("payload", &cause))?.await?;
                result.into_payload().map_err(|cause| Failure::bad_content("result", &cause))
            })
        }))
        .await
    }

    async fn start_untyped(self, handler: Arc<Handler>) -> Result<Worker> {
        let (shared, queues, relay) = self.open(Use::Serve).await?;
        let Settings { concurrency, idle, .. } = shared.settings;
        let (control, slots) = intake::slots(if idle { 0 } else { concurrency });
        let serving = intake::serve(shared.clone(), handler.clone(), queues, slots);
        let worker = Worker::new(&shared, &handler, control);
        let report_done = worker.done.clone().drop_guard();
        shared.spawn(relay, serving, report_done);
        Ok(worker)
    }

    async fn open(self, purpose: Use) -> Result<(Arc<Shared>, Vec<Opened>, Option<Relay>)> {
        let Self { client: Client { store }, subject, group, settings } = self;
        let mut pattern = Pattern::parse_unreserved(&subject)?;
        settings.check()?;
        store.permit_worker(&subject).await?;
        store.follow_pauses().await?;
        let (mut relay, mut topics) = (None, None);
        if let Some(group) = &group {
            let relay = relay.insert(Relay::open(&store, group).await?);
            topics = Some(std::mem::replace(&mut pattern, Pattern::parse(&relay.group.subject())?));
        }
        let queues = store.open_queues(&pattern, purpose == Use::ClaimOne).await?;
        let lookout = group.is_none().then(|| store.lookout(&pattern));
        let slots = if purpose == Use::Serve { settings.concurrency as u64 } else { 0 };
        let attendance = Mutex::new(Some(store.attend(pattern.as_str(), &settings.name, slots)));
        let apart = store.borrows_connection && purpose == Use::Serve;
        let own_runtime = apart.then(Background::handlers).transpose()?;
        let shared = Arc::new(Shared {
            runtime: own_runtime.as_ref().map_or_else(Handle::current, |own| own.handle().clone()),
            _own_runtime: own_runtime,
            attendance,
            store,
            pattern: Arc::new(pattern),
            topics,
            lookout,
            settings,
            running: DashSet::default(),
            reserving: tokio::sync::Mutex::default(),
            draining: CancellationToken::new(),
            stopping: CancellationToken::new(),
            detached: CancellationToken::new(),
        });
        Ok((shared, queues, relay))
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Use {
    Serve,
    ClaimOne,
}

impl Settings {
    fn check(&self) -> Result<()> {
        if !(1..=CONCURRENCY_MAX).contains(&self.concurrency) {
            let message =
                format!("concurrency must be 1 to {CONCURRENCY_MAX}, not {}", self.concurrency);
            return Err(Error::invalid(message).about("concurrency"));
        }
        if !(LEASE_MIN..=LEASE_MAX).contains(&self.lease) {
            let [least, most, given] = [LEASE_MIN, LEASE_MAX, self.lease].map(spell);
            return Err(Error::invalid(format!(
                "the lease must be {least} to {most}, not {given}"
            ))
            .about("lease"));
        }
        if self.progress_timeout.is_some_and(|timeout| timeout.is_zero()) {
            let message = "the progress timeout must be longer than zero";
            return Err(Error::invalid(message).about("progress_timeout"));
        }
        self.limits.check()
    }
}

/// What all of a worker's parts use.
struct Shared {
    store: Arc<Store>,
    pattern: Arc<Pattern>,
    /// For a subscriber: the topics of its group.
    topics: Option<Pattern>,
    /// `None` for a subscriber, whose tasks have no priorities.
    lookout: Option<Lookout>,
    settings: Settings,
    /// Where handlers run: never where the connection does.
    runtime: Handle,
    _own_runtime: Option<Background>,
    /// Until it drains.
    attendance: Mutex<Option<Attendance>>,
    /// The task and fence of each attempt whose lease this worker is keeping.
    running: DashSet<(TaskId, u64), foldhash::fast::RandomState>,
    /// Held while a task waits for its turn under a rate limit.
    reserving: tokio::sync::Mutex<()>,
    /// Take no more tasks.
    draining: CancellationToken,
    /// Stop the running handlers too.
    stopping: CancellationToken,
    /// Write nothing more for the running attempts.
    detached: CancellationToken,
}

impl Shared {
    /// Whether all that it serves is paused, so that it need not pull.
    fn is_paused(&self) -> bool {
        self.store.is_paused(self.topics.as_ref().unwrap_or(&self.pattern).as_str())
    }

    /// Runs `work` on the library's thread, beside the relay if there is one, then drops `guard`.
    fn spawn(
        self: &Arc<Self>,
        relay: Option<Relay>,
        work: impl Future<Output = ()> + Send + 'static,
        guard: DropGuard,
    ) {
        let relay = relay.map(|relay| (relay, self.clone()));
        self.store.background.handle().spawn(async move {
            match relay {
                Some((relay, shared)) => Box::pin(relay.run(shared, work)).await,
                None => work.await,
            }
            drop(guard);
        });
    }
}
