//! A running sidecar, and requests to it.

use std::ops::Deref;

use bytes::Bytes;
use fencepost_client::Client;
use fencepost_testkit::DEADLINE;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::TokioExecutor;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::cli::{Running, Site, assert_has, parse};

/// A broker with a namespace, and a sidecar on it.
pub async fn start() -> (Site, Sidecar) {
    let site = Site::new().await;
    let sidecar = Sidecar::start(&site, &[]).await;
    (site, sidecar)
}

pub async fn client(site: &Site) -> Client {
    Client::connect(&site.url).await.unwrap()
}

pub struct Sidecar {
    pub running: Running,
    http: Http,
}

impl Sidecar {
    /// On a free port, once it is ready.
    pub async fn start(site: &Site, flags: &[&str]) -> Self {
        let args = [&["sidecar", "--listen", "127.0.0.1:0"], flags].concat();
        Self::spawn(site.command(&args)).await
    }

    pub async fn spawn(command: std::process::Command) -> Self {
        let mut running = Running::start(command);
        Self { http: Http::at(&running.process.line().await), running }
    }
}

impl Deref for Sidecar {
    type Target = Http;

    fn deref(&self) -> &Http {
        &self.http
    }
}

/// Makes each request on a connection of its own.
#[derive(Clone)]
pub struct Http {
    pub url: String,
    headers: Vec<(String, String)>,
}

impl Http {
    pub fn at(url: &str) -> Self {
        Self { url: url.to_owned(), headers: Vec::new() }
    }

    pub fn header(&self, name: &str, value: &str) -> Self {
        let mut with = self.clone();
        with.headers.push((name.to_owned(), value.to_owned()));
        with
    }

    pub async fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "").await
    }

    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.send("POST", path, body.to_string()).await
    }

    pub async fn put(&self, path: &str, body: Value) -> Reply {
        self.send("PUT", path, body.to_string()).await
    }

    pub async fn send(&self, method: &str, path: &str, body: impl Into<Bytes>) -> Reply {
        let (head, body) = self.open(method, path, body.into()).await.into_parts();
        let body = timeout(DEADLINE, body.collect()).await.expect("a whole reply").unwrap();
        let text = String::from_utf8(body.to_bytes().into()).unwrap();
        Reply { status: head.status.as_u16(), headers: head.headers, text }
    }

    /// Opens a stream: with a body by POST, and otherwise by GET.
    pub async fn events(&self, path: &str, body: Option<Value>) -> Events {
        let (method, body) = body.map_or(("GET", String::new()), |body| ("POST", body.to_string()));
        let (head, body) = self.open(method, path, body.into()).await.into_parts();
        assert_eq!(head.status, 200, "{:?}", body.collect().await);
        Events { body, unread: Vec::new() }
    }

    async fn open(&self, method: &str, path: &str, body: Bytes) -> Response<Incoming> {
        let mut request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        for (name, value) in &self.headers {
            request = request.header(name, value);
        }
        let client = hyper_util::client::legacy::Client::builder(TokioExecutor::new()).build_http();
        let reply = client.request(request.body(Full::new(body)).unwrap());
        timeout(DEADLINE, reply).await.expect("a reply").unwrap()
    }

    /// Submits to the subject `job` unless `body` names another, and returns the id.
    pub async fn submit(&self, mut body: Value) -> String {
        body.as_object_mut().unwrap().entry("subject").or_insert(json!("job"));
        self.post("/v1/tasks", body).await.is(201)["id"].as_str().unwrap().to_owned()
    }

    pub async fn task(&self, id: &str) -> Value {
        self.get(&format!("/v1/tasks/{id}")).await.ok()
    }

    pub async fn wait(&self, id: &str) -> Value {
        self.get(&format!("/v1/tasks/{id}?wait=10m")).await.ok()
    }
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Reply {
    #[track_caller]
    pub fn is(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:#?}");
        if self.text.is_empty() { Value::Null } else { parse(&self.text) }
    }

    #[track_caller]
    pub fn ok(&self) -> Value {
        self.is(200)
    }

    #[track_caller]
    pub fn lines(&self) -> Vec<Value> {
        assert_eq!(self.status, 200, "{self:#?}");
        self.text.lines().map(parse).collect()
    }

    /// Checks that this is a problem whose detail has each of `parts`.
    #[track_caller]
    pub fn refused(&self, status: u16, code: &str, parts: &[&str]) -> Value {
        let problem = self.is(status);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        assert_eq!(problem["code"], code, "{problem}");
        assert_has(problem["detail"].as_str().unwrap(), parts);
        problem
    }
}

/// A stream of server-sent events. Dropping it closes the connection.
pub struct Events {
    body: Incoming,
    unread: Vec<u8>,
}

#[derive(Debug)]
pub struct Event {
    pub name: String,
    pub id: Option<String>,
    pub data: Value,
}

impl Events {
    /// `None` once the stream has ended or broken.
    pub async fn next(&mut self) -> Option<Event> {
        timeout(DEADLINE, self.read()).await.expect("an event")
    }

    /// The data of the next event, which must have this name.
    pub async fn expect(&mut self, name: &str) -> Value {
        let event = self.next().await.unwrap_or_else(|| panic!("the stream ended before {name}"));
        assert_eq!(event.name, name, "{event:?}");
        event.data
    }

    async fn read(&mut self) -> Option<Event> {
        loop {
            let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") else {
                self.unread.extend(self.body.frame().await?.ok()?.into_data().ok()?);
                continue;
            };
            let text = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            let field = |name| text.lines().find_map(|line| line.strip_prefix(name));
            if let Some((name, data)) = field("event: ").zip(field("data: ")) {
                let (name, id) = (name.to_owned(), field("id: ").map(str::to_owned));
                return Some(Event { name, id, data: parse(data) });
            }
        }
    }
}

impl Http {
    /// Says something about an attempt, under the id and fence of its claim or offer.
    pub async fn say(&self, claim: &Value, verb: &str, mut body: Value) -> Reply {
        body["fence"] = claim["fence"].clone();
        self.post(&format!("/v1/tasks/{}/{verb}", claim["id"].as_str().unwrap()), body).await
    }

    /// Waits for a task on the subject `job`, unless `body` names another.
    pub async fn claim(&self, mut body: Value) -> Value {
        body.as_object_mut().unwrap().entry("subject").or_insert(json!("job"));
        body["wait"] = json!("10m");
        self.post("/v1/claims", body).await.ok()
    }
}
