//! Libraries' log events, as plain lines on stderr.

use std::fmt::{self, Write};

use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, SubscriberExt};

/// Shows warnings, and what `RUST_LOG` asks for. `async_nats` is silent unless it is named there.
pub fn install_log() {
    let defaults =
        Targets::new().with_default(Level::WARN).with_target("async_nats", LevelFilter::OFF);
    let wishes = std::env::var("RUST_LOG").ok().filter(|wishes| !wishes.is_empty());
    let filter = match wishes.map(|wishes| wishes.parse::<Targets>()) {
        None => defaults,
        Some(Ok(wishes)) => {
            let level = wishes.default_level().unwrap_or(LevelFilter::WARN);
            defaults.with_default(level).with_targets(wishes)
        }
        Some(Err(cause)) => {
            super::note(format!("warning: ignoring RUST_LOG ({cause}); try RUST_LOG=debug"));
            defaults
        }
    };
    let subscriber = tracing_subscriber::registry().with(filter).with(PlainLines);
    _ = tracing::subscriber::set_global_default(subscriber);
}

struct PlainLines;

impl<S: Subscriber> Layer<S> for PlainLines {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        if super::json_log::is_on() {
            return super::json_log::event(event);
        }
        let mut line = match *event.metadata().level() {
            Level::WARN => "warning:".to_owned(),
            level => format!("{}:", level.as_str().to_lowercase()),
        };
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            _ = match field.name() {
                "message" => write!(line, " {value:?}"),
                name => write!(line, " {name}={value:?}"),
            };
        });
        super::note(line);
    }
}
