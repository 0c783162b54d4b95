//! A lean HTTP client, so that the figures are the sidecar's and not a client library's.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

/// One connection, kept alive.
pub struct Connection {
    stream: BufReader<TcpStream>,
    line: String,
}

impl Connection {
    pub async fn open(address: &str) -> Self {
        let stream = TcpStream::connect(address).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream: BufReader::new(stream), line: String::new() }
    }

    pub async fn send(&mut self, method: &str, path: &str, body: &str) {
        let length = body.len();
        let request = format!(
            "{method} {path} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {length}\r\n\r\n{body}"
        );
        self.stream.write_all(request.as_bytes()).await.unwrap();
    }

    /// The body of a reply that must be a success.
    pub async fn reply(&mut self) -> String {
        assert!(self.line().await.starts_with("HTTP/1.1 2"), "{}", self.line);
        let mut length = 0;
        while !self.line().await.is_empty() {
            let stated = self.line.trim_end().strip_prefix("content-length: ");
            length = stated.map_or(length, |digits| digits.parse().unwrap());
        }
        let mut body = vec![0; length];
        self.stream.read_exact(&mut body).await.unwrap();
        String::from_utf8(body).unwrap()
    }

    pub async fn post(&mut self, path: &str, body: &str) -> Value {
        self.send("POST", path, body).await;
        serde_json::from_str(&self.reply().await).unwrap()
    }

    /// The data of a stream's next event. Each is a chunk of its own, so no line is split.
    pub async fn event(&mut self) -> &str {
        while !self.line().await.starts_with("data: ") {}
        &self.line["data: ".len()..]
    }

    async fn line(&mut self) -> &str {
        self.line.clear();
        assert!(self.stream.read_line(&mut self.line).await.unwrap() > 0, "the sidecar hung up");
        self.line.trim_end()
    }
}
