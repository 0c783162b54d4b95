//! The values that many requests and replies share.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use axum::http::HeaderMap;
use data_encoding::BASE64;
use fencepost_client::{Key, Payload, Submit};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::value::RawValue;
use utoipa::openapi::schema::{ObjectBuilder, SchemaType};
use utoipa::openapi::{RefOr, Schema};
use utoipa::{PartialSchema, ToSchema};

use super::extract::header;
use super::problem::{Code, Problem, Result};
use crate::duration;
use crate::optional::With;

const WAIT_MAX: Duration = Duration::from_secs(600);

/// A number and a unit, such as `500ms`, `15s`, `1h30m` or `14d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ToSchema)]
#[schema(value_type = String, examples("15s"))]
pub struct Span(pub Duration);

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        duration::parse(&Cow::<str>::deserialize(reader)?).map(Self).map_err(D::Error::custom)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        writer.serialize_str(&duration::exact(self.0))
    }
}

/// How long a request may wait, such as `30s`. At most `10m`.
#[derive(Clone, Copy, Debug, Default, ToSchema)]
#[schema(value_type = String, examples("1s"))]
pub struct Wait(pub Duration);

impl<'de> Deserialize<'de> for Wait {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        match Span::deserialize(reader)? {
            Span(wait) if wait <= WAIT_MAX => Ok(Self(wait)),
            _ => Err(D::Error::custom("a request waits at most 10m; ask again after that")),
        }
    }
}

/// So much of a budget's unit.
#[derive(Clone, Copy, Debug, ToSchema)]
pub struct Amount(pub u64);

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        let refusal = "an amount is a whole number that is not negative; count money in cents";
        u64::deserialize(reader).map(Self).map_err(|_| D::Error::custom(refusal))
    }
}

pub fn budget(task: Submit, limits: BTreeMap<String, Amount>) -> Submit {
    limits.into_iter().fold(task, |task, (unit, limit)| task.budget(unit, limit.0))
}

/// A time by the broker's clock.
#[derive(Clone, Copy, Debug, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub SystemTime);

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, writer: S) -> Result<S::Ok, S::Error> {
        let stamp = jiff::Timestamp::try_from(self.0).unwrap_or(jiff::Timestamp::MAX);
        writer.collect_str(&format_args!("{stamp:.6}"))
    }
}

/// A body with nothing to say.
#[derive(Deserialize, Serialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Empty {}

/// A content field: any JSON, kept as it was written. `null` is a value, so mark the field
/// `#[serde(default)]` instead of making it an `Option`. Beside it stands `<field>_base64`.
#[derive(Debug, Default, Serialize)]
pub struct Raw(Option<Box<RawValue>>);

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(reader: D) -> Result<Self, D::Error> {
        Box::deserialize(reader).map(|value| Self(Some(value)))
    }
}

impl PartialSchema for Raw {
    fn schema() -> RefOr<Schema> {
        let about =
            "Any JSON; 64-bit integers stay exact. Raw bytes go in `<field>_base64` instead.";
        ObjectBuilder::new().schema_type(SchemaType::AnyValue).description(Some(about)).into()
    }
}

impl ToSchema for Raw {
    fn name() -> Cow<'static, str> {
        "Content".into()
    }
}

impl Raw {
    /// The two fields of a reply that carry this content.
    pub fn split(content: Option<&Payload>) -> (Self, Option<String>) {
        match content.map(|content| content.as_json().ok_or(content.as_bytes())) {
            Some(Ok(text)) => (Self(RawValue::from_string(text.to_owned()).ok()), None),
            Some(Err(bytes)) => (Self(None), Some(BASE64.encode(bytes))),
            None => (Self(None), None),
        }
    }

    pub fn text(text: &str) -> Self {
        Self(serde_json::value::to_raw_value(text).ok())
    }

    pub fn is_absent(&self) -> bool {
        self.0.is_none()
    }

    /// The content of the field with this name, or of its twin.
    pub fn optional(self, base64: Option<String>, name: &str) -> Result<Option<Payload>> {
        match (self.0, base64) {
            (None, None) => Ok(None),
            (Some(json), None) => Payload::from_json(json.get())
                .map(Some)
                .map_err(|cause| Problem::from(cause).about(name)),
            (None, Some(text)) => match BASE64.decode(text.as_bytes()) {
                Ok(bytes) => Ok(Some(Payload::from_bytes(bytes))),
                Err(cause) => {
                    let name = format!("{name}_base64");
                    Err(Problem::invalid(&name, format!("{name} is not padded base64: {cause}")))
                }
            },
            _ => Err(Problem::invalid(name, format!("give {name} or {name}_base64, not both"))),
        }
    }

    pub fn required(self, base64: Option<String>, name: &str) -> Result<Payload> {
        let missing =
            || Problem::invalid(name, format!("give {name}, or {name}_base64 for raw bytes"));
        self.optional(base64, name)?.ok_or_else(missing)
    }
}

/// What makes two submissions the same. The header `Idempotency-Key` is the explicit key.
pub fn key(
    headers: &HeaderMap,
    explicit: Option<String>,
    fields: Option<Vec<String>>,
    scope: Option<String>,
) -> Result<Key> {
    // The header's standard form is a quoted string, though most senders leave the quotes out.
    let unquote = |text: &str| serde_json::from_str(text).unwrap_or_else(|_| text.to_owned());
    let from_header: Option<String> = header(headers, "Idempotency-Key")?.map(unquote);
    if explicit.is_some() && from_header.is_some() && explicit != from_header {
        let detail = "key and the header Idempotency-Key differ; give one of them";
        return Err(Problem::new(Code::InvalidInput, detail).about("key"));
    }
    let key = Key::new().with(explicit.or(from_header), Key::explicit).with(scope, Key::scope);
    Ok(fields.into_iter().flatten().fold(key, Key::field))
}

/// A concurrency key and its limit, which is 1 by default.
pub fn concurrency(key: Option<String>, limit: Option<u32>) -> Result<Option<(String, u32)>> {
    if limit.is_some() && key.is_none() {
        return Err(Problem::invalid("concurrency_limit", "a limit needs a concurrency_key"));
    }
    Ok(key.map(|key| (key, limit.unwrap_or(1))))
}

/// Refuses a list that is too long.
pub fn check_count(field: &str, count: usize, most: usize) -> Result<()> {
    let refusal = || Problem::invalid(field, format!("{field} takes at most {most}, not {count}"));
    (count <= most).then_some(()).ok_or_else(refusal)
}
