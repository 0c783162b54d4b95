//! A proxy that reads the NATS protocol, and loses whole messages.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use super::RUNTIME;
use crate::Port;

/// A link to a NATS server, without TLS, that drops each `PUB`, `HPUB`, `MSG` and `HMSG` with some
/// probability. All else passes, so connections and subscriptions stay up.
///
/// Each direction of each connection draws from a sequence of its own, which the seed fixes.
#[derive(Debug)]
pub struct LossyProxy {
    url: String,
    odds: Arc<Odds>,
    serving: JoinHandle<()>,
}

#[derive(Debug, Default)]
struct Odds {
    /// The bits of an `f64`.
    loss: AtomicU64,
    at_risk: AtomicU64,
    dropped: AtomicU64,
}

impl LossyProxy {
    /// A message whose subject ends in this always passes. When it arrives, every message that was
    /// sent the same way before it has arrived or is lost.
    pub const SENTINEL: &str = "sentinel";

    /// Listens in front of the server at `nats://host:port`, losing nothing so far.
    pub async fn start(target: &str, seed: u64) -> Self {
        let upstream = target.trim_start_matches("nats://").to_owned();
        let port = Port::reserve();
        let address = port.address();
        let listener = RUNTIME.spawn(TcpListener::bind(address)).await;
        let listener = listener
            .expect("the proxies' runtime runs")
            .unwrap_or_else(|error| panic!("cannot listen on {address}: {error}"));
        let odds = Arc::<Odds>::default();
        let serve = serve(listener, upstream, Dice(seed), odds.clone());
        let serving = RUNTIME.spawn(async move {
            serve.await;
            drop(port);
        });
        Self { url: format!("nats://{address}"), odds, serving }
    }

    /// The URL to give a client.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// From now on, drops each message with this probability, in either direction.
    pub fn lose(&self, probability: f64) {
        assert!((0.0..=1.0).contains(&probability), "{probability} is not a probability");
        self.odds.loss.store(probability.to_bits(), Ordering::SeqCst);
    }

    /// How many messages were dropped, and out of how many that could have been.
    pub fn dropped(&self) -> (u64, u64) {
        (self.odds.dropped.load(Ordering::SeqCst), self.odds.at_risk.load(Ordering::SeqCst))
    }
}

impl Drop for LossyProxy {
    fn drop(&mut self) {
        self.serving.abort();
    }
}

impl Odds {
    fn drops(&self, subject: &str, dice: &mut Dice) -> bool {
        let loss = f64::from_bits(self.loss.load(Ordering::SeqCst));
        if loss == 0.0 || subject.ends_with(LossyProxy::SENTINEL) {
            return false;
        }
        let drops = ((dice.roll() >> 11) as f64) < loss * (1_u64 << 53) as f64;
        self.at_risk.fetch_add(1, Ordering::SeqCst);
        self.dropped.fetch_add(drops.into(), Ordering::SeqCst);
        drops
    }
}

/// SplitMix64, so that a seed means the same in every release.
struct Dice(u64);

impl Dice {
    fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

async fn serve(listener: TcpListener, upstream: String, mut seeds: Dice, odds: Arc<Odds>) {
    let mut links = JoinSet::new();
    loop {
        let (mut client, _) = listener.accept().await.expect("the proxy accepts a connection");
        let (upstream, odds) = (upstream.clone(), odds.clone());
        let (up, down) = (Dice(seeds.roll()), Dice(seeds.roll()));
        links.spawn(async move {
            let mut server = TcpStream::connect(upstream).await?;
            client.set_nodelay(true).and(server.set_nodelay(true))?;
            let ((from_client, to_client), (from_server, to_server)) =
                (client.split(), server.split());
            tokio::select! {
                ended = carry(from_client, to_server, up, &odds) => ended,
                ended = carry(from_server, to_client, down, &odds) => ended,
            }
        });
    }
}

/// Carries one direction, a frame at a time, until it ends.
async fn carry(
    from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut dice: Dice,
    odds: &Odds,
) -> io::Result<()> {
    let (mut from, mut line) = (BufReader::new(from), String::new());
    while from.read_line(&mut line).await? > 0 {
        let (mut frame, mut is_lost) = (line.as_bytes().to_vec(), false);
        let words: Vec<_> = line.split_ascii_whitespace().collect();
        if let ["PUB" | "HPUB" | "MSG" | "HMSG", subject, .., size] = words[..] {
            // The last word counts the headers and the payload, but not the line end after them.
            let size: usize = size.parse().map_err(io::Error::other)?;
            frame.resize(line.len() + size + 2, 0);
            from.read_exact(&mut frame[line.len()..]).await?;
            is_lost = odds.drops(subject, &mut dice);
        }
        if !is_lost {
            to.write_all(&frame).await?;
        }
        line.clear();
    }
    Ok(())
}
