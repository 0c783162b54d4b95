//! The arguments that several tools take.

use std::time::Duration;

use fencepost_client::Payload;

use crate::mcp::reply::Result;
use crate::sidecar::problem::Problem;
use crate::sidecar::wire::{Raw, Span};

/// Leaves a request's timeout to spare before the call's own.
const WAIT_MAX: Duration = Duration::from_secs(40);
const LIMIT_DEFAULT: usize = 20;
const LIMIT_MAX: usize = 100;

/// A longer wait is cut short, not refused: the caller asks again either way.
pub fn wait(asked: Option<Span>) -> Duration {
    asked.unwrap_or_default().0.min(WAIT_MAX)
}

pub fn limit(asked: Option<usize>) -> Result<usize> {
    match asked.unwrap_or(LIMIT_DEFAULT) {
        0 => Err(Problem::invalid("limit", "limit must be at least 1").into()),
        limit => Ok(limit.min(LIMIT_MAX)),
    }
}

/// The content of `<name>`, `<name>_json` or `<name>_base64`.
pub fn content(
    name: &str,
    value: Raw,
    json: Option<String>,
    base64: Option<String>,
) -> Result<Payload> {
    match (value.optional(base64, name)?, json) {
        (Some(content), None) => Ok(content),
        (None, Some(text)) => Payload::from_json(&text)
            .map_err(|cause| Problem::from(cause).about(&format!("{name}_json")).into()),
        _ => {
            let detail = format!("give exactly one of {name}, {name}_json and {name}_base64");
            Err(Problem::invalid(name, detail).into())
        }
    }
}
