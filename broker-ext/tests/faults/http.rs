//! One GET from a process that may never answer.

use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

const ANSWER_TIME: Duration = Duration::from_secs(2);

pub struct Page {
    pub is_ok: bool,
    pub date: Option<SystemTime>,
    pub body: String,
}

pub async fn get(address: SocketAddr, path: &str) -> Option<Page> {
    let exchange = async {
        let mut socket = TcpStream::connect(address).await.ok()?;
        let request = format!("GET {path} HTTP/1.0\r\nHost: {address}\r\n\r\n");
        socket.write_all(request.as_bytes()).await.ok()?;
        let mut response = String::new();
        socket.read_to_string(&mut response).await.ok()?;
        let (head, body) = response.split_once("\r\n\r\n")?;
        let date = head.lines().find_map(|line| line.strip_prefix("date: "));
        Some(Page {
            is_ok: head.split(' ').nth(1) == Some("200"),
            date: date.and_then(|date| httpdate::parse_http_date(date).ok()),
            body: body.to_owned(),
        })
    };
    tokio::time::timeout(ANSWER_TIME, exchange).await.ok()?
}

pub async fn is_ok(address: SocketAddr, path: &str) -> bool {
    get(address, path).await.is_some_and(|page| page.is_ok)
}
