//! What every request passes on its way to a handler, and what can cut it short there.

use std::future::{pending, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::{MatchedPath, Request, State};
use axum::http::{Method, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use futures::FutureExt;
use http_body_util::BodyExt;
use tokio::task::block_in_place;
use tokio::time::sleep;

use super::App;
use super::body::Reader;
use super::load::{Crowded, Lane};
use super::metrics::Counted;
use super::origin::{self, Allowed};
use super::problem::{Code, Problem, Result};
use super::tokens::Tokens;

/// Parsing, decoding and hashing a larger body would keep other requests waiting.
const HEAVY_BYTES: usize = 1 << 20;
/// A request that lasts longer has stored its content and waits, so it gives up its share.
const SHARE_MAX: Duration = Duration::from_secs(15);
/// What is left to a request when the sidecar closes. One that needs longer is waiting.
const ORDINARY_GRACE: Duration = Duration::from_secs(1);
pub const FINISHING_GRACE: Duration = Duration::from_secs(5);

pub struct Gate {
    pub app: App,
    pub tokens: Tokens,
    pub allowed: Allowed,
    pub max_requests: usize,
    pub idle_timeout: Duration,
}

impl Gate {
    pub fn guard(self, router: Router) -> Router {
        router.layer(from_fn_with_state(Arc::new(self), pass))
    }

    async fn admit(&self, route: &str, mut request: Request, next: Next) -> Result<Response> {
        let lane = Lane::of(request.method(), route);
        if lane == Lane::Open {
            // With a token, `/metrics` says more.
            if let Ok(caller) = self.tokens.identify(request.headers()) {
                request.extensions_mut().insert(caller);
            }
            return Ok(next.run(request).await);
        }
        let caller = self.tokens.identify(request.headers())?;
        request.extensions_mut().insert(caller);
        let place =
            (lane == Lane::Ordinary).then(|| self.take_place(route, &request)).transpose()?;
        // An attached worker lives in this process, so calls on it need no broker.
        let needs_broker = route.starts_with("/v1/") && !route.starts_with("/v1/workers/");
        if needs_broker {
            self.app.health.admit().await?;
        }
        let response = tokio::select! {
            biased;
            response = self.handle(lane, request, next) => response?,
            outage = self.app.health.outage(), if needs_broker => return Err(outage),
            () = self.closed(lane) => return Err(Problem::draining()),
        };
        if response.body().size_hint().exact().is_some() {
            return Ok(response);
        }
        // A stream keeps its place until it ends.
        Ok(response.map(|body| Body::new(body.inspect_frame(move |_| _ = &place))))
    }

    fn take_place(&self, route: &str, request: &Request) -> Result<Counted> {
        // After a restart, the agents that still hold something race the waiters to come back.
        let keeps_leases = route == "/v1/workers" || route.ends_with("/hold");
        let limit =
            self.max_requests + if keeps_leases { self.max_requests.div_ceil(4) } else { 0 };
        let mut place = Counted::new(&self.app.metrics.requests_in_flight, 0);
        let full = if request.extensions().get::<Crowded>().is_some() {
            "open connections"
        } else if !place.grow_to(1, limit) {
            "requests in flight"
        } else {
            return Ok(place);
        };
        let detail =
            format!("this sidecar has too many {full}; ask again, or raise --max-requests");
        Err(Problem::new(Code::Overloaded, detail))
    }

    async fn handle(&self, lane: Lane, mut request: Request, next: Next) -> Result<Response> {
        let (mut share, mut is_heavy) = (None, false);
        if !request.body().is_end_stream() {
            let (metrics, client) = (&self.app.metrics, self.app.client.get());
            let reader = Reader {
                payload_bytes_max: client.map_or(0, |client| client.namespace().max_payload_bytes),
                idle_timeout: self.idle_timeout,
                buffered: match lane {
                    Lane::Finishing => &metrics.finishing_bytes,
                    _ => &metrics.ordinary_bytes,
                },
            };
            let bytes;
            (bytes, share) = reader.read(std::mem::take(request.body_mut())).await?;
            is_heavy = bytes.len() > HEAVY_BYTES;
            *request.body_mut() = bytes.into();
        }
        let mut handler = pin!(AssertUnwindSafe(next.run(request)).catch_unwind());
        let handler = poll_fn(|context| match is_heavy {
            true => block_in_place(|| handler.as_mut().poll(context)),
            false => handler.as_mut().poll(context),
        });
        let ended = tokio::select! {
            biased;
            ended = handler => ended,
            never = hold_for_a_time(share) => never,
        };
        match ended {
            Ok(response) if response.status() != StatusCode::INTERNAL_SERVER_ERROR => Ok(response),
            _ => {
                let detail = "a fault in the sidecar ended this request; please report it";
                Err(Problem::new(Code::Unavailable, detail))
            }
        }
    }

    async fn closed(&self, lane: Lane) {
        self.app.closing.cancelled().await;
        sleep(if lane == Lane::Finishing { FINISHING_GRACE } else { ORDINARY_GRACE }).await;
    }
}

async fn hold_for_a_time<T>(share: Option<Counted>) -> T {
    if let Some(_share) = share {
        sleep(SHARE_MAX).await;
    }
    pending().await
}

async fn pass(State(gate): State<Arc<Gate>>, request: Request, next: Next) -> Response {
    let (start, method) = (Instant::now(), request.method().clone());
    let matched = request.extensions().get::<MatchedPath>().cloned();
    let route = matched.as_ref().map_or("other", MatchedPath::as_str);
    let response = match gate.allowed.check(&request) {
        Err(foreign) => foreign.into_response(),
        Ok(page) => {
            let mut response = match page {
                // A browser asks first, and with no token.
                Some(_) if method == Method::OPTIONS => StatusCode::NO_CONTENT.into_response(),
                _ => gate.admit(route, request, next).await.into_response(),
            };
            if let Some(page) = page {
                origin::share_with(page, response.headers_mut());
            }
            response
        }
    };
    gate.app.metrics.record(&method, route, response.status(), start.elapsed());
    response
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use hyper::service::Service;
    use hyper_util::service::TowerToHyperService;

    use super::*;

    #[tokio::test]
    async fn a_handlers_fault_is_a_problem_and_frees_its_place() {
        async fn panics() {
            panic!("as the test intends");
        }
        let router = Router::new()
            .route("/panics", get(panics))
            .route("/fails", get(async || StatusCode::INTERNAL_SERVER_ERROR));
        let gate = Gate {
            app: App::default(),
            tokens: Tokens::default(),
            allowed: Allowed::new(None, &[], &[]).unwrap(),
            max_requests: 1,
            idle_timeout: Duration::from_secs(1),
        };
        let service = TowerToHyperService::new(gate.guard(router));
        for path in ["/panics", "/fails", "/panics"] {
            let request = Request::get(path).body(Body::empty()).unwrap();
            assert_eq!(service.call(request).await.unwrap().status(), 503);
        }
    }
}
