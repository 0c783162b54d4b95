//! Opens a NATS connection with the usual ways to authenticate.

use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use async_nats::{
    ConnectError, ConnectErrorKind, ConnectOptions, Event, ReconnectToServer, Server, ServerAddr,
    ServerError,
};

use super::denials::Pending;
use crate::error::{Error, ErrorKind, Result};
use crate::machine::random;
use crate::protocol::subject::check_inbox_prefix;

pub const DEFAULT_SERVER: &str = "nats://127.0.0.1:4222";
const SECRET_FILE_BYTES_MAX: u64 = 1024 * 1024;

#[derive(Clone, Default)]
pub struct Dial {
    /// URLs, separated by commas.
    pub servers: Option<String>,
    pub user_and_password: Option<(String, String)>,
    pub token: Option<String>,
    pub nkey_seed: Option<String>,
    pub nkey_file: Option<PathBuf>,
    pub credentials_file: Option<PathBuf>,
    pub tls_ca: Option<PathBuf>,
    pub tls_identity: Option<(PathBuf, PathBuf)>,
    pub tls_first: bool,
    pub inbox_prefix: Option<String>,
}

// Any field may hold a secret, the URLs included.
impl fmt::Debug for Dial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dial").finish_non_exhaustive()
    }
}

impl Dial {
    pub async fn connect(self, pending: Arc<Pending>) -> Result<async_nats::Client> {
        let servers = parse_servers(self.servers.as_deref().unwrap_or(DEFAULT_SERVER))?;
        let (rota, complaints) = (Rota::default(), Mutex::default());
        let mut options = ConnectOptions::new()
            .name("fencepost")
            // The default takes minutes to notice a dead link.
            .ping_interval(Duration::from_secs(2))
            // Holders must be back well within the time that others give them after an outage.
            .reconnect_delay_callback(|tries| {
                Duration::from_millis(25 * tries.saturating_sub(1).min(10) as u64)
            })
            .reconnect_to_server_callback(move |pool, last| {
                // The first connection tries them all by itself.
                let next = (!last.server_id.is_empty()).then(|| rota.next(&pool)).flatten();
                std::future::ready(next.map(|addr| ReconnectToServer { addr, delay: None }))
            })
            .event_callback(move |event| {
                hear(&event, &pending, &complaints);
                async {}
            });
        if let Some(prefix) = &self.inbox_prefix {
            check_inbox_prefix(prefix)?;
            options = options.custom_inbox_prefix(prefix);
        }

        let in_url = servers.iter().find(|server| server.has_user_pass());
        let from_url = |part: Option<&str>| {
            part.map(|part| {
                percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned()
            })
        };
        let in_url =
            in_url.map(|server| (from_url(server.username()), from_url(server.password())));
        options = match (self.user_and_password, self.token, in_url) {
            (Some((user, password)), ..) | (None, None, Some((Some(user), Some(password)))) => {
                options.user_and_password(user, password)
            }
            (None, Some(token), _) | (None, None, Some((Some(token), None))) => {
                options.token(token)
            }
            _ => options,
        };
        if let Some(path) = &self.nkey_file {
            let text = read_secret("nkey file", path)?;
            let seed = text.lines().map(str::trim).find(|line| line.starts_with("SU"));
            let seed =
                seed.ok_or_else(|| unusable("nkey file", path, "it has no user seed (SU…)"))?;
            options = options.nkey(seed.to_owned());
        }
        if let Some(seed) = self.nkey_seed {
            options = options.nkey(seed.trim().to_owned());
        }
        if let Some(path) = &self.credentials_file {
            let parsed = options.credentials(&read_secret("credentials file", path)?);
            options = parsed.map_err(|cause| unusable("credentials file", path, cause))?;
        }
        if let Some(path) = self.tls_ca {
            check_pem("CA certificate", &path)?;
            options = options.add_root_certificates(path);
        }
        if let Some((certificate, key)) = self.tls_identity {
            check_pem("client certificate", &certificate)?;
            check_pem("client key", &key)?;
            options = options.add_client_certificate(certificate, key);
        }
        if self.tls_first {
            options = options.tls_first();
        }
        options.connect(&servers).await.map_err(|cause| refused(&servers, &cause))
    }
}

fn parse_servers(list: &str) -> Result<Vec<ServerAddr>> {
    let urls = list.split(',').map(str::trim).filter(|url| !url.is_empty());
    let parse = |(index, url): (usize, &str)| {
        url.parse().map_err(|cause| {
            let place = index + 1;
            Error::invalid(format!(
                "server URL {place} is invalid ({cause}); use the form {DEFAULT_SERVER}"
            ))
        })
    };
    let servers: Vec<_> = urls.enumerate().map(parse).collect::<Result<_>>()?;
    if servers.is_empty() {
        return Err(Error::invalid(format!(
            "no server URL was given; use the form {DEFAULT_SERVER}"
        )));
    }
    Ok(servers)
}

fn unusable(what: &str, path: &Path, why: impl fmt::Display) -> Error {
    Error::invalid(format!("cannot use the {what} {path:?}: {why}"))
}

/// The file's text, without the marks that editors add.
fn read_secret(what: &str, path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)
        .and_then(|file| file.take(SECRET_FILE_BYTES_MAX).read_to_end(&mut bytes))
        .map_err(|cause| unusable(what, path, cause))?;
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text =
        text.ok_or_else(|| unusable(what, path, "it is binary or UTF-16; save it as UTF-8 text"))?;
    Ok(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
}

fn check_pem(what: &str, path: &Path) -> Result<()> {
    let is_pem = read_secret(what, path)?.contains("-----BEGIN");
    is_pem.then_some(()).ok_or_else(|| unusable(what, path, "it is not in PEM form"))
}

fn refused(servers: &[ServerAddr], cause: &ConnectError) -> Error {
    let text = cause.to_string();
    let is_tls =
        ["certificate", "Certificate", "alert", "TLS"].iter().any(|word| text.contains(word));
    let (kind, advice) = match cause.kind() {
        ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => (
            ErrorKind::Unauthorized,
            "check the user and password, token, nkey or credentials file",
        ),
        ConnectErrorKind::ServerParse | ConnectErrorKind::Configuration => {
            (ErrorKind::InvalidInput, "check the connection settings")
        }
        kind if kind == ConnectErrorKind::Tls || is_tls => {
            (ErrorKind::Unauthorized, "check the TLS settings: the CA, and the client certificate")
        }
        _ => (
            ErrorKind::Unavailable,
            "check the address, or start a local broker with `fencepost dev`",
        ),
    };
    let places: Vec<_> =
        servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
    Error::new(kind, format!("cannot connect to {}: {text}; {advice}", places.join(", ")))
}

/// Takes the servers in turn, and the one that was lost last: if it is frozen, trying it again
/// would use up much of a lease.
#[derive(Default)]
struct Rota(Mutex<Option<ServerAddr>>);

impl Rota {
    fn next(&self, pool: &[Server]) -> Option<ServerAddr> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let is_last = |it: &Server| last.as_ref().map_or(it.did_connect, |last| it.addr == *last);
        let others = pool.len().checked_sub(1).filter(|others| *others > 0)?;
        let at = pool.iter().position(is_last).unwrap_or(0);
        // The clients of a lost server spread over the others.
        let step =
            if pool[at].failed_attempts == 0 { random::<u32>() as usize % others } else { 0 };
        Some(last.insert(pool[(at + 1 + step) % pool.len()].addr.clone()).clone())
    }
}

/// `complaints` are the reasons for failing to reconnect that have been logged in this outage.
fn hear(event: &Event, pending: &Pending, complaints: &Mutex<Vec<String>>) {
    let mut complaints = complaints.lock().unwrap_or_else(PoisonError::into_inner);
    match event {
        Event::ClientError(cause)
            if complaints.len() < 8 && !complaints.contains(&cause.to_string()) =>
        {
            tracing::warn!("cannot reconnect to the broker yet: {cause}");
            complaints.push(cause.to_string());
        }
        Event::Connected => complaints.clear(),
        Event::ServerError(ServerError::Other(complaint)) if pending.hear(complaint) => {}
        Event::Disconnected => tracing::warn!("lost the connection to the broker; reconnecting"),
        Event::ServerError(cause) => tracing::warn!("the broker reported an error: {cause}"),
        _ => tracing::debug!(%event, "connection event"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lost_server_is_not_the_first_to_be_tried_again_and_none_is_left_out() {
        let server = |port| Server {
            addr: format!("nats://127.0.0.1:{port}").parse().unwrap(),
            failed_attempts: 0,
            did_connect: port == 2,
            is_discovered: false,
            last_error: None,
        };
        for _ in 0..20 {
            let (rota, mut pool) = (Rota::default(), [1, 2, 3].map(server));
            let mut tried = Vec::new();
            for _ in 0..3 {
                tried.push(rota.next(&pool).unwrap().port());
                pool[usize::from(tried[tried.len() - 1]) - 1].failed_attempts += 1;
            }
            assert!(tried == [1, 2, 3] || tried == [3, 1, 2], "{tried:?}");
        }
        assert_eq!(Rota::default().next(&[server(2)]), None);
    }
}
