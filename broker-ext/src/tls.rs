//! The TLS provider of the binary's own servers and clients.

use std::sync::Arc;

use rustls::crypto::CryptoProvider;

#[allow(deprecated, reason = "ring is the workspace's only TLS provider")]
pub fn provider() -> Arc<CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
