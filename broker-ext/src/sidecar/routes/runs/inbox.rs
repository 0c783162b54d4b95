//! A person's side of questions, approvals and escalations.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::run::{Question, QuestionHandle};
use futures::TryStreamExt;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, shapes};
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path, Query};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::Raw;
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    for_people().routes(routes!(list_questions)).routes(routes!(get_question))
}

pub fn for_people() -> Routes {
    Routes::new().routes(routes!(answer_question))
}

async fn question(app: &App, caller: &Caller, verb: Verb, id: &str) -> Result<QuestionHandle> {
    caller.task(app, verb, id).await?;
    Ok(app.client()?.question(id)?)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Which {
    /// Also those that a task has, and closed ones.
    all: Option<bool>,
}

/// List the open questions, approvals and escalations that wait for a person.
#[utoipa::path(
    get, path = "/v1/questions", tag = "people", params(Which),
    responses((
        status = 200, content_type = "application/x-ndjson",
        description = "Those that the caller may read, one a line.",
    )),
)]
async fn list_questions(
    State(app): State<App>,
    caller: Caller,
    Query(which): Query<Which>,
) -> Result<Response> {
    caller.has(Verb::Read)?;
    let client = app.client()?.clone();
    let questions = if which.all == Some(true) { client.questions() } else { client.inbox() };
    let readable = questions.try_filter_map(move |question| {
        let (caller, client) = (caller.clone(), client.clone());
        async move { Ok(caller.reads(&client, &question.task).await?.then_some(question)) }
    });
    streams::lines(readable).await
}

/// Read a question, open or closed.
#[utoipa::path(
    get, path = "/v1/questions/{id}", tag = "people", params(("id" = String, Path)),
    responses((status = 200, body = shapes::Question, description = "The question.")),
)]
async fn get_question(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<Question>> {
    Ok(Json(Box::pin(question(&app, &caller, Verb::Read, &id).await?.status()).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PersonAnswer {
    answer: Raw,
    /// The person's name. It is recorded, but not verified.
    by: String,
}

/// Answer as a person. A token needs the verb `answer`.
#[utoipa::path(
    post, path = "/v1/questions/{id}/answer", tag = "people", params(("id" = String, Path)),
    request_body = PersonAnswer,
    responses(
        (status = 200, body = shapes::Question, description = "The question, with this answer."),
        (status = 409, description = "It is closed, perhaps by an earlier try of this request."),
    ),
)]
async fn answer_question(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<PersonAnswer>,
) -> Result<Json<Question>> {
    let question = question(&app, &caller, Verb::Answer, &id).await?;
    Ok(Json(Box::pin(question.answer(body.answer.required(None, "answer")?, &body.by)).await?))
}
