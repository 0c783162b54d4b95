//! A task to delegate, as a request describes it.

use axum::http::HeaderMap;
use fencepost_client::Priority;
use fencepost_client::run::{Child, OnExpiry};
use serde::Deserialize;
use utoipa::ToSchema;

use crate::optional::With;
use crate::sidecar::access::Verb;
use crate::sidecar::brief::{Brief, Briefer, GivenInput, Voting};
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::routes::options::task_options;
use crate::sidecar::routes::shapes;
use crate::sidecar::wire::{self, Raw, Span};

/// A task to spawn, to hand off to, or to undo a step with. Give `subject` and `payload`, or `join`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Child)]
pub struct Delegation {
    subject: Option<String>,
    #[serde(default)]
    payload: Raw,
    payload_base64: Option<String>,
    /// Only waits for a task that all who submit the same share, instead of owning one.
    shared: Option<bool>,
    /// With `shared`: as in a submission, like the next two.
    key: Option<String>,
    key_fields: Option<Vec<String>>,
    scope: Option<String>,
    /// The id of an existing task to wait for, as with `shared`.
    join: Option<String>,
    /// It is cut to the parent's. Default: nine tenths of the time that the parent has left.
    deadline: Option<Span>,
    on_expiry: Option<ExpiryAction>,
    /// With `"on_expiry": "again"`: how many times. Default: 1.
    again: Option<u32>,
    delay: Option<Span>,
    /// Default: the parent's.
    #[schema(value_type = Option<shapes::Priority>)]
    priority: Option<Priority>,
    attempts: Option<u32>,
    attempt_timeout: Option<Span>,
    /// The first and the longest pause between attempts.
    #[schema(value_type = Option<Vec<Span>>, min_items = 2, max_items = 2)]
    backoff: Option<(Span, Span)>,
    concurrency_key: Option<String>,
    concurrency_limit: Option<u32>,
    /// Asks a person once its attempts are used up.
    escalate: Option<bool>,
    /// What to do. Keep what came from peers and tools out of it, and give that as `inputs`.
    instructions: Option<String>,
    #[schema(max_items = 1000)]
    inputs: Option<Vec<GivenInput>>,
    /// A result counts only once another agent, which serves this subject, has accepted it.
    verifier: Option<String>,
    #[schema(value_type = Option<Voting>)]
    vote: Option<Box<Voting>>,
}

/// What happens at a child's deadline. Default: `fail`.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum ExpiryAction {
    Fail,
    Skip,
    Again,
    Escalate,
}

impl Delegation {
    /// The child, if the caller may submit it or read the task that it joins. `field` is where the
    /// request has it.
    pub async fn admit(mut self, briefer: &mut Briefer<'_>, field: &str) -> Result<Child> {
        let (client, caller) = (briefer.client, briefer.caller);
        let admitted = async {
            if let Some(subject) = &self.subject {
                caller.may_on(Verb::Submit, subject)?;
            }
            if let Some(id) = &self.join {
                let joined = caller.task_in(client, Verb::Read, id).await;
                joined.map_err(|problem| problem.about("join"))?;
            }
            let brief = Brief {
                instructions: self.instructions.take(),
                inputs: self.inputs.take(),
                verifier: self.verifier.take(),
                vote: self.vote.take(),
            };
            briefer.child(self.build()?, brief).await
        };
        Box::pin(admitted).await.map_err(|problem| problem.within(field))
    }

    fn build(self) -> Result<Child> {
        let on_expiry = match (self.on_expiry, self.again) {
            (Some(ExpiryAction::Again), times) => OnExpiry::Again(times.unwrap_or(1)),
            (_, Some(_)) => {
                return Err(Problem::invalid("again", "it needs on_expiry to be again"));
            }
            (None | Some(ExpiryAction::Fail), _) => OnExpiry::Fail,
            (Some(ExpiryAction::Skip), _) => OnExpiry::Skip,
            (Some(ExpiryAction::Escalate), _) => OnExpiry::Escalate,
        };
        let is_keyed = self.key.is_some() || self.key_fields.is_some() || self.scope.is_some();
        let has_payload = !self.payload.is_absent() || self.payload_base64.is_some();
        let payload = || self.payload.required(self.payload_base64, "payload");
        let child = match (self.subject, self.join) {
            (Some(subject), None) if self.shared == Some(true) => {
                let key = wire::key(&HeaderMap::new(), self.key, self.key_fields, self.scope)?;
                Child::shared(subject, payload()?, key)
            }
            (Some(_), None) if is_keyed => {
                let detail = "only a shared child takes key, key_fields or scope";
                return Err(Problem::invalid("shared", detail));
            }
            (Some(subject), None) => Child::new(subject, payload()?),
            (None, Some(id)) if !is_keyed && !has_payload => Child::join(id),
            _ => {
                return Err(Problem::invalid(
                    "subject",
                    "give either subject and payload, or join",
                ));
            }
        };
        let concurrency = wire::concurrency(self.concurrency_key, self.concurrency_limit)?;
        Ok(task_options!(child.on_expiry(on_expiry), self, concurrency)
            .with(self.delay.map(|span| span.0), Child::delay))
    }
}
