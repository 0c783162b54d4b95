//! Keeps web pages out. A page gives itself away by its `Origin`, or by its `Host` once its own
//! name has been pointed at this machine.

use std::net::IpAddr;

use anyhow::ensure;
use axum::extract::Request;
use axum::http::header::{
    ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS, ACCESS_CONTROL_ALLOW_ORIGIN,
    ACCESS_CONTROL_EXPOSE_HEADERS, VARY,
};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method};

use super::extract::header;
use super::listen::Address;
use super::problem::{Code, Problem, Result};

pub struct Allowed {
    hosts: Vec<String>,
    origins: Vec<String>,
    /// On a network. An IP address as the `Host` cannot come from a rebound name.
    any_ip: bool,
    /// On a unix socket, where clients make a `Host` up and no browser can connect.
    any_host: bool,
}

impl Allowed {
    pub fn new(
        address: Option<&Address>,
        hosts: &[String],
        origins: &[String],
    ) -> anyhow::Result<Self> {
        let tidy = |texts: &[String]| -> Vec<_> {
            texts.iter().map(|text| text.trim().trim_end_matches('/').to_lowercase()).collect()
        };
        let (hosts, origins) = (tidy(hosts), tidy(origins));
        for host in &hosts {
            ensure!(
                name_in(host).is_some_and(|name| name == *host),
                "cannot allow the host {host:?}: write a name alone, such as sidecar.internal"
            );
        }
        for origin in &origins {
            ensure!(
                origin.split_once("://").and_then(|(_, rest)| name_in(rest)).is_some(),
                "cannot allow the origin {origin:?}: write a scheme and a host, such as \
                 http://localhost:3000"
            );
        }
        let any_ip = address.and_then(Address::exposed).is_some();
        Ok(Self { hosts, origins, any_ip, any_host: matches!(address, Some(Address::Unix(_))) })
    }

    /// Refuses a foreign request. Returns its origin, if it is from a page of another allowed one.
    pub fn check(&self, request: &Request) -> Result<Option<HeaderValue>> {
        let refuse = |name, detail| Err(Problem::new(Code::Forbidden, detail).about(name));
        let headers = request.headers();
        let host = header(headers, "Host")?;
        if let Some(host) = host.filter(|host| !self.any_host && !self.is_ours(host)) {
            let detail = format!("the Host {host:?} is foreign; --allow-host admits a name");
            return refuse("Host", detail);
        }
        let Some(origin) = header(headers, "Origin")? else {
            // A page's images and scripts are fetched with no `Origin`.
            if let Some("cross-site" | "same-site") = header(headers, "Sec-Fetch-Site")?
                && !opens_dashboard(request)?
            {
                return refuse("Sec-Fetch-Site", "requests from other sites are refused".into());
            }
            return Ok(None);
        };
        if self.origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin)) {
            return Ok(HeaderValue::from_str(origin).ok());
        }
        match origin.split_once("://") {
            Some((_, from)) if Some(from) == host && self.is_ours(from) => Ok(None),
            _ => {
                let detail = format!("the Origin {origin:?} is foreign; --allow-origin admits one");
                refuse("Origin", detail)
            }
        }
    }

    fn is_ours(&self, host: &str) -> bool {
        let Some(name) = name_in(host) else { return false };
        let ip = name.trim_start_matches('[').trim_end_matches(']').parse::<IpAddr>();
        ip.is_ok_and(|ip| self.any_ip || ip.to_canonical().is_loopback())
            || name == "localhost"
            || self.hosts.contains(&name)
    }
}

/// Whether someone has followed a link to the dashboard's page, which holds no data, as from an
/// alert. A frame has another destination.
fn opens_dashboard(request: &Request) -> Result<bool> {
    Ok(request.method() == Method::GET
        && request.uri().path() == "/"
        && header(request.headers(), "Sec-Fetch-Dest")? == Some("document"))
}

/// The name in `name` or `name:port`.
fn name_in(host: &str) -> Option<String> {
    let authority = host.parse::<Authority>().ok().filter(|_| !host.contains(['@', '*']))?;
    Some(authority.host().trim_end_matches('.').to_ascii_lowercase())
}

/// Lets a page of this origin read the reply, and send whatever the API takes.
pub fn share_with(origin: HeaderValue, headers: &mut HeaderMap) {
    headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
    for (name, value) in [
        (ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, DELETE"),
        (ACCESS_CONTROL_ALLOW_HEADERS, "Authorization, *"),
        (ACCESS_CONTROL_EXPOSE_HEADERS, "Retry-After"),
        (VARY, "Origin"),
    ] {
        headers.insert(name, HeaderValue::from_static(value));
    }
}
