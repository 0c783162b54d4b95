//! The tools for named leases.

use fencepost_client::lease::LeaseBuilder;
use fencepost_client::{Error, ErrorKind};
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::json;

use super::{Effect, Tool, arguments};
use crate::mcp::data::Data;
use crate::mcp::reply::{Refusal, Result, pick};
use crate::mcp::session::Session;
use crate::optional::With;
use crate::sidecar::problem::Code;
use crate::sidecar::wire::Span;

/// Take the exclusive lease on a name before you change the thing that it stands for, and get its
/// fence. The server renews it until you call release_lease or this session ends. If it is lost,
/// every reply lists it under `lost_leases`. Fails as `held` if anyone has it, this session too.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AcquireLease {
    /// Any text that all agents use for the thing, such as a file's path or orders/7.
    name: String,
    /// How long to wait in turn if it is held, such as 30s (at most 40s). Default: not at all.
    #[schemars(with = "Option<String>")]
    wait: Option<Span>,
    /// How soon the lease is free if this server dies. It does not limit the hold. Default: 15s.
    #[schemars(with = "Option<String>")]
    ttl: Option<Span>,
    /// Ends the lease after this long even if you have not released it, such as 10m.
    #[schemars(with = "Option<String>")]
    longest_hold: Option<Span>,
}

impl Tool for AcquireLease {
    const NAME: &str = "acquire_lease";
    const TITLE: &str = "Take a lease";
    const EFFECT: Effect = Effect::Adds;

    async fn call(self, session: &Session) -> Result {
        let terms = (session.client().await?.lease(&self.name).holder(&session.name))
            .with(self.ttl.map(|span| span.0), LeaseBuilder::ttl)
            .with(self.longest_hold.map(|span| span.0), LeaseBuilder::longest_hold);
        match terms.acquire(arguments::wait(self.wait)).await {
            Ok(lease) => {
                let fence = lease.fence();
                session.keep(lease)?;
                Ok(json!({ "name": self.name, "fence": fence }))
            }
            Err(cause) => Err(explain(cause, session, &self.name).await),
        }
    }
}

/// See who holds a lease, and whether this session does. Check just before a change that the lease
/// protects: the fence must still be the one that acquire_lease gave you.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CheckLease {
    /// The lease's name.
    name: String,
}

impl Tool for CheckLease {
    const NAME: &str = "check_lease";
    const TITLE: &str = "Check a lease";
    const EFFECT: Effect = Effect::Reads;

    async fn call(self, session: &Session) -> Result {
        status(session, &self.name).await
    }
}

/// Give back a lease that this session took. Fails as `stale` if it was lost first: someone else
/// may then have acted meanwhile. Either way it leaves `lost_leases`.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ReleaseLease {
    /// The lease's name.
    name: String,
    /// The fence that acquire_lease gave.
    fence: u64,
}

impl Tool for ReleaseLease {
    const NAME: &str = "release_lease";
    const TITLE: &str = "Release a lease";
    const EFFECT: Effect = Effect::Settles;

    async fn call(self, session: &Session) -> Result {
        let Some(lease) = session.take(&self.name, self.fence) else {
            let detail = format!("this session has no such lease under fence {}", self.fence);
            return Err(Refusal::new(Code::Stale, detail));
        };
        match lease.release().await {
            Ok(()) => Ok(json!({ "name": self.name, "released": true })),
            Err(cause) => Err(explain(cause, session, &self.name).await),
        }
    }
}

async fn status(session: &Session, name: &str) -> Result {
    let status = session.client().await?.lease(name).status().await?;
    let holding = status.holders.first();
    let mut view = pick(&json!(holding), &["fence", "since", "expires_at"]);
    view["name"] = name.into();
    view["waiting"] = status.waiting.into();
    view["holder"] = holding.map(|holding| Data::name(&holding.holder)).into();
    view["held_by_this_session"] =
        holding.is_some_and(|holding| Some(holding.fence) == session.fence(name)).into();
    Ok(view)
}

/// Adds who holds the lease, where that is the cause.
async fn explain(cause: Error, session: &Session, name: &str) -> Refusal {
    let refusal = match cause.kind() {
        ErrorKind::Held if session.fence(name).is_some() => {
            Refusal::new(Code::Held, "this session holds the lease already")
        }
        ErrorKind::Held => Refusal::new(Code::Held, "another agent holds the lease, or is next"),
        ErrorKind::Stale => cause.into(),
        _ => return cause.into(),
    };
    refusal.with("lease", status(session, name).await.ok())
}
