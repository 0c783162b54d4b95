//! JSON Schemas for payloads and results. A schema can refer only to itself.

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::payload::Payload;

/// A schema's name in a policy. Its text is kept under `schema.<name>`.
pub fn name(text: &[u8]) -> String {
    HEXLOWER.encode(&Sha256::digest(text))
}

pub fn key(name: &str) -> String {
    format!("schema.{name}")
}

#[cfg(feature = "schema")]
pub struct Schema(boon::Schemas, boon::SchemaIndex);

#[cfg(feature = "schema")]
impl Schema {
    const BASE: &str = "fencepost:///schema.json";
    /// How many faults a rejection lists, and how long each may be.
    const SHOWN: (usize, usize) = (5, 400);

    pub fn compile(text: &Payload) -> Result<Self> {
        let bad = |why: &str| {
            Error::invalid(format!(
                "bad schema: {}",
                crate::protocol::task::history::shorten(why, 2048)
            ))
        };
        let refuse = |cause| match cause {
            boon::CompileError::LoadUrlError { url, .. }
            | boon::CompileError::UnsupportedUrlScheme { url } => {
                let place = crate::error::quote(url.trim_start_matches("fencepost:///"));
                bad(&format!(
                    "it refers to {place}, and a schema fetches no URL or file; copy that into its $defs"
                ))
            }
            cause => bad(&format!("{cause:#}")),
        };
        let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
        compiler.use_loader(Box::new(boon::SchemeUrlLoader::new()));
        compiler.enable_format_assertions();
        let value = text.decode().map_err(|_| bad("it must be JSON"))?;
        compiler.add_resource(Self::BASE, value).map_err(refuse)?;
        let index = compiler.compile(Self::BASE, &mut schemas).map_err(refuse)?;
        Ok(Self(schemas, index))
    }

    /// Says what is wrong with the content, and where.
    pub fn check(&self, content: &Payload) -> Result<(), String> {
        let value = content.decode().map_err(|_: Error| "it is raw bytes, not JSON".to_owned())?;
        let Err(fault) = self.0.validate(&value, self.1) else { return Ok(()) };
        let (mut faults, mut stack) = (Vec::new(), vec![&fault]);
        while let Some(fault) = stack.pop().filter(|_| faults.len() < Self::SHOWN.0) {
            stack.extend(fault.causes.iter().take(Self::SHOWN.0).rev());
            if fault.causes.is_empty() {
                let place = fault.instance_location.to_string();
                let text = format!(
                    "at {}: {}",
                    if place.is_empty() { "the top" } else { &place },
                    fault.kind
                );
                faults.push(crate::protocol::task::history::shorten(&text, Self::SHOWN.1));
            }
        }
        Err(faults.join("; "))
    }
}

/// A build without the feature refuses a subject that has a schema, so it never skips a check.
#[cfg(not(feature = "schema"))]
pub enum Schema {}

#[cfg(not(feature = "schema"))]
impl Schema {
    pub fn compile(_: &Payload) -> Result<Self> {
        Err(Error::new(
            ErrorKind::Unsupported,
            "checking a schema needs fencepost-client's feature `schema`",
        ))
    }

    pub fn check(&self, _: &Payload) -> Result<(), String> {
        match *self {}
    }
}

/// The schema that a policy names, from what is stored under its key.
pub fn open(named: &str, stored: Option<&bytes::Bytes>) -> Result<Payload> {
    let text =
        stored.filter(|text| name(text) == named).and_then(|text| std::str::from_utf8(text).ok());
    let message =
        format!("the schema {named} is missing or altered; set the subject's policy again");
    text.and_then(|text| Payload::from_json(text).ok())
        .ok_or_else(|| Error::new(ErrorKind::WrongSettings, message))
}
