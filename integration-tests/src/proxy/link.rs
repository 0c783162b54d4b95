//! Carries a proxy's connections.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::DEADLINE;

const CHUNK_BYTES: usize = 32 * 1024;
/// Beyond this many chunks in flight one way, the sender feels back-pressure.
const QUEUE_CHUNKS: usize = 1024;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Flow {
    #[default]
    Pass,
    Hold,
    Drop,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub cut: bool,
    /// Counts cuts, so that connections notice one that was healed at once.
    pub cuts: u64,
    pub requests: Flow,
    pub replies: Flow,
    pub delay: Duration,
}

/// Accepts connections until the proxy is dropped.
pub(super) async fn serve(
    listener: TcpListener,
    upstream: Vec<SocketAddr>,
    mut faults: watch::Receiver<Faults>,
    dropped_bytes: Arc<AtomicU64>,
) {
    loop {
        let accepted = tokio::select! {
            accepted = listener.accept() => accepted,
            _ = faults.wait_for(|_| false) => return,
        };
        let now = *faults.borrow();
        match accepted {
            Ok(_) if now.cut => {}
            Ok((client, _)) => {
                let link = Link {
                    faults: faults.clone(),
                    cuts: now.cuts,
                    dropped_bytes: Arc::clone(&dropped_bytes),
                };
                tokio::spawn(link.run(client, upstream.clone()));
            }
            Err(_) => sleep(Duration::from_millis(10)).await,
        }
    }
}

struct Link {
    faults: watch::Receiver<Faults>,
    cuts: u64,
    dropped_bytes: Arc<AtomicU64>,
}

impl Link {
    async fn run(self, mut client: TcpStream, upstream: Vec<SocketAddr>) {
        let carry = async {
            let Ok(Ok(mut server)) = timeout(DEADLINE, TcpStream::connect(&*upstream)).await else {
                return;
            };
            let _ = (client.set_nodelay(true), server.set_nodelay(true));
            let (from_client, to_client) = client.split();
            let (from_server, to_server) = server.split();
            tokio::join!(
                self.pump(from_client, to_server, |faults| faults.requests),
                self.pump(from_server, to_client, |faults| faults.replies),
            );
        };
        let mut faults = self.faults.clone();
        tokio::select! {
            biased;
            _ = faults.wait_for(|faults| faults.cuts != self.cuts) => {}
            () = carry => {}
        }
    }

    /// Carries one direction. Its end is held and delayed just as bytes are.
    async fn pump(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, flow: fn(&Faults) -> Flow) {
        let (queue, mut queued) = mpsc::channel(QUEUE_CHUNKS);
        let read = async move {
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                let length = from.read(&mut buffer).await.unwrap_or(0);
                let chunk = (Instant::now(), buffer[..length].to_vec());
                if queue.send(chunk).await.is_err() || length == 0 {
                    return;
                }
            }
        };
        let write = async move {
            let mut faults = self.faults.clone();
            while let Some((arrived, bytes)) = queued.recv().await {
                match self.release(&mut faults, arrived, flow).await {
                    None => return,
                    Some(_) if bytes.is_empty() => drop(to.shutdown().await),
                    Some(Flow::Drop) => {
                        let length = bytes.len() as u64;
                        self.dropped_bytes.fetch_add(length, Ordering::SeqCst);
                    }
                    // Reading on after a failed write lets the other direction deliver what it holds.
                    Some(_) => drop(to.write_all(&bytes).await),
                }
            }
        };
        tokio::join!(read, write);
    }

    /// Waits until a chunk is neither held nor delayed. `None` if the link is gone.
    async fn release(
        &self,
        faults: &mut watch::Receiver<Faults>,
        arrived: Instant,
        flow: fn(&Faults) -> Flow,
    ) -> Option<Flow> {
        loop {
            let now = *faults.borrow_and_update();
            let due = arrived + now.delay;
            let held = flow(&now) == Flow::Hold;
            if now.cuts != self.cuts {
                return None;
            }
            if !held && due <= Instant::now() {
                return Some(flow(&now));
            }
            tokio::select! {
                changed = faults.changed() => changed.ok()?,
                () = sleep_until(due), if !held => {}
            }
        }
    }
}
