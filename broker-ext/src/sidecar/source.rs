//! Where a worker's tasks come from, in the same words for claims, attached workers and push mode.

use std::collections::BTreeMap;

use fencepost_client::topic::GroupBuilder;
use fencepost_client::{Client, WorkerBuilder};
use serde::Deserialize;
use utoipa::ToSchema;

use super::wire::Span;
use crate::optional::With;

/// A subscriber group to create or join.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Subscription {
    name: String,
    only_new: Option<bool>,
    attempts: Option<u32>,
    attempt_timeout: Option<Span>,
    #[schema(value_type = Option<Vec<Span>>, min_items = 2, max_items = 2)]
    backoff: Option<(Span, Span)>,
}

/// So many starts in each period.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Pace {
    count: u32,
    per: Span,
}

/// Declares a struct that says where its tasks come from. serde can't both flatten a struct and
/// refuse unknown fields.
macro_rules! source {
    ($visibility:vis $name:ident { $($fields:tt)* }) => {
        #[derive(serde::Deserialize, utoipa::ToSchema)]
        #[serde(deny_unknown_fields)]
        $visibility struct $name {
            /// May have wildcards. With `group`, it is the group's pattern of topics.
            #[schema(examples("research.summarize"))]
            subject: String,
            group: Option<crate::sidecar::source::Subscription>,
            /// How long an attempt outlives its last renewal. Default: 15s.
            lease: Option<crate::sidecar::wire::Span>,
            /// The name that tasks give as their holder.
            name: Option<String>,
            /// Runs each task under a permit of each: the number of permits, by name.
            semaphores: Option<std::collections::BTreeMap<String, u32>>,
            /// Starts each task on a turn of each.
            rate_limits: Option<std::collections::BTreeMap<String, crate::sidecar::source::Pace>>,
            $($fields)*
        }

        impl $name {
            pub fn worker(&self, client: &fencepost_client::Client) -> fencepost_client::WorkerBuilder {
                use crate::optional::With;
                use crate::sidecar::source::{limit, worker};
                let builder = worker(client, &self.subject, self.group.as_ref())
                    .with(self.lease, |builder, lease| builder.lease(lease.0))
                    .with(self.name.as_ref(), |builder, name| builder.name(name));
                limit(builder, self.semaphores.as_ref(), self.rate_limits.as_ref())
            }
        }
    };
}

pub(super) use source;

pub fn worker(client: &Client, subject: &str, group: Option<&Subscription>) -> WorkerBuilder {
    let Some(group) = group else { return client.worker(subject) };
    (client.group(subject, &group.name))
        .with(group.only_new.filter(|only| *only), |builder, _| builder.only_new())
        .with(group.attempts, GroupBuilder::attempts)
        .with(group.attempt_timeout, |builder, span| builder.attempt_timeout(span.0))
        .with(group.backoff, |builder, (first, longest)| builder.backoff(first.0, longest.0))
        .subscriber()
}

pub fn limit(
    mut builder: WorkerBuilder,
    semaphores: Option<&BTreeMap<String, u32>>,
    rate_limits: Option<&BTreeMap<String, Pace>>,
) -> WorkerBuilder {
    for (name, permits) in semaphores.into_iter().flatten() {
        builder = builder.semaphore(name, *permits);
    }
    for (name, pace) in rate_limits.into_iter().flatten() {
        builder = builder.rate_limit(name, pace.count, pace.per.0);
    }
    builder
}
