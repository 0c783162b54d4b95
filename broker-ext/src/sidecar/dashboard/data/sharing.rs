//! Leases, limits and schedules. They are in the lasting bucket, apart from the tasks.

use std::future::ready;

use axum::Json;
use axum::extract::State;
use fencepost_client as client;
use fencepost_client::lease::LeaseStatus;
use fencepost_client::schedule::ScheduleStatus;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Query;
use crate::sidecar::problem::{Code, Problem, Result};

const NAMES_MAX: usize = 500;

/// The start of a listing.
#[derive(Serialize)]
pub struct First<T> {
    pub items: Vec<T>,
    pub truncated: bool,
    pub unreadable: usize,
}

impl<T> First<T> {
    pub async fn of(mut all: BoxStream<'_, client::Result<T>>, most: usize) -> Result<Self> {
        let mut first = Self { items: Vec::new(), truncated: false, unreadable: 0 };
        while let Some(item) = all.next().await {
            match item.map_err(Problem::from) {
                _ if first.items.len() + first.unreadable == most => {
                    return Ok(Self { truncated: true, ..first });
                }
                Ok(item) => first.items.push(item),
                Err(Problem {
                    code: Code::Corrupt | Code::Unsupported | Code::Untrusted, ..
                }) => {
                    first.unreadable += 1;
                }
                Err(problem) => return Err(problem),
            }
        }
        Ok(first)
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Named {
    name: Option<String>,
}

pub async fn leases(
    State(app): State<App>,
    caller: Caller,
    Query(Named { name }): Query<Named>,
) -> Result<Json<First<LeaseStatus>>> {
    caller.may(Verb::Read)?;
    let leases = match name {
        None => app.client()?.leases(),
        Some(name) => {
            let lease = app.client()?.lease(name).status().await?;
            stream::iter((lease.fence > 0).then_some(Ok(lease))).boxed()
        }
    };
    First::of(leases, NAMES_MAX).await.map(Json)
}

pub async fn limits(State(app): State<App>, caller: Caller) -> Result<Json<Value>> {
    caller.may(Verb::Read)?;
    let client = app.client()?;
    let semaphores = First::of(client.semaphores(), NAMES_MAX).await?;
    let rates = First::of(client.rate_limits(), NAMES_MAX).await?;
    Ok(Json(json!({ "semaphores": semaphores, "rates": rates })))
}

pub async fn schedules(
    State(app): State<App>,
    caller: Caller,
) -> Result<Json<First<ScheduleStatus>>> {
    caller.has(Verb::Read)?;
    let own = app.client()?.schedules().try_filter_map(move |mut schedule| {
        schedule.payload = None;
        ready(Ok(caller.may_on(Verb::Read, &schedule.subject).is_ok().then_some(schedule)))
    });
    First::of(own.boxed(), NAMES_MAX).await.map(Json)
}
