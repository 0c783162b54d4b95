//! Sends spans to an OpenTelemetry collector, by OTLP over HTTP.
//!
//! Tasks only ever put a span in a bounded queue. One thread of its own does all the waiting.

mod encode;
mod queue;
mod send;
mod settings;

use std::sync::{Arc, OnceLock, mpsc};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use fencepost_client::telemetry::{Recorder, Span, TraceContext};

use self::queue::Queue;
use self::send::Sender;
use self::settings::{Sampler, Settings};

/// How long an exit waits for the collector.
const FLUSH_WAIT: Duration = Duration::from_secs(2);

static RECORDER: OnceLock<Arc<dyn Recorder>> = OnceLock::new();

/// This process's recorder, if it exports.
pub fn recorder() -> Option<Arc<dyn Recorder>> {
    RECORDER.get().cloned()
}

/// Dropping it sends what is queued.
pub struct Export {
    queue: Arc<Queue>,
    ended: mpsc::Receiver<()>,
}

impl Export {
    /// Starts if the environment names a collector. A bad setting costs only the spans.
    pub fn from_env() -> Option<Self> {
        let settings = Settings::read(&|name| std::env::var(name).ok());
        let started = settings.and_then(|settings| settings.map(Self::start).transpose());
        started.inspect_err(|cause| tracing::warn!("no spans are exported: {cause:#}")).ok()?
    }

    fn start(settings: Settings) -> Result<Self> {
        let (queue, sampler) = (Arc::new(Queue::new(settings.batching)), settings.sampler);
        let (sender, (running, ended)) = (Sender::new(settings, queue.clone())?, mpsc::channel());
        let work = move || {
            sender.run();
            drop(running);
        };
        thread::Builder::new().name("otlp".into()).spawn(work).context("cannot start a thread")?;
        _ = RECORDER.set(Arc::new(Queueing { queue: queue.clone(), sampler }));
        Ok(Self { queue, ended })
    }
}

impl Drop for Export {
    fn drop(&mut self) {
        self.queue.close();
        if self.ended.recv_timeout(FLUSH_WAIT) == Err(mpsc::RecvTimeoutError::Timeout) {
            tracing::warn!("the collector has not taken the last spans, so they are dropped");
        }
    }
}

#[derive(Debug)]
struct Queueing {
    queue: Arc<Queue>,
    sampler: Sampler,
}

impl Recorder for Queueing {
    fn samples(&self, trace_id: u128, parent: Option<&TraceContext>) -> bool {
        self.sampler.samples(trace_id, parent.map(TraceContext::is_sampled))
    }

    fn record(&self, span: Span) {
        self.queue.push(span);
    }
}
