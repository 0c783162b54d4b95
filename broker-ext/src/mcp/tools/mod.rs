//! The tools. Each is the type of its arguments, and its doc comments are what the model reads.

mod arguments;
mod inputs;
mod leases;
mod list;
mod run;
mod shared_log;
mod submit;
mod tasks;
mod view;

use futures::future::BoxFuture;
use rmcp::model::{JsonObject, ToolAnnotations};
use rmcp::schemars::generate::SchemaSettings;
use rmcp::schemars::transform::RecursiveTransform;
use rmcp::schemars::{JsonSchema, Schema};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::reply::Result;
use super::session::Session;
use crate::sidecar::extract;

trait Tool: DeserializeOwned + JsonSchema + Send {
    const NAME: &str;
    const TITLE: &str;
    const EFFECT: Effect;

    fn call(self, session: &Session) -> impl Future<Output = Result> + Send;
}

/// What a host is told, to decide whether to ask its user first.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    Reads,
    Adds,
    /// A repeat changes nothing more.
    Settles,
    Destroys,
}

pub struct Entry {
    pub listing: rmcp::model::Tool,
    /// Takes the JSON text of the arguments.
    pub call: for<'a> fn(&'a Session, String) -> BoxFuture<'a, Result>,
}

pub fn all() -> Vec<Entry> {
    vec![
        entry::<submit::SubmitTask>(),
        entry::<tasks::AwaitTask>(),
        entry::<tasks::ShowTask>(),
        entry::<tasks::ReadTask>(),
        entry::<list::ListTasks>(),
        entry::<run::ShowRun>(),
        entry::<tasks::CancelTask>(),
        entry::<leases::AcquireLease>(),
        entry::<leases::CheckLease>(),
        entry::<leases::ReleaseLease>(),
        entry::<shared_log::AppendSharedLog>(),
        entry::<shared_log::ReadSharedLog>(),
    ]
}

fn entry<T: Tool>() -> Entry {
    let mut schema = schema::<T>();
    let about = schema.remove("description");
    let about = about.as_ref().and_then(Value::as_str).unwrap_or_default().to_owned();
    let hints = ToolAnnotations::with_title(T::TITLE)
        .read_only(T::EFFECT == Effect::Reads)
        .destructive(T::EFFECT == Effect::Destroys)
        .idempotent(T::EFFECT != Effect::Adds)
        .open_world(true);
    let mut listing = rmcp::model::Tool::new(T::NAME, about, schema).with_title(T::TITLE);
    listing.annotations = Some(hints);
    Entry {
        listing,
        call: |session, text| {
            Box::pin(async move { extract::parse::<T>(text.as_bytes())?.call(session).await })
        },
    }
}

fn schema<T: JsonSchema>() -> JsonObject {
    let settings = SchemaSettings::draft2020_12().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let generator = settings.with_transform(RecursiveTransform(simplify)).into_generator();
    std::mem::take(generator.into_root_schema_for::<T>().ensure_object())
}

/// Hosts pass schemas on to model providers, some of which refuse references, lists of types and
/// unknown formats. So every field has one plain type.
fn simplify(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|key, _| !matches!(key.as_str(), "format" | "default" | "title"));
    if let Some(first) = schema.get("type").and_then(|types| types.get(0)).cloned() {
        schema["type"] = first;
    }
    if let Some(Value::Array(choices)) = schema.get_mut("enum") {
        choices.retain(|choice| !choice.is_null());
    }
    if let Some(Value::String(about)) = schema.get_mut("description") {
        *about = about.replace('\n', " ");
    }
}
