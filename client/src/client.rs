//! Connecting to a namespace.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use crate::error::Result;
use crate::protocol::config::{NamespaceInfo, NamespaceOptions};
use crate::protocol::layout::{Namespace, check_domain};
use crate::store::{Dial, Signer, Store, Target};
use crate::telemetry::Recorder;
use crate::trust::Identity;

const REQUEST_TIMEOUT_DEFAULT: Duration = Duration::from_secs(15);
const REQUEST_TIMEOUT_MAX: Duration = Duration::from_secs(3600);

/// A connection to one namespace. Clones are cheap and share it.
///
/// It reconnects by itself, for as long as it lives. Its methods need a Tokio runtime with timers.
#[derive(Clone)]
pub struct Client {
    pub(crate) store: Arc<Store>,
}

impl Client {
    /// Connects to the namespace `default` at these URLs, separated by commas.
    pub async fn connect(servers: impl Into<String>) -> Result<Self> {
        Self::builder().servers(servers).connect().await
    }

    /// Connects as the environment says; see [`ClientBuilder::env`]. With nothing set, that is the
    /// broker that `fencepost dev` starts.
    pub async fn from_env() -> Result<Self> {
        Self::builder().env().connect().await
    }

    /// Starts from the defaults: `nats://127.0.0.1:4222` and the namespace `default`.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Waits, for a few seconds at most, for what was dropped to be undone at the broker: a lease,
    /// a place in a queue, half an upload. Call it before exiting, or those are left to run out.
    pub async fn flush(&self) {
        self.store.finish_cleanups().await;
        self.store.flush().await;
    }

    /// Asks the broker whether the namespace is there and answers, as a readiness check does.
    ///
    /// Unlike other calls, it fails as `Unavailable` at once while the connection is down. It fails
    /// as `Timeout` if the broker is connected but a bucket stays silent for `limit`.
    pub async fn check(&self, limit: Duration) -> Result<()> {
        self.store.check(limit).await
    }

    /// The namespace's settings, as last read.
    pub fn namespace(&self) -> NamespaceInfo {
        self.store.config().info(self.store.namespace.as_str(), self.store.max_bytes())
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.store.namespace.as_str()).finish()
    }
}

/// How to reach a namespace. A later call replaces an earlier one's setting.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder {
    dial: Dial,
    nats: Option<async_nats::Client>,
    namespace: Option<String>,
    domain: Option<String>,
    request_timeout: Option<Duration>,
    group_commit: Option<bool>,
    identity: Option<Whose>,
    administrator: Option<String>,
    recorder: Option<Arc<dyn Recorder>>,
}

#[derive(Clone, Debug)]
enum Whose {
    Given(Identity),
    InFile(PathBuf),
}

impl ClientBuilder {
    /// Takes the settings that the environment has: `NATS_URL`, `FENCEPOST_NAMESPACE`, `NATS_USER`
    /// with `NATS_PASSWORD`, `NATS_TOKEN`, `NATS_JS_DOMAIN`, `NATS_TLS_FIRST`, `NATS_INBOX_PREFIX`,
    /// `FENCEPOST_ADMINISTRATOR`, `FENCEPOST_GROUP_COMMIT`, and the files `FENCEPOST_IDENTITY`,
    /// `NATS_NKEY`, `NATS_CREDS`, `NATS_CA` and `NATS_CERT` with `NATS_KEY`.
    pub fn env(mut self) -> Self {
        let text = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let flag = |name| text(name).map(|flag| flag != "0" && flag != "false");
        let path =
            |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let dial = self.dial;
        let user = text("NATS_USER").map(|user| (user, text("NATS_PASSWORD").unwrap_or_default()));
        // A certificate's file may hold its key too.
        let identity =
            path("NATS_CERT").map(|cert| (cert.clone(), path("NATS_KEY").unwrap_or(cert)));
        self.dial = Dial {
            servers: text("NATS_URL").or(dial.servers),
            user_and_password: user.or(dial.user_and_password),
            token: text("NATS_TOKEN").or(dial.token),
            nkey_seed: dial.nkey_seed,
            nkey_file: path("NATS_NKEY").or(dial.nkey_file),
            credentials_file: path("NATS_CREDS").or(dial.credentials_file),
            tls_ca: path("NATS_CA").or(dial.tls_ca),
            tls_identity: identity.or(dial.tls_identity),
            inbox_prefix: text("NATS_INBOX_PREFIX").or(dial.inbox_prefix),
            tls_first: flag("NATS_TLS_FIRST").unwrap_or(dial.tls_first),
        };
        self.group_commit = flag("FENCEPOST_GROUP_COMMIT").or(self.group_commit);
        self.namespace = text("FENCEPOST_NAMESPACE").or(self.namespace);
        self.domain = text("NATS_JS_DOMAIN").or(self.domain);
        self.identity = path("FENCEPOST_IDENTITY").map(Whose::InFile).or(self.identity);
        self.administrator = text("FENCEPOST_ADMINISTRATOR").or(self.administrator);
        self
    }

    /// Broker URLs, separated by commas. A URL may hold `user:password@` or `token@`.
    pub fn servers(mut self, urls: impl Into<String>) -> Self {
        self.dial.servers = Some(urls.into());
        self
    }

    /// The namespace: up to 64 ASCII letters, digits, `-` and `_`.
    pub fn namespace(mut self, name: impl Into<String>) -> Self {
        self.namespace = Some(name.into());
        self
    }

    pub(crate) fn or_namespace(mut self, name: &str) -> Self {
        self.namespace.get_or_insert_with(|| name.to_owned());
        self
    }

    /// Signs all that this client writes.
    pub fn identity(mut self, identity: Identity) -> Self {
        self.identity = Some(Whose::Given(identity));
        self
    }

    /// Signs with the identity in this key file; see [`Identity::load`].
    pub fn identity_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.identity = Some(Whose::InFile(path.into()));
        self
    }

    /// Refuses the namespace unless this public key, or one that it handed over to, administers
    /// it. With `KEY:SERIAL`, a list of agents and policies older than that is refused too.
    pub fn administrator(mut self, key: impl Into<String>) -> Self {
        self.administrator = Some(key.into());
        self
    }

    /// Authenticates with a user name and a password.
    pub fn user_and_password(
        mut self,
        user: impl Into<String>,
        password: impl Into<String>,
    ) -> Self {
        self.dial.user_and_password = Some((user.into(), password.into()));
        self
    }

    /// Authenticates with a token.
    pub fn token(mut self, token: impl Into<String>) -> Self {
        self.dial.token = Some(token.into());
        self
    }

    /// Authenticates with an nkey, given as its seed.
    pub fn nkey(mut self, seed: impl Into<String>) -> Self {
        self.dial.nkey_seed = Some(seed.into());
        self
    }

    /// Authenticates with the nkey whose seed is in this file.
    pub fn nkey_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.dial.nkey_file = Some(path.into());
        self
    }

    /// Authenticates with a `.creds` file.
    pub fn credentials_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.dial.credentials_file = Some(path.into());
        self
    }

    /// Requires TLS, and trusts the certificate authorities in this PEM file.
    pub fn tls_ca(mut self, path: impl Into<PathBuf>) -> Self {
        self.dial.tls_ca = Some(path.into());
        self
    }

    /// Requires TLS, and presents this certificate and key (PEM files) to the broker.
    pub fn tls_client_certificate(
        mut self,
        certificate: impl Into<PathBuf>,
        key: impl Into<PathBuf>,
    ) -> Self {
        self.dial.tls_identity = Some((certificate.into(), key.into()));
        self
    }

    /// Starts with the TLS handshake, for a broker that sets `handshake_first`.
    pub fn tls_first(mut self) -> Self {
        self.dial.tls_first = true;
        self
    }

    /// What this connection's reply subjects begin with, in place of `_INBOX`. With a prefix for
    /// each NATS user, permissions can keep one from reading another's replies.
    pub fn inbox_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.dial.inbox_prefix = Some(prefix.into());
        self
    }

    /// The JetStream domain that holds the namespace, as seen from a leaf node.
    pub fn jetstream_domain(mut self, domain: impl Into<String>) -> Self {
        self.domain = Some(domain.into());
        self
    }

    /// Uses your own connection, in place of the URLs and credentials here.
    ///
    /// Handlers then run on threads of Fencepost's own, so that one that blocks cannot stop the
    /// connection. Give the connection a short `ping_interval` and reconnect delay: a holder that
    /// is slow to return after an outage loses its lease.
    ///
    /// The broker reports a denied subject only to that connection's event callback, so here a
    /// denial ends as `Unavailable`, after the request timeout.
    pub fn nats(mut self, connection: async_nats::Client) -> Self {
        self.nats = Some(connection);
        self
    }

    /// How long one request may wait for the broker before it fails as `Unavailable`. The default
    /// of 15 seconds outlasts a leader election.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.request_timeout = Some(timeout.min(REQUEST_TIMEOUT_MAX));
        self
    }

    /// Whether writes that queue up for an unreplicated bucket are stored as atomic batches. That
    /// is several times as fast where the broker syncs each write, and slower where it doesn't. By
    /// default a busy client times a few writes to find out.
    pub fn group_commit(mut self, on: bool) -> Self {
        self.group_commit = Some(on);
        self
    }

    /// Makes a span of each submission, publication and attempt, and hands it to `recorder`. A
    /// program that uses `tracing-opentelemetry` needs the feature `opentelemetry` instead.
    pub fn recorder(mut self, recorder: Arc<dyn Recorder>) -> Self {
        self.recorder = Some(recorder);
        self
    }

    /// Connects to a namespace that exists, and checks its buckets' settings.
    pub async fn connect(self) -> Result<Client> {
        self.open(None).await
    }

    /// Creates the namespace, or applies `options` to it and repairs its settings; then connects.
    /// Safe to repeat.
    pub async fn init(self, options: NamespaceOptions) -> Result<Client> {
        self.open(Some(options)).await
    }

    /// A plain NATS connection with these settings.
    #[doc(hidden)]
    pub async fn connect_nats(self) -> Result<async_nats::Client> {
        self.dial.connect(Arc::default()).await
    }

    async fn open(self, init: Option<NamespaceOptions>) -> Result<Client> {
        Ok(Client { store: Store::open(self.target()?, init).await? })
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.administrator.is_some()
    }

    pub(crate) fn target(self) -> Result<Target> {
        self.domain.as_deref().map(check_domain).transpose()?;
        let identity = match self.identity {
            Some(Whose::InFile(path)) => Some(Identity::load(path)?),
            Some(Whose::Given(identity)) => Some(identity),
            None => None,
        };
        Ok(Target {
            signer: identity.map(|identity| Signer::new(identity.secret())),
            pin: self.administrator.as_deref().map(str::parse).transpose()?,
            namespace: Namespace::parse(self.namespace.as_deref().unwrap_or("default"))?,
            request_timeout: self.request_timeout.unwrap_or(REQUEST_TIMEOUT_DEFAULT),
            group_commit: self.group_commit,
            dial: self.dial,
            nats: self.nats,
            domain: self.domain,
            recorder: self.recorder,
        })
    }
}
