//! Listing tasks, a page at a time.

use std::time::Duration;

use fencepost_client::{ErrorKind, List, State};
use futures::StreamExt;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::{Effect, Tool, arguments, view};
use crate::mcp::data::FULL;
use crate::mcp::reply::{self, Refusal, Result};
use crate::mcp::session::Session;
use crate::optional::With;
use crate::sidecar::problem::{Code, Problem};

const SEARCH_TIME: Duration = Duration::from_secs(30);

/// List tasks, roughly oldest first, without their content. If the reply has `next_skip`, there may
/// be more: call again with that as `skip`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ListTasks {
    /// Only the tasks on this subject. In it, * stands for one word and a final > for the rest.
    subject: Option<String>,
    /// Only the tasks in this state.
    #[schemars(extend("enum" = [
        "queued", "running", "waiting", "succeeded", "failed", "cancelled", "expired"
    ]))]
    state: Option<String>,
    /// The most tasks to return, up to 100. Default: 20.
    limit: Option<usize>,
    /// How many matches to pass over first.
    skip: Option<usize>,
}

impl Tool for ListTasks {
    const NAME: &str = "list_tasks";
    const TITLE: &str = "List tasks";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, session: &Session) -> Result {
        let state = self.state.as_deref().map(str::parse::<State>).transpose();
        let state = state.map_err(|cause| Problem::from(cause).about("state"))?;
        let (limit, skip) = (arguments::limit(self.limit)?, self.skip.unwrap_or(0));
        let list = session.client().await?.tasks().without_content();
        let list = list.with(self.subject, List::subject).with(state, List::state);
        // Only tasks count towards `skip`, so that no error is passed over.
        let (mut found, mut passed) = (list.stream(), 0);
        let (mut tasks, mut bytes, mut unreadable) = (Vec::new(), 0, 0);
        let deadline = Instant::now() + SEARCH_TIME;
        let more = loop {
            match timeout_at(deadline, found.next()).await {
                Ok(None) => break false,
                Ok(Some(Ok(_))) if passed < skip => passed += 1,
                Ok(Some(Ok(_))) if tasks.len() == limit || bytes >= FULL => break true,
                Ok(Some(Ok(task))) => {
                    let shown = ["id", "state", "attempts", "submitted_at", "updated_at"];
                    let task = reply::pick(&view::outline(&task), &shown);
                    bytes += reply::render(&task).len();
                    tasks.push(task);
                }
                Ok(Some(Err(cause))) => match cause.kind() {
                    ErrorKind::Corrupt | ErrorKind::Unsupported => {
                        unreadable += usize::from(passed == skip);
                    }
                    ErrorKind::InvalidInput => {
                        return Err(Problem::from(cause).about("subject").into());
                    }
                    _ => return Err(cause.into()),
                },
                Err(_) if tasks.is_empty() => {
                    let detail = "the search took too long; give a narrower subject";
                    return Err(Refusal::new(Code::Timeout, detail));
                }
                Err(_) => break true,
            }
        };
        let mut page = json!({ "tasks": tasks });
        if more {
            page["next_skip"] = (skip + tasks.len()).into();
        }
        if unreadable > 0 {
            page["unreadable"] = unreadable.into();
        }
        Ok(page)
    }
}
