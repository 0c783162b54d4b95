//! Reads single settings, in the same way from each source.

use std::net::SocketAddr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::duration;
use crate::sidecar::wire::Span;

pub fn address(text: &str) -> Result<SocketAddr, String> {
    let named = text.strip_prefix("localhost:").map(|port| format!("127.0.0.1:{port}"));
    let advice =
        "write an IP address and a port, such as 127.0.0.1:7411, [::1]:7411 or 0.0.0.0:7411";
    named.as_deref().unwrap_or(text).parse().map_err(|_| advice.to_owned())
}

pub fn address_in_file<'de, D: Deserializer<'de>>(
    reader: D,
) -> Result<Option<SocketAddr>, D::Error> {
    address(&String::deserialize(reader)?).map(Some).map_err(D::Error::custom)
}

pub fn span(text: &str) -> Result<Span, String> {
    duration::parse(text).map(Span)
}

pub fn count(text: &str) -> Result<usize, String> {
    text.parse().map_err(|_| "write a whole number".to_owned())
}

pub fn list(text: &str) -> Result<Vec<String>, String> {
    Ok(text.split(',').map(str::to_owned).collect())
}
