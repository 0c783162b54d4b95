//! A task's side of questions: asking upwards, and answering from above.

use axum::Json;
use axum::extract::State;
use fencepost_client::run::{Answerer, Ask};
use fencepost_client::trust::Signer;
use fencepost_client::{Payload, TaskId};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::{Named, Routes, owner, shapes};
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::Caller;
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::routes::trust;
use crate::sidecar::wire::{Empty, Raw, Span};

const PERSON: &str = "person";

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(ask_question))
        .routes(routes!(answer_from_above))
        .routes(routes!(pass_up_question))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Asking {
    fence: u64,
    prompt: String,
    /// Asks a person to allow exactly `details`. The answer is `true`, or by default `false`.
    approval: Option<bool>,
    #[serde(default)]
    details: Raw,
    /// Allows only these answers.
    options: Option<Vec<Raw>>,
    #[serde(default)]
    default: Raw,
    /// It is cut to the task's. Default: nine tenths of the time that the task has left.
    deadline: Option<Span>,
    /// `person`, or an ancestor's id. Default: the parent, or for a root, a person.
    to: Option<String>,
    /// Also gets the answer, or `must_wait`.
    #[serde(rename = "await")]
    awaits: Option<bool>,
}

impl Asking {
    fn build(self) -> Result<Ask> {
        let details = self.details.optional(None, "details")?;
        let options = self.options.into_iter().flatten();
        let options: Vec<_> =
            options.map(|option| option.required(None, "options")).collect::<Result<_>>()?;
        let ask = match (self.approval, self.to.as_deref()) {
            (Some(true), _) if !options.is_empty() => {
                return Err(Problem::invalid("options", "an approval is answered true or false"));
            }
            (Some(true), None | Some(PERSON)) => match details {
                Some(action) => Ask::approval(self.prompt, action),
                None => Ask::approval(self.prompt, ()),
            },
            // A token that only works could otherwise answer it, as that ancestor.
            (Some(true), _) => return Err(Problem::invalid("to", "only a person can approve")),
            (_, to) => (Ask::question(self.prompt).with(details, Ask::details).options(options))
                .with(to, |ask, to| if to == PERSON { ask.for_person() } else { ask.to(to) }),
        };
        Ok((ask.with(self.default.optional(None, "default")?, Ask::default))
            .with(self.deadline.map(|span| span.0), Ask::deadline))
    }
}

/// A question's id, and with `await` its answer.
#[derive(Serialize, ToSchema)]
struct Asked {
    #[schema(value_type = String)]
    id: TaskId,
    #[serde(skip_serializing_if = "Raw::is_absent")]
    answer: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<shapes::Answerer>)]
    answerer: Option<Answerer>,
    /// The person's name, or the task's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<String>,
    /// Who signed the answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<trust::shapes::Signer>)]
    signer: Option<Signer>,
}

/// Ask upwards. The same name and content is the same question; other content is a new one.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/questions/{name}", tag = "runs", params(Named),
    request_body = Asking,
    responses(
        (status = 200, body = Asked, description = "It is asked, or with `await` answered."),
        (status = 409, description = "`stale`; with `await`, `must_wait`, or `child_failed` if it closed with no answer."),
    ),
)]
async fn ask_question(
    State(app): State<App>,
    caller: Caller,
    Path(path): Path<Named>,
    Body(body): Body<Asking>,
) -> Result<Json<Asked>> {
    let (owner, awaits) = (owner(&app, &caller, &path.id, body.fence).await?, body.awaits);
    let pending = Box::pin(owner.ask(&path.name, body.build()?)).await?;
    let id = pending.id().clone();
    if awaits != Some(true) {
        return Ok(Json(Asked {
            id,
            answer: Raw::default(),
            answerer: None,
            by: None,
            signer: None,
        }));
    }
    let given = Box::pin(pending.answer::<Payload>()).await?;
    let answer = Raw::split(Some(&given.value)).0;
    Ok(Json(Asked {
        id,
        answer,
        answerer: Some(given.answerer),
        by: given.by,
        signer: given.signer,
    }))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct TaskAnswer {
    fence: u64,
    /// The id of a question that this task has.
    question: String,
    answer: Raw,
}

/// Answer a question that a join has brought.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/answer", tag = "runs", params(("id" = String, Path)),
    request_body = TaskAnswer,
    responses(
        (status = 200, body = Empty, description = "The answer is stored."),
        (status = 409, description = "`stale`, or `wrong_state`: it is closed, or another has it."),
    ),
)]
async fn answer_from_above(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<TaskAnswer>,
) -> Result<Json<Empty>> {
    let owner = owner(&app, &caller, &id, body.fence).await?;
    Box::pin(owner.answer(&body.question, body.answer.required(None, "answer")?)).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PassingUp {
    fence: u64,
    /// The id of a question that this task has.
    question: String,
}

/// Pass a question to this task's parent, or if it has none, to a person.
#[utoipa::path(
    post, path = "/v1/tasks/{id}/pass-up", tag = "runs", params(("id" = String, Path)),
    request_body = PassingUp,
    responses(
        (status = 200, body = Empty, description = "It is passed up."),
        (status = 409, description = "`stale`, or `wrong_state`: it is closed, or another has it."),
    ),
)]
async fn pass_up_question(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<PassingUp>,
) -> Result<Json<Empty>> {
    Box::pin(owner(&app, &caller, &id, body.fence).await?.pass_up(&body.question)).await?;
    Ok(Json(Empty {}))
}
