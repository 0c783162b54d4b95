//! Blocking HTTP downloads, bounded in size and time.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

const CONNECT_WAIT: Duration = Duration::from_secs(20);

pub(super) fn get(url: &str, limit_bytes: u64, wait: Duration) -> Result<Vec<u8>> {
    let shown = without_credentials(url);
    let uri = url.parse::<Uri>().ok();
    let uri = uri
        .filter(|uri| matches!(uri.scheme_str(), Some("http" | "https")))
        .ok_or_else(|| anyhow!("{shown} is not an http:// or https:// URL"))?;
    let response = agent(&uri, wait).get(uri).call();
    response
        .and_then(|response| {
            let body = response.into_body().into_with_config();
            body.limit(limit_bytes).read_to_vec()
        })
        .map_err(|error| match error {
            ureq::Error::StatusCode(status) => anyhow!("{shown} answered HTTP {status}"),
            ureq::Error::Timeout(_) => anyhow!("{shown} timed out"),
            ureq::Error::BodyExceedsLimit(_) => anyhow!("{shown} is over {limit_bytes} bytes"),
            ureq::Error::Io(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
                anyhow!("{shown} was cut short; try again")
            }
            other => anyhow!("cannot download {shown}: {other}"),
        })
}

/// The URL as it may be printed.
pub(super) fn without_credentials(url: &str) -> String {
    let (scheme, rest) = url.split_at(url.find("://").map_or(0, |at| at + 3));
    let authority = rest.split('/').next().unwrap_or(rest);
    let host_start = authority.rfind('@').map_or(0, |at| at + 1);
    format!("{scheme}{}", &rest[host_start..])
}

fn agent(uri: &Uri, wait: Duration) -> ureq::Agent {
    let system = rustls_native_certs::load_native_certs().certs;
    let roots = system.iter().map(|der| Certificate::from_der(der).to_owned());
    #[allow(deprecated, reason = "ring is the workspace's only TLS provider")]
    let provider = rustls::crypto::ring::default_provider();
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(provider))
        .root_certs(RootCerts::Specific(Arc::new(roots.collect())));
    let mut config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        // Keeps a redirect from leaving TLS.
        .https_only(uri.scheme_str() == Some("https"))
        .timeout_connect(Some(CONNECT_WAIT))
        .timeout_global(Some(wait));
    let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback()) {
        config = config.proxy(None);
    }
    config.build().new_agent()
}
