//! Taking, keeping and giving back a semaphore's permits.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::lease::{Holding, LeaseStatus};
use fencepost_client::limit::{Permit, Semaphore};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::hold::{self, Grant, Taken};
use super::{Routes, records};
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::{Empty, Span, Wait};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_semaphore))
        .routes(routes!(acquire_permit))
        .routes(routes!(hold_permit))
        .routes(routes!(renew_permit))
        .routes(routes!(release_permit))
}

/// For all but taking a permit, which is the only time that their number matters.
fn semaphore(app: &App, caller: &Caller, verb: Verb, name: &str) -> Result<Semaphore> {
    caller.may(verb)?;
    Ok(app.client()?.semaphore(name, 1))
}

/// See who holds a semaphore's permits, and how many wait.
#[utoipa::path(
    get, path = "/v1/semaphores/{name}", tag = "limits", params(("name" = String, Path)),
    responses((status = 200, body = records::LeaseStatus, description = "The semaphore.")),
)]
async fn get_semaphore(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<LeaseStatus>> {
    Ok(Json(semaphore(&app, &caller, Verb::Read, &name)?.status().await?))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct PermitTerms {
    /// How many may hold it at once. Needed unless `fence` is given.
    #[schema(examples(4))]
    permits: Option<u32>,
    /// How long a permit lasts without a renewal. Default: 15s.
    ttl: Option<Span>,
    /// How long to queue for one.
    wait: Option<Wait>,
    /// The name that others see.
    holder: Option<String>,
    /// Only for `hold`: resumes the permit of this fence, on the terms that it has.
    fence: Option<u64>,
}

impl PermitTerms {
    async fn acquire(self, app: &App, name: String) -> Result<Permit> {
        let missing = || Problem::invalid("permits", "give permits: how many may hold it at once");
        let semaphore = (app.client()?.semaphore(name, self.permits.ok_or_else(missing)?))
            .with(self.ttl, |semaphore, span| semaphore.ttl(span.0))
            .with(self.holder, Semaphore::holder);
        Ok(Box::pin(semaphore.acquire(self.wait.unwrap_or_default().0)).await?)
    }
}

/// Take a permit, which lasts while the agent renews it.
#[utoipa::path(
    post, path = "/v1/semaphores/{name}/acquire", tag = "limits", params(("name" = String, Path)),
    request_body = PermitTerms,
    responses(
        (status = 200, body = Grant, description = "It is yours for its ttl."),
        (status = 409, description = "All are still `held` after the wait."),
    ),
)]
async fn acquire_permit(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<PermitTerms>,
) -> Result<Json<Grant>> {
    let semaphore = semaphore(&app, &caller, Verb::Lease, &name)?;
    hold::refuse_fence(terms.fence)?;
    let wait = terms.wait;
    let permit = terms.acquire(&app, name).await?;
    hold::hand_over(wait, semaphore.under(permit.fence()).renew(), permit).await
}

/// Take or resume a permit, which the sidecar renews while the stream is open.
///
/// The events are those of a lease's hold.
#[utoipa::path(
    post, path = "/v1/semaphores/{name}/hold", tag = "limits", params(("name" = String, Path)),
    request_body = PermitTerms,
    responses(
        (status = 200, content_type = "text/event-stream", description = "Server-sent events."),
        (status = 409, description = "All are still `held` after the wait, or the fence is `stale`."),
    ),
)]
async fn hold_permit(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<PermitTerms>,
) -> Result<Response> {
    let semaphore = semaphore(&app, &caller, Verb::Lease, &name)?;
    Ok(match terms.fence {
        Some(fence) => hold::keep(&app, semaphore.under(fence).resume().await?, Taken::ByFence),
        None => hold::keep(&app, terms.acquire(&app, name).await?, Taken::Anew),
    })
}

/// Extend a permit by its ttl.
#[utoipa::path(
    post, path = "/v1/semaphores/{name}/renew", tag = "limits", params(("name" = String, Path)),
    request_body = Grant,
    responses(
        (status = 200, body = records::Holding, description = "It is extended."),
        (status = 409, description = "The fence is `stale`."),
    ),
)]
async fn renew_permit(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(grant): Body<Grant>,
) -> Result<Json<Holding>> {
    Ok(Json(semaphore(&app, &caller, Verb::Lease, &name)?.under(grant.fence).renew().await?))
}

/// Give a permit back.
#[utoipa::path(
    post, path = "/v1/semaphores/{name}/release", tag = "limits", params(("name" = String, Path)),
    request_body = Grant,
    responses(
        (status = 200, body = Empty, description = "It is free, or the first waiter's."),
        (status = 409, description = "The fence is `stale`, as it is after a release."),
    ),
)]
async fn release_permit(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(grant): Body<Grant>,
) -> Result<Json<Empty>> {
    semaphore(&app, &caller, Verb::Lease, &name)?.under(grant.fence).release().await?;
    Ok(Json(Empty {}))
}
