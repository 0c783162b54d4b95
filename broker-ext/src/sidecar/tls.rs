//! HTTPS from PEM files.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use fencepost::input::read_text_file;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use crate::tls::provider;

pub fn acceptor(cert_file: &Path, key_file: &Path) -> Result<TlsAcceptor> {
    let (cert, key) = (read_text_file("certificate", cert_file)?, read_text_file("key", key_file)?);
    let (cert_file, key_file) = (cert_file.display(), key_file.display());
    // The parser's errors are left out, since they can quote a line of the key.
    let chain = CertificateDer::pem_slice_iter(cert.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = (chain.ok().filter(|chain| !chain.is_empty()))
        .with_context(|| format!("{cert_file} has no certificate in PEM form"))?;
    let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).ok().with_context(|| {
        format!("{key_file} has no unencrypted private key in PEM form; --https-key names its file")
    })?;
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .with_context(|| {
            format!("the key in {key_file} does not fit the certificate {cert_file}")
        })?;
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    Ok(Arc::new(config).into())
}
