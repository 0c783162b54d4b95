//! Reading the agents, the policies and what was set aside. No route changes them, so that no
//! sidecar needs the administrator's key.

use axum::Json;
use axum::extract::State;
use fencepost_client::trust::{Agent, Policy, SetAside, Trust};
use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::{Routes, shapes};
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Query;
use crate::sidecar::problem::{Problem, Result};

const RECORDS_DEFAULT: usize = 100;
const RECORDS_MAX: usize = 10_000;

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(get_trust))
        .routes(routes!(list_agents))
        .routes(routes!(list_policies))
        .routes(routes!(list_set_aside))
}

/// Read whom the namespace trusts, and who this sidecar signs as.
#[utoipa::path(
    get, path = "/v1/trust", tag = "trust",
    responses((status = 200, body = shapes::Trust, description = "As the sidecar last read it.")),
)]
async fn get_trust(State(app): State<App>, _: Caller) -> Result<Json<Trust>> {
    Ok(Json(app.client()?.trust()))
}

#[derive(Serialize, ToSchema)]
struct Agents {
    #[schema(value_type = Vec<shapes::Agent>)]
    agents: Vec<Agent>,
}

/// List the registered agents.
#[utoipa::path(
    get, path = "/v1/agents", tag = "trust",
    responses((status = 200, body = Agents, description = "All of them, by name.")),
)]
async fn list_agents(State(app): State<App>, caller: Caller) -> Result<Json<Agents>> {
    caller.may(Verb::Read)?;
    Ok(Json(Agents { agents: app.client()?.agents().await? }))
}

#[derive(Serialize, ToSchema)]
struct Policies {
    #[schema(value_type = Vec<shapes::Policy>)]
    policies: Vec<Policy>,
}

/// List the policies of subjects and topics.
#[utoipa::path(
    get, path = "/v1/policies", tag = "trust",
    responses((status = 200, body = Policies, description = "All of them, by pattern.")),
)]
async fn list_policies(State(app): State<App>, caller: Caller) -> Result<Json<Policies>> {
    caller.may(Verb::Read)?;
    Ok(Json(Policies { policies: app.client()?.policies().await? }))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct HowMany {
    /// Default: 100.
    #[param(minimum = 1, maximum = 10000)]
    limit: Option<usize>,
}

#[derive(Serialize, ToSchema)]
struct SetAsideRecords {
    #[schema(value_type = Vec<shapes::SetAside>)]
    records: Vec<SetAside>,
    /// Whether there are more than `limit`.
    truncated: bool,
}

/// List the unsigned, forged and unauthorised records. A token needs `read` on every subject.
#[utoipa::path(
    get, path = "/v1/set-aside", tag = "trust", params(HowMany),
    responses((status = 200, body = SetAsideRecords, description = "Oldest first in each partition.")),
)]
async fn list_set_aside(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<HowMany>,
) -> Result<Json<SetAsideRecords>> {
    caller.may_on(Verb::Read, ">")?;
    let limit = query.limit.unwrap_or(RECORDS_DEFAULT);
    if !(1..=RECORDS_MAX).contains(&limit) {
        let detail = format!("limit must be 1 to {RECORDS_MAX}, not {limit}");
        return Err(Problem::invalid("limit", detail));
    }
    let mut records: Vec<_> = app.client()?.set_aside().take(limit + 1).try_collect().await?;
    let truncated = records.len() > limit;
    records.truncate(limit);
    Ok(Json(SetAsideRecords { records, truncated }))
}
