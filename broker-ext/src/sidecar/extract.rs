//! Reads a request's parts, and refuses a bad one by naming the field.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::App;
use super::problem::{Code, Problem, Result};

/// A JSON object, whatever the request's content type. No body counts as `{}`.
pub struct Body<T>(pub T);

/// The parameters in the path.
pub struct Path<T>(pub T);

/// The parameters in the query.
pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequest<App> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, _: &App) -> Result<Self> {
        let bytes = axum::body::to_bytes(request.into_body(), 128 << 20).await;
        parse(&bytes.map_err(|cause| Problem::new(Code::TooLarge, cause.to_string()))?).map(Self)
    }
}

fn parse<T: DeserializeOwned>(bytes: &Bytes) -> Result<T> {
    let text = match bytes.trim_ascii() {
        [] => b"{}",
        text @ [b'{', ..] => text,
        _ => return Err(Problem::new(Code::InvalidInput, "the body must be a JSON object")),
    };
    // Tracking the path costs, so only a refused body is read again for it.
    serde_json::from_slice(text).map_err(|cause| {
        let mut reader = serde_json::Deserializer::from_slice(text);
        let path = serde_path_to_error::deserialize::<_, T>(&mut reader).err();
        refusal(path.map(|error| error.path().to_string()), &cause.to_string())
    })
}

/// Words a serde error, which may name its field in the path or only in the message.
fn refusal(path: Option<String>, message: &str) -> Problem {
    let path = path.filter(|path| !matches!(path.as_str(), "." | "?"));
    let missing = message.strip_prefix("missing field `").and_then(|rest| rest.split('`').next());
    let field = match (path, missing) {
        (Some(path), Some(name)) => format!("{path}.{name}"),
        (None, Some(name)) => name.to_owned(),
        (Some(path), None) => path,
        (None, None) => return Problem::new(Code::InvalidInput, format!("bad request: {message}")),
    };
    Problem::invalid(&field, format!("{field}: {}", crate::suggest::for_unknown_name(message)))
}

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        match axum::extract::Path::from_request_parts(parts, app).await {
            Ok(axum::extract::Path(parameters)) => Ok(Self(parameters)),
            Err(refused) => Err(Problem::new(Code::InvalidInput, refused.body_text())),
        }
    }
}

impl<T: DeserializeOwned> FromRequestParts<App> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let query = parts.uri.query().unwrap_or_default().as_bytes();
        let reader = serde_html_form::Deserializer::from_bytes(query);
        serde_path_to_error::deserialize(reader)
            .map(Self)
            .map_err(|error| refusal(Some(error.path().to_string()), &error.inner().to_string()))
    }
}

/// A header's value, which must be UTF-8 and given once.
pub fn header<'a>(headers: &'a HeaderMap, name: &str) -> Result<Option<&'a str>> {
    let mut values = headers.get_all(name).iter().map(|value| str::from_utf8(value.as_bytes()));
    match (values.next().transpose(), values.next()) {
        (Ok(value), None) => Ok(value),
        _ => Err(Problem::invalid(name, format!("give the header {name} once, in UTF-8"))),
    }
}
