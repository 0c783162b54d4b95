//! The tools for one task, given its id.

use std::time::Duration;

use fencepost_client::{ErrorKind, Task, TaskHandle};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::json;

use super::{Effect, Tool, arguments, inputs, view};
use crate::mcp::data::{FULL, PREVIEW};
use crate::mcp::reply::Result;
use crate::mcp::session::Session;
use crate::sidecar::problem::{Code, Problem};
use crate::sidecar::wire::Span;

const WAIT_DEFAULT: Span = Span(Duration::from_secs(25));

pub async fn handle(session: &Session, id: &str) -> Result<TaskHandle> {
    Ok(session.client().await?.task(id).map_err(|cause| Problem::from(cause).about("id"))?)
}

/// Wait for a task to end, and get its result or error. If `state` is still queued, running or
/// waiting, the wait ended first and the task goes on: call this again.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AwaitTask {
    /// The task's id, from submit_task or list_tasks.
    id: String,
    /// How long to wait, at most 40s. Default: 25s.
    #[schemars(with = "Option<String>")]
    wait: Option<Span>,
}

impl Tool for AwaitTask {
    const NAME: &str = "await_task";
    const TITLE: &str = "Wait for a task";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, session: &Session) -> Result {
        let task = handle(session, &self.id).await?;
        let task = match task.wait_timeout(arguments::wait(self.wait.or(Some(WAIT_DEFAULT)))).await
        {
            Err(cause) if cause.kind() == ErrorKind::Timeout => task.status().await?,
            ended => ended?,
        };
        Ok(view::outcome(&task))
    }
}

/// Show a task as it stands: its state, payload, instructions, first five inputs, progress, result
/// or error, and its last three failed attempts. A `proposal` is a result that does not count yet.
/// A part that has `next_offset` was cut short; read_task gives the rest.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowTask {
    /// The task's id.
    id: String,
}

impl Tool for ShowTask {
    const NAME: &str = "show_task";
    const TITLE: &str = "Show a task";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, session: &Session) -> Result {
        Ok(view::whole(&handle(session, &self.id).await?.status().await?))
    }
}

/// Read one long part of a task, a piece at a time. While the piece has `next_offset`, call again
/// with that as `offset`, and join the pieces.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReadTask {
    /// The task's id.
    id: String,
    /// What to read. `reason` is why an attempt in the task's history failed. `proposal` is a
    /// result that waits for its check.
    part: Part,
    /// Where to go on from: the `next_offset` of the previous piece. Default: 0.
    offset: Option<usize>,
    /// For `reason`: the attempt's `index` in the history, from 0. Default: the latest. For
    /// `input`: which of the task's inputs, from 0. Default: the first.
    index: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Part {
    Payload,
    Result,
    Progress,
    Error,
    Reason,
    Instructions,
    Input,
    Proposal,
}

impl Tool for ReadTask {
    const NAME: &str = "read_task";
    const TITLE: &str = "Read part of a task";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, session: &Session) -> Result {
        let task = handle(session, &self.id).await?.status().await?;
        let failed = self.index.map_or(task.history.last(), |index| task.history.get(index));
        let offset = self.offset.unwrap_or(0);
        let (name, data) = match self.part {
            Part::Payload => ("payload", view::payload(&task)),
            Part::Result => ("result", view::result(&task)),
            Part::Progress => ("progress", view::progress(&task)),
            Part::Error => ("error", view::error(&task)),
            Part::Reason => ("reason", failed.map(view::reason)),
            Part::Instructions => ("instructions", view::instructions(&task)),
            Part::Proposal => ("proposal", view::proposal(&task)),
            Part::Input => return read_input(&task, self.index.unwrap_or(0), offset),
        };
        let data = data.ok_or_else(|| {
            let (state, failures) = (task.state, task.history.len());
            let detail = format!("no such {name}: the task is {state}, after {failures} failures");
            Problem::new(Code::NotFound, detail).about("part")
        })?;
        Ok(json!({ "id": task.id, name: data.resume(offset, FULL)? }))
    }
}

fn read_input(task: &Task, index: usize, offset: usize) -> Result {
    let input = task.inputs.get(index).ok_or_else(|| {
        let detail = format!("no such input: the task has {}", task.inputs.len());
        Problem::new(Code::NotFound, detail).about("index")
    })?;
    let content = inputs::content(input).resume(offset, FULL)?;
    Ok(json!({ "id": task.id, "input": inputs::view(index, input, content, PREVIEW) }))
}

/// Cancel a task that has not ended, and all that it has delegated, for everyone who waits for it.
/// A worker that is running it is told to stop. What it has already done is undone only where it
/// registered a compensation.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CancelTask {
    /// The task's id.
    id: String,
}

impl Tool for CancelTask {
    const NAME: &str = "cancel_task";
    const TITLE: &str = "Cancel a task";
    const EFFECT: Effect = Effect::Destroys;

    async fn call(self, session: &Session) -> Result {
        let task = handle(session, &self.id).await?;
        // Cancelling an escalation would choose its default in a person's place.
        if session.client().await?.question(task.id()).is_ok() {
            let detail =
                "this is a question, which only a person may close; cancel its task instead";
            return Err(Problem::new(Code::Forbidden, detail).about("id").into());
        }
        Ok(view::outline(&task.cancel().await?))
    }
}
