//! What an agent's answer means.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use fencepost_client::{IntoPayload, Payload};
use hyper::header::{CONTENT_ENCODING, CONTENT_TYPE, DATE, HeaderName, RETRY_AFTER};
use hyper::{HeaderMap, StatusCode};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    Done,
    /// Not now: no attempt is charged, and the target pauses.
    Busy,
    Retry,
    /// Probably no fault of the task's, so the target pauses too, lest every task fail this way.
    Astray,
    GiveUp,
}

pub fn meaning(status: StatusCode) -> Meaning {
    match status.as_u16() {
        200..300 => Meaning::Done,
        429 | 503 => Meaning::Busy,
        300..400 | 401 | 403..=405 | 407 | 410 | 421 | 502 | 504 => Meaning::Astray,
        408 | 409 | 423 | 425 => Meaning::Retry,
        400..500 => Meaning::GiveUp,
        _ => Meaning::Retry,
    }
}

fn text(headers: &HeaderMap, name: HeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok().map(str::trim).filter(|text| !text.is_empty())
}

/// A date is measured from the agent's own `Date`, so that the two clocks need not agree.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let asked = text(headers, RETRY_AFTER)?;
    if asked.bytes().all(|byte| byte.is_ascii_digit()) {
        return Some(Duration::from_secs(asked.parse().unwrap_or(u64::MAX)));
    }
    let now = text(headers, DATE).and_then(|date| httpdate::parse_http_date(date).ok());
    let until = httpdate::parse_http_date(asked).ok()?;
    Some(until.duration_since(now.unwrap_or_else(SystemTime::now)).unwrap_or_default())
}

/// The result that a successful answer carries, or why it has none.
pub fn result(headers: &HeaderMap, body: Bytes) -> Result<Payload, String> {
    if text(headers, CONTENT_ENCODING).is_some_and(|name| !name.eq_ignore_ascii_case("identity")) {
        return Err("it is compressed, though the request asked for no encoding".to_owned());
    }
    let kind = text(headers, CONTENT_TYPE).and_then(|kind| kind.split(';').next());
    let kind = kind.unwrap_or("text/plain").trim().to_ascii_lowercase();
    let is_json = kind == "application/json" || kind.ends_with("+json");
    let result = match str::from_utf8(&body).map(|text| text.trim_start_matches('\u{feff}')) {
        _ if !is_json && !kind.starts_with("text/") => Ok(Payload::from_bytes(body)),
        Ok("") => ().into_payload(),
        Ok(text) if is_json => Payload::from_json(text),
        Err(cause) if is_json => return Err(format!("it is not UTF-8: {cause}")),
        // Many servers label JSON as text unless they are told otherwise.
        Ok(text) => Payload::from_json(text).or_else(|_| text.into_payload()),
        Err(_) => Ok(Payload::from_bytes(body)),
    };
    result.map_err(|cause| cause.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_agents_clock() {
        let seconds = |asked: &str| {
            let headers = [(DATE, "Sun, 06 Nov 1994 08:49:30 GMT"), (RETRY_AFTER, asked)];
            let headers = headers.map(|(name, value)| (name, value.parse().unwrap()));
            retry_after(&HeaderMap::from_iter(headers)).map(|span| span.as_secs())
        };
        assert_eq!(seconds("120"), Some(120));
        assert_eq!(seconds("99999999999999999999999"), Some(u64::MAX));
        assert_eq!(seconds("Sun, 06 Nov 1994 08:49:37 GMT"), Some(7));
        assert_eq!(seconds("Sat, 05 Nov 1994 08:49:37 GMT"), Some(0));
        assert_eq!(["", "-1", "soon"].map(seconds), [None; 3]);
    }
}
