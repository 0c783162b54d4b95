//! Showing a run, a page at a time.

use fencepost_client::run::{Convoy, Node};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{Effect, Tool, arguments, tasks};
use crate::mcp::data::{Data, FULL};
use crate::mcp::reply::{Result, pick, render};
use crate::mcp::session::Session;

/// How many orphans and convoys are named.
const NAMED_MAX: usize = 10;
/// How many bytes a task's name, wait or error may take.
const TEXT_ROOM: usize = 256;
const OWN_FIELDS: &[&str] = &[
    "id",
    "parent",
    "depth",
    "edge",
    "shared",
    "state",
    "attempts",
    "queued_ms",
    "working_ms",
    "waiting_ms",
    "spent",
];

/// Show the whole tree of delegated tasks that a task is part of: each one's state, what it waits
/// for, its time queued, working and waiting, and its spending. It names orphans (tasks that nobody
/// waits for) and convoys (tasks that stand in line). Use it to see why a task is not ending.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ShowRun {
    /// The id of any task in the run.
    id: String,
    /// The most tasks to return, up to 100. Default: 20.
    limit: Option<usize>,
    /// Where to go on from: the `next_skip` of the previous page. Default: 0.
    skip: Option<usize>,
}

impl Tool for ShowRun {
    const NAME: &str = "show_run";
    const TITLE: &str = "Show a run";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, session: &Session) -> Result {
        let (limit, skip) = (arguments::limit(self.limit)?, self.skip.unwrap_or(0));
        let run = tasks::handle(session, &self.id).await?.run().await?;
        let (mut nodes, mut used) = (Vec::new(), 0);
        for shown in run.nodes.iter().skip(skip).take(limit).map(node) {
            used += render(&shown).len();
            if used > FULL && !nodes.is_empty() {
                break;
            }
            nodes.push(shown);
        }
        let end = skip.saturating_add(nodes.len());
        let mut reply = json!({
            "id": run.id,
            "budget": run.budget,
            "nodes": nodes,
            "total_nodes": run.nodes.len(),
            "truncated": run.truncated,
            "orphans": run.orphans.iter().take(NAMED_MAX).collect::<Vec<_>>(),
            "total_orphans": run.orphans.len(),
            "convoys": run.convoys.iter().take(NAMED_MAX).map(convoy).collect::<Vec<_>>(),
            "total_convoys": run.convoys.len(),
        });
        if let Some(progress) = run.progress {
            reply["progress"] = progress.into();
        }
        if end < run.nodes.len() {
            reply["next_skip"] = end.into();
        }
        Ok(reply)
    }
}

fn marked(text: &str) -> Value {
    Data::text(text, None).start(TEXT_ROOM)
}

fn node(node: &Node) -> Value {
    let mut view = pick(&json!(node), OWN_FIELDS);
    // What it waits for quotes the name of a spawn.
    let texts = [("name", &node.name), ("waits_for", &node.waits_for), ("error", &node.error)];
    for (field, text) in texts {
        if let Some(text) = text {
            view[field] = marked(text);
        }
    }
    view
}

fn convoy(convoy: &Convoy) -> Value {
    json!({ "on": marked(&convoy.on), "queued": convoy.queued.len(), "running": convoy.running })
}
