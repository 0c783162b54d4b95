//! Runs: what an attempt delegates, asks and spends, and what people read and answer.
//!
//! No call here waits. One that cannot end yet is refused as `must_wait`, and the agent parks.

mod budget;
pub(super) mod child;
mod children;
mod handoffs;
mod inbox;
mod merge;
mod questions;
mod shapes;
mod tree;

use fencepost_client::FencedTask;
use serde::Deserialize;
use utoipa::IntoParams;

pub use self::inbox::for_people;
pub use self::tree::readable_run;
use super::Routes;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::problem::Result;

pub fn routes() -> Routes {
    children::routes()
        .merge(merge::routes())
        .merge(questions::routes())
        .merge(budget::routes())
        .merge(handoffs::routes())
        .merge(inbox::routes())
        .merge(tree::routes())
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct Named {
    /// The task's id.
    id: String,
    /// Names the call, so that a repeat, in any attempt, finds what it did.
    name: String,
}

async fn owner(app: &App, caller: &Caller, id: &str, fence: u64) -> Result<FencedTask> {
    Ok(caller.task(app, Verb::Work, id).await?.under(fence))
}
