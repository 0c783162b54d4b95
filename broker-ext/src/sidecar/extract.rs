//! Reads a request's parts, and refuses a bad one by naming the field.

use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::HeaderMap;
use axum::http::request::Parts;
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
        // The gate has read it already, within its limits.
        let bytes = axum::body::to_bytes(request.into_body(), usize::MAX).await.unwrap_or_default();
        parse(&bytes).or_else(|problem| parse_as_saved(&bytes, problem)).map(Self)
    }
}

/// Tries a refused body as a file that an editor or a shell has saved, and curl has sent.
fn parse_as_saved<T: DeserializeOwned>(bytes: &[u8], problem: Problem) -> Result<T> {
    let refuse = |what| Problem::new(Code::InvalidInput, format!("the body is {what}"));
    let is_utf16 = matches!(bytes, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    match fencepost::input::decode_text(bytes) {
        Ok(text) if text.as_bytes() == bytes => Err(problem),
        Ok(text) if !is_utf16 || text.trim_start().starts_with('{') => parse(text.as_bytes()),
        Err(what) if !is_utf16 => Err(refuse(what)),
        _ => Err(refuse(
            "damaged UTF-16, as `curl -d @FILE` sends it: use --data-binary, or save it as UTF-8",
        )),
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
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
        let query = parts.uri.query().unwrap_or_default();
        // It would count as absent, so an unset shell variable could drop a fence or a filter.
        let pairs = query.split('&').filter(|pair| !pair.is_empty());
        let mut pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
        if let Some((name, _)) = pairs.find(|(_, value)| value.is_empty()) {
            return Err(Problem::invalid(
                name,
                format!("{name}: give it a value, or leave it out"),
            ));
        }
        let reader = serde_html_form::Deserializer::from_bytes(query.as_bytes());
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
