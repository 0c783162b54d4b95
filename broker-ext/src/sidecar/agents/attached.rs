//! A worker whose handler is an agent at the other end of a stream.
//!
//! A frozen agent's socket still accepts what is sent to it. So a task is first only offered, and
//! the agent starts it once it has asked to take it and been told yes. An offer that is withdrawn
//! was therefore never started, and costs no attempt.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use axum::response::sse::Event;
use dashmap::DashSet;
use data_encoding::HEXLOWER;
use fencepost_client::{Attempt, ErrorKind, Failure, Payload, StopReason, Worker, WorkerBuilder};
use futures::future::join_all;
use futures::{Stream, StreamExt, stream};
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::slot::{Listed, Slot};
use super::{Handle, Offer, Outcome};
use crate::sidecar::problem::{Code, Problem, Result};
use crate::sidecar::{App, streams};

/// How long an agent has to take an offer. It doubles while the agent keeps being too late.
const TAKE_WAIT: Duration = Duration::from_secs(1);
const DOUBLINGS_MAX: u32 = 4;
/// Open offers lengthen the wait by their size at this speed.
const OFFER_BYTES_PER_SECOND: f64 = (2 << 20) as f64;
const ADOPTIONS_IN_FLIGHT: usize = 64;
const OUTAGE_PAUSE: Duration = Duration::from_millis(250);

pub struct Agent {
    /// The subject that it serves, or its group's pattern of topics.
    pub subject: String,
    app: App,
    concurrency: usize,
    worker: OnceLock<Worker>,
    events: mpsc::Sender<Result<Event>>,
    /// The attempts that it brought along, until the worker has them.
    brought: DashSet<Handle>,
    /// Whether it gets no offers because it left one lying. Offers are taken and withdrawn under
    /// this lock, so that the call which finds one withdrawn always ends the pause.
    paused: Mutex<bool>,
    misses: AtomicU32,
    offered_bytes: AtomicUsize,
    /// It has asked for no more tasks.
    pub leaving: CancellationToken,
    gone: CancellationToken,
}

/// Lives in the agent's stream, so it is dropped when the connection closes.
struct Presence(Arc<Agent>);

impl Drop for Presence {
    fn drop(&mut self) {
        // If it is the sidecar that is leaving, the agent goes on through another.
        if self.0.app.closing.is_cancelled() {
            self.0.worker.get().inspect(|worker| worker.detach());
        } else {
            self.0.allow(0);
            self.0.gone.cancel();
        }
    }
}

/// Starts a worker for the agent, and returns the events to send to it.
pub async fn attach(
    app: &App,
    subject: String,
    builder: WorkerBuilder,
    concurrency: usize,
    holding: HashSet<Handle>,
) -> Result<impl Stream<Item = Result<Event>> + use<>> {
    let name = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
    let name = name.map_err(|_| Problem::new(Code::Unavailable, "the system has no randomness"))?;
    let name = HEXLOWER.encode(&name.expose());
    let (events, receiver) = mpsc::channel(2 * (concurrency + holding.len()) + 8);
    let agent = Arc::new(Agent {
        subject,
        app: app.clone(),
        concurrency,
        worker: OnceLock::new(),
        events,
        brought: holding.into_iter().collect(),
        paused: Mutex::new(false),
        misses: AtomicU32::new(0),
        offered_bytes: AtomicUsize::new(0),
        leaving: CancellationToken::new(),
        gone: CancellationToken::new(),
    });
    let handler = agent.clone();
    // The sidecar's own drain timeout bounds the wait.
    let builder = builder.concurrency(concurrency).idle().drain_timeout(Duration::MAX);
    let worker = builder.start(move |payload, attempt| handler.clone().run(payload, attempt));
    _ = agent.worker.set(worker.await?);

    app.agents.attached.insert(name.clone(), agent.clone());
    let first = streams::event("attached", &json!({ "worker": name }));
    let (presence, ended) = (Presence(agent.clone()), CancellationToken::new());
    let report_end = ended.clone().drop_guard();
    app.work.spawn(async move {
        agent.attend().await;
        agent.app.agents.attached.remove(&name);
        drop(report_end);
    });
    let rest =
        stream::unfold((receiver, ended, presence), async |(mut receiver, ended, presence)| {
            let event = tokio::select! {
                biased;
                event = receiver.recv() => event?,
                () = ended.cancelled() => return None,
            };
            Some((event, (receiver, ended, presence)))
        });
    Ok(stream::iter([first]).chain(rest))
}

impl Agent {
    fn allow(&self, concurrency: usize) {
        self.worker.get().inspect(|worker| worker.set_concurrency(concurrency));
    }

    fn paused(&self) -> MutexGuard<'_, bool> {
        self.paused.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn send(&self, name: &str, data: impl serde::Serialize) {
        let event = streams::event(name, &data);
        drop(data);
        _ = self.events.send(event).await;
    }

    async fn send_stop(&self, (id, fence): &Handle, reason: StopReason) {
        self.send("stop", json!({ "id": id, "fence": fence, "reason": reason })).await;
    }

    /// Runs the attachment from its start to its end.
    async fn attend(&self) {
        let Some(worker) = self.worker.get() else { return };
        let brought: Vec<_> = self.brought.iter().map(|handle| handle.clone()).collect();
        let adopting = async {
            for some in brought.chunks(ADOPTIONS_IN_FLIGHT) {
                join_all(some.iter().map(|handle| self.adopt(worker, handle))).await;
            }
        };
        self.gone.run_until_cancelled(adopting).await;
        self.allow(self.concurrency);
        let removed = tokio::select! {
            biased;
            () = self.gone.cancelled() => false,
            () = self.leaving.cancelled() => false,
            () = self.app.draining.cancelled() => {
                self.allow(0);
                _ = self.events.try_send(streams::event("draining", &json!({})));
                false
            }
            () = worker.ended() => true,
        };
        if self.app.closing.run_until_cancelled(worker.shutdown()).await.is_none() {
            return worker.detach();
        }
        if removed || self.leaving.is_cancelled() {
            let reason = if removed { "group_removed" } else { "drained" };
            _ = self.events.try_send(streams::event("end", &json!({ "reason": reason })));
        }
    }

    async fn adopt(&self, worker: &Worker, handle: &Handle) {
        let cause = loop {
            match worker.adopt(&handle.0, handle.1).await {
                Ok(()) => return,
                Err(cause) if cause.kind() == ErrorKind::Unavailable => sleep(OUTAGE_PAUSE).await,
                Err(cause) => break cause,
            }
        };
        // A worker that is shutting down can't keep it, but the agent's next attachment can.
        if cause.kind() == ErrorKind::WrongState {
            return;
        }
        self.brought.remove(handle);
        self.send_stop(handle, cause.stop_reason().unwrap_or(StopReason::LeaseLost)).await;
    }

    /// Says for each offer whether the agent may start it. Asking at all shows that it is awake.
    pub fn take(&self, offers: &[Handle]) -> Vec<bool> {
        let mut paused = self.paused();
        let take = |handle| self.app.agents.slot(handle).is_some_and(|slot| slot.decide(true));
        let taken: Vec<bool> = offers.iter().map(take).collect();
        if taken.contains(&true) {
            self.misses.store(0, Relaxed);
        }
        if std::mem::take(&mut *paused) {
            self.misses.fetch_add(1, Relaxed);
            self.allow(self.concurrency);
        }
        taken
    }

    /// The worker's handler.
    async fn run(self: Arc<Self>, payload: Payload, attempt: Attempt) -> Outcome {
        let listed = Listed::new(&self.app, attempt.clone());
        let (slot, handle) = (&listed.slot, (attempt.id().clone(), attempt.fence()));
        if self.brought.remove(&handle).is_some() {
            drop(payload);
            slot.decide(true);
        } else if !self.offer(slot, payload).await {
            return Err(Failure::postpone(Duration::ZERO));
        }
        let stop = async {
            self.send_stop(&handle, attempt.cancelled().await).await;
            std::future::pending().await
        };
        let died = async {
            self.gone.cancelled().await;
            let outcome =
                Err(Failure::abandon("its agent's connection closed: it died or was cut off"));
            _ = slot.outcome.set(outcome);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = slot.outcome.wait() => outcome.clone(),
            never = stop => never,
            never = died => never,
        }
    }

    /// Whether the agent took it.
    async fn offer(&self, slot: &Slot, payload: Payload) -> bool {
        let inputs = slot.attempt.inputs().iter().map(|input| input.content.as_bytes().len());
        let told = slot.attempt.instructions().map_or(0, str::len);
        let bytes = payload.as_bytes().len() + told + inputs.sum::<usize>();
        let open_bytes = self.offered_bytes.fetch_add(bytes, Relaxed) + bytes;
        let wait = TAKE_WAIT * (1 << self.misses.load(Relaxed).min(DOUBLINGS_MAX))
            + Duration::from_secs_f64(open_bytes as f64 / OFFER_BYTES_PER_SECOND);
        let offered = async {
            let offer = Offer::of_attempt(&slot.attempt, &payload);
            drop(payload);
            self.send("task", offer).await;
            slot.taken.wait().await;
        };
        let late = tokio::select! {
            biased;
            () = self.gone.cancelled() => false,
            _ = slot.attempt.cancelled() => false,
            answered = timeout(wait, offered) => answered.is_err(),
        };
        self.offered_bytes.fetch_sub(bytes, Relaxed);
        let mut paused = self.paused();
        let taken = slot.decide(false);
        if late && !taken {
            *paused = true;
            self.allow(0);
        }
        taken
    }
}
