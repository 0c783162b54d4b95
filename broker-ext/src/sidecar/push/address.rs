//! An agent's URL. Any part after the host may be a credential, so no message quotes it.

use anyhow::{Context, Result, ensure};
use data_encoding::BASE64;
use hyper::Uri;
use hyper::header::HeaderValue;
use percent_encoding::percent_decode_str;

/// Blanking out anything shorter would garble an agent's message.
const PRIVATE_BYTES_MIN: usize = 4;

pub struct Address {
    /// The scheme, host and port, which are safe to show.
    pub origin: Uri,
    pub host: HeaderValue,
    /// With the query.
    pub path: Uri,
    pub authorization: Option<HeaderValue>,
    /// What an agent might repeat in an error, and a task's history must not keep.
    pub private: Vec<String>,
}

impl Address {
    pub fn parse(url: &str) -> Result<Self> {
        let form = "write it as http://HOST[:PORT]/PATH or https://…, with special characters \
            percent-encoded";
        let url: Uri = url.trim().parse().context(form)?;
        let scheme = url.scheme_str().filter(|scheme| matches!(*scheme, "http" | "https"));
        let (scheme, authority) = scheme.zip(url.authority()).context(form)?;
        let (login, host) = match authority.as_str().rsplit_once('@') {
            Some((login, host)) => (Some(login), host),
            None => (None, authority.as_str()),
        };
        // `Uri` takes a port that it cannot read for no port at all.
        let port_is_valid = host == authority.host() || authority.port_u16() > Some(0);
        ensure!(port_is_valid && !authority.host().is_empty(), "bad host or port; {form}");
        let query = url.query().map_or(String::new(), |query| format!("?{query}"));

        let values = query.split(['?', '&']).filter_map(|pair| pair.splitn(2, '=').last());
        let mut private: Vec<_> = (values.chain([url.path()]))
            .chain(login.into_iter().flat_map(|login| login.splitn(2, ':')))
            .flat_map(|part| [part.to_owned(), percent_decode_str(part).decode_utf8_lossy().into()])
            .collect();
        let basic = login.map(basic_credentials);
        private.extend(basic.clone());
        private.retain(|part| part.len() >= PRIVATE_BYTES_MIN);
        Ok(Self {
            origin: format!("{scheme}://{host}").parse()?,
            host: host.try_into()?,
            path: format!("{}{query}", url.path()).parse()?,
            authorization: basic.map(|basic| format!("Basic {basic}").try_into()).transpose()?,
            private,
        })
    }

    pub fn is_tls(&self) -> bool {
        self.origin.scheme_str() == Some("https")
    }
}

fn basic_credentials(login: &str) -> String {
    let colon = (!login.contains(':')).then_some(b':');
    BASE64.encode(&percent_decode_str(login).chain(colon).collect::<Vec<_>>())
}
