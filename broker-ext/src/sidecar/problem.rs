//! Errors as RFC 9457 problem details.

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use fencepost_client::{Error, ErrorKind, StopReason};
use serde::Serialize;
use utoipa::ToSchema;

pub const MEDIA_TYPE: &str = "application/problem+json";
/// A detail may quote a request, which may be large.
const DETAIL_BYTES_MAX: usize = 2048;

pub type Result<T, E = Problem> = std::result::Result<T, E>;

/// What went wrong. Later releases may add codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    InvalidInput,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    Timeout,
    WrongState,
    Held,
    Stale,
    OutcomeUnknown,
    WrongVersion,
    MustWait,
    ChildFailed,
    Loop,
    BudgetSpent,
    Untrusted,
    NoQuorum,
    Retracted,
    TooLarge,
    Conflict,
    Rejected,
    Overloaded,
    Corrupt,
    Unsupported,
    BrokerRefused,
    Unavailable,
    Draining,
    Full,
}

impl Code {
    pub fn status(self) -> StatusCode {
        match self {
            Self::InvalidInput => StatusCode::BAD_REQUEST,
            Self::Unauthorized => StatusCode::UNAUTHORIZED,
            Self::Forbidden => StatusCode::FORBIDDEN,
            Self::NotFound => StatusCode::NOT_FOUND,
            Self::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
            Self::Timeout => StatusCode::REQUEST_TIMEOUT,
            Self::WrongState
            | Self::Held
            | Self::Stale
            | Self::OutcomeUnknown
            | Self::WrongVersion
            | Self::MustWait
            | Self::ChildFailed
            | Self::Loop
            | Self::BudgetSpent
            | Self::Untrusted
            | Self::NoQuorum
            | Self::Retracted => StatusCode::CONFLICT,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Conflict | Self::Rejected => StatusCode::UNPROCESSABLE_ENTITY,
            Self::Overloaded => StatusCode::TOO_MANY_REQUESTS,
            Self::Corrupt | Self::Unsupported | Self::BrokerRefused => StatusCode::BAD_GATEWAY,
            Self::Unavailable | Self::Draining | Self::Full => StatusCode::SERVICE_UNAVAILABLE,
        }
    }
}

/// An error, as RFC 9457 problem details.
#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct Problem {
    /// Always `about:blank`: tell problems apart by `code`.
    r#type: &'static str,
    title: &'static str,
    status: u16,
    pub code: Code,
    /// What was wrong, for people.
    pub detail: String,
    /// The field, parameter or header at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
    /// With a task's `stale` fence: why the attempt is over.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, examples("cancelled", "expired", "timed_out", "lease_lost", "parked"))]
    reason: Option<StopReason>,
    /// With `wrong_version`: the version that the log is at.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub current: Option<u64>,
    /// With `must_wait`: what to park the task on.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    wait: Option<Box<str>>,
}

fn clipped(mut text: String) -> String {
    if text.len() > DETAIL_BYTES_MAX {
        text.truncate(text.floor_char_boundary(DETAIL_BYTES_MAX));
        text.push('…');
    }
    text
}

impl Problem {
    pub fn new(code: Code, detail: impl Into<String>) -> Self {
        let (status, detail) = (code.status(), clipped(detail.into()));
        let title = status.canonical_reason().unwrap_or_default();
        Self {
            r#type: "about:blank",
            title,
            status: status.as_u16(),
            code,
            detail,
            field: None,
            reason: None,
            current: None,
            wait: None,
        }
    }

    pub fn invalid(field: &str, detail: impl Into<String>) -> Self {
        Self::new(Code::InvalidInput, detail).about(field)
    }

    pub fn about(self, field: &str) -> Self {
        Self { field: Some(clipped(field.to_owned())), ..self }
    }

    /// The same problem, for a part of the request that is in the field `outer`.
    pub fn within(self, outer: &str) -> Self {
        let field =
            self.field.as_ref().map_or(outer.to_owned(), |inner| format!("{outer}.{inner}"));
        Self { detail: clipped(format!("{field}: {}", self.detail)), ..self.about(&field) }
    }

    pub fn draining() -> Self {
        Self::new(Code::Draining, "this sidecar is stopping; ask again, or ask another")
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let code = match error.kind() {
            ErrorKind::InvalidInput | ErrorKind::Decode => Code::InvalidInput,
            ErrorKind::TooLarge => Code::TooLarge,
            ErrorKind::Conflict => Code::Conflict,
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::WrongState
            | ErrorKind::TaskFailed
            | ErrorKind::TaskCancelled
            | ErrorKind::TaskExpired => Code::WrongState,
            ErrorKind::Held => Code::Held,
            ErrorKind::Stale => Code::Stale,
            ErrorKind::OutcomeUnknown => Code::OutcomeUnknown,
            ErrorKind::MustWait => Code::MustWait,
            ErrorKind::ChildFailed => Code::ChildFailed,
            ErrorKind::Loop => Code::Loop,
            ErrorKind::BudgetSpent => Code::BudgetSpent,
            ErrorKind::Untrusted => Code::Untrusted,
            ErrorKind::Forbidden | ErrorKind::Unauthorized => Code::Forbidden,
            ErrorKind::Rejected => Code::Rejected,
            ErrorKind::NoQuorum => Code::NoQuorum,
            ErrorKind::Retracted => Code::Retracted,
            ErrorKind::Timeout | ErrorKind::Unavailable | ErrorKind::NamespaceMissing => {
                Code::Unavailable
            }
            ErrorKind::Full => Code::Full,
            ErrorKind::Corrupt => Code::Corrupt,
            ErrorKind::Unsupported => Code::Unsupported,
            _ => Code::BrokerRefused,
        };
        Self {
            field: error.field().map(str::to_owned),
            reason: error.stop_reason(),
            wait: error.wait().map(|wait| wait.to_string().into()),
            ..Self::new(code, error.to_string())
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.code.status();
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], axum::Json(self)).into_response();
        let (name, value) = match status {
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => (RETRY_AFTER, "1"),
            StatusCode::UNAUTHORIZED => (WWW_AUTHENTICATE, "Bearer"),
            _ => return response,
        };
        response.headers_mut().insert(name, HeaderValue::from_static(value));
        response
    }
}
