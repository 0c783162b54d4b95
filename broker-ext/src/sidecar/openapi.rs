//! What the OpenAPI document says beyond what each handler declares.

use serde_json::Value;
use utoipa::OpenApi;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, Ref, ResponseBuilder};

use super::problem::{self, Problem};
use super::wire::{Span, Wait};

#[derive(OpenApi)]
#[openapi(
    info(title = "Fencepost sidecar", description = "Durable tasks, leases and limits for agents."),
    components(schemas(Problem, Span, Wait)),
    security((), ("token" = [])),
)]
struct Base;

pub fn base() -> openapi::OpenApi {
    let mut document = Base::openapi();
    let token = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", token);
    document
}

/// The document's text, once every handler has declared its part.
pub fn finish(mut document: openapi::OpenApi) -> String {
    add_problems(&mut document);
    let mut document = serde_json::to_value(document).unwrap_or_default();
    mark_unsigned(&mut document);
    document.to_string()
}

/// utoipa gives unsigned integers the signed formats, which end at half their range.
fn mark_unsigned(part: &mut Value) {
    if let Some(format @ ("int32" | "int64")) = part["format"].as_str()
        && part["minimum"].as_f64().is_some_and(|least| least >= 0.0)
    {
        part["format"] = format!("u{format}").into();
    }
    match part {
        Value::Array(items) => items.iter_mut().for_each(mark_unsigned),
        Value::Object(members) => members.values_mut().for_each(mark_unsigned),
        _ => {}
    }
}

/// Adds the refusals that any request can meet, and gives every refusal its body.
fn add_problems(document: &mut openapi::OpenApi) {
    let common = [
        ("400", "The request is not valid. `field` names the part at fault."),
        ("401", "The token is missing or unknown."),
        ("403", "The token or the sidecar's identity may not, or the Host or Origin is foreign."),
        ("404", "There is no such thing."),
        ("408", "The body came too slowly."),
        ("413", "The body or its content is over the limit."),
        ("429", "The sidecar is overloaded. Ask again after Retry-After."),
        ("502", "The broker refused, or a stored record cannot be read."),
        ("503", "The broker is away or full, or the sidecar is stopping. Ask again."),
    ];
    let of_signed_records = [
        ("409", "A stored record is `untrusted`, or a result is `retracted`."),
        ("422", "A stored result is `rejected` by its subject's schema."),
    ];
    let body = Content::new(Some(Ref::from_schema_name("Problem")));
    for (path, item) in &mut document.paths.paths {
        let is_signed = matches!(path.split('/').nth(2), Some("tasks" | "questions" | "events"));
        for operation in
            [&mut item.get, &mut item.put, &mut item.post, &mut item.delete].into_iter().flatten()
        {
            let responses = &mut operation.responses.responses;
            for (status, about) in
                common.into_iter().chain(of_signed_records.into_iter().filter(|_| is_signed))
            {
                responses
                    .entry(status.to_owned())
                    .or_insert_with(|| ResponseBuilder::new().description(about).into());
            }
            for (_, response) in responses.range_mut("400".to_owned()..) {
                if let openapi::RefOr::T(response) = response {
                    response.content.insert(problem::MEDIA_TYPE.to_owned(), body.clone().into());
                }
            }
        }
    }
}
