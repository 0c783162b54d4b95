//! The namespace as a whole, as far as the caller may see it.

use axum::Json;
use axum::extract::State;
use fencepost_client::admin::Status;
use serde::Deserialize;
use serde_json::{Value, json};

use super::listings::QUESTION_SUBJECT;
use super::monitor;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Query;
use crate::sidecar::problem::Result;
use crate::sidecar::wire::Time;

async fn status(app: &App, caller: &Caller) -> Result<Status> {
    caller.has(Verb::Read)?;
    let mut status = monitor(app)?.status().await?;
    status.retain(|subject| caller.sees(subject));
    Ok(status)
}

/// What surrounds every page. It does without the monitor, as some pages can while that loads.
pub async fn session(
    State(app): State<App>,
    caller: Caller,
    read_only: bool,
) -> Result<Json<Value>> {
    let may = |verb| !read_only && caller.has(verb).is_ok();
    let mut session = json!({
        "namespace": app.client()?.namespace().name,
        "version": env!("CARGO_PKG_VERSION"),
        "read_only": read_only,
        "may": { "manage": may(Verb::Manage), "answer": may(Verb::Answer) },
    });
    if let Ok(status) = status(&app, &caller).await {
        // For a limited token, counting them would mean reading each, on every page.
        let questions = status.subjects.iter().find(|it| it.subject == QUESTION_SUBJECT);
        session["at"] = json!(Time(status.at));
        session["alarms"] = json!(status.alarms.len());
        session["inbox"] = json!(questions.map_or(0, |it| it.waiting));
    }
    Ok(Json(session))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Charted {
    subject: Option<String>,
}

pub async fn overview(
    State(app): State<App>,
    caller: Caller,
    Query(Charted { subject: only }): Query<Charted>,
) -> Result<Json<Value>> {
    let mut overview = json!(status(&app, &caller).await?);
    let charted =
        |subject: &str| caller.sees(subject) && only.as_ref().is_none_or(|only| only == subject);
    overview["history"] = json!(monitor(&app)?.history(charted).await?);
    let mut pauses = app.client()?.paused().await?;
    pauses.retain(|pause| caller.is_held_by(pause));
    overview["pauses"] = json!(pauses);
    Ok(Json(overview))
}

pub async fn alarms(State(app): State<App>, caller: Caller) -> Result<Json<Value>> {
    Ok(Json(json!({ "alarms": status(&app, &caller).await?.alarms })))
}
