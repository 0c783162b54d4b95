//! Starting and ending a real server.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};

use async_nats::jetstream;
use fencepost::local::Options;
use rustix::process::{Pid, Signal, getpgid, getpgrp, kill_process};
use tempfile::tempdir;
use tokio::time::timeout;

use crate::support::{DEADLINE, all_gone, assert_fails, await_gone, pids, rerun, rerun_dir};

async fn context(url: &str) -> jetstream::Context {
    jetstream::new(async_nats::connect(url).await.unwrap())
}

#[tokio::test]
async fn a_dropped_broker_leaves_nothing() {
    let broker = Options::new().start().await.unwrap();
    context(broker.url()).await.create_stream("S").await.unwrap();
    let (pid, data) = (broker.pid(), broker.data_dir().to_owned());
    assert!(data.join("jetstream").is_dir());
    assert_ne!(getpgid(Pid::from_raw(pid as i32)).unwrap(), getpgrp());
    drop(broker);
    assert!(all_gone(&[pid]));
    assert!(!data.parent().unwrap().exists());
}

#[tokio::test]
async fn an_oddly_named_data_dir_serves_one_broker_at_a_time() {
    let dir = tempdir().unwrap();
    let options = Options::new().data_dir(dir.path().join(r#"it's a "$dir" \ é"#));
    let mut first = options.start().await.unwrap();
    context(first.url()).await.create_stream("S").await.unwrap();
    assert_fails(options.start().await, &["$dir", "in use by another broker"]);
    first.stop().await.unwrap();
    assert!(first.log().contains("JetStream Shutdown"));

    let second = options.start().await.unwrap();
    context(second.url()).await.get_stream("S").await.unwrap();
}

#[tokio::test]
async fn start_failures_name_their_cause() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = taken.local_addr().unwrap().port();
    let started = Options::new().port(port).start().await;
    assert_fails(started, &[&format!("port {port} is already in use")]);

    let started = Options::new().config("no_such_setting: 1").start().await;
    assert_fails(started, &["failed to start", "no_such_setting"]);

    let file = tempfile::NamedTempFile::new().unwrap();
    let started = Options::new().data_dir(file.path()).start().await;
    assert_fails(started, &["is not a directory"]);
}

#[tokio::test]
async fn extra_config_adds_to_the_options_and_cannot_move_them() {
    let config = "listen: \"127.0.0.2:1\"\nhttp: \"127.0.0.1:-1\"\njetstream { domain: hub }";
    let options = Options::new().sync_always(true).config(config);
    let broker = options.start().await.unwrap();

    let run_dir = std::fs::read_dir(broker.data_dir().parent().unwrap()).unwrap();
    let mut files = run_dir.map(|entry| entry.unwrap().path());
    let ports = files.find(|path| path.extension().is_some_and(|end| end == "ports"));
    let ports = std::fs::read(ports.unwrap()).unwrap();
    let ports: serde_json::Value = serde_json::from_slice(&ports).unwrap();
    assert_eq!(ports["nats"], serde_json::json!([broker.url()]));

    let monitor = ports["monitoring"][0].as_str().unwrap();
    let mut socket = TcpStream::connect(monitor.trim_start_matches("http://")).unwrap();
    socket.set_read_timeout(Some(DEADLINE)).unwrap();
    socket.write_all(b"GET /jsz HTTP/1.0\r\n\r\n").unwrap();
    let mut page = String::new();
    socket.read_to_string(&mut page).unwrap();
    let page: serde_json::Value = page.split_once("\r\n\r\n").unwrap().1.parse().unwrap();
    assert_eq!(page["config"]["domain"], "hub");
    assert_eq!(page["config"]["sync_always"], true);
    let store = broker.data_dir().join("jetstream");
    assert_eq!(page["config"]["store_dir"], store.to_str().unwrap());
}

#[tokio::test]
async fn jetstream_can_be_off() {
    let broker = Options::new().jetstream(false).start().await.unwrap();
    let client = async_nats::connect(broker.url()).await.unwrap();
    assert!(!client.server_info().jetstream);
}

#[tokio::test]
async fn readiness_needs_neither_credentials_nor_plain_text() {
    let dir = tempdir().unwrap();
    let (cert, key) = (dir.path().join("cert.pem"), dir.path().join("key.pem"));
    let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(&cert, pair.cert.pem()).unwrap();
    std::fs::write(&key, pair.signing_key.serialize_pem()).unwrap();
    let tls = format!("tls {{ cert_file: {cert:?}, key_file: {key:?}, handshake_first: true }}");
    let options = Options::new().config(tls).config("authorization { token: secret }");
    let broker = options.start().await.unwrap();

    let connect = |token: &str| {
        let options = async_nats::ConnectOptions::with_token(token.to_owned());
        let options = options.add_root_certificates(cert.clone()).tls_first();
        options.connect(broker.url())
    };
    connect("secret").await.unwrap();
    assert!(connect("wrong").await.is_err());
}

#[tokio::test]
async fn an_unexpected_exit_is_reported() {
    let mut broker = Options::new().start().await.unwrap();
    kill_process(Pid::from_raw(broker.pid() as i32).unwrap(), Signal::KILL).unwrap();
    let error = timeout(DEADLINE, broker.exited()).await.unwrap();
    assert!(error.to_string().contains("SIGKILL"), "{error}");
    broker.stop().await.unwrap();
}

#[tokio::test]
async fn a_broker_outlives_its_thread_but_not_its_process() {
    if let Some(dir) = rerun_dir() {
        let start = || tokio::runtime::Runtime::new().unwrap().block_on(Options::new().start());
        let broker = std::thread::spawn(start).join().unwrap().unwrap();
        context(broker.url()).await.create_stream("S").await.unwrap();
        std::fs::write(dir.join("pids"), broker.pid().to_string()).unwrap();
        return tokio::time::sleep(DEADLINE).await;
    }
    let dir = tempdir().unwrap();
    let name = "broker::a_broker_outlives_its_thread_but_not_its_process";
    fencepost::local::Search::from_env().find().await.unwrap();
    let mut parent = rerun(name, dir.path()).env("TMPDIR", dir.path()).spawn().unwrap();
    let broker = pids(dir.path(), 1).await;
    assert!(!all_gone(&broker));
    parent.kill().await.unwrap();
    await_gone(&broker).await;
}
