//! Stderr as one JSON object a line.

use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::SystemTime;

use anyhow::{Result, anyhow};
use clap::ValueEnum;
use serde_json::{Map, Value, json};
use tracing::Event;
use tracing::field::{Field, Visit};

use super::escape;

pub const LOG_FORMAT: &str = "FENCEPOST_LOG_FORMAT";

static IS_ON: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// The flag wins over the variable.
pub fn set_log_format(flag: Option<LogFormat>) -> Result<()> {
    let format = match (flag, std::env::var_os(LOG_FORMAT).filter(|name| !name.is_empty())) {
        (None, Some(name)) => LogFormat::from_str(name.to_string_lossy().trim(), true)
            .map_err(|_| anyhow!("{LOG_FORMAT} must be text or json, not {name:?}"))?,
        (flag, _) => flag.unwrap_or(LogFormat::Text),
    };
    if format == LogFormat::Json {
        IS_ON.store(true, Ordering::Relaxed);
        fencepost::diagnostics::divert(|source, line| write("info", source, line, Map::new()));
    }
    Ok(())
}

pub fn is_on() -> bool {
    IS_ON.load(Ordering::Relaxed)
}

/// A note's level is the word that it begins with.
pub fn note(text: &str) {
    let marked = |(mark, level)| Some((level, text.strip_prefix(mark)?));
    let found = [("error: ", "error"), ("warning: ", "warn")].into_iter().find_map(marked);
    let (level, message) = found.unwrap_or(("info", text.trim()));
    if !message.is_empty() {
        write(level, "fencepost", message, Map::new());
    }
}

pub fn event(event: &Event<'_>) {
    let (about, mut fields) = (event.metadata(), Fields::default());
    event.record(&mut fields);
    let message = fields.0.remove("message").unwrap_or_default();
    let level = about.level().as_str().to_lowercase();
    write(&level, about.target(), message.as_str().unwrap_or_default(), fields.0);
}

fn write(level: &str, target: &str, message: &str, fields: Map<String, Value>) {
    let time = humantime::format_rfc3339_micros(SystemTime::now()).to_string();
    let mut line = json!({"time": time, "level": level, "target": target, "message": message});
    if !fields.is_empty() {
        line["fields"] = fields.into();
    }
    // There is nowhere left to report a failure.
    _ = io::stderr().write_all((escape::json(line.to_string()) + "\n").as_bytes());
}

#[derive(Default)]
struct Fields(Map<String, Value>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Into<Value>) {
        self.0.insert(field.name().to_owned(), value.into());
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn std::fmt::Debug) {
        self.set(field, format!("{value:?}"));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value);
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}
