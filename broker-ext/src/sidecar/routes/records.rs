//! The schemas of the other records that the client serializes. Nothing constructs them.
#![expect(dead_code)]

use std::collections::BTreeMap;

use utoipa::ToSchema;

use super::shapes::State;
use super::trust::shapes::Signer;
use crate::sidecar::wire::{Raw, Span, Time};

/// Where a task's work stands: enough for another owner to carry on. At most 1 MiB.
#[derive(ToSchema)]
pub struct Checkpoint {
    #[schema(minimum = 1, maximum = 1)]
    version: u32,
    #[schema(min_length = 1)]
    phase: String,
    outputs: Option<BTreeMap<String, CheckpointOutput>>,
    next_action: Option<String>,
}

/// Either a value, or a file's relative path and digest.
#[derive(ToSchema)]
pub struct CheckpointOutput {
    #[schema(required = false)]
    value: Raw,
    path: Option<String>,
    sha256: Option<String>,
}

/// A lease or a semaphore at one moment.
#[derive(ToSchema)]
pub struct LeaseStatus {
    name: String,
    /// The last fence issued under the name; zero if there has been none.
    fence: u64,
    holders: Vec<Holding>,
    waiting: usize,
}

/// One holder of a lease or a permit.
#[derive(ToSchema)]
pub struct Holding {
    holder: String,
    fence: u64,
    since: Time,
    expires_at: Time,
}

/// How far an event has got.
#[derive(ToSchema)]
pub struct EventStatus {
    id: String,
    topic: String,
    published_at: Time,
    /// Who signed it.
    sender: Option<Signer>,
    /// Whether there is at least one group, none is missing, and all have acknowledged it.
    acknowledged: bool,
    groups: Vec<Receipt>,
    /// The groups that were asked about, but don't exist or don't take this event.
    missing: Option<Vec<String>>,
}

/// Where one group stands with one event.
#[derive(ToSchema)]
pub struct Receipt {
    group: String,
    state: State,
    attempts: u32,
    /// The group's task, once a subscriber has picked the event up.
    task: Option<String>,
    error: Option<String>,
}

/// A subscriber group's settings.
#[derive(ToSchema)]
pub struct SubscriberGroup {
    name: String,
    pattern: String,
    only_new: bool,
    created_at: Time,
    attempts: u32,
    attempt_timeout: Option<Span>,
    #[schema(min_items = 2, max_items = 2)]
    backoff: Vec<Span>,
    task_subject: String,
}

/// A barrier at one moment.
#[derive(ToSchema)]
pub struct BarrierStatus {
    name: String,
    state: BarrierState,
    parties: u32,
    opened_at: Time,
    deadline: Time,
    arrivals: Vec<Arrival>,
    /// Who has not arrived. Empty unless the parties have names.
    missing: Vec<String>,
}

/// Once it is not `open`, it never changes.
#[derive(ToSchema)]
#[schema(rename_all = "lowercase")]
pub enum BarrierState {
    Open,
    Complete,
    Expired,
}

/// One party's arrival at a barrier.
#[derive(ToSchema)]
pub struct Arrival {
    party: String,
    at: Time,
    #[schema(required = false)]
    value: Raw,
    value_base64: Option<String>,
}
