//! The ways to reach a broker, and the errors when that fails.

use std::path::PathBuf;

use data_encoding::BASE64URL_NOPAD;
use fencepost::local::Options;
use fencepost_client::{Client, ClientBuilder, ErrorKind, NamespaceOptions, Payload};
use fencepost_testkit::{Cluster, Port, eventually};
use futures::StreamExt;
use nkeys::KeyPair;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{echo, ended, refused};

fn at(cluster: &Cluster) -> ClientBuilder {
    Client::builder().servers(cluster.url(0))
}

/// Uses every part of JetStream that the client needs.
async fn works(builder: ClientBuilder) {
    let client = builder.init(NamespaceOptions::new()).await.unwrap();
    let (_worker, _) = echo(&client, "job").await;
    let sent = Payload::from_bytes(vec![7; 300_000]);
    assert!(ended(&client.submit("job", sent.clone()).await.unwrap()).await.result == Some(sent));
    assert_eq!(client.tasks().stream().count().await, 1);
}

fn file(folder: &TempDir, name: &str, text: impl AsRef<[u8]>) -> PathBuf {
    let path = folder.path().join(name);
    std::fs::write(&path, text).unwrap();
    path
}

#[tokio::test]
async fn a_url_list_skips_a_dead_server() {
    let (cluster, dead) = (Cluster::single().await, Port::reserve());
    works(Client::builder().servers(format!("{} , {},", dead.address(), cluster.url(0)))).await;
    let error = Client::connect(format!("nats://me:hunter2@{}", dead.address())).await.unwrap_err();
    assert!(
        error.kind() == ErrorKind::Unavailable && error.to_string().contains("fencepost dev"),
        "{error}"
    );
    assert!(!error.to_string().contains("hunter2"));
    refused(Client::connect("http://127.0.0.1").await, ErrorKind::InvalidInput, "server URL 1");
}

#[tokio::test]
async fn user_and_password() {
    let cluster =
        Cluster::single_with(r#"authorization { user: me, password: "p@ss,word" }"#).await;
    works(at(&cluster).user_and_password("me", "p@ss,word")).await;
    works(Client::builder().servers(cluster.url(0).replace("//", "//me:p%40ss%2Cword@"))).await;
    let wrong = at(&cluster).user_and_password("me", "hunter2");
    assert!(!format!("{wrong:?}").contains("hunter2"));
    refused(wrong.connect().await, ErrorKind::Unauthorized, "check the user and password");
}

#[tokio::test]
async fn token() {
    let cluster = Cluster::single_with("authorization { token: sesame }").await;
    works(at(&cluster).token("sesame")).await;
    works(Client::builder().servers(cluster.url(0).replace("//", "//sesame@"))).await;
    refused(at(&cluster).connect().await, ErrorKind::Unauthorized, "token");
}

#[tokio::test]
async fn nkey() {
    let (user, folder) = (KeyPair::new_user(), TempDir::new().unwrap());
    let cluster = Cluster::single_with(&format!(
        "authorization {{ users: [{{ nkey: {} }}] }}",
        user.public_key()
    ))
    .await;
    let seed = user.seed().unwrap();
    works(at(&cluster).nkey(&seed)).await;
    works(at(&cluster).nkey_file(file(&folder, "seed", format!("\u{feff}{seed}\r\n\r\n")))).await;
    refused(
        at(&cluster).nkey(KeyPair::new_user().seed().unwrap()).connect().await,
        ErrorKind::Unauthorized,
        "nkey",
    );
    let wide: Vec<u8> = seed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    refused(
        at(&cluster).nkey_file(file(&folder, "wide", wide)).connect().await,
        ErrorKind::InvalidInput,
        "UTF-16",
    );
}

fn jwt(issuer: &KeyPair, subject: &KeyPair, mut nats: Value) -> String {
    nats["version"] = 2.into();
    let claims = json!({ "iat": 1, "iss": issuer.public_key(), "sub": subject.public_key(), "name": "test", "nats": nats });
    let parts = [json!({ "typ": "JWT", "alg": "ed25519-nkey" }), claims];
    let signed = parts.map(|part| BASE64URL_NOPAD.encode(part.to_string().as_bytes())).join(".");
    format!("{signed}.{}", BASE64URL_NOPAD.encode(&issuer.sign(signed.as_bytes()).unwrap()))
}

#[tokio::test]
async fn credentials_file() {
    let (operator, system, account) =
        (KeyPair::new_operator(), KeyPair::new_account(), KeyPair::new_account());
    let (user, folder) = (KeyPair::new_user(), TempDir::new().unwrap());
    let unlimited = |names: &[&str]| names.iter().map(|name| (*name, -1)).collect::<Value>();
    let limits = unlimited(&[
        "subs",
        "data",
        "payload",
        "conn",
        "disk_storage",
        "mem_storage",
        "streams",
        "consumer",
    ]);
    let config = format!(
        "operator: {}\nsystem_account: {system_key}\nresolver: MEMORY\nresolver_preload {{\n{system_key}: {}\n{}: {}\n}}",
        jwt(&operator, &operator, json!({ "type": "operator" })),
        jwt(&operator, &system, json!({ "type": "account" })),
        account.public_key(),
        jwt(&operator, &account, json!({ "type": "account", "limits": limits })),
        system_key = system.public_key(),
    );
    let cluster = Cluster::single_with(&config).await;
    let mut rights = unlimited(&["subs", "data", "payload"]);
    rights["type"] = "user".into();
    let block =
        |what, text| format!("-----BEGIN {what}-----\r\n{text}\r\n------END {what}------\r\n\r\n");
    let creds = block("NATS USER JWT", jwt(&account, &user, rights))
        + &block("USER NKEY SEED", user.seed().unwrap());

    works(at(&cluster).credentials_file(file(&folder, "user.creds", creds))).await;
    for path in [file(&folder, "empty.creds", ""), folder.path().join("absent.creds")] {
        refused(
            at(&cluster).credentials_file(path).connect().await,
            ErrorKind::InvalidInput,
            ".creds",
        );
    }
}

#[tokio::test]
async fn tls_and_mutual_tls() {
    let folder = TempDir::new().unwrap();
    let mut params = rcgen::CertificateParams::default();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(params, rcgen::KeyPair::generate().unwrap()).unwrap();
    let ca = file(&folder, "ca.pem", authority.pem());
    let issue = |name: &str| {
        let key = rcgen::KeyPair::generate().unwrap();
        let params = rcgen::CertificateParams::new(["127.0.0.1".to_owned()]).unwrap();
        let certificate = params.signed_by(&key, &authority).unwrap().pem();
        (
            file(&folder, &format!("{name}.pem"), certificate),
            file(&folder, &format!("{name}.key"), key.serialize_pem()),
        )
    };
    let ((server, server_key), (client, client_key)) = (issue("server"), issue("client"));
    let start = async |more: &str| {
        Cluster::single_with(&format!(
            "tls {{ cert_file: {server:?}, key_file: {server_key:?}, ca_file: {ca:?}, {more} }}"
        ))
        .await
    };

    let cluster = start("verify: false").await;
    works(at(&cluster).tls_ca(&ca)).await;
    refused(at(&cluster).connect().await, ErrorKind::Unauthorized, "TLS settings");
    let cluster = start("verify: true").await;
    works(at(&cluster).tls_ca(&ca).tls_client_certificate(&client, &client_key)).await;
    refused(
        at(&cluster).tls_ca(&ca).connect().await,
        ErrorKind::Unauthorized,
        "client certificate",
    );
    let cluster = start("handshake_first: true").await;
    works(at(&cluster).tls_ca(&ca).tls_first()).await;
}

#[tokio::test]
async fn a_jetstream_domain_is_reached_through_a_leaf_node() {
    let port = Port::reserve();
    let hub = Cluster::single_with(&format!(
        "jetstream {{ domain: hub }}\nleafnodes {{ listen: \"{}\" }}",
        port.address()
    ))
    .await;
    let remote = format!(
        "jetstream {{ domain: edge }}\nleafnodes {{ remotes: [{{ url: \"nats://{}\" }}] }}",
        port.address()
    );
    let leaf = Options::new().config(remote).start().await.unwrap();
    let through_leaf = |domain| Client::builder().servers(leaf.url()).jetstream_domain(domain);
    eventually("the leaf to link up", || async {
        through_leaf("hub")
            .connect()
            .await
            .is_err_and(|error| error.kind() == ErrorKind::NamespaceMissing)
    })
    .await;

    works(through_leaf("hub")).await;
    assert_eq!(at(&hub).connect().await.unwrap().tasks().stream().count().await, 1);
    refused(through_leaf("edge").connect().await, ErrorKind::NamespaceMissing, "fencepost init");
    refused(through_leaf("hbu").connect().await, ErrorKind::JetStreamDisabled, "domain \"hbu\"");
}

#[tokio::test]
async fn the_users_own_connection() {
    let cluster = Cluster::single().await;
    let options =
        async_nats::ConnectOptions::new().custom_inbox_prefix("mine").retry_on_initial_connect();
    works(Client::builder().nats(options.connect(cluster.url(0)).await.unwrap())).await;
}

#[tokio::test]
async fn jetstream_off_for_the_server_or_the_account_says_what_to_do() {
    let broker = Options::new().jetstream(false).start().await.unwrap();
    refused(Client::connect(broker.url()).await, ErrorKind::JetStreamDisabled, "-js");
    let cluster = Cluster::single_with(
        "accounts { A { users: [{ user: a, password: a }] }, B { jetstream: enabled } }",
    )
    .await;
    refused(
        at(&cluster).user_and_password("a", "a").connect().await,
        ErrorKind::JetStreamDisabled,
        "account",
    );
}

#[tokio::test]
async fn a_server_that_reports_an_old_version_is_refused() {
    let cluster = Cluster::single().await;
    let relay = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, target) = (relay.local_addr().unwrap(), cluster.url(0).replace("nats://", ""));
    tokio::spawn(async move {
        let (mut client, _) = relay.accept().await?;
        let (from_server, mut to_server) = TcpStream::connect(target).await?.into_split();
        let (mut from_client, mut to_client) = client.split();
        let rewrite = async {
            let mut lines = BufReader::new(from_server).lines();
            while let Some(line) = lines.next_line().await? {
                let line = line.replace(r#""version":"2."#, r#""version":"2.10."#);
                to_client.write_all(format!("{line}\r\n").as_bytes()).await?;
            }
            Ok(())
        };
        tokio::try_join!(rewrite, tokio::io::copy(&mut from_client, &mut to_server))
    });
    refused(Client::connect(address.to_string()).await, ErrorKind::ServerTooOld, "2.12 or newer");
}
