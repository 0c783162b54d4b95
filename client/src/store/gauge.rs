//! Admits new work to a bucket while it has room, with no request for each write.
//!
//! A reading gives this client an allowance. Once that is spent, it lets its own writes land and
//! reads again.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::time::Instant;

use super::api::StreamInfo;
use super::bucket::Bucket;
use super::link::Silence;
use super::usage::Account;
use super::{REFRESH, Store, streams};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::Entry;
use crate::protocol::id::TaskId;
use crate::protocol::layout::Namespace;
use crate::protocol::room::{Room, Work, record_cost};

/// How long a reading may be used to refuse.
const REFUSAL_LASTS: Duration = Duration::from_millis(500);
/// How long a count of a bucket's keys is used.
const COUNT_LASTS: Duration = Duration::from_secs(5);

pub struct Gauge {
    pub(super) bucket: Arc<Bucket>,
    namespace: Namespace,
    /// How many buckets share the account's allowance.
    buckets: u64,
    /// Shared by the writes on their way, and held alone for a reading.
    gate: RwLock<()>,
    meter: Mutex<Meter>,
}

/// Leave to write. Keep it until the write has ended.
pub type Pass<'a> = RwLockReadGuard<'a, ()>;

struct Meter {
    reading: Reading,
    /// What has been admitted since.
    spent: u64,
    read_at: Instant,
    /// When the limits were last asked for.
    checked_at: Instant,
    /// The last count of records that need no state.
    settled: Option<(u64, Instant)>,
}

#[derive(Clone, Copy)]
struct Reading {
    own: Option<Room>,
    account: Option<Room>,
}

impl Reading {
    fn new(info: &StreamInfo, account: Option<&Account>, settled: u64, buckets: u64) -> Self {
        // Ids spread evenly, so each partition owes about as much. One bucket is the object store.
        let owed = info.room(0, settled).owed.saturating_mul(buckets - 1);
        Self {
            own: info.max_bytes().map(|limit| info.room(limit, settled)),
            account: account.and_then(|it| it.room(info.replicas())).map(|it| Room { owed, ..it }),
        }
    }

    fn limits(&self) -> [Option<u64>; 2] {
        [self.own, self.account].map(|room| room.map(|room| room.limit))
    }

    fn fits(&self, bytes: u64) -> bool {
        self.own.iter().chain(&self.account).all(|room| bytes <= room.free())
    }
}

impl Gauge {
    pub(super) fn new(
        (bucket, info): (Arc<Bucket>, StreamInfo),
        account: Option<&Account>,
        namespace: &Namespace,
        buckets: u64,
    ) -> Arc<Self> {
        let reading =
            Reading::new(&info, account, if bucket.holds_objects { u64::MAX } else { 0 }, buckets);
        let now = Instant::now();
        let meter = Meter { reading, spent: 0, read_at: now, checked_at: now, settled: None };
        let (namespace, meter) = (namespace.clone(), Mutex::new(meter));
        Arc::new(Self { bucket, namespace, buckets, gate: RwLock::new(()), meter })
    }

    fn meter(&self) -> MutexGuard<'_, Meter> {
        self.meter.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn max_bytes(&self) -> Option<u64> {
        self.meter().reading.own.map(|room| room.limit)
    }

    /// Fails as `Full` if `bytes` would reach into the headroom.
    pub async fn admit(self: &Arc<Self>, bytes: u64) -> Result<Pass<'_>> {
        if let Ok(pass) = self.gate.try_read()
            && self.spend(bytes)
        {
            return Ok(pass);
        }
        let (link, mut slowly) = (&self.bucket.api.link, Box::pin(self.admit_slowly(bytes)));
        // Writers take turns in order, so a long line is no outage while readings still come.
        loop {
            match tokio::time::timeout(link.timeout, &mut slowly).await {
                Ok(pass) => return pass,
                Err(_) if self.meter().read_at.elapsed() < link.timeout => {}
                Err(_) => return Err(link.unanswered(&Silence::NoAnswer)),
            }
        }
    }

    /// Takes `bytes` from the allowance, if they are there.
    fn spend(self: &Arc<Self>, bytes: u64) -> bool {
        let mut meter = self.meter();
        if meter.checked_at.elapsed() > REFRESH {
            meter.checked_at = Instant::now();
            tokio::spawn(self.clone().notice_new_limits());
        }
        let Reading { own, account } = meter.reading;
        let shared = account.map(|room| room.allowance() / self.buckets);
        let Some(allowance) = own.map(|room| room.allowance()).into_iter().chain(shared).min()
        else {
            return true;
        };
        let fits = meter.spent + bytes <= allowance;
        meter.spent += if fits { bytes } else { 0 };
        fits
    }

    async fn admit_slowly(self: &Arc<Self>, bytes: u64) -> Result<Pass<'_>> {
        let pass = self.gate.read().await;
        if self.spend(bytes) {
            return Ok(pass);
        }
        drop(pass);
        let alone = self.gate.write().await;
        if !self.spend(bytes) {
            self.measure(bytes).await?;
            self.meter().spent = bytes;
        }
        Ok(alone.downgrade())
    }

    /// Reads the usage, and refuses unless `bytes` fit. The caller holds the gate alone.
    async fn measure(&self, bytes: u64) -> Result<()> {
        let (mut reading, is_recent, counted) = {
            let meter = self.meter();
            // Until its keys are counted, a bucket seems fuller than it is.
            let counted = meter.settled.filter(|(_, at)| at.elapsed() < COUNT_LASTS);
            let is_recent = counted.is_some() && meter.read_at.elapsed() < REFUSAL_LASTS;
            (meter.reading, is_recent, counted)
        };
        if !is_recent || reading.fits(bytes) {
            let (info, account) = self.read(reading.account.is_some()).await?;
            let mut settled = counted;
            if self.bucket.holds_objects {
                settled = Some((u64::MAX, Instant::now()));
            }
            let last = reading.account;
            let with = |settled: Option<(u64, Instant)>| {
                let next = Reading::new(
                    &info,
                    account.as_ref(),
                    settled.map_or(0, |it| it.0),
                    self.buckets,
                );
                Reading { account: if account.is_some() { next.account } else { last }, ..next }
            };
            if settled.is_none() && !with(None).fits(bytes) {
                settled = Some((self.bucket.count_settled(&info).await?, Instant::now()));
            }
            reading = with(settled);
            let meter = &mut *self.meter();
            (meter.reading, meter.settled, meter.spent) = (reading, settled, 0);
            meter.read_at = Instant::now();
        }
        if let Some(room) = reading.own {
            let raise = self.namespace.command("init --max-bytes SIZE");
            let place = format!("the bucket {}", self.bucket.name());
            room.admit(bytes, &place, &format!("give it more room with {raise}"))?;
        }
        let remedy = "give it more room by raising its `max_file` in the broker's configuration";
        reading.account.map_or(Ok(()), |room| room.admit(bytes, "the NATS account", remedy))
    }

    async fn read(&self, with_account: bool) -> Result<(StreamInfo, Option<Account>)> {
        let api = &self.bucket.api;
        let account = async { if with_account { api.account().await.ok() } else { None } };
        let (info, account) = futures::join!(api.stream_info(&self.bucket.stream), account);
        let part = format!("the bucket {}", self.bucket.name());
        Ok((info?.ok_or_else(|| streams::missing(&self.namespace, &part))?, account))
    }

    async fn notice_new_limits(self: Arc<Self>) {
        let Ok((info, account)) = self.read(true).await else { return };
        let mut found = Reading::new(&info, account.as_ref(), u64::MAX, self.buckets);
        let mut meter = self.meter();
        if account.is_none() {
            found.account = meter.reading.account;
        }
        if found.limits() != meter.reading.limits() {
            // With no allowance left, the next write takes a proper reading.
            (meter.reading, meter.spent, meter.settled) = (found, u64::MAX / 2, None);
        }
    }
}

impl Store {
    /// Leave to write a task or an event, with this much content inside its record.
    pub async fn room_for(
        &self,
        work: Work,
        id: &TaskId,
        content_bytes: usize,
    ) -> Result<Option<Pass<'_>>> {
        if work == Work::Owed {
            return Ok(None);
        }
        self.gauges[id.partition(self.gauges.len())]
            .admit(record_cost(content_bytes))
            .await
            .map(Some)
    }

    /// What is under the key of new work that was refused, if that is newer than `seen`: a
    /// duplicate needs no room.
    pub async fn found_despite(
        &self,
        refusal: Error,
        id: &TaskId,
        key: &str,
        seen: u64,
    ) -> Result<Entry> {
        if refusal.kind() != ErrorKind::Full {
            return Err(refusal);
        }
        let found = self.bucket(id).get(key).await?;
        if found.revision > seen { Ok(found) } else { Err(refusal) }
    }

    /// The size limit of the first work bucket, as last read.
    pub fn max_bytes(&self) -> Option<u64> {
        self.gauges.first().and_then(|gauge| gauge.max_bytes())
    }
}
