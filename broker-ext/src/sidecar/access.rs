//! Who is asking, and what they may do.

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use fencepost_client::TaskHandle;

use super::App;
use super::problem::{Problem, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Read,
    Submit,
    Publish,
    Work,
    Lease,
    Log,
    Manage,
}

/// The sender of a request. Every handler under `/v1` asks it for leave before acting.
#[derive(Clone)]
pub struct Caller;

impl Caller {
    /// For what has no subject: leases, limits, logs and barriers.
    pub fn may(&self, _verb: Verb) -> Result<()> {
        Ok(())
    }

    /// For a subject or topic, which may have wildcards.
    pub fn may_on(&self, verb: Verb, _subject: &str) -> Result<()> {
        self.may(verb)
    }

    /// The task with this id, if the caller may do this to it.
    pub async fn task(&self, app: &App, verb: Verb, id: &str) -> Result<TaskHandle> {
        let task = app.client()?.task(id)?;
        self.may_on(verb, task.id().subject())?;
        Ok(task)
    }
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(_: &mut Parts, _: &App) -> Result<Self> {
        Ok(Self)
    }
}
