//! The sidecar's settings: flags first, then the environment, then a TOML file.

mod file;
mod values;

use std::env;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;

use super::listen::Address;
use super::origin::Allowed;
use super::push;
use super::tokens::{self, Tokens};
use super::wire::Span;

const DRAIN_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
const IDLE_TIMEOUT_DEFAULT: Duration = Duration::from_secs(30);
const MAX_REQUESTS_DEFAULT: usize = 10_000;

// The flags are also the file's keys. Not `Debug`, since the file may hold secrets.
#[derive(clap::Args, Default, Deserialize)]
#[command(next_help_heading = "Sidecar")]
#[serde(default, deny_unknown_fields)]
pub struct Flags {
    /// A TOML file with these settings, limited tokens and push targets [env: FENCEPOST_CONFIG]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// The address; port 0 picks a free one [env: FENCEPOST_LISTEN] [default: 127.0.0.1:7411]
    #[arg(long, value_name = "ADDR", value_parser = values::address)]
    #[serde(deserialize_with = "values::address_in_file")]
    listen: Option<SocketAddr>,
    /// Listen on this unix socket instead [env: FENCEPOST_SOCKET]
    #[arg(long, value_name = "PATH", conflicts_with = "listen")]
    socket: Option<PathBuf>,
    /// A file with the token that requests must bear [env: FENCEPOST_TOKEN_FILE]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve HTTPS with this PEM certificate chain [env: FENCEPOST_HTTPS_CERT]
    #[arg(long, value_name = "FILE")]
    https_cert: Option<PathBuf>,
    /// The certificate's key, if it has a file of its own [env: FENCEPOST_HTTPS_KEY]
    #[arg(long, value_name = "FILE")]
    https_key: Option<PathBuf>,
    /// Also answer to this host name [env: FENCEPOST_ALLOW_HOST]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allow_host: Option<Vec<String>>,
    /// Let web pages of this origin make requests [env: FENCEPOST_ALLOW_ORIGIN]
    #[arg(long, value_name = "URL", value_delimiter = ',')]
    allow_origin: Option<Vec<String>>,
    /// How long a stop waits for running tasks [env: FENCEPOST_DRAIN_TIMEOUT] [default: 30s]
    #[arg(long, value_name = "D", value_parser = values::span)]
    drain_timeout: Option<Span>,
    /// How long a client may stall or idle [env: FENCEPOST_IDLE_TIMEOUT] [default: 30s]
    #[arg(long, value_name = "D", value_parser = values::span)]
    idle_timeout: Option<Span>,
    /// The most requests and streams at once [env: FENCEPOST_MAX_REQUESTS] [default: 10000]
    #[arg(long, value_name = "N")]
    max_requests: Option<usize>,
    #[arg(skip)]
    server: Option<String>,
    #[arg(skip)]
    namespace: Option<String>,
    #[arg(skip)]
    token: Vec<tokens::Entry>,
    #[arg(skip)]
    push: Vec<push::Entry>,
}

/// Whom a server is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Serves {
    Agents,
    /// The dashboard alone. It takes no work and has no keeper.
    People {
        read_only: bool,
    },
    Both,
}

pub struct Settings {
    pub serves: Serves,
    /// `None` leaves it to the command's default.
    pub address: Option<Address>,
    /// The broker's URLs, if the file has them.
    pub server: Option<String>,
    /// The namespace, if the file has it.
    pub namespace: Option<String>,
    pub(super) tokens: Tokens,
    /// The files of the certificate and of its key.
    pub(super) https: Option<(PathBuf, PathBuf)>,
    pub(super) allowed: Allowed,
    pub(super) drain_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) max_requests: usize,
    pub(super) push: Vec<push::Target>,
}

impl Settings {
    pub fn load(flags: Flags) -> Result<Self> {
        let given = flags.or(Flags::from_env()?);
        let file = given.config.as_deref().map(file::read).transpose()?.unwrap_or_default();
        let base_dir = given.config.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let (base_dir, all) = (base_dir.to_owned(), file.relative_to(base_dir));
        let all = given.or(all);

        let address = match (all.listen, all.socket) {
            (Some(_), Some(_)) => bail!("give listen or socket, not both"),
            (listen, socket) => listen.map(Address::Tcp).or(socket.map(Address::Unix)),
        };
        let https = match (all.https_cert, all.https_key) {
            (None, Some(_)) => bail!("--https-key needs a certificate: give --https-cert"),
            (Some(_), _) if matches!(address, Some(Address::Unix(_))) => {
                bail!("a unix socket cannot serve HTTPS: leave out --https-cert, or use --listen")
            }
            (cert, key) => cert.map(|cert| (cert.clone(), key.unwrap_or(cert))),
        };
        let tokens = Tokens::load(all.token_file.as_deref(), all.token, &base_dir)?;
        if let Some(exposed) = address.as_ref().and_then(Address::exposed) {
            ensure!(
                tokens.are_required(),
                "other machines could reach {exposed}, so it needs a token: give --token-file \
                 FILE, or listen on 127.0.0.1"
            );
        }
        let idle_timeout = all.idle_timeout.map_or(IDLE_TIMEOUT_DEFAULT, |span| span.0);
        ensure!(idle_timeout >= Duration::from_millis(100), "the idle timeout is at least 100ms");
        let max_requests = all.max_requests.unwrap_or(MAX_REQUESTS_DEFAULT);
        ensure!((1..=1_000_000).contains(&max_requests), "max requests must be 1 to 1000000");
        let [hosts, origins] = [all.allow_host, all.allow_origin].map(Option::unwrap_or_default);
        Ok(Self {
            serves: Serves::Agents,
            allowed: Allowed::new(address.as_ref(), &hosts, &origins)?,
            drain_timeout: all.drain_timeout.map_or(DRAIN_TIMEOUT_DEFAULT, |span| span.0),
            push: push::Target::load_all(all.push, &base_dir)?,
            server: all.server,
            namespace: all.namespace,
            address,
            tokens,
            https,
            idle_timeout,
            max_requests,
        })
    }
}

impl Flags {
    fn from_env() -> Result<Self> {
        let path = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        Ok(Self {
            config: path("FENCEPOST_CONFIG"),
            listen: variable("FENCEPOST_LISTEN", values::address)?,
            socket: path("FENCEPOST_SOCKET"),
            token_file: path("FENCEPOST_TOKEN_FILE"),
            https_cert: path("FENCEPOST_HTTPS_CERT"),
            https_key: path("FENCEPOST_HTTPS_KEY"),
            allow_host: variable("FENCEPOST_ALLOW_HOST", values::list)?,
            allow_origin: variable("FENCEPOST_ALLOW_ORIGIN", values::list)?,
            drain_timeout: variable("FENCEPOST_DRAIN_TIMEOUT", values::span)?,
            idle_timeout: variable("FENCEPOST_IDLE_TIMEOUT", values::span)?,
            max_requests: variable("FENCEPOST_MAX_REQUESTS", values::count)?,
            ..Self::default()
        })
    }

    /// Fills in from a weaker source. Either way to listen replaces both of the other's.
    fn or(self, weaker: Self) -> Self {
        let (listen, socket) = match (self.listen, self.socket) {
            (None, None) => (weaker.listen, weaker.socket),
            given => given,
        };
        Self {
            config: self.config.or(weaker.config),
            listen,
            socket,
            token_file: self.token_file.or(weaker.token_file),
            https_cert: self.https_cert.or(weaker.https_cert),
            https_key: self.https_key.or(weaker.https_key),
            allow_host: self.allow_host.or(weaker.allow_host),
            allow_origin: self.allow_origin.or(weaker.allow_origin),
            drain_timeout: self.drain_timeout.or(weaker.drain_timeout),
            idle_timeout: self.idle_timeout.or(weaker.idle_timeout),
            max_requests: self.max_requests.or(weaker.max_requests),
            // Only the file has the rest.
            ..weaker
        }
    }

    fn relative_to(mut self, dir: &Path) -> Self {
        let Self { socket, token_file, https_cert, https_key, .. } = &mut self;
        for path in [socket, token_file, https_cert, https_key].into_iter().flatten() {
            *path = dir.join(&path);
        }
        self
    }
}

fn variable<T>(name: &str, parse: fn(&str) -> Result<T, String>) -> Result<Option<T>> {
    let value = env::var_os(name).filter(|value| !value.is_empty());
    let parsed = value.map(|value| parse(value.to_string_lossy().trim())).transpose();
    parsed.map_err(|why| anyhow!("invalid {name}: {why}"))
}
