//! Spawning children, and waiting for them or for a time.

use axum::Json;
use axum::extract::State;
use fencepost_client::TaskId;
use fencepost_client::run::{ChildEnd, Children, Joined, Need, Question};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::child::Delegation;
use super::{Named, Routes, owner, shapes};
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::brief::Briefer;
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Code, Problem, Result};
use crate::sidecar::wire::{Empty, Span};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(spawn_children))
        .routes(routes!(join_children))
        .routes(routes!(cancel_children))
        .routes(routes!(reject_child))
        .routes(routes!(sleep_task))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Spawn {
    fence: u64,
    #[schema(max_items = 20000)]
    children: Vec<Delegation>,
}

#[derive(Serialize, ToSchema)]
struct Spawned {
    /// What to join them by.
    name: String,
    #[schema(value_type = Vec<String>)]
    ids: Vec<TaskId>,
}

fn spawned(children: &Children) -> Json<Spawned> {
    Json(Spawned { name: children.name().to_owned(), ids: children.ids() })
}

/// Start children, or find those that were started under this name.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/children/{name}", tag = "runs", params(Named),
    request_body = Spawn,
    responses(
        (status = 200, body = Spawned, description = "They exist."),
        (status = 409, description = "`stale`, `loop`, `budget_spent` or `must_wait`."),
        (status = 422, description = "The name had other children, so the task has failed; or a shared child's key has other content."),
    ),
)]
async fn spawn_children(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Spawn>,
) -> Result<Json<Spawned>> {
    let owner = owner(&app, &caller, &path.id, body.fence).await?;
    let mut briefer = Briefer::new(app.client()?, &caller);
    let mut children = Vec::with_capacity(body.children.len());
    for (index, child) in body.children.into_iter().enumerate() {
        children.push(child.admit(&mut briefer, &format!("children[{index}]")).await?);
    }
    Ok(spawned(&Box::pin(owner.spawn(&path.name, children)).await?))
}

/// How many children a join waits for: a number of successes, or a word. Default: `all`.
#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "give \"all\", \"ended\" or a number of children")]
#[schema(as = Need)]
enum Needed {
    Count(u32),
    Word(Every),
}

/// `all` must succeed, or all must have `ended`, in any way.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Every {
    All,
    Ended,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Joining {
    fence: u64,
    need: Option<Needed>,
    /// Takes questions from below as results. Otherwise they are passed up.
    questions: Option<bool>,
}

#[derive(Serialize, ToSchema)]
#[serde(untagged)]
enum JoinResult {
    /// The successes that meet the need, or with `ended` every child.
    Done {
        #[schema(value_type = Vec<shapes::ChildEnd>)]
        children: Vec<ChildEnd>,
    },
    /// It comes again until it is answered or passed up.
    Asked {
        #[schema(value_type = shapes::Question)]
        question: Box<Question>,
    },
}

/// Get the children's results, or learn what to park on.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/children/{name}/join", tag = "runs", params(Named),
    request_body = Joining,
    responses(
        (status = 200, body = JoinResult, description = "The children, or with `questions` a question."),
        (status = 409, description = "`must_wait`, `child_failed` or `stale`."),
    ),
)]
async fn join_children(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Joining>,
) -> Result<Json<JoinResult>> {
    let children = owner(&app, &caller, &path.id, body.fence).await?.children(&path.name).await?;
    let need = match body.need {
        None | Some(Needed::Word(Every::All)) => Need::All,
        Some(Needed::Word(Every::Ended)) => Need::Ended,
        Some(Needed::Count(count)) => Need::Some(count),
    };
    let joined = match body.questions {
        Some(true) => Box::pin(children.next(need)).await?,
        _ => Joined::Done(Box::pin(children.join(need)).await?),
    };
    match joined {
        Joined::Done(children) => Ok(Json(JoinResult::Done { children })),
        Joined::Asked(question) => Ok(Json(JoinResult::Asked { question })),
        _ => Err(Problem::new(Code::Unsupported, "this sidecar cannot show how the join ended")),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Cancelling {
    fence: u64,
}

/// Cancel the children that have not ended, and all below them.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/children/{name}/cancel", tag = "runs", params(Named),
    request_body = Cancelling,
    responses(
        (status = 200, body = Empty, description = "They have all ended."),
        (status = 409, description = "The fence is stale."),
    ),
)]
async fn cancel_children(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Cancelling>,
) -> Result<Json<Empty>> {
    let owner = owner(&app, &caller, &path.id, body.fence).await?;
    Box::pin(owner.children(&path.name).await?.cancel()).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Rejection {
    fence: u64,
    /// The id of a child of this task's own that has succeeded.
    child: String,
    /// It must be new in this chain.
    reason: String,
}

/// Have a child's task done again by a new child, whose `hop` says why.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/reject-child", tag = "runs", params(("id" = String, Path)),
    request_body = Rejection,
    responses(
        (status = 200, body = Spawned, description = "The new child."),
        (status = 409, description = "`stale`, `loop`, `budget_spent`, `must_wait`, or `wrong_state` if the child has no result."),
        (status = 422, description = "The child was rejected for another reason, so the task has failed."),
    ),
)]
async fn reject_child(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Rejection>,
) -> Result<Json<Spawned>> {
    let owner = owner(&app, &caller, &id, body.fence).await?;
    let child = caller.task(&app, Verb::Submit, &body.child).await;
    let child = child.map_err(|problem| problem.about("child"))?;
    Ok(spawned(&Box::pin(owner.reject_child(child.id(), &body.reason)).await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Sleep {
    fence: u64,
    /// Counted from the first call with this name.
    duration: Span,
}

/// Sleep while holding nothing.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/sleeps/{name}", tag = "runs", params(Named), request_body = Sleep,
    responses(
        (status = 200, body = Empty, description = "The sleep is over."),
        (status = 409, description = "`must_wait` or `stale`."),
        (status = 422, description = "The name had children, so the task has failed."),
    ),
)]
async fn sleep_task(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Sleep>,
) -> Result<Json<Empty>> {
    let owner = owner(&app, &caller, &path.id, body.fence).await?;
    Box::pin(owner.sleep(&path.name, body.duration.0)).await?;
    Ok(Json(Empty {}))
}
