//! Taking, keeping, giving back and watching named leases.

use std::future::ready;

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use fencepost_client::lease::{Holding, Lease, LeaseBuilder, LeaseStatus};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::hold::{self, Grant, Taken};
use super::{Routes, records};
use crate::optional::With;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{Empty, Span, Wait};
use crate::sidecar::{App, streams};

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_leases))
        .routes(routes!(get_lease))
        .routes(routes!(follow_lease))
        .routes(routes!(acquire_lease))
        .routes(routes!(hold_lease))
        .routes(routes!(renew_lease))
        .routes(routes!(release_lease))
        .routes(routes!(break_lease))
}

/// The lease of this name, if the caller may do this to leases.
pub fn lease(app: &App, caller: &Caller, verb: Verb, name: String) -> Result<LeaseBuilder> {
    caller.may(verb)?;
    Ok(app.client()?.lease(name))
}

/// List every lease that has ever been taken.
#[utoipa::path(
    get, path = "/v1/leases", tag = "leases",
    responses((status = 200, content_type = "application/x-ndjson", description = "A lease a line.")),
)]
async fn list_leases(State(app): State<App>, caller: Caller) -> Result<Response> {
    caller.may(Verb::Read)?;
    streams::lines(app.client()?.leases()).await
}

/// See who holds a lease, and how many wait.
#[utoipa::path(
    get, path = "/v1/leases/{name}", tag = "leases", params(("name" = String, Path)),
    responses((status = 200, body = records::LeaseStatus, description = "The lease, held or not.")),
)]
async fn get_lease(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Json<LeaseStatus>> {
    Ok(Json(lease(&app, &caller, Verb::Read, name)?.status().await?))
}

/// Follow who holds a lease, as for a leader election.
///
/// An event `holder` has the holder or null, now and on each change.
#[utoipa::path(
    get, path = "/v1/leases/{name}/events", tag = "leases", params(("name" = String, Path)),
    responses((status = 200, content_type = "text/event-stream", description = "Server-sent events.")),
)]
async fn follow_lease(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
) -> Result<Response> {
    caller.may(Verb::Read)?;
    let mut holders = app.client()?.election(name).follow();
    let first = holders.try_next().await?;
    let events = (stream::iter(first.map(Ok)).chain(holders).err_into())
        .and_then(|holder| ready(streams::event("holder", &json!({ "holder": holder }))));
    Ok(streams::events(&app, events))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct LeaseTerms {
    /// How long it lasts without a renewal. Default: 15s.
    ttl: Option<Span>,
    /// How long to queue for it.
    wait: Option<Wait>,
    /// The name that others see.
    holder: Option<String>,
    /// Ends it this long after it was granted, whatever the renewals.
    longest_hold: Option<Span>,
    /// Only for `hold`: resumes the lease of this fence, on the terms that it has.
    fence: Option<u64>,
}

impl LeaseTerms {
    async fn acquire(self, lease: LeaseBuilder) -> Result<Lease> {
        let lease = lease
            .with(self.ttl, |lease, span| lease.ttl(span.0))
            .with(self.longest_hold, |lease, span| lease.longest_hold(span.0))
            .with(self.holder, LeaseBuilder::holder);
        Ok(Box::pin(lease.acquire(self.wait.unwrap_or_default().0)).await?)
    }
}

/// Take a lease, which lasts while the agent renews it.
#[utoipa::path(
    post, path = "/v1/leases/{name}/acquire", tag = "leases", params(("name" = String, Path)),
    request_body = Option<LeaseTerms>,
    responses(
        (status = 200, body = Grant, description = "It is yours for its ttl."),
        (status = 409, description = "It is still `held` after the wait."),
    ),
)]
async fn acquire_lease(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<LeaseTerms>,
) -> Result<Json<Grant>> {
    let lease = lease(&app, &caller, Verb::Lease, name)?;
    hold::refuse_fence(terms.fence)?;
    let wait = terms.wait;
    let held = terms.acquire(lease.clone()).await?;
    hold::hand_over(wait, lease.under(held.fence()).renew(), held).await
}

/// Take or resume a lease, which the sidecar renews while the stream is open.
///
/// The events `granted` and then `held` have `fence` and `remaining_ms`. An event `lost` has a
/// `reason`, and is the last. Closing the stream releases the lease.
#[utoipa::path(
    post, path = "/v1/leases/{name}/hold", tag = "leases", params(("name" = String, Path)),
    request_body = Option<LeaseTerms>,
    responses(
        (status = 200, content_type = "text/event-stream", description = "Server-sent events."),
        (status = 409, description = "It is still `held` after the wait, or the fence is `stale`."),
    ),
)]
async fn hold_lease(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<LeaseTerms>,
) -> Result<Response> {
    let lease = lease(&app, &caller, Verb::Lease, name)?;
    Ok(match terms.fence {
        Some(fence) => hold::keep(&app, lease.under(fence).resume().await?, Taken::ByFence),
        None => hold::keep(&app, terms.acquire(lease).await?, Taken::Anew),
    })
}

/// Extend a lease by its ttl.
#[utoipa::path(
    post, path = "/v1/leases/{name}/renew", tag = "leases", params(("name" = String, Path)),
    request_body = Grant,
    responses(
        (status = 200, body = records::Holding, description = "It is extended."),
        (status = 409, description = "The fence is `stale`."),
    ),
)]
async fn renew_lease(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(Grant { fence }): Body<Grant>,
) -> Result<Json<Holding>> {
    Ok(Json(lease(&app, &caller, Verb::Lease, name)?.under(fence).renew().await?))
}

/// Give a lease back.
#[utoipa::path(
    post, path = "/v1/leases/{name}/release", tag = "leases", params(("name" = String, Path)),
    request_body = Grant,
    responses(
        (status = 200, body = Empty, description = "It is free, or the first waiter's."),
        (status = 409, description = "The fence is `stale`, as it is after a release."),
    ),
)]
async fn release_lease(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(Grant { fence }): Body<Grant>,
) -> Result<Json<Empty>> {
    lease(&app, &caller, Verb::Lease, name)?.under(fence).release().await?;
    Ok(Json(Empty {}))
}

#[derive(Serialize, ToSchema)]
struct BrokenLease {
    #[schema(value_type = Option<records::Holding>, required)]
    broken: Option<Holding>,
}

/// Take a lease from its holder. A repeat would take it from the next one.
#[utoipa::path(
    post, path = "/v1/leases/{name}/break", tag = "leases", params(("name" = String, Path)),
    request_body = Option<Empty>,
    responses((status = 200, body = BrokenLease, description = "Who held it, or null.")),
)]
async fn break_lease(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    _: Body<Empty>,
) -> Result<Json<BrokenLease>> {
    let broken = lease(&app, &caller, Verb::Manage, name)?.break_lease().await?;
    Ok(Json(BrokenLease { broken }))
}
