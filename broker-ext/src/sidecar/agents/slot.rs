//! One attempt of an attached agent: offered, then taken or withdrawn, then reported.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::Attempt;
use tokio::sync::SetOnce;
use tokio::time::timeout;

use super::{Handle, Outcome};
use crate::sidecar::App;
use crate::sidecar::problem::{Code, Problem, Result};

/// How long a report waits for the broker. The worker goes on trying after that.
const STORE_WAIT: Duration = Duration::from_secs(10);
const STORE_BYTES_PER_SECOND: usize = 2 << 20;

pub struct Slot {
    pub attempt: Attempt,
    /// Whichever comes first decides: the agent's taking it, or its withdrawal.
    pub taken: SetOnce<bool>,
    pub outcome: SetOnce<Outcome>,
}

/// Keeps a slot findable.
pub struct Listed {
    app: App,
    handle: Handle,
    pub slot: Arc<Slot>,
}

impl Listed {
    pub fn new(app: &App, attempt: Attempt) -> Self {
        let handle = (attempt.id().clone(), attempt.fence());
        let slot = Arc::new(Slot { attempt, taken: SetOnce::new(), outcome: SetOnce::new() });
        app.agents.slots.insert(handle.clone(), slot.clone());
        Self { app: app.clone(), handle, slot }
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        self.app.agents.slots.remove_if(&self.handle, |_, slot| Arc::ptr_eq(slot, &self.slot));
    }
}

impl Slot {
    /// Decides whether the agent runs it, unless that is decided, and returns the decision.
    pub fn decide(&self, taken: bool) -> bool {
        _ = self.taken.set(taken);
        self.taken.get() == Some(&true)
    }

    /// Hands the outcome to the worker, and says whether that stored it. If not, only the task's
    /// state can tell what became of it.
    pub async fn conclude(&self, outcome: &Outcome) -> Result<bool> {
        if !self.decide(true) || self.outcome.set(outcome.clone()).is_err() {
            return Ok(false);
        }
        let bytes = outcome.as_ref().map_or(0, |result| result.as_bytes().len());
        let wait = STORE_WAIT + Duration::from_secs((bytes / STORE_BYTES_PER_SECOND) as u64);
        let late =
            |_| Problem::new(Code::Unavailable, "the broker has not stored this yet; ask again");
        timeout(wait, self.attempt.counted()).await.map_err(late)
    }
}
