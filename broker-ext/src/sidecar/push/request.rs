//! A task as a signed request.

use anyhow::Result;
use bytes::Bytes;
use data_encoding::HEXLOWER;
use fencepost_client::{Attempt, Payload, guard};
use hyper::HeaderMap;
use sha2::{Digest, Sha256};

use super::secrets::Secrets;
use crate::sidecar::agents::Offer;
use crate::sidecar::trace_context;

pub fn build(payload: Payload, attempt: &Attempt, secrets: &Secrets) -> Result<(HeaderMap, Bytes)> {
    let body = serde_json::to_vec(&Offer::of_attempt(attempt, &payload))?;
    let id = attempt.id().as_str();
    // A task's id has dots, which separate the parts of what is signed.
    let message_id = format!("msg_{}", HEXLOWER.encode(&Sha256::digest(id)));
    let now = jiff::Timestamp::now().as_second();
    let mut headers = guard::http::headers(id, attempt.fence())?;
    for (name, value) in [
        ("content-type", "application/json"),
        ("accept-encoding", "identity"),
        ("user-agent", concat!("fencepost/", env!("CARGO_PKG_VERSION"))),
        ("idempotency-key", id),
        ("webhook-id", &message_id),
        ("webhook-timestamp", &now.to_string()),
        ("webhook-signature", &secrets.sign(&message_id, now, &body)),
    ] {
        headers.insert(name, value.try_into()?);
    }
    if let Some(context) = attempt.trace_context() {
        trace_context::write(&mut headers, context)?;
    }
    Ok((headers, body.into()))
}
