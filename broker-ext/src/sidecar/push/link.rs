//! Connections to an agent, one for each request.
//!
//! When a reused connection breaks, nobody can tell whether the agent closed it while it was idle or
//! died of the task. A new one leaves no doubt about which attempts to charge.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use bytes::Bytes;
use fencepost::input::read_text_file;
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper::header::{AUTHORIZATION, CONNECTION, HOST, HeaderValue};
use hyper::{HeaderMap, Method, Request, Response};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::connect::HttpConnector;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;
use tower::ServiceExt;

use super::address::Address;
use super::listening::Listening;
use crate::tls::provider;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Keeps firewalls from forgetting a connection while the agent thinks.
const KEEPALIVE: Duration = Duration::from_secs(30);
const PROBE_LINGER: Duration = Duration::from_millis(100);

pub struct Link {
    pub address: Address,
    connector: HttpsConnector<HttpConnector>,
}

/// Dropping it closes the connection, which aborts its request.
pub struct Connection<'a> {
    address: &'a Address,
    sender: SendRequest<Full<Bytes>>,
    driver: AbortOnDropHandle<hyper::Result<()>>,
}

impl Link {
    /// `ca_file` replaces the system's certificate authorities.
    pub fn new(address: Address, ca_file: Option<&Path>) -> Result<Self> {
        let roots = match (address.is_tls(), ca_file) {
            (true, Some(file)) => read_roots(file)?,
            (true, None) => system_roots()?,
            (false, Some(_)) => bail!("ca_file needs an https:// url"),
            (false, None) => RootCertStore::empty(),
        };
        let tls = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE));
        tcp.set_connect_timeout(Some(CONNECT_TIMEOUT));
        Ok(Self { address, connector: (tcp, tls).into() })
    }

    /// After an error, the agent is sure to have received nothing.
    pub async fn connect(&self) -> Result<Connection<'_>> {
        let connecting = self.connector.clone().oneshot(self.address.origin.clone());
        let stream = timeout(CONNECT_TIMEOUT, connecting).await.context("cannot connect")?;
        let stream = Listening(stream.map_err(|cause| anyhow!(cause))?);
        let (sender, driver) = handshake(stream).await?;
        let driver = AbortOnDropHandle::new(tokio::spawn(driver));
        Ok(Connection { address: &self.address, sender, driver })
    }

    /// Whether the agent takes connections. It is sent no request.
    pub async fn probe(&self) -> Result<()> {
        let mut connection = self.connect().await?;
        // A port forwarder with nothing behind it accepts, and then hangs up.
        let ended = timeout(PROBE_LINGER, &mut connection.driver).await;
        ensure!(ended.is_err(), "it closes each connection at once");
        Ok(())
    }
}

impl Connection<'_> {
    pub async fn post(
        &mut self,
        mut headers: HeaderMap,
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        headers.insert(HOST, self.address.host.clone());
        headers.insert(CONNECTION, HeaderValue::from_static("close"));
        headers.extend(self.address.authorization.clone().map(|value| (AUTHORIZATION, value)));
        let mut request = Request::new(Full::new(body));
        *request.method_mut() = Method::POST;
        *request.uri_mut() = self.address.path.clone();
        *request.headers_mut() = headers;
        Ok(self.sender.send_request(request).await?)
    }
}

/// The whole body, or `None` as soon as it is known to be over `limit` bytes.
pub async fn read(mut body: Incoming, limit: usize) -> Result<Option<Bytes>> {
    let mut bytes = Vec::new();
    while (bytes.len() as u64).saturating_add(body.size_hint().lower()) <= limit as u64 {
        let Some(frame) = body.frame().await else { return Ok(Some(bytes.into())) };
        bytes.extend_from_slice(&frame?.into_data().unwrap_or_default());
    }
    Ok(None)
}

fn read_roots(file: &Path) -> Result<RootCertStore> {
    let pem = read_text_file("ca_file", file)?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    ensure!(!roots.is_empty(), "the ca_file {} has no certificate in PEM form", file.display());
    Ok(roots)
}

fn system_roots() -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    ensure!(!roots.is_empty(), "this system has no certificate authorities; give ca_file");
    Ok(roots)
}
