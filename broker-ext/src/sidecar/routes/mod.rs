//! The handlers, one module for each resource. The OpenAPI document is generated from them.

mod barriers;
mod call;
mod checkpoints;
mod claims;
mod control;
mod events;
mod groups;
mod health;
mod hold;
mod leases;
mod logs;
mod options;
mod rates;
mod records;
mod reports;
mod runs;
mod schedules;
mod semaphores;
pub mod shapes;
mod shared_calls;
mod status;
mod status_shapes;
mod steps;
mod submit;
mod tasks;
pub mod trust;
mod values;

use std::sync::LazyLock;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Uri};
use axum::routing::get;
use bytes::Bytes;
use utoipa_axum::router::OpenApiRouter;

pub use self::runs::readable_run;
pub use self::status::readable_explanation;
use super::problem::{Code, Problem};
use super::{App, Serves, dashboard, openapi};

type Routes = OpenApiRouter<App>;

const RESOURCES: &[fn() -> Routes] = &[
    health::routes,
    submit::routes,
    tasks::routes,
    control::routes,
    schedules::routes,
    status::routes,
    claims::routes,
    reports::routes,
    steps::routes,
    checkpoints::routes,
    runs::routes,
    trust::routes,
    leases::routes,
    values::routes,
    semaphores::routes,
    rates::routes,
    shared_calls::routes,
    events::routes,
    groups::routes,
    logs::routes,
    barriers::routes,
];

/// Made on demand, since putting it together takes several megabytes that the process then keeps.
static DOCUMENT: LazyLock<Bytes> = LazyLock::new(|| {
    let base = Routes::with_openapi(openapi::base());
    let all = RESOURCES.iter().fold(base, |all, routes| all.merge(routes()));
    openapi::finish(all.split_for_parts().1).into()
});

fn for_agents() -> Router<App> {
    (RESOURCES.iter())
        .fold(Router::new(), |all, routes| all.merge(routes().split_for_parts().0))
        .route(
            "/openapi.json",
            get(async || ([(CONTENT_TYPE, "application/json")], DOCUMENT.clone())),
        )
}

/// Those of the agents' routes that the dashboard needs.
fn for_people() -> Router<App> {
    [health::routes(), tasks::for_people(), control::for_people(), runs::for_people()]
        .into_iter()
        .fold(Router::new(), |all, routes| all.merge(routes.split_for_parts().0))
}

pub fn router(app: App, serves: Serves) -> Router {
    let (routes, hint) = match serves {
        Serves::Agents => (for_agents(), "/openapi.json lists them"),
        Serves::Both => (dashboard::beside(for_agents(), false), "/openapi.json lists them"),
        Serves::People { read_only } => {
            (dashboard::beside(for_people(), read_only), "this is the dashboard, not a sidecar")
        }
    };
    routes
        .fallback(async move |uri: Uri| {
            Problem::new(Code::NotFound, format!("no route has the path {:?}; {hint}", uri.path()))
        })
        .method_not_allowed_fallback(async |method: Method| {
            Problem::new(Code::MethodNotAllowed, format!("this path does not take {method}"))
        })
        .with_state(app)
}
