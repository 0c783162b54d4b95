//! The values that are kept under a lease.

use axum::Json;
use axum::extract::State;
use fencepost_client::Payload;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::routes;

use super::Routes;
use super::leases::lease;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::{Body, Path, Query};
use crate::sidecar::problem::Result;
use crate::sidecar::wire::{Empty, Raw};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(get_value, put_value, delete_value))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
struct ValuePath {
    /// The lease's name.
    name: String,
    key: String,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Reader {
    /// Reads as the holder, who sees all that earlier holders wrote.
    fence: Option<u64>,
}

#[derive(Serialize, ToSchema)]
struct FoundValue {
    found: bool,
    #[serde(skip_serializing_if = "Raw::is_absent")]
    value: Raw,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
}

/// Read one of a lease's values.
#[utoipa::path(
    get, path = "/v1/leases/{name}/values/{key}", tag = "leases", params(ValuePath, Reader),
    responses(
        (status = 200, body = FoundValue, description = "The value, if there is one."),
        (status = 409, description = "The fence is `stale`."),
    ),
)]
async fn get_value(
    State(app): State<App>,
    caller: Caller,
    Path(ValuePath { name, key }): Path<ValuePath>,
    Query(reader): Query<Reader>,
) -> Result<Json<FoundValue>> {
    // A holder's read renews the lease, so it is more than a read.
    let found: Option<Payload> = match reader.fence {
        Some(fence) => lease(&app, &caller, Verb::Lease, name)?.under(fence).get(&key).await?,
        None => lease(&app, &caller, Verb::Read, name)?.value(&key).await?,
    };
    let (value, value_base64) = Raw::split(found.as_ref());
    Ok(Json(FoundValue { found: found.is_some(), value, value_base64 }))
}

/// A value, and the fence to write it under.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct FencedValue {
    pub fence: u64,
    #[serde(default)]
    pub value: Raw,
    pub value_base64: Option<String>,
}

/// Store a value under a lease, for good.
#[utoipa::path(
    put, path = "/v1/leases/{name}/values/{key}", tag = "leases", params(ValuePath),
    request_body = FencedValue,
    responses(
        (status = 200, body = Empty, description = "It is stored."),
        (status = 409, description = "The fence is `stale`."),
    ),
)]
async fn put_value(
    State(app): State<App>,
    caller: Caller,
    Path(ValuePath { name, key }): Path<ValuePath>,
    Body(body): Body<FencedValue>,
) -> Result<Json<Empty>> {
    let holder = lease(&app, &caller, Verb::Lease, name)?.under(body.fence);
    holder.put(&key, body.value.required(body.value_base64, "value")?).await?;
    Ok(Json(Empty {}))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Writer {
    fence: u64,
}

/// Remove one of a lease's values.
#[utoipa::path(
    delete, path = "/v1/leases/{name}/values/{key}", tag = "leases", params(ValuePath, Writer),
    responses(
        (status = 200, body = Empty, description = "It is gone, or was never there."),
        (status = 409, description = "The fence is `stale`."),
    ),
)]
async fn delete_value(
    State(app): State<App>,
    caller: Caller,
    Path(ValuePath { name, key }): Path<ValuePath>,
    Query(Writer { fence }): Query<Writer>,
) -> Result<Json<Empty>> {
    lease(&app, &caller, Verb::Lease, name)?.under(fence).delete(&key).await?;
    Ok(Json(Empty {}))
}
