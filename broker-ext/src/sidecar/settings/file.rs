//! The TOML file. Its errors give a line and a key but no value, since any value may be a secret.

use std::path::Path;

use anyhow::{Result, anyhow};
use fencepost::input::read_text_file;

use super::Flags;
use crate::suggest;

pub fn read(path: &Path) -> Result<Flags> {
    let text = read_text_file("settings file", path)?;
    let refuse = |key: &str, error: &toml::de::Error| {
        let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
        let line = before.matches('\n').count() + 1;
        anyhow!("{}, line {line}: {key}{}", path.display(), without_values(error.message()))
    };
    let reader = toml::Deserializer::parse(&text).map_err(|error| refuse("", &error))?;
    serde_path_to_error::deserialize(reader)
        .map_err(|error| refuse(&format!("{}: ", error.path()), error.inner()))
}

fn without_values(message: &str) -> String {
    let quotes_value = message.starts_with("invalid type") || message.starts_with("invalid value");
    match message.rsplit_once(", expected ") {
        Some((_, expected)) if quotes_value => format!("expected {expected}"),
        _ => suggest::for_unknown_name(message).replacen("unknown field", "unknown key", 1),
    }
}
