//! Everything around the handlers.

pub mod access;
mod bodies;
mod connections;
mod drain;
mod listening;
mod outage;
mod overload;
mod settings;

use fencepost_testkit::{DEADLINE, eventually};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use crate::support::Http;

/// A well-formed id that no task has.
const NO_TASK: &str = "job.7zty3rn3r4mdiiixovkvdmvmdsnxtttg";

/// A connection that says exactly what it is told to, and reads only when it is asked.
struct Wire<S = TcpStream>(S);

impl Wire {
    async fn open(http: &Http) -> Self {
        Self(TcpStream::connect(http.url.split_once("://").unwrap().1).await.unwrap())
    }

    /// Sends the start of a request, given its method and path, and headers that end in CRLF.
    async fn head(http: &Http, line: &str, headers: &str) -> Self {
        let mut wire = Self::open(http).await;
        wire.send(format!("{line} HTTP/1.1\r\nHost: localhost\r\n{headers}\r\n")).await;
        wire
    }

    async fn post(http: &Http, path: &str, body: Value) -> Self {
        let body = body.to_string();
        let length = format!("Content-Length: {}\r\n", body.len());
        let mut wire = Self::head(http, &format!("POST {path}"), &length).await;
        wire.send(body).await;
        wire
    }

    /// A request that waits for a task.
    async fn waiting(http: &Http, id: &str) -> Self {
        Self::head(http, &format!("GET /v1/tasks/{id}?wait=10m"), "").await
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    async fn send(&mut self, bytes: impl AsRef<[u8]>) {
        timeout(DEADLINE, self.0.write_all(bytes.as_ref())).await.expect("room").unwrap();
    }

    /// Reads until `text` has come, and returns all that was read.
    async fn hears(&mut self, text: &str) -> String {
        let (mut read, mut searched) = (Vec::new(), 0);
        while memchr::memmem::find(&read[searched..], text.as_bytes()).is_none() {
            searched = read.len().saturating_sub(text.len());
            let count = timeout(DEADLINE, self.0.read_buf(&mut read)).await.expect(text).unwrap();
            let start = String::from_utf8_lossy(&read[..read.len().min(500)]);
            assert!(count > 0, "closed before {text:?}: {start}");
        }
        String::from_utf8_lossy(&read).into_owned()
    }

    /// Reads until the sidecar closes the connection.
    async fn rest(mut self) -> String {
        let mut read = Vec::new();
        _ = timeout(DEADLINE, self.0.read_to_end(&mut read)).await.expect("the end");
        String::from_utf8_lossy(&read).into_owned()
    }

    async fn gets_served(mut self) {
        self.send("GET /readyz HTTP/1.1\r\nHost: localhost\r\n\r\n").await;
        self.hears("200 OK").await;
    }
}

pub async fn gauge_reaches(http: &Http, name: &str, value: usize) {
    let line = format!("\nfencepost_sidecar_{name} {value}\n");
    eventually(&line, || async { http.get("/metrics").await.text.contains(&line) }).await;
}

async fn readiness_reaches(http: &Http, status: u16) {
    eventually("/readyz to change", || async { http.get("/readyz").await.status == status }).await;
}

/// Submits a task and claims it. Returns its path and its fence.
async fn running_task(http: &Http) -> (String, Value) {
    let id = http.submit(json!({"subject": "running", "payload": 1})).await;
    let claim = json!({"subject": "running", "wait": "1m", "lease": "10m"});
    (format!("/v1/tasks/{id}"), http.post("/v1/claims", claim).await.ok()["fence"].clone())
}
