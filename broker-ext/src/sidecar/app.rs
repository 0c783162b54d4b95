//! What all requests share.

use std::sync::{Arc, Mutex, OnceLock};

use fencepost_client::Client;
use fencepost_client::admin::Monitor;
use fencepost_client::run::Keeper;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::agents::Agents;
use super::broker::Health;
use super::metrics::Metrics;
use super::problem::{Code, Problem, Result};

pub type App = Arc<Shared>;

#[derive(Default)]
pub struct Shared {
    /// Set once the broker has first been reached.
    pub client: OnceLock<Client>,
    /// Take no more work. Everything else is still served, so that running tasks can finish.
    pub draining: CancellationToken,
    /// The process is about to exit. Streams end, but what they hold is left as it is, for their
    /// agents to resume through another sidecar.
    pub closing: CancellationToken,
    /// The claims and workers that a drain waits for.
    pub work: TaskTracker,
    /// Set where the dashboard is served.
    pub monitor: OnceLock<Monitor>,
    pub keeper: Mutex<Option<Keeper>>,
    pub health: Health,
    pub metrics: Metrics,
    pub agents: Agents,
}

impl Shared {
    /// Whichever keeps count of the namespace's tasks in this process, if any does.
    pub fn counter(&self) -> Option<Monitor> {
        self.monitor.get().cloned().or_else(|| self.keeper.lock().ok()?.as_ref()?.monitor())
    }

    pub fn client(&self) -> Result<&Client> {
        let waiting = || Problem::new(Code::Unavailable, "the broker has not been reached yet");
        self.client.get().ok_or_else(waiting)
    }
}
