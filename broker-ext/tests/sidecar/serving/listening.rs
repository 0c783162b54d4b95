//! Ports, unix sockets and TLS.

use std::os::unix::fs::PermissionsExt;
use std::sync::Arc;

use tokio::net::UnixStream;
use tokio_rustls::TlsConnector;

use super::Wire;
use crate::cli::{Running, Site, parse};
use crate::support::Sidecar;

#[tokio::test]
async fn it_prints_its_url_and_keeps_its_port() {
    let site = Site::offline();
    let mut first = Running::start(site.command(&["sidecar", "--listen=localhost:0", "--json"]));
    let ready = parse(&first.process.line().await);
    let address = ready["url"].as_str().unwrap().strip_prefix("http://").unwrap();
    site.run(&["sidecar", "--listen", address]).await.refused(1, &["already in use"]);
    site.run(&["sidecar", "--listen", "7411"]).await.refused(2, &["such as 127.0.0.1:7411"]);
}

#[tokio::test]
async fn a_socket_is_private_and_replaces_only_a_dead_one() {
    let site = Site::new().await;
    let (args, path) = (["sidecar", "--socket", "s.sock"], site.path("s.sock"));
    let mut first = Sidecar::spawn(site.command(&args)).await;
    assert_eq!(first.url, format!("unix:{}", path.canonicalize().unwrap().display()));
    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
    site.run(&args).await.refused(1, &["already in use"]);
    first.running.process.kill().await;

    let mut second = Sidecar::spawn(site.command(&args)).await;
    Wire(UnixStream::connect(&path).await.unwrap()).gets_served().await;
    assert!(second.running.process.terminate().await.success());
    assert!(!path.exists());

    site.write("s.sock", "somebody's notes");
    site.run(&args).await.refused(1, &["other than a socket"]);
    assert!(path.is_file());
}

#[tokio::test]
async fn it_serves_https() {
    let site = Site::new().await;
    let identity = || rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let ours = identity();
    site.write("cert.pem", format!("\u{feff}{}", ours.cert.pem().replace('\n', "\r\n")));
    site.write("key.pem", ours.signing_key.serialize_pem());
    site.write("other.pem", identity().signing_key.serialize_pem());
    for (key, cause) in [("cert.pem", "no unencrypted private key"), ("other.pem", "does not fit")]
    {
        let args = ["sidecar", "--listen=127.0.0.1:0", "--https-cert=cert.pem", "--https-key", key];
        site.run(&args).await.refused(1, &[key, cause]);
    }

    let sidecar = Sidecar::start(&site, &["--https-cert=cert.pem", "--https-key=key.pem"]).await;
    assert!(sidecar.url.starts_with("https://"));
    assert!(!Wire::head(&sidecar, "GET /healthz", "").await.rest().await.contains("200"));
    let mut roots = rustls::RootCertStore::empty();
    roots.add(ours.cert.der().clone()).unwrap();
    #[allow(deprecated, reason = "ring is the workspace's only TLS provider")]
    let config =
        rustls::ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    let (name, plain) = ("localhost".try_into().unwrap(), Wire::open(&sidecar).await.0);
    Wire(TlsConnector::from(Arc::new(config)).connect(name, plain).await.unwrap())
        .gets_served()
        .await;
}
