//! A running sidecar, from its start to its drain.

use std::time::Duration;

use anyhow::{Error, Result};
use fencepost_client::ClientBuilder;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_util::sync::DropGuard;
use tokio_util::task::AbortOnDropHandle;

use super::connection::Connections;
use super::gate::{FINISHING_GRACE, Gate};
use super::listen::{Address, Listener};
use super::load::Capacity;
use super::push::{self, Pushing};
use super::{App, Serves, Settings, broker, routes, tls};

/// How long the start waits to learn whether the broker is there. Requests are served meanwhile.
const FIRST_TRY: Duration = Duration::from_secs(10);

pub struct Sidecar {
    // First, so that even after a failure no stream's end is taken for its agent's death.
    _closing: DropGuard,
    app: App,
    url: String,
    drain_timeout: Duration,
    serving: AbortOnDropHandle<()>,
    broker: AbortOnDropHandle<fencepost_client::Error>,
    keeper: Option<AbortOnDropHandle<()>>,
    pushing: Pushing,
    refused_targets: mpsc::Receiver<Error>,
}

impl Sidecar {
    /// Listens, and tries the broker once. If that is away, it goes on trying.
    pub async fn start(settings: Settings, broker: ClientBuilder) -> Result<Self> {
        let Settings { serves, tokens, allowed, idle_timeout, drain_timeout, .. } = settings;
        let address = settings.address.unwrap_or(Address::Tcp(Address::DEFAULT));
        let tls = settings.https.map(|(cert, key)| tls::acceptor(&cert, &key)).transpose()?;
        let capacity = Capacity::claim(settings.max_requests);
        let listener = Listener::bind(&address).await?;
        if !tokens.are_required()
            && std::env::var_os("FENCEPOST_TOKEN").is_some_and(|set| !set.is_empty())
        {
            tracing::warn!(
                "FENCEPOST_TOKEN is for clients; this sidecar asks for no token, see --token-file"
            );
        }
        if address.exposed().is_some() && tls.is_none() {
            tracing::warn!("tokens and content cross the network unencrypted; see --https-cert");
        }

        let (app, max_requests) = (App::default(), capacity.requests);
        let url = listener.url(tls.is_some())?;
        let gate = Gate { app: app.clone(), tokens, allowed, max_requests, idle_timeout };
        let router = gate.guard(routes::router(app.clone(), serves));
        let connections = Connections { app: app.clone(), router, tls, capacity, idle_timeout };
        let works = !matches!(serves, Serves::People { .. });
        let targets = if works { settings.push } else { Vec::new() };
        let (pushing, refused_targets) = push::start(&app, targets);
        let keeper = works.then(|| tokio::spawn(broker::run_keeper(app.clone())));
        let mut sidecar = Self {
            _closing: app.closing.clone().drop_guard(),
            serving: AbortOnDropHandle::new(tokio::spawn(connections.serve(listener))),
            broker: AbortOnDropHandle::new(tokio::spawn(broker::keep(app.clone(), broker, serves))),
            keeper: keeper.map(AbortOnDropHandle::new),
            app: app.clone(),
            url,
            drain_timeout,
            pushing: pushing.clone(),
            refused_targets,
        };
        let tried = async {
            app.health.tried().await;
            if app.health.is_up() {
                pushing.started().await;
            }
        };
        tokio::select! {
            biased;
            failure = sidecar.failed() => return Err(failure),
            _ = timeout(FIRST_TRY, tried) => {}
        }
        Ok(sidecar)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Resolves if the broker refuses the sidecar, or a push target, for good. Cancel safe.
    pub async fn failed(&mut self) -> Error {
        tokio::select! {
            ended = &mut self.broker => ended.map_or_else(Error::from, Error::from),
            Some(refusal) = self.refused_targets.recv() => refusal,
        }
    }

    pub fn has_work(&self) -> bool {
        !self.app.work.is_empty()
    }

    /// Takes no more work, and waits for what runs, up to the drain timeout. All else is served.
    pub async fn drain(&self) {
        self.app.draining.cancel();
        self.app.work.close();
        if timeout(self.drain_timeout, self.app.work.wait()).await.is_err() && self.has_work() {
            tracing::warn!("the drain timed out; agents must finish through another sidecar");
        }
    }

    /// Ends the streams, lets the requests in flight finish, and sends the broker what is pending.
    pub async fn close(self) {
        self.app.draining.cancel();
        self.app.closing.cancel();
        _ = timeout(FINISHING_GRACE + Duration::from_millis(500), self.serving).await;
        self.pushing.handed_back().await;
        if let Some(keeper) = self.keeper {
            _ = keeper.await;
        }
        if let Some(client) = self.app.client.get() {
            client.flush().await;
        }
    }
}
