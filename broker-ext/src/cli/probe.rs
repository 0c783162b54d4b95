//! `fencepost probe`: a health check for images that have no HTTP client.

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use fencepost::input::read_text_file;
use http_body_util::{BodyExt, Empty, Limited};
use hyper::header::HOST;
use hyper::{Request, StatusCode, Uri};
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::{Global, duration, output};
use crate::tls::provider;

const BODY_BYTES_MAX: usize = 16 * 1024;

#[derive(clap::Args)]
pub struct Args {
    /// Such as http://127.0.0.1:7411/readyz; with no path, /readyz is asked
    url: String,
    /// Connect to this unix socket, whatever the URL's host
    #[arg(long, value_name = "PATH")]
    socket: Option<PathBuf>,
    /// A PEM file with the issuer of an https:// URL's certificate [default: the system's]
    #[arg(long, value_name = "FILE")]
    ca: Option<PathBuf>,
    /// How long to wait for the answer
    #[arg(long, value_name = "D", value_parser = duration::parse, default_value = "4s")]
    timeout: Duration,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let url = parse(&args.url)?;
    let asked = tokio::time::timeout(args.timeout, ask(&url, &args)).await;
    let (status, detail) = asked
        .with_context(|| format!("{url} did not answer in {}", duration::exact(args.timeout)))?
        .with_context(|| format!("cannot ask {url}"))?;
    match detail {
        _ if status.is_success() => {}
        Some(detail) => bail!("{url} answered {status}: {detail}"),
        None => bail!("{url} answered {status}"),
    }
    if global.json {
        output::print_json(&json!({"status": status.as_u16()}))?;
    } else {
        output::print(status)?;
    }
    Ok(ExitCode::SUCCESS)
}

fn parse(text: &str) -> Result<Uri> {
    ensure!(!text.contains('@'), "the URL cannot hold a password; health checks need none");
    let url = text.parse::<Uri>().ok();
    let url = url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let url = url.context("write a URL such as http://127.0.0.1:7411/readyz")?;
    let host = url.host().unwrap_or_default();
    // `Uri` takes a port that is no number for none at all.
    let has_port = url.authority().is_some_and(|authority| authority.as_str() != host);
    ensure!(!has_port || url.port().is_some(), "the URL's port must be a number up to 65535");
    if url.path() != "/" || text.ends_with('/') || url.query().is_some() {
        return Ok(url);
    }
    Ok(format!("{text}/readyz").parse()?)
}

async fn ask(url: &Uri, args: &Args) -> Result<(StatusCode, Option<String>)> {
    let is_tls = url.scheme_str() == Some("https");
    ensure!(is_tls || args.ca.is_none(), "--ca needs an https:// URL");
    if let Some(path) = &args.socket {
        ensure!(!is_tls, "--socket needs an http:// URL");
        let socket = UnixStream::connect(path).await;
        return get(url, socket.with_context(|| path.display().to_string())?).await;
    }
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = url.port_u16().unwrap_or(if is_tls { 443 } else { 80 });
    if !is_tls {
        return get(url, TcpStream::connect((host, port)).await?).await;
    }
    let (tls, name) = (connector(args)?, ServerName::try_from(host.to_owned())?);
    get(url, tls.connect(name, TcpStream::connect((host, port)).await?).await?).await
}

fn connector(args: &Args) -> Result<TlsConnector> {
    let issuers = match &args.ca {
        Some(file) => {
            let pem = read_text_file("--ca file", file)?;
            CertificateDer::pem_slice_iter(pem.as_bytes()).flatten().collect()
        }
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(issuers);
    ensure!(!roots.is_empty(), "there is no issuer to trust; give --ca a PEM certificate");
    let config = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    Ok(Arc::new(config).into())
}

/// The status, and the `detail` if the reply is a problem.
async fn get(
    url: &Uri,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<(StatusCode, Option<String>)> {
    let (mut sender, driver) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
    let request = Request::get(url.path_and_query().map_or("/", |path| path.as_str()))
        .header(HOST, url.authority().map_or("", |host| host.as_str()))
        .body(Empty::<Bytes>::new())?;
    let (head, body) = sender.send_request(request).await?.into_parts();
    let body = Limited::new(body, BODY_BYTES_MAX).collect().await.ok();
    let problem = body.and_then(|body| serde_json::from_slice::<Value>(&body.to_bytes()).ok());
    Ok((head.status, problem.and_then(|problem| Some(problem["detail"].as_str()?.to_owned()))))
}
