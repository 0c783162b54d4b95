//! Refusals, as RFC 9457 problem details.

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Response, StatusCode};
use serde_json::{Value, json};

use crate::guard::GuardError;

pub struct Problem {
    status: StatusCode,
    body: Value,
}

impl Problem {
    pub fn new(status: StatusCode, code: &str, detail: impl ToString) -> Self {
        let body = json!({
            "title": status.canonical_reason(),
            "status": status.as_u16(),
            "code": code,
            "detail": detail.to_string(),
        });
        Self { status, body }
    }

    pub fn unavailable(code: &str, detail: impl ToString) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, detail)
    }

    pub fn response<B: From<String>>(self) -> Response<B> {
        let mut response = Response::new(B::from(self.body.to_string()));
        *response.status_mut() = self.status;
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            headers.insert(RETRY_AFTER, HeaderValue::from(1));
        }
        response
    }
}

impl From<GuardError> for Problem {
    fn from(error: GuardError) -> Self {
        match &error {
            GuardError::Stale { resource, fence, newest } => {
                let mut problem = Self::new(StatusCode::CONFLICT, "stale", &error);
                problem.body["resource"] = json!(resource);
                problem.body["fence"] = json!(fence);
                problem.body["newest"] = json!(newest);
                problem
            }
            GuardError::Busy { .. } => Self::unavailable("busy", error),
            GuardError::Invalid(_) => {
                Self::new(StatusCode::BAD_REQUEST, "resource_malformed", error)
            }
            GuardError::Full { .. } => Self::new(StatusCode::INSUFFICIENT_STORAGE, "full", error),
            GuardError::Failed { .. } => {
                // The cause may name paths and hosts, which are not the caller's business.
                tracing::error!(%error, "the store of fences failed");
                Self::unavailable("store_failed", "the fence could not be checked")
            }
        }
    }
}
