//! The feature `opentelemetry`, with OpenTelemetry's own SDK.

use std::env;
use std::sync::{Arc, Mutex};

use fencepost_testkit::eventually;
use opentelemetry::KeyValue;
use opentelemetry::trace::{SpanKind, Status, TracerProvider};
use opentelemetry_sdk::error::OTelSdkResult;
use opentelemetry_sdk::trace::{SdkTracerProvider, SpanData, SpanExporter};
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::layer::SubscriberExt;

use super::Family;
use crate::trust::team::Team;

const ALONE: &str = "FENCEPOST_TEST_ALONE";

#[derive(Clone, Debug, Default)]
struct Exported(Arc<Mutex<Vec<SpanData>>>);

impl SpanExporter for Exported {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        self.0.lock().unwrap().extend(batch);
        Ok(())
    }
}

impl Exported {
    async fn find(&self, name: &str, outcome: &'static str) -> SpanData {
        let outcome = KeyValue::new("fencepost.outcome", outcome);
        let is_it = |span: &&SpanData| span.name == name && span.attributes.contains(&outcome);
        eventually(name, || async { self.0.lock().unwrap().iter().find(is_it).cloned() }).await
    }
}

#[tokio::test]
async fn attempts_are_spans_of_the_programs_own_trace() {
    // A subscriber is global, so it would put every other test's tasks in traces.
    if env::var_os(ALONE).is_none() {
        let mut alone = tokio::process::Command::new(env::current_exe().unwrap());
        let name = std::thread::current().name().unwrap().to_owned();
        let output = alone.args(["--exact", &name]).env(ALONE, "1").output().await.unwrap();
        let printed = String::from_utf8_lossy(&output.stdout);
        return assert!(printed.contains(" 1 passed"), "{printed}");
    }
    let exported = Exported::default();
    let provider = SdkTracerProvider::builder().with_simple_exporter(exported.clone()).build();
    let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));
    let subscriber = tracing_subscriber::registry().with(LevelFilter::INFO).with(layer);
    tracing::subscriber::set_global_default(subscriber).unwrap();

    let team = Team::new().await;
    let (leader, others) = (team.agent("leader").await, team.agent("others").await);
    team.caught_up(&leader).await;
    let _family = Family::start(&leader, &others).await;
    let submit = tracing::info_span!("request").in_scope(|| leader.submit("lead.start", 0));
    submit.await.unwrap();

    let last = exported.find("process lead.start", "handed_off").await;
    let all = exported.0.lock().unwrap().clone();
    let request = all.iter().find(|span| span.name == "request").unwrap();
    let first = all.iter().find(|span| span.name == "process lead.start").unwrap();
    let checked = exported.find("process lead.checked", "proposed").await;
    for (name, outcome, parent) in [
        ("process lead.start", "handed_off", request),
        ("process below.child", "succeeded", first),
        ("process below.plain", "succeeded", first),
        ("process below.event", "succeeded", first),
        ("process below.check", "succeeded", &checked),
        ("process below.successor", "failed", &last),
        ("process below.undo", "succeeded", &last),
    ] {
        let span = exported.find(name, outcome).await;
        assert_eq!(span.span_context.trace_id(), request.span_context.trace_id(), "{name}");
        assert_eq!(span.parent_span_id, parent.span_context.span_id(), "{name}");
        assert_eq!(span.span_kind, SpanKind::Consumer);
        assert_eq!(span.status == Status::error("gave_up"), outcome == "failed", "{name}");
    }
}
