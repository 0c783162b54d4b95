//! The connection settings that the `nats` command saves as a context.

use std::env;
use std::path::PathBuf;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use fencepost::input::read_text_file;
use serde_json::{Map, Value};

/// Without these, a connection would go another way or as someone else than the context means.
const UNSUPPORTED: [&str; 6] =
    ["nsc", "socks_proxy", "jetstream_api_prefix", "user_jwt", "user_seed", "windows_cert_store"];

/// It holds secrets, so it is not `Debug`, and no message quotes its values.
pub struct Context {
    name: String,
    fields: Map<String, Value>,
}

impl Context {
    pub fn load(name: &str) -> Result<Self> {
        ensure!(
            !name.is_empty() && !name.contains("..") && !name.contains('/'),
            "{name:?} is not the name of a NATS context; `nats context ls` lists them"
        );
        let path = folder()?.join(format!("{name}.json"));
        ensure!(
            path.try_exists().unwrap_or(true),
            "there is no NATS context {name:?} (no {}); `nats context ls` lists them",
            path.display()
        );
        let fields = serde_json::from_str(&read_text_file("NATS context", &path)?);
        let fields = fields.map_err(|cause| {
            anyhow!("the NATS context {} is no JSON object (line {})", path.display(), cause.line())
        })?;
        let context = Self { name: name.to_owned(), fields };
        for field in UNSUPPORTED {
            ensure!(
                context.text(field)?.is_none(),
                "the NATS context {name:?} sets {field}, which Fencepost does not support; use a \
                 context without it, or flags"
            );
        }
        Ok(context)
    }

    /// The `nats` command writes what is not set as empty text.
    pub fn text(&self, field: &str) -> Result<Option<String>> {
        match self.fields.get(field) {
            None | Some(Value::Null) => Ok(None),
            Some(Value::String(text)) => Ok(Some(text.clone()).filter(|text| !text.is_empty())),
            Some(_) => bail!("{field} must be text in the NATS context {:?}", self.name),
        }
    }

    pub fn file(&self, field: &str) -> Result<Option<PathBuf>> {
        let Some(text) = self.text(field)? else { return Ok(None) };
        let path = match text.strip_prefix("~/") {
            Some(rest) => home()?.join(rest),
            None => PathBuf::from(text),
        };
        // It may be a secret itself, or a secret store's address, which a later error would quote.
        ensure!(path.exists(), "{field} names no file in the NATS context {:?}", self.name);
        Ok(Some(path))
    }

    pub fn flag(&self, field: &str) -> Result<bool> {
        match self.fields.get(field) {
            None | Some(Value::Null) => Ok(false),
            Some(Value::Bool(flag)) => Ok(*flag),
            Some(_) => bail!("{field} must be true or false in the NATS context {:?}", self.name),
        }
    }
}

fn folder() -> Result<PathBuf> {
    let base = match env::var_os("XDG_CONFIG_HOME").filter(|base| !base.is_empty()) {
        Some(base) => PathBuf::from(base),
        None => home()?.join(".config"),
    };
    Ok(base.join("nats/context"))
}

fn home() -> Result<PathBuf> {
    env::home_dir().context("cannot find the home directory for a NATS context; set HOME")
}
