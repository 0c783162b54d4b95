//! A TCP proxy that breaks on request.

mod link;
pub mod lossy;

use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use tokio::runtime::{Builder, Runtime};
use tokio::sync::watch;

use crate::Port;
use link::{Faults, Flow};

/// Proxies have their own thread, so that a test that blocks its runtime doesn't stall them.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("proxy").enable_all();
    builder.build().expect("the proxies' runtime starts")
});

/// A link to a server. Faults apply to present and future connections, and
/// add up until [`heal`](Self::heal). Dropping the proxy closes everything.
#[derive(Debug)]
pub struct Proxy {
    address: SocketAddr,
    url: String,
    faults: watch::Sender<Faults>,
    dropped_bytes: Arc<AtomicU64>,
}

impl Proxy {
    /// Listens in front of `target`, given as `host:port` or `scheme://host:port`.
    pub async fn start(target: impl AsRef<str>) -> Self {
        let target = target.as_ref();
        let (scheme, host) = target.split_once("://").unwrap_or(("nats", target));
        let upstream: Vec<_> = host
            .trim_end_matches('/')
            .to_socket_addrs()
            .unwrap_or_else(|error| panic!("cannot proxy to {target:?}: {error}"))
            .collect();
        let port = Port::reserve();
        let address = port.address();
        let listener = RUNTIME.spawn(tokio::net::TcpListener::bind(address)).await;
        let listener = listener
            .expect("the proxies' runtime runs")
            .unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));

        let (faults, watcher) = watch::channel(Faults::default());
        let dropped_bytes = Arc::default();
        let serve = link::serve(listener, upstream, watcher, Arc::clone(&dropped_bytes));
        RUNTIME.spawn(async move {
            serve.await;
            drop(port);
        });
        Self { address, url: format!("{scheme}://{address}"), faults, dropped_bytes }
    }

    /// The URL to give a client, with the target's scheme or else `nats`.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The address that the proxy listens on.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Closes every connection, losing held bytes, and closes each new one on arrival.
    pub fn cut(&self) {
        self.faults.send_modify(|faults| {
            faults.cut = true;
            faults.cuts += 1;
        });
    }

    /// Holds bytes both ways with the sockets open. They are delivered on
    /// healing, even if their sender has hung up by then.
    pub fn stall(&self) {
        self.faults.send_modify(|faults| {
            faults.requests = Flow::Hold;
            faults.replies = Flow::Hold;
        });
    }

    /// Holds only what the server sends.
    pub fn hold_replies(&self) {
        self.faults.send_modify(|faults| faults.replies = Flow::Hold);
    }

    /// Discards what the server sends. The gap may fall inside a large message,
    /// so [`cut`](Self::cut) before healing if those are in flight.
    pub fn drop_replies(&self) {
        self.faults.send_modify(|faults| faults.replies = Flow::Drop);
    }

    /// How many bytes [`drop_replies`](Self::drop_replies) has discarded.
    pub fn dropped_bytes(&self) -> u64 {
        self.dropped_bytes.load(Ordering::SeqCst)
    }

    /// Adds this latency each way.
    pub fn delay(&self, delay: Duration) {
        self.faults.send_modify(|faults| faults.delay = delay);
    }

    /// Lifts every fault.
    pub fn heal(&self) {
        self.faults
            .send_modify(|faults| *faults = Faults { cuts: faults.cuts, ..Faults::default() });
    }
}
