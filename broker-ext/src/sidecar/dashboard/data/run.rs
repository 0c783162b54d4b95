//! A run's totals, and as much of its tree as a page can show.

use std::collections::{BTreeMap, HashMap};

use axum::Json;
use axum::extract::State;
use fencepost_client::run::Node;
use fencepost_client::{self as client, TaskId};
use serde_json::{Value, json};

use super::excerpt::{SHORT_BYTES, clip};
use crate::sidecar::App;
use crate::sidecar::access::Caller;
use crate::sidecar::extract::Path;
use crate::sidecar::problem::Result;
use crate::sidecar::routes::readable_run;

/// The last one's ancestors may come on top.
const NODES_SHOWN: usize = 300;

type Tally = BTreeMap<String, usize>;

pub async fn run(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Value>> {
    let run = readable_run(&app, &caller, &id).await?;
    let shown = choose(&run.nodes, &id);
    let (mut states, mut omitted) = (Tally::new(), HashMap::<&TaskId, Tally>::new());
    for (node, is_shown) in run.nodes.iter().zip(&shown) {
        *states.entry(node.state.to_string()).or_default() += 1;
        if let Some(parent) = node.parent.as_ref().filter(|_| !is_shown) {
            *omitted.entry(parent).or_default().entry(node.state.to_string()).or_default() += 1;
        }
    }
    let nodes = run.nodes.iter().zip(shown).filter(|(_, is_shown)| *is_shown).map(|(node, _)| {
        let mut node = node.clone();
        for text in [&mut node.error, &mut node.name].into_iter().flatten() {
            clip(text, SHORT_BYTES);
        }
        let mut shown = json!(node);
        shown["omitted"] = json!(omitted.remove(&node.id).unwrap_or_default());
        shown
    });
    let convoys = run.convoys.iter().map(
        |convoy| json!({ "on": convoy.on, "queued": convoy.queued.len(), "running": convoy.running }),
    );
    // A question or a join only stands for its parent's wait, which is counted there.
    let own = run.nodes.iter().filter(|node| !node.id.subject().starts_with("_run."));
    Ok(Json(json!({
        "id": run.id,
        "budget": run.budget,
        "states": states,
        "queued_ms": own.clone().map(|node| node.queued.as_millis() as f64).sum::<f64>(),
        "working_ms": own.clone().map(|node| node.working.as_millis() as f64).sum::<f64>(),
        "waiting_ms": own.map(|node| node.waiting.as_millis() as f64).sum::<f64>(),
        "orphans": run.orphans.len(),
        "convoys": convoys.collect::<Vec<_>>(),
        "nodes": nodes.collect::<Vec<_>>(),
        "truncated": run.truncated,
    })))
}

/// Which nodes to show: the one that was asked for, and then those most likely to be the trouble,
/// each with its ancestors.
fn choose(nodes: &[Node], asked: &str) -> Vec<bool> {
    let places: HashMap<_, _> = nodes.iter().zip(0..).map(|(node, at)| (&node.id, at)).collect();
    let mut order: Vec<_> = (0..nodes.len()).collect();
    order.sort_by_key(|at| match nodes[*at].state {
        _ if nodes[*at].id.as_str() == asked => 0,
        client::State::Failed | client::State::Expired => 1,
        client::State::Running | client::State::Waiting => 2,
        client::State::Queued => 3,
        _ => 4,
    });
    let (mut shown, mut count) = (vec![false; nodes.len()], 0);
    for wanted in order {
        let mut next = Some(wanted).filter(|_| count < NODES_SHOWN);
        while let Some(at) = next.filter(|at| !shown[*at]) {
            (shown[at], count) = (true, count + 1);
            next = nodes[at].parent.as_ref().and_then(|parent| places.get(parent).copied());
        }
    }
    shown
}
