//! The middleware.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::future::BoxFuture;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;
use tower_layer::Layer;
use tower_service::Service;
use tracing::Instrument;

use super::headers;
use super::problem::Problem;
use super::store::FenceStore;
use super::turns::{Turn, Turns};
use crate::guard::{GuardError, validate};

const STORE_TIMEOUT: Duration = Duration::from_secs(30);

type Naming = dyn Fn(&Parts) -> String + Send + Sync;

/// Refuses requests that carry a lower fence than their resource has seen.
///
/// Requests for one resource run one at a time, so a newer owner never overtakes a request that
/// has passed. Clones share that order: use one layer for all the routes of a resource. A request
/// that has passed runs on even if its caller hangs up. It needs a tokio runtime.
#[must_use]
pub struct FenceLayer<F> {
    store: Arc<F>,
    turns: Arc<Turns>,
    room: Arc<Semaphore>,
    naming: Option<Arc<Naming>>,
    wait: Duration,
    longest_request: Duration,
}

impl<F> Clone for FenceLayer<F> {
    fn clone(&self) -> Self {
        let (store, turns, room) = (self.store.clone(), self.turns.clone(), self.room.clone());
        Self { store, turns, room, naming: self.naming.clone(), ..*self }
    }
}

impl<F: FenceStore> FenceLayer<F> {
    /// A layer that keeps its fences in `store`.
    pub fn new(store: F) -> Self {
        Self {
            store: Arc::new(store),
            turns: Arc::default(),
            room: Arc::new(Semaphore::new(4096)),
            naming: None,
            wait: Duration::from_secs(35),
            longest_request: Duration::from_secs(30),
        }
    }

    /// Names the resource from the request, so that a caller cannot name one and write another.
    /// By default the caller names it, in a header.
    pub fn resource(self, name: impl Fn(&Parts) -> String + Send + Sync + 'static) -> Self {
        Self { naming: Some(Arc::new(name)), ..self }
    }

    /// How long a request waits for its turn before it gets a 503. The default is 35 s.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait, ..self }
    }

    /// How long a handler may run before it is dropped, which is what frees the resource from a
    /// caller that froze halfway through its body. The default is 30 s.
    pub fn longest_request(self, longest_request: Duration) -> Self {
        Self { longest_request, ..self }
    }

    /// How many requests may run or wait, over all resources. The default is 4,096.
    pub fn capacity(self, requests: usize) -> Self {
        Self { room: Arc::new(Semaphore::new(requests.min(Semaphore::MAX_PERMITS))), ..self }
    }

    fn claim(&self, request: &Parts) -> Result<(String, u64), Problem> {
        let fence = headers::fence(&request.headers)?;
        let resource = match &self.naming {
            Some(name) => name(request),
            None => headers::resource(&request.headers)?,
        };
        validate(&resource, fence)?;
        Ok((resource, fence))
    }

    async fn admit(&self, claim: Result<(String, u64), Problem>) -> Result<Admitted, Problem> {
        let (resource, fence) = claim?;
        let room = self.room.clone().try_acquire_owned();
        let room =
            room.map_err(|_| Problem::unavailable("overloaded", "too many requests wait"))?;
        let turn = timeout(self.wait, self.turns.take(&resource)).await;
        let turn = turn.map_err(|_| GuardError::busy(&resource, self.wait))?;
        let raised = timeout(STORE_TIMEOUT, self.store.raise(&resource, fence)).await;
        raised.map_err(|late| GuardError::failed("the store is silent", late))??;
        Ok(Admitted { fence, held: Arc::new((turn, room)) })
    }
}

impl<F, S> Layer<S> for FenceLayer<F> {
    type Service = FenceService<F, S>;

    fn layer(&self, inner: S) -> Self::Service {
        FenceService { layer: self.clone(), inner }
    }
}

/// In the extensions of a request that has passed. The next request for the resource waits until
/// every clone is dropped, so move one into any work that outlives the handler.
#[derive(Clone, Debug)]
pub struct Admitted {
    fence: u64,
    held: Arc<(Turn, OwnedSemaphorePermit)>,
}

impl Admitted {
    /// The resource that the fence was checked against.
    pub fn resource(&self) -> &str {
        &self.held.0.resource
    }

    /// The caller's fence, to pass on to a further guard.
    pub fn fence(&self) -> u64 {
        self.fence
    }
}

/// A service behind a [`FenceLayer`].
pub struct FenceService<F, S> {
    layer: FenceLayer<F>,
    inner: S,
}

impl<F, S: Clone> Clone for FenceService<F, S> {
    fn clone(&self) -> Self {
        Self { layer: self.layer.clone(), inner: self.inner.clone() }
    }
}

impl<F, S, In, Out> Service<Request<In>> for FenceService<F, S>
where
    F: FenceStore,
    S: Service<Request<In>, Response = Response<Out>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Send,
    In: Send + 'static,
    Out: From<String> + Send + 'static,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Out>, S::Error>>;

    /// The inner service is made ready only once a request has its turn. Otherwise the waiting
    /// requests for one resource could use up its capacity.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let Self { layer, mut inner } = self.clone();
        let (mut parts, body) = request.into_parts();
        let claim = layer.claim(&parts);
        Box::pin(async move {
            let admitted = match layer.admit(claim).await {
                Ok(admitted) => admitted,
                Err(problem) => return Ok(problem.response()),
            };
            parts.extensions.insert(admitted.clone());
            let longest = layer.longest_request;
            let handle = async move {
                std::future::poll_fn(|context| inner.poll_ready(context)).await?;
                inner.call(Request::from_parts(parts, body)).await
            };
            // A server drops this future when the caller hangs up. That must not end the turn
            // while a write that the handler has begun is still on its way.
            let run = async move {
                let outcome = timeout(longest, handle).await;
                drop(admitted);
                outcome
            };
            let problem = match tokio::spawn(run.in_current_span()).await {
                Ok(Ok(outcome)) => return outcome,
                Ok(Err(_)) => {
                    let detail = format!("the request was cut short after {longest:?}");
                    Problem::new(StatusCode::GATEWAY_TIMEOUT, "cut_short", detail)
                }
                Err(ended) => match ended.try_into_panic() {
                    Ok(panic) => std::panic::resume_unwind(panic),
                    Err(_) => Problem::unavailable("cut_short", "the service is stopping"),
                },
            };
            Ok(problem.response())
        })
    }
}
