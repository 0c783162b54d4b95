//! The handlers, one module for each resource. The OpenAPI document is generated from them.

mod barriers;
mod call;
mod checkpoints;
mod claims;
mod events;
mod groups;
mod health;
mod hold;
mod leases;
mod logs;
mod rates;
mod records;
mod reports;
mod runs;
mod semaphores;
pub mod shapes;
mod shared_calls;
mod steps;
mod submit;
mod tasks;
mod values;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Uri};
use axum::routing::get;
use bytes::Bytes;
use utoipa_axum::router::OpenApiRouter;

use super::problem::{Code, Problem};
use super::{App, openapi};

type Routes = OpenApiRouter<App>;

pub fn router(app: App) -> Router {
    let resources = [
        health::routes(),
        submit::routes(),
        tasks::routes(),
        claims::routes(),
        reports::routes(),
        steps::routes(),
        checkpoints::routes(),
        runs::routes(),
        leases::routes(),
        values::routes(),
        semaphores::routes(),
        rates::routes(),
        shared_calls::routes(),
        events::routes(),
        groups::routes(),
        logs::routes(),
        barriers::routes(),
    ];
    let all = resources.into_iter().fold(Routes::with_openapi(openapi::base()), Routes::merge);
    let (router, document) = all.split_for_parts();
    let document = Bytes::from(openapi::finish(document));
    router
        .route("/openapi.json", get(async move || ([(CONTENT_TYPE, "application/json")], document)))
        .fallback(async |uri: Uri| {
            let detail =
                format!("no route has the path {:?}; /openapi.json lists them", uri.path());
            Problem::new(Code::NotFound, detail)
        })
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(Code::MethodNotAllowed, format!("this path does not take {method}"))
        })
        .with_state(app)
}
