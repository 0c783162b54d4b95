//! `fencepost probe`

use serde_json::json;

use crate::cli::Site;
use crate::support::Sidecar;

#[tokio::test]
async fn a_probe_passes_only_while_the_check_does() {
    let site = Site::bare("").await;
    let mut sidecar = Sidecar::start(&site, &[]).await;
    let url = sidecar.url.clone();
    site.run(&["probe", &format!("{url}/healthz")]).await.ok();
    site.run(&["probe", &url]).await.refused(1, &["/readyz answered 503", "fencepost init"]);

    site.run(&["init"]).await.ok();
    let passes = || async { Some(site.run(&["probe", &url, "--json"]).await).filter(is_ok) };
    let passed = fencepost_testkit::eventually("the probe to pass", passes).await;
    assert_eq!(passed.json(), json!({"status": 200}));

    sidecar.running.process.freeze().await;
    site.run(&["probe", &url, "--timeout=100ms"]).await.refused(1, &["did not answer in 100ms"]);
    sidecar.running.process.kill().await;
    site.run(&["probe", &url]).await.refused(1, &["cannot ask"]);
}

fn is_ok(ran: &crate::cli::Ran) -> bool {
    ran.code == Some(0)
}

#[tokio::test]
async fn a_probe_reaches_a_socket_and_checks_a_certificate() {
    let site = Site::new().await;
    let _local = Sidecar::spawn(site.command(&["sidecar", "--socket", "s.sock"])).await;
    site.run(&["probe", "http://localhost", "--socket", "s.sock"]).await.ok();

    let identity = || rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let ours = identity();
    site.write("cert.pem", ours.cert.pem());
    site.write("key.pem", ours.signing_key.serialize_pem());
    site.write("other.pem", identity().cert.pem());
    let secure = Sidecar::start(&site, &["--https-cert=cert.pem", "--https-key=key.pem"]).await;
    site.run(&["probe", &secure.url, "--ca=cert.pem"]).await.ok();
    site.run(&["probe", &secure.url, "--ca=other.pem"]).await.refused(1, &["certificate"]);
    site.run(&["probe", &secure.url, "--ca=key.pem"]).await.refused(1, &["no issuer"]);

    let address = secure.url.trim_start_matches("https://");
    site.run(&["probe", address]).await.refused(1, &["write a URL"]);
    let with_password = site.run(&["probe", &format!("https://me:hush@{address}")]).await;
    assert!(!with_password.refused(1, &["password"]).stderr.contains("hush"));
}
