//! A link to a broker that carries only so many writes.

use std::io;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

/// A proxy that reads the NATS protocol. Once [armed](Self::arm), it passes a number of writes and
/// then nothing at all, so the broker sees a client that died right after the last of them.
///
/// A write is a message to a bucket, or the answer to a delivery.
#[derive(Debug)]
pub struct Fuse {
    url: String,
    state: watch::Sender<State>,
    serving: JoinHandle<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Unarmed,
    WritesLeft(usize),
    Blown,
}

impl Fuse {
    /// Listens in front of the broker at `url`.
    pub async fn start(url: &str) -> Self {
        let upstream = url.trim_start_matches("nats://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").await.expect("a free port");
        let url = format!("nats://{}", listener.local_addr().expect("it is bound"));
        let state = watch::Sender::new(State::Unarmed);
        let shared = state.clone();
        let serving = tokio::spawn(async move {
            let mut links = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                links.spawn(carry(client, upstream.clone(), shared.clone()));
            }
        });
        Self { url, state, serving }
    }

    /// The URL to give a client.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Passes this many more writes, over all its connections.
    pub fn arm(&self, writes: usize) {
        self.state.send_replace(State::WritesLeft(writes));
    }

    /// Resolves once a client has sent something after the last write. Replies still reach it.
    pub async fn blown(&self) {
        _ = self.state.subscribe().wait_for(|state| *state == State::Blown).await;
    }
}

impl Drop for Fuse {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

async fn carry(
    mut client: TcpStream,
    upstream: String,
    state: watch::Sender<State>,
) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, mut to_client), (mut from_server, mut to_server)) =
        (client.split(), server.split());
    // The broker gets an orderly end, since a reset could lose the last write.
    let requests = async {
        _ = pass(BufReader::new(from_client), &mut to_server, &state).await;
        to_server.shutdown().await
    };
    let replies = async {
        _ = tokio::io::copy(&mut from_server, &mut to_client).await;
        tokio::io::copy(&mut from_server, &mut tokio::io::sink()).await
    };
    tokio::try_join!(requests, replies).map(drop)
}

async fn pass(
    mut from: BufReader<ReadHalf<'_>>,
    to: &mut WriteHalf<'_>,
    state: &watch::Sender<State>,
) -> io::Result<()> {
    let mut line = String::new();
    while from.read_line(&mut line).await? > 0 {
        let (mut body, mut is_write) = (Vec::new(), false);
        if let ["PUB" | "HPUB", subject, .., bytes] =
            line.split_whitespace().collect::<Vec<_>>()[..]
        {
            is_write = ["$KV.", "$O.", "$JS.ACK."].iter().any(|start| subject.starts_with(start));
            body.resize(bytes.parse::<usize>().map_err(io::Error::other)? + "\r\n".len(), 0);
            from.read_exact(&mut body).await?;
        }
        let mut passes = false;
        state.send_modify(|state| {
            *state = match *state {
                State::WritesLeft(0) => State::Blown,
                State::WritesLeft(left) if is_write => State::WritesLeft(left - 1),
                same => same,
            };
            passes = *state != State::Blown;
        });
        if passes {
            to.write_all(&[line.as_bytes(), &body].concat()).await?;
        }
        line.clear();
    }
    Ok(())
}
