//! What all requests share.

use std::sync::{Arc, OnceLock};

use fencepost_client::Client;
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
    pub health: Health,
    pub metrics: Metrics,
    pub agents: Agents,
}

impl Shared {
    pub fn client(&self) -> Result<&Client> {
        let waiting = || Problem::new(Code::Unavailable, "the broker has not been reached yet");
        self.client.get().ok_or_else(waiting)
    }
}
