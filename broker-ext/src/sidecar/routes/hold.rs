//! How leases and permits reach an agent: by their fence alone, or with a stream that keeps them.

use std::time::Duration;

use axum::Json;
use axum::response::Response;
use axum::response::sse::Event;
use fencepost_client::lease::{Holding, Lease, Loss};
use fencepost_client::limit::Permit;
use futures::stream;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use utoipa::ToSchema;

use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::Wait;
use crate::sidecar::{App, streams};

/// How many events `held` come in the time that is left, and the bounds on their spacing.
const REPORTS: u32 = 8;
const REPORT_PAUSE: (Duration, Duration) = (Duration::from_millis(25), Duration::from_secs(60));

/// The fence of a lease or a permit.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Grant {
    pub fence: u64,
}

/// Something that renews itself, and is given back when it is dropped.
pub trait Held: Send + Sync + 'static {
    fn fence(&self) -> u64;
    fn remaining(&self) -> Duration;
    fn lost(&self) -> impl Future<Output = Loss> + Send;
    fn detach(self) -> u64;
}

macro_rules! held {
    ($($kind:ty),*) => {$(
        impl Held for $kind {
            fn fence(&self) -> u64 {
                self.fence()
            }

            fn remaining(&self) -> Duration {
                self.remaining()
            }

            fn lost(&self) -> impl Future<Output = Loss> + Send {
                self.lost()
            }

            fn detach(self) -> u64 {
                self.detach()
            }
        }
    )*};
}

held!(Lease, Permit);

/// Taking and resuming share their bodies, but only a stream can resume.
pub fn refuse_fence(fence: Option<u64>) -> Result<()> {
    let refusal = |_| Err(Problem::invalid("fence", "acquire takes no fence; use renew or hold"));
    fence.map_or(Ok(()), refusal)
}

/// Leaves the renewals to the agent, with a whole ttl to start from: what was waited for may have
/// less until its `renewal`.
pub async fn hand_over(
    wait: Option<Wait>,
    renewal: impl Future<Output = fencepost_client::Result<Holding>>,
    held: impl Held,
) -> Result<Json<Grant>> {
    if wait.is_some_and(|wait| !wait.0.is_zero()) {
        Box::pin(renewal).await?;
    }
    Ok(Json(Grant { fence: held.detach() }))
}

/// How a stream came by what it keeps.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    Anew,
    ByFence,
}

struct Keeper<H: Held> {
    /// Absent only while this is dropped.
    held: Option<H>,
    taken: Taken,
    announced: bool,
    closing: CancellationToken,
}

impl<H: Held> Drop for Keeper<H> {
    /// It is given back, unless an agent that knows the fence may be on its way to resume it.
    fn drop(&mut self) {
        let wanted =
            if self.announced { self.closing.is_cancelled() } else { self.taken == Taken::ByFence };
        if let Some(held) = self.held.take().filter(|_| wanted) {
            held.detach();
        }
    }
}

/// Sends `granted`, then `held` again and again, and `lost` if it comes to that.
pub fn keep(app: &App, held: impl Held, taken: Taken) -> Response {
    let keeper = Keeper { held: Some(held), taken, announced: false, closing: app.closing.clone() };
    let events = stream::unfold(Some(keeper), async |keeper| {
        let mut keeper = keeper?;
        let held = keeper.held.as_ref()?;
        if !std::mem::replace(&mut keeper.announced, true) {
            return Some((standing("granted", held), Some(keeper)));
        }
        let pause = (held.remaining() / REPORTS).clamp(REPORT_PAUSE.0, REPORT_PAUSE.1);
        Some(match timeout(pause, held.lost()).await {
            Ok(loss) => (streams::event("lost", &json!({ "reason": reason(loss) })), None),
            Err(_) => (standing("held", held), Some(keeper)),
        })
    });
    streams::events(app, events)
}

/// Lets an agent that is cut off from its sidecar tell by its own timer when to stop.
fn standing(name: &str, held: &impl Held) -> Result<Event> {
    let remaining_ms = held.remaining().as_millis() as u64;
    streams::event(name, &json!({ "fence": held.fence(), "remaining_ms": remaining_ms }))
}

fn reason(loss: Loss) -> &'static str {
    match loss {
        Loss::Expired => "expired",
        Loss::LongestHold => "longest_hold",
        _ => "broken",
    }
}
