//! An agent that shows a test each request, and answers with whatever bytes the test gives.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use fencepost_testkit::{DEADLINE, Port};
use hyper::HeaderMap;
use hyper::header::HeaderName;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::task::AbortOnDropHandle;

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<S: AsyncRead + AsyncWrite + Send + Unpin> Stream for S {}

pub struct Agent {
    requests: mpsc::UnboundedReceiver<Request>,
    pub door: Arc<Door>,
    _serving: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Door {
    pub connections: AtomicUsize,
    /// As a port forwarder does while nothing is behind it.
    pub hangs_up: AtomicBool,
}

impl Agent {
    pub async fn listen(port: &Port, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind(port.address()).await.unwrap();
        let (sender, requests) = mpsc::unbounded_channel();
        let door = Arc::new(Door::default());
        let own_door = door.clone();
        let serving = tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                own_door.connections.fetch_add(1, Ordering::SeqCst);
                if own_door.hangs_up.load(Ordering::SeqCst) {
                    continue;
                }
                let (sender, tls) = (sender.clone(), tls.clone());
                tokio::spawn(async move {
                    let stream: Box<dyn Stream> = match tls {
                        Some(tls) => Box::new(tls.accept(stream).await.ok()?),
                        None => Box::new(stream),
                    };
                    sender.send(Request::read(BufReader::new(stream)).await?).ok()
                });
            }
        });
        Self { requests, door, _serving: AbortOnDropHandle::new(serving) }
    }

    pub async fn next(&mut self) -> Request {
        timeout(DEADLINE, self.requests.recv()).await.expect("a request").unwrap()
    }

    pub fn connections(&self) -> usize {
        self.door.connections.load(Ordering::SeqCst)
    }
}

/// Dropping it breaks the connection.
pub struct Request {
    pub line: String,
    pub headers: HeaderMap,
    pub task: Value,
    stream: BufReader<Box<dyn Stream>>,
}

impl Request {
    async fn read(mut stream: BufReader<Box<dyn Stream>>) -> Option<Self> {
        let mut lines = (&mut stream).lines();
        let (line, mut headers) = (lines.next_line().await.ok()??, HeaderMap::new());
        while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
            headers.append(name.parse::<HeaderName>().unwrap(), value.parse().unwrap());
        }
        let mut body = vec![0; headers["content-length"].to_str().unwrap().parse().unwrap()];
        stream.read_exact(&mut body).await.ok()?;
        Some(Self { line, headers, task: serde_json::from_slice(&body).unwrap(), stream })
    }

    /// `head` is the status, and any headers after it.
    pub async fn answer(&mut self, head: &str, body: impl AsRef<[u8]>) {
        let (head, body) = (head.replace('\n', "\r\n"), body.as_ref());
        let head = format!("HTTP/1.1 {head}\r\nContent-Length: {}\r\n\r\n", body.len());
        self.write([head.as_bytes(), body].concat()).await;
    }

    pub async fn write(&mut self, bytes: impl AsRef<[u8]>) {
        self.stream.write_all(bytes.as_ref()).await.unwrap();
        self.stream.flush().await.unwrap();
    }

    /// Waits for the sidecar to close the connection.
    pub async fn aborted(mut self) {
        let read = timeout(DEADLINE, self.stream.read(&mut [0])).await.expect("an abort");
        assert_eq!(read.unwrap_or(0), 0);
    }
}
