//! The HTTP guard, around a real axum server.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, HeaderValue};
use axum::{Extension, Router, routing};
use fencepost_client::guard::http::{
    Admitted, FENCE_HEADER, FenceLayer, FenceStore, FolderFences, MemoryFences, RESOURCE_HEADER,
    headers,
};
use fencepost_testkit::{DEADLINE, eventually};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::NAMES;
use super::owner::{Owner, Part, RESOURCE, pause};
use crate::support::{Site, ms};

pub fn send_late(address: &str, fence: u64) -> String {
    assert_eq!(put(address, shown(fence), "first").0, 200);
    pause();
    let (status, problem) = put(address, shown(fence), "old");
    json!([status, problem["code"], problem["fence"], problem["newest"]]).to_string()
}

pub fn finish_late(address: &str, fence: u64) -> String {
    let mut socket = open(address, fence, "Expect: 100-continue\r\n", "");
    let mut lines = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
    // The server says this once the handler asks for the body.
    assert!(lines.next().unwrap().contains("100 Continue"));
    socket.write_all(b"la").unwrap();
    pause();
    _ = socket.write_all(b"te");
    lines.find(|line| line.starts_with("HTTP")).unwrap()
}

/// Begins a request whose body has four bytes.
fn open(address: &str, fence: u64, extra: &str, body: &str) -> TcpStream {
    let mut socket = TcpStream::connect(address).unwrap();
    let request = format!(
        "PUT /doc HTTP/1.1\r\nHost: {address}\r\nContent-Length: 4\r\n{extra}\
         Fencepost-Resource: {RESOURCE}\r\nFencepost-Fence: {fence}\r\n\r\n{body}"
    );
    socket.write_all(request.as_bytes()).unwrap();
    socket
}

fn shown(fence: u64) -> HeaderMap {
    headers(RESOURCE, fence).unwrap()
}

fn put(address: &str, headers: HeaderMap, body: &str) -> (u16, Value) {
    let config = ureq::Agent::config_builder().proxy(None).http_status_as_error(false);
    let agent = config.timeout_global(Some(DEADLINE)).build().new_agent();
    let mut request = agent.put(format!("http://{address}/doc"));
    *request.headers_mut().unwrap() = headers;
    let mut response = request.send(body).unwrap();
    let (status, text) =
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap());
    if status == 200 {
        return (status, json!(text));
    }
    assert_eq!(response.headers()["content-type"], "application/problem+json");
    assert_eq!(response.headers().contains_key("retry-after"), status == 503);
    (status, serde_json::from_str(&text).unwrap())
}

/// Logs each body. For the body `slow` it first logs `began`, and waits for `go`.
struct Server {
    address: String,
    log: Arc<Mutex<Vec<String>>>,
    go: CancellationToken,
}

impl Server {
    async fn start(layer: FenceLayer<impl FenceStore>) -> Self {
        let (log, go) = (Arc::new(Mutex::new(Vec::new())), CancellationToken::new());
        let state = (log.clone(), go.clone());
        let handler = move |Extension(admitted): Extension<Admitted>, body: String| async move {
            let ((log, go), resource) = (state, admitted.resource().to_owned());
            drop(admitted);
            if body == "slow" {
                log.lock().unwrap().push("began".to_owned());
                go.cancelled().await;
            }
            log.lock().unwrap().push(body);
            resource
        };
        let router = Router::new().route("/doc", routing::put(handler)).route_layer(layer);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async { axum::serve(listener, router).await });
        Self { address, log, go }
    }

    async fn put(&self, headers: HeaderMap, body: &'static str) -> (u16, Value) {
        let address = self.address.clone();
        tokio::task::spawn_blocking(move || put(&address, headers, body)).await.unwrap()
    }

    async fn refuses(&self, headers: HeaderMap, status: u16, code: &str) -> String {
        let (got, problem) = self.put(headers, "refused").await;
        assert_eq!((got, problem["code"].as_str()), (status, Some(code)), "{problem}");
        problem["detail"].to_string()
    }

    async fn logs(&self, lines: &[&str]) {
        eventually("the log", || async { self.log.lock().unwrap().len() >= lines.len() }).await;
        assert_eq!(*self.log.lock().unwrap(), lines);
    }
}

fn in_memory() -> FenceLayer<MemoryFences> {
    FenceLayer::new(MemoryFences::new(100))
}

#[tokio::test]
async fn a_frozen_owner_gets_a_conflict_with_both_fences() {
    let (site, server) = (Site::single().await, Server::start(in_memory()).await);
    let mut owner = Owner::start(&site, Part::BeforeRequest(server.address.clone())).await;
    let lease = owner.depose(&site).await;
    assert_eq!(server.put(shown(lease.fence()), "new").await.0, 200);
    let refusal = json!([409, "stale", owner.fence, lease.fence()]);
    assert_eq!(owner.wake().await, format!("outcome {refusal}"));
    assert_eq!(server.put(shown(lease.fence()), "again").await.0, 200);
    server.logs(&["first", "new", "again"]).await;
}

#[tokio::test]
async fn an_owner_frozen_halfway_through_its_body_is_cut_short() {
    let site = Site::single().await;
    let server = Server::start(in_memory().longest_request(ms(4000))).await;
    let mut owner = Owner::start(&site, Part::HalfwayThroughRequest(server.address.clone())).await;
    let lease = owner.depose(&site).await;
    assert_eq!(server.put(shown(lease.fence()), "new").await.0, 200);
    assert!(owner.wake().await.contains("504"));
    server.logs(&["new"]).await;
}

#[tokio::test]
async fn a_request_that_passed_is_not_overtaken_even_if_its_caller_hangs_up() {
    let server = Server::start(in_memory().wait(ms(500)).longest_request(DEADLINE)).await;
    let socket = open(&server.address, 1, "", "slow");
    server.logs(&["began"]).await;
    server.refuses(shown(2), 503, "busy").await;
    drop(socket);
    server.refuses(shown(2), 503, "busy").await;
    assert_eq!(server.put(headers("another", 1).unwrap(), "beside").await.0, 200);
    server.go.cancel();
    eventually("a turn", || async { server.put(shown(2), "new").await.0 == 200 }).await;
    server.logs(&["began", "beside", "slow", "new"]).await;
}

#[tokio::test]
async fn requests_beyond_the_capacity_are_turned_away() {
    let server = Server::start(in_memory().capacity(1)).await;
    let _socket = open(&server.address, 1, "", "slow");
    server.logs(&["began"]).await;
    server.refuses(shown(2), 503, "overloaded").await;
}

async fn fill(server: &Server) {
    for (name, fence) in NAMES.into_iter().zip((1..100).rev()) {
        assert_eq!(server.put(headers(name, fence).unwrap(), "").await, (200, json!(name)));
    }
}

async fn remembers_and_is_full(server: &Server) {
    server.refuses(shown(1), 507, "full").await;
    let detail = server.refuses(headers("a", 98).unwrap(), 409, "stale").await;
    assert!(detail.contains(r#"\"a\" has seen the fence 99"#), "{detail}");
    fill(server).await;
}

#[tokio::test]
async fn a_full_store_forgets_nothing_and_a_folder_outlasts_its_server() {
    let server = Server::start(FenceLayer::new(MemoryFences::new(NAMES.len()))).await;
    fill(&server).await;
    remembers_and_is_full(&server).await;

    let dir = tempfile::tempdir().unwrap();
    let folder = dir.path().join("fences");
    let start =
        || Server::start(FenceLayer::new(FolderFences::open(&folder, NAMES.len()).unwrap()));
    fill(&start().await).await;
    remembers_and_is_full(&start().await).await;

    let server = Server::start(FenceLayer::new(FolderFences::open(&folder, 100).unwrap())).await;
    std::fs::remove_dir_all(&folder).unwrap();
    server.refuses(headers("a", 1).unwrap(), 503, "store_failed").await;
}

#[tokio::test]
async fn missing_and_malformed_headers_are_refused_by_cause() {
    let server = Server::start(in_memory()).await;
    let long = "n".repeat(513);
    for (name, values, code, cause) in [
        (FENCE_HEADER, &[][..], "fence_missing", "is missing"),
        (FENCE_HEADER, &["-1"], "fence_malformed", "not a whole number"),
        (FENCE_HEADER, &["9223372036854775808"], "fence_malformed", "not a whole number"),
        (FENCE_HEADER, &["1", "2"], "fence_malformed", "more than once"),
        (RESOURCE_HEADER, &[], "resource_missing", "is missing"),
        (RESOURCE_HEADER, &["%FF"], "resource_malformed", "UTF-8"),
        (RESOURCE_HEADER, &[&long], "resource_malformed", "513 bytes"),
    ] {
        let mut headers = shown(1);
        headers.remove(&name);
        for value in values {
            headers.append(&name, HeaderValue::from_str(value).unwrap());
        }
        let detail = server.refuses(headers, if values.is_empty() { 428 } else { 400 }, code).await;
        assert!(detail.contains(cause) && detail.contains(name.as_str()), "{detail}");
    }
    server.logs(&[]).await;
}

#[tokio::test]
async fn the_service_can_name_the_resource_itself() {
    let server = Server::start(in_memory().resource(|request| request.uri.path().into())).await;
    assert_eq!(server.put(shown(2), "new").await, (200, json!("/doc")));
    server.refuses(headers("another", 1).unwrap(), 409, "stale").await;
}
