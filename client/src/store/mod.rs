//! The only code that talks to JetStream. It carries out what `protocol` decides.

mod api;
mod backup;
mod balance;
mod beside;
mod blobs;
mod broker;
mod bucket;
mod cell;
mod charter;
mod clock;
mod commits;
mod consumers;
mod contention;
mod delivery;
mod denials;
#[cfg_attr(test, allow(dead_code))]
mod dial;
mod gauge;
mod init;
mod inquiry;
mod keys;
mod lines;
mod link;
mod notices;
mod pauses;
mod presence;
mod proofs;
mod queue;
mod scan;
mod signer;
pub(crate) mod spans;
mod streams;
mod tasks;
mod tickets;
mod topics;
mod usage;
mod verify;
mod wire;

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use dashmap::DashMap;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tokio_util::task::TaskTracker;

use self::api::Api;
pub(crate) use self::api::release;
pub(crate) use self::backup::{Followed, Source, Staging};
pub(crate) use self::beside::Walk;
use self::blobs::Blobs;
pub(crate) use self::broker::{Broker, Examined, Server};
pub(crate) use self::bucket::{Bucket, DELETE_MARKER, Guarded, Swap};
pub(crate) use self::cell::{Cell, Haste, View};
use self::charter::Trust;
pub(crate) use self::contention::Contention;
#[cfg(any(test, fuzzing))]
pub(crate) use self::delivery::AckInfo;
pub(crate) use self::delivery::{Delivery, Pulled, Slip};
pub(crate) use self::dial::Dial;
use self::gauge::Gauge;
pub(crate) use self::lines::Lines;
use self::link::Link;
use self::notices::Listener;
pub(crate) use self::notices::{Notices, READ_AFTER};
pub(crate) use self::presence::Attendance;
pub(crate) use self::queue::{Opened, Queue};
pub(crate) use self::scan::Tail;
pub(crate) use self::signer::Signer;
pub(crate) use self::tasks::{Seen, Written};
pub(crate) use self::tickets::Lookout;
pub(crate) use self::usage::{Account, limit};
use crate::background::Background;
use crate::error::{Error, ErrorKind, Result};
use crate::machine;
use crate::protocol::admin::status::Counts;
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::{Config, NamespaceOptions};
use crate::protocol::id::TaskId;
use crate::protocol::layout::{CONFIG_KEY, Namespace};
use crate::protocol::run::tally::Mark;
use crate::protocol::task::record::Nonce;
use crate::protocol::telemetry::span::Recorder;
use crate::protocol::time::Time;
use crate::protocol::trust::charter::Pin;

/// How often the connection and the clock are looked at.
const TICK: Duration = Duration::from_millis(250);
/// How often the broker's time and the namespace's settings are read again.
const REFRESH: Duration = Duration::from_secs(30);

pub(crate) fn nonce() -> Nonce {
    Nonce(machine::random())
}

/// How to reach a namespace.
#[derive(Debug)]
pub(crate) struct Target {
    pub dial: Dial,
    /// The user's own connection, which takes the place of `dial`.
    pub nats: Option<async_nats::Client>,
    pub domain: Option<String>,
    pub namespace: Namespace,
    pub request_timeout: Duration,
    pub group_commit: Option<bool>,
    pub signer: Option<Signer>,
    pub pin: Option<Pin>,
    pub recorder: Option<Arc<dyn Recorder>>,
}

/// An open namespace.
pub(crate) struct Store {
    pub namespace: Namespace,
    pub lasting: Arc<Bucket>,
    pub partitions: Vec<Arc<Bucket>>,
    /// Whether the connection runs on the user's runtime instead of on `background`.
    pub borrows_connection: bool,
    pub background: Background,
    /// The ends of children that are yet to be counted, by tally.
    pub marks: Lines<(u32, Mark, u32)>,
    /// The charges that wait their turn, by run.
    pub charges: Lines<()>,
    pub signer: Option<Signer>,
    pub recorder: Option<Arc<dyn Recorder>>,
    /// The last walk for a status, and when it began.
    pub last_count: tokio::sync::Mutex<Option<(Instant, Counts)>>,
    trust: Trust,
    brake: pauses::Brake,
    presence: presence::Presence,
    api: Arc<Api>,
    blobs: Blobs,
    /// One for each partition.
    gauges: Vec<Arc<Gauge>>,
    listener: Listener,
    cleanups: TaskTracker,
    checked_queues: DashMap<String, Instant>,
    /// By pattern.
    lookouts: DashMap<String, watch::Sender<tickets::Levels>>,
    config: watch::Sender<Arc<Config>>,
}

impl Store {
    /// Connects, applies `init` if given, and checks every bucket's settings.
    pub async fn open(target: Target, init: Option<NamespaceOptions>) -> Result<Arc<Self>> {
        let Target {
            dial, nats, domain, namespace, request_timeout, signer, pin, recorder, ..
        } = target;
        let founds = init.as_ref().is_some_and(|options| options.require_signatures);
        if founds && signer.is_none() {
            return Err(Error::invalid("requiring signatures needs an identity, which becomes the administrator; make one with `fencepost agent new NAME --out FILE`, and pass --identity FILE").about("identity"));
        }
        let background = Background::io()?;
        let borrows_connection = nats.is_some();
        let api = reach(&background, dial, nats, domain, request_timeout).await?;
        if let Some(options) = init {
            init::init(&api, &namespace, &options).await?;
        }

        let (lasting, _) = streams::lasting(&namespace, 1).open(&api, &namespace).await?;
        let found = decode_config(&lasting.get_surely(CONFIG_KEY).await?)?;
        let config = found.ok_or_else(|| streams::missing(&namespace, "its settings record"))?;
        let work = (0..config.partitions as usize).map(|n| streams::work(&namespace, &config, n));
        let partitions = work.map(async |stream| stream.open(&api, &namespace).await);
        let (work, account) =
            futures::join!(futures::future::try_join_all(partitions), api.account());
        let (account, buckets) = (account.ok(), u64::from(config.partitions) + 1);
        let gauge = |opened| Gauge::new(opened, account.as_ref(), &namespace, buckets);
        let gauges: Vec<_> = work?.into_iter().map(gauge).collect();
        let partitions: Vec<_> = gauges.iter().map(|gauge| gauge.bucket.clone()).collect();
        partitions.iter().for_each(|bucket| bucket.group_commits(target.group_commit));
        let blobs = gauge(streams::blobs(&namespace, &config).open(&api, &namespace).await?);

        let store = Arc::new(Self {
            blobs: Blobs::new(blobs),
            gauges,
            listener: Listener::default(),
            cleanups: TaskTracker::new(),
            trust: Trust::new(pin),
            brake: pauses::Brake::default(),
            presence: presence::Presence::default(),
            signer,
            recorder,
            last_count: Default::default(),
            marks: Lines::default(),
            charges: Lines::default(),
            checked_queues: DashMap::new(),
            lookouts: DashMap::new(),
            config: watch::Sender::new(Arc::new(config)),
            namespace,
            partitions,
            borrows_connection,
            background,
            api,
            lasting,
        });
        Box::pin(store.open_charter(founds)).await?;
        store.background.handle().spawn(keep_current(Arc::downgrade(&store)));
        Ok(store)
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn bucket(&self, id: &TaskId) -> &Arc<Bucket> {
        &self.partitions[id.partition(self.partitions.len())]
    }

    /// The broker's time.
    pub fn now(&self) -> Time {
        self.api.link.clock.now()
    }

    /// Sleeps until the broker's clock reaches `time`.
    pub async fn sleep_until(&self, time: Time) {
        while self.now() < time {
            tokio::time::sleep(time.since(self.now()).min(REFRESH)).await;
        }
    }

    /// When the namespace was made or restored, which is where its revisions begin.
    pub async fn created_at(&self) -> Result<Time> {
        let info = self.api.stream_info(&self.lasting.stream).await?;
        Ok(Time(info.and_then(|info| info.config["first_seq"].as_u64()).unwrap_or(0)))
    }

    /// The broker's `max_payload`.
    pub fn message_limit(&self) -> usize {
        self.api.link.nats.max_payload()
    }

    pub fn request_timeout(&self) -> Duration {
        self.api.link.timeout
    }

    /// How many times the connection has been made.
    pub fn connects(&self) -> u64 {
        self.api.link.connected().0
    }

    /// Resolves when the connection is next made again.
    pub async fn reconnected(&self) {
        _ = self.api.link.connection.subscribe().changed().await;
    }

    /// Runs work that must go on although its caller is gone.
    pub fn clean_up<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> JoinHandle<T> {
        self.cleanups.spawn_on(work, self.background.handle())
    }

    /// Gives that work a few seconds to end.
    pub async fn finish_cleanups(&self) {
        // A closed tracker still takes new work.
        self.cleanups.close();
        _ = tokio::time::timeout(Duration::from_secs(3), self.cleanups.wait()).await;
    }

    /// Gives queued acks and notices a moment to leave.
    pub async fn flush(&self) {
        _ = tokio::time::timeout(Duration::from_secs(1), self.api.link.nats.flush()).await;
    }

    /// Reads a small key from the leader of each bucket of records.
    pub async fn check(&self, limit: Duration) -> Result<()> {
        if !self.api.link.is_connected() {
            return Err(Error::new(ErrorKind::Unavailable, "the connection to the broker is down"));
        }
        let buckets = self.partitions.iter().chain([&self.lasting]);
        let reads = futures::future::try_join_all(buckets.map(|bucket| bucket.get(CONFIG_KEY)));
        match tokio::time::timeout(limit, reads).await {
            Ok(Ok(_)) => Ok(()),
            Ok(Err(cause)) if cause.kind() != ErrorKind::Unavailable => Err(cause),
            _ => {
                let message = "the broker does not answer: it is frozen, overloaded or leaderless";
                Err(Error::new(ErrorKind::Timeout, message))
            }
        }
    }

    async fn refresh(&self) -> Result<()> {
        self.api.stream_info(&self.lasting.stream).await?;
        if let Some(config) = decode_config(&self.lasting.get(CONFIG_KEY).await?)? {
            if config.partitions as usize != self.partitions.len() {
                let name = self.namespace.as_str();
                tracing::error!("namespace {name} was recreated with other partitions: restart");
            }
            if config.replicas > 1 {
                for bucket in self.partitions.iter().chain([&self.lasting, &self.blobs.bucket]) {
                    bucket.replicated.store(true, Ordering::Relaxed);
                }
            }
            self.config.send_replace(Arc::new(config));
        }
        self.refresh_pauses().await;
        self.refresh_charter().await
    }
}

async fn reach(
    background: &Background,
    dial: Dial,
    nats: Option<async_nats::Client>,
    domain: Option<String>,
    request_timeout: Duration,
) -> Result<Arc<Api>> {
    let connect = async move {
        // The events of the user's own connection go to the user, so its denials are not heard.
        let pending = Arc::<denials::Pending>::default();
        let nats = wire::connect(nats, dial, &pending).await?;
        Api::new(Link::open(nats, pending, request_timeout).await?, domain).await
    };
    Ok(Arc::new(background.run(connect).await?))
}

fn decode_config(entry: &Entry) -> Result<Option<Config>> {
    let decode = |bytes: &[u8]| {
        let config: Config = codec::decode(bytes)?;
        config.check().map_err(|cause| Error::new(ErrorKind::Corrupt, cause.to_string()))?;
        Ok(config)
    };
    let decoded = entry.value.as_deref().map(decode).transpose();
    decoded.map_err(|cause| codec::unreadable(CONFIG_KEY, &cause))
}

/// Notices reconnects, and keeps the clock and the settings fresh, until the store is dropped.
async fn keep_current(store: Weak<Store>) {
    let mut refreshed = Instant::now();
    let mut connects = None;
    let mut refresh: Option<JoinHandle<_>> = None;
    loop {
        if let Some(store) = store.upgrade() {
            let link = &store.api.link;
            let (count, _) = link.connected();
            let age = refreshed.elapsed();
            let has_reconnected = *connects.get_or_insert(count) != count;
            store.beat(has_reconnected);
            let due = has_reconnected
                || age > REFRESH
                || (link.clock.is_doubtful() && age > Duration::from_secs(1));
            if due && refresh.as_ref().is_none_or(JoinHandle::is_finished) {
                (refreshed, connects) = (Instant::now(), Some(count));
                refresh = Some(tokio::spawn(async move { store.refresh().await }));
            }
        } else {
            return;
        }
        tokio::time::sleep(TICK).await;
    }
}
