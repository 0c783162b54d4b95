//! Requests to stop. From the moment they are listened for, they no longer kill the process.

use std::task::Poll;

use anyhow::{Context, Result};
use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals(Vec<Signal>);

impl Signals {
    /// SIGINT and SIGTERM. SIGHUP is left alone, so `nohup` still works.
    pub fn stop() -> Result<Self> {
        Self::listen(&[SignalKind::interrupt(), SignalKind::terminate()])
    }

    /// SIGINT, SIGTERM and SIGHUP.
    pub fn stop_or_hangup() -> Result<Self> {
        Self::listen(&[SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()])
    }

    fn listen(kinds: &[SignalKind]) -> Result<Self> {
        let signals: Result<_, _> = kinds.iter().copied().map(signal).collect();
        signals.map(Self).context("cannot listen for signals")
    }

    /// Waits for the next one. Cancel safe.
    pub async fn next(&mut self) {
        std::future::poll_fn(|context| {
            let arrived = self.0.iter_mut().any(|signal| signal.poll_recv(context).is_ready());
            if arrived { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    /// Runs `work`, or drops it and returns `None` if a signal comes first.
    pub async fn interrupt<T>(&mut self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            () = self.next() => None,
            done = work => Some(done),
        }
    }
}
