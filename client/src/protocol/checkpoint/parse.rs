//! Reads a checkpoint's JSON, and names the field at fault.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::{Checkpoint, Output, VERSION};
use crate::error::{Error, Result, quote};
use crate::protocol::payload::Payload;

/// A value, and the JSON pointer to it.
struct Field<'a> {
    pointer: String,
    json: Option<&'a str>,
}

struct Object<'a> {
    pointer: String,
    members: BTreeMap<String, &'a RawValue>,
}

pub(super) fn checkpoint(text: &str) -> Result<Checkpoint> {
    let whole = Payload::from_json(text)?;
    whole.check_size("checkpoint", Checkpoint::BYTES_MAX)?;
    let root = Field { pointer: String::new(), json: whole.as_json() }.object()?;
    let version = root.field("version");
    if version.json.and_then(|json| json.parse().ok()) != Some(f64::from(VERSION)) {
        return Err(version.must_be("1, the only version that this release reads"));
    }
    root.allow(&["$schema", "version", "phase", "outputs", "next_action"])?;
    let any_text = |field: &Field<'_>| field.text_that("a string", |_| true);
    root.field("$schema").optional(any_text)?;
    let phase =
        root.field("phase").text_that("a string that is not empty", |text| !text.is_empty())?;
    let next_action = root.field("next_action").optional(any_text)?;
    let mut outputs = BTreeMap::new();
    if let Some(listed) = root.field("outputs").optional(Field::object)? {
        for name in listed.members.keys() {
            outputs.insert(name.clone(), output(&listed.field(name).object()?)?);
        }
    }
    Ok(Checkpoint { phase, outputs, next_action })
}

fn output(output: &Object<'_>) -> Result<Output> {
    if let Some(value) = output.field("value").json {
        output.allow(&["value"])?;
        return Payload::from_json(value).map(Output::Value);
    }
    output.allow(&["value", "path", "sha256"])?;
    let path = output.field("path").text_that(
        "a path inside the checkpoint's folder: relative, with / between its parts, and with no \
         .., colon or control character",
        stays_inside,
    )?;
    let sha256 = output.field("sha256").text_that("a SHA-256 digest of 64 hex digits", |text| {
        text.len() == 64 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    })?;
    Ok(Output::File { path, sha256: sha256.to_ascii_lowercase() })
}

/// On any system: a backslash or a colon could lead elsewhere on Windows.
fn stays_inside(path: &str) -> bool {
    !path.contains(|c: char| c.is_ascii_control() || matches!(c, '\\' | ':'))
        && path.split('/').all(|part| !matches!(part, "" | ".."))
}

impl<'a> Field<'a> {
    fn must_be(&self, wanted: &str) -> Error {
        let place = match self.pointer.as_str() {
            "" => "it".to_owned(),
            pointer => format!("the field {}", quote(pointer)),
        };
        let found = match self.json {
            None => "missing".to_owned(),
            Some(json) if json.starts_with('{') => "an object".to_owned(),
            Some(json) if json.starts_with('[') => "an array".to_owned(),
            Some(json) if json.len() > 200 => "a long text".to_owned(),
            Some(json) => json.to_owned(),
        };
        Error::invalid(format!("invalid checkpoint: {place} is {found}; it must be {wanted}"))
    }

    /// Null counts as absent, since many writers spell it so.
    fn optional<T>(&self, read: impl Fn(&Self) -> Result<T>) -> Result<Option<T>> {
        self.json.filter(|json| *json != "null").map(|_| read(self)).transpose()
    }

    fn text_that(&self, wanted: &str, fits: impl Fn(&str) -> bool) -> Result<String> {
        let text = self.json.and_then(|json| serde_json::from_str::<String>(json).ok());
        text.filter(|text| fits(text)).ok_or_else(|| self.must_be(wanted))
    }

    fn object(&self) -> Result<Object<'a>> {
        let members = self.json.and_then(|json| serde_json::from_str(json).ok());
        let members = members.ok_or_else(|| self.must_be("an object"))?;
        Ok(Object { pointer: self.pointer.clone(), members })
    }
}

impl<'a> Object<'a> {
    fn field(&self, name: &str) -> Field<'a> {
        let pointer = format!("{}/{}", self.pointer, name.replace('~', "~0").replace('/', "~1"));
        Field { pointer, json: self.members.get(name).map(|&raw| raw.get()) }
    }

    fn allow(&self, names: &[&str]) -> Result<()> {
        let Some(odd) = self.members.keys().find(|name| !names.contains(&name.as_str())) else {
            return Ok(());
        };
        let (pointer, names) = (quote(&self.field(odd).pointer), names.join(", "));
        Err(Error::invalid(format!(
            "invalid checkpoint: the field {pointer} does not belong there; use only {names}"
        )))
    }
}
