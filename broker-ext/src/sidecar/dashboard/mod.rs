//! The dashboard: web pages for operators, on the sidecar's server and behind its gate.
//!
//! The pages read from the routes in [`data`], and act through the sidecar's own.

mod data;
mod files;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{Next, from_fn};
use axum::response::{IntoResponse, Response};

pub use self::files::is_file;
use crate::sidecar::App;
use crate::sidecar::problem::{Code, Problem};

/// Adds the dashboard to these routes. With `read_only`, none of them changes anything.
pub fn beside(routes: Router<App>, read_only: bool) -> Router<App> {
    let all = routes.merge(files::routes()).merge(data::routes(read_only));
    if read_only { all.route_layer(from_fn(refuse_changes)) } else { all }
}

async fn refuse_changes(request: Request, next: Next) -> Response {
    if request.method().is_safe() {
        return next.run(request).await;
    }
    Problem::new(Code::Forbidden, "this dashboard is read-only").into_response()
}
