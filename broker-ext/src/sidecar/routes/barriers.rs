//! Opening, arriving at and waiting for barriers.

use axum::Json;
use axum::extract::State;
use fencepost_client::ErrorKind;
use fencepost_client::barrier::{Barrier, BarrierStatus};
use serde::Deserialize;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::tasks::Waiting;
use super::{Routes, records};
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path, Query};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::{Raw, Span, Wait};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_barrier, open_barrier)).routes(routes!(arrive_at_barrier))
}

/// Read a barrier, or wait for its opening and its end.
#[utoipa::path(
    get, path = "/v1/barriers/{name}", tag = "barriers", params(("name" = String, Path), Waiting),
    responses((status = 200, body = records::BarrierStatus, description = "It, ended or not.")),
)]
async fn get_barrier(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Query(query): Query<Waiting>,
) -> Result<Json<BarrierStatus>> {
    caller.may(Verb::Read)?;
    let barrier = app.client()?.barrier(name);
    let Wait(limit) = query.wait.unwrap_or_default();
    match Box::pin(barrier.wait_timeout(limit)).await {
        Err(cause) if cause.kind() == ErrorKind::Timeout => Ok(Json(barrier.status().await?)),
        ended => Ok(Json(ended?)),
    }
}

/// Opening a barrier takes its parties and its deadline. Any that are given later must be the same.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct BarrierTerms {
    /// It is complete once this many different parties have arrived.
    parties: Option<u32>,
    /// Or once exactly these have.
    party_names: Option<Vec<String>>,
    /// It expires this long after it is opened.
    deadline: Option<Span>,
}

impl BarrierTerms {
    fn barrier(self, app: &App, caller: &Caller, name: String) -> Result<Barrier> {
        caller.may(Verb::Log)?;
        if self.parties.is_some() && self.party_names.is_some() {
            return Err(Problem::invalid("parties", "give parties or party_names, not both"));
        }
        Ok((app.client()?.barrier(name))
            .with(self.parties, Barrier::parties)
            .with(self.party_names, Barrier::party_names)
            .with(self.deadline, |barrier, span| barrier.deadline(span.0)))
    }
}

/// Open a barrier without arriving.
#[utoipa::path(
    put, path = "/v1/barriers/{name}", tag = "barriers", params(("name" = String, Path)),
    request_body = Option<BarrierTerms>,
    responses(
        (status = 200, body = records::BarrierStatus, description = "It was opened, now or earlier."),
        (status = 422, description = "It was opened on other terms."),
    ),
)]
async fn open_barrier(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(terms): Body<BarrierTerms>,
) -> Result<Json<BarrierStatus>> {
    Ok(Json(terms.barrier(&app, &caller, name)?.open().await?))
}

/// Who arrives, with what, and the barrier's terms if this may be the first to come.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewArrival {
    party: String,
    /// For the others to read.
    #[serde(default)]
    value: Raw,
    value_base64: Option<String>,
    parties: Option<u32>,
    party_names: Option<Vec<String>>,
    deadline: Option<Span>,
}

/// Record a party's arrival, without waiting for the others.
#[utoipa::path(
    post, path = "/v1/barriers/{name}/arrive", tag = "barriers", params(("name" = String, Path)),
    request_body = NewArrival,
    responses(
        (status = 200, body = records::BarrierStatus, description = "It has arrived, now or earlier."),
        (status = 409, description = "`wrong_state`: the barrier has ended without this party."),
        (status = 422, description = "The terms differ, or the party came with another value."),
    ),
)]
async fn arrive_at_barrier(
    State(app): State<App>,
    caller: Caller,
    Path(name): Path<String>,
    Body(arrival): Body<NewArrival>,
) -> Result<Json<BarrierStatus>> {
    let NewArrival { party, value, value_base64, parties, party_names, deadline } = arrival;
    let barrier = BarrierTerms { parties, party_names, deadline }.barrier(&app, &caller, name)?;
    Ok(Json(match value.optional(value_base64, "value")? {
        Some(value) => Box::pin(barrier.arrive_with(party, value)).await?,
        None => Box::pin(barrier.arrive(party)).await?,
    }))
}
