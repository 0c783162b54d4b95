//! Connection flags and variables, secrets, and logs.

use serde_json::json;

use crate::support::{BINARY, Site, run};

const LOGIN: &str = "authorization { user: ann, password: \"-s3cret\" }";

#[tokio::test]
async fn flags_go_anywhere_and_beat_the_environment() {
    let (site, elsewhere) = (Site::bare("authorization { token: s3cret }").await, Site::offline());
    let flags = ["--server", &site.url, "--namespace", "ours", "--token", "s3cret", "--json"];
    for args in [[&flags[..], &["init"]].concat(), [&["init"], &flags[..]].concat()] {
        let mut command = elsewhere.command(&args);
        command.env("FENCEPOST_NAMESPACE", "theirs").env("NATS_USER", "bob");
        assert_eq!(run(command).await.ok().json()["namespace"], "ours");
    }
    let mut command = site.command(&["task", "list"]);
    command.env("FENCEPOST_NAMESPACE", "ours").env("NATS_TOKEN", "s3cret").env("NATS_CREDS", "");
    run(command).await.exits(0, &["namespace ours"]);
}

#[tokio::test]
async fn secrets_never_show() {
    let site = Site::bare(LOGIN).await;
    let url = site.url.replace("//", "//ann:hunter2@");
    let cases: [(&[&str], i32); 5] = [
        (&["init", "--help"], 0),
        (&["init"], 1),
        (&["init", "--token", "hunter2"], 1),
        (&["init", "--server", &format!("{url}x")], 1),
        (&["init", "--password", "hunter2", "--wrong"], 2),
    ];
    for (args, code) in cases {
        let mut command = site.command(args);
        command.env("NATS_URL", &url).env("NATS_PASSWORD", "hunter2").env("RUST_LOG", "trace");
        let ran = run(command).await.exits(code, &[]);
        assert!(!format!("{ran:?}").contains("hunter2"), "{ran:?}");
    }
}

#[tokio::test]
async fn half_a_credential_is_refused() {
    let site = Site::offline();
    site.run(&["init", "--password", "x"]).await.refused(1, &["--user"]);
    site.run(&["init", "--tlskey", "x"]).await.refused(1, &["--tlscert"]);
    site.run(&["init", "--creds", "gone.creds"]).await.refused(1, &["gone.creds"]);
    site.run(&["init", "--nkey", "gone.nk"]).await.refused(1, &["gone.nk"]);
}

#[tokio::test]
async fn a_submit_inside_a_command_reaches_the_same_namespace() {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let pem = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&pem, identity.cert.pem() + &identity.signing_key.serialize_pem()).unwrap();
    let pem = pem.path();
    let tls = format!("tls {{ cert_file: {pem:?}, key_file: {pem:?}, handshake_first: true }}");
    let mut site = Site::bare(&format!("{LOGIN}\n{tls}\njetstream {{ domain: hub }}")).await;
    site.write("ca.pem", identity.cert.pem());

    // From here on, only the flags lead to the broker.
    let elsewhere = Site::offline();
    let url = std::mem::replace(&mut site.url, elsewhere.url.clone());
    let flags = format!(
        "--server {url} --namespace ours --user ann --password -s3cret --tlsca ca.pem --tlsfirst \
         --js-domain hub"
    );
    let flags: Vec<_> = flags.split(' ').collect();
    let with_flags = async |args: &[&str]| site.run(&[args, &flags].concat()).await.ok();
    with_flags(&["init"]).await;
    let _worker = site.worker(&flags, &format!("cd / && '{BINARY}' submit inner - --json")).await;
    let outer = with_flags(&["submit", "job", "[7]", "--attempts=1", "--wait", "--json"]).await;
    let outer = outer.json();
    let inner = outer["result"]["id"].as_str().unwrap();
    assert_eq!(with_flags(&["task", "show", inner, "--json"]).await.json()["payload"], json!([7]));
}

#[tokio::test]
async fn library_warnings_are_plain_lines() {
    let mut site = Site::new().await;
    let worker = site.worker(&[], "cat").await;
    site.cluster.as_mut().unwrap().kill(0).await;
    worker.says("\nwarning: lost the connection to the broker; reconnecting\n").await;
}

#[tokio::test]
async fn rust_log_raises_the_level() {
    let site = Site::new().await;
    assert_eq!(site.run(&["init"]).await.ok().stderr, "");
    let mut command = site.command(&["init"]);
    command.env("RUST_LOG", "async_nats=debug");
    run(command).await.exits(0, &["debug: "]);
}
