//! Accepts connections, and speaks HTTP/1.1 on each.
//!
//! A handler and its stream run inside their connection's task, so they are dropped the moment
//! that the peer closes. That is how the death of an agent is noticed.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, Request};
use futures::TryFutureExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::task::TaskTracker;

use super::App;
use super::listen::{Io, Listener};
use super::load::{Capacity, Crowded};
use super::metrics::Counted;
use super::stall::Watched;

/// Bounds a request's head, and what a connection buffers in each direction.
const BUFFER_BYTES_MAX: usize = 64 * 1024;
/// How long a spare connection may take over its one request's head.
const SPARE_TIMEOUT: Duration = Duration::from_secs(2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub struct Connections {
    pub app: App,
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub capacity: Capacity,
    pub idle_timeout: Duration,
}

impl Connections {
    /// Serves until the sidecar closes, and then until the open connections have ended.
    pub async fn serve(self, listener: Listener) {
        let (this, open) = (Arc::new(self), TaskTracker::new());
        this.app.closing.run_until_cancelled(this.accept(listener, &open)).await;
        open.close();
        open.wait().await;
    }

    async fn accept(self: &Arc<Self>, listener: Listener, open: &TaskTracker) {
        let Capacity { connections, spare, .. } = self.capacity;
        let mut failing = false;
        loop {
            while open.len() >= connections + spare {
                sleep(ACCEPT_PAUSE).await;
            }
            match listener.accept().await {
                Ok(io) => {
                    failing = false;
                    let crowded = open.len() >= connections;
                    open.spawn(self.clone().serve_one(io, crowded));
                }
                Err(cause) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot accept a connection: {cause}");
                    }
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }

    async fn serve_one(self: Arc<Self>, io: Box<dyn Io>, crowded: bool) {
        let _counted = Counted::new(&self.app.metrics.connections, 1);
        let limit = if crowded { self.idle_timeout.min(SPARE_TIMEOUT) } else { self.idle_timeout };
        let patient = Arc::new(AtomicBool::new(false));
        let mut io: Box<dyn Io> = Box::new(Watched::new(io, self.idle_timeout, patient.clone()));
        if let Some(tls) = &self.tls {
            let handshake = Box::pin(timeout(limit, tls.accept(io)));
            let Some(Ok(Ok(secured))) = self.app.closing.run_until_cancelled(handshake).await
            else {
                return;
            };
            io = Box::new(secured);
        }
        let router = TowerToHyperService::new(self.router.clone());
        let service = service_fn(move |mut request: Request<Incoming>| {
            if crowded {
                request.extensions_mut().insert(Crowded);
            }
            let (is_post, patient) = (request.method() == Method::POST, patient.clone());
            router.call(request).inspect_ok(move |response| {
                // Such a stream holds tasks or a lease. Closing it would declare its agent dead,
                // when it may only be blocked.
                let kind = response.headers().get(CONTENT_TYPE);
                let holds = is_post && kind.is_some_and(|kind| kind == "text/event-stream");
                patient.store(holds, Ordering::Relaxed);
            })
        });
        let ended = {
            let mut connection = pin!(
                http1::Builder::new()
                    .timer(TokioTimer::new())
                    .header_read_timeout(limit)
                    .keep_alive(!crowded)
                    .max_buf_size(BUFFER_BYTES_MAX)
                    .serve_connection(TokioIo::new(&mut io), service)
            );
            match self.app.closing.run_until_cancelled(connection.as_mut()).await {
                Some(ended) => ended,
                None => {
                    connection.as_mut().graceful_shutdown();
                    connection.await
                }
            }
        };
        // Closing on a refused body that is still coming would reset the connection, and the sender
        // would never see the refusal.
        if ended.err().is_none_or(|cause| cause.is_parse()) {
            let mut sink = tokio::io::sink();
            let discard = Box::pin(timeout(limit, tokio::io::copy(&mut io, &mut sink)));
            self.app.closing.run_until_cancelled(discard).await;
        }
    }
}
