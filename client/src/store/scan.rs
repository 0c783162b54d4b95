//! Walks a bucket's keys in the order of their last write, a page at a time.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{StatusCode, Subject};
use bytes::Bytes;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::api::TOO_MANY_CONSUMERS;
use super::bucket::Bucket;
use super::delivery::AckInfo;
use super::link::Silence;
use super::nonce;
use super::wire::Subscriber;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::roster::WORKER_HEADER;
use crate::protocol::layout::{STATE_HEADER, TASK_HEADER};
use crate::protocol::task::header::Sighting;
use crate::protocol::time::Time;

const HEADERS: [&str; 3] = [STATE_HEADER, TASK_HEADER, WORKER_HEADER];
const PAGE: usize = 512;
const PLODDED_PAGE: usize = 64;
const PATIENCE: Duration = Duration::from_secs(3);
/// When the broker removes the consumer of a walk that was abandoned.
const IDLE_LIMIT: Duration = Duration::from_secs(15);

/// A key, without its value.
pub struct Found<K> {
    /// What follows the prefix.
    pub id: K,
    /// That of a state record, a task record or a worker.
    pub header: Option<String>,
    revision: u64,
    /// When the broker stored it.
    pub at: Time,
}

impl Found<String> {
    pub fn sighting(&self) -> Option<Sighting> {
        Sighting::of(&self.id, self.header.as_deref(), self.revision, self.at)
    }
}

struct Scan {
    bucket: Arc<Bucket>,
    /// What the ids follow in the stream's subjects.
    prefix: String,
    filter: String,
    next: u64,
    /// The bucket's last revision when the walk began, so that it ends under any load.
    end: Option<u64>,
    cursor: Option<Cursor>,
    /// Whether it will be asked again after its end, and so keeps its cursor.
    follows: bool,
    /// Whether this user may not have a cursor, and so reads key by key.
    plods: bool,
}

/// A walk over all of a bucket's keys that can go on as more are written.
pub struct Tail(Scan);

impl Tail {
    pub fn new(bucket: &Arc<Bucket>) -> Self {
        let (prefix, filter) = (bucket.key_prefix.clone(), format!("{}>", bucket.key_prefix));
        Self(Scan {
            bucket: bucket.clone(),
            prefix,
            filter,
            next: 1,
            end: Some(u64::MAX),
            cursor: None,
            follows: true,
            plods: false,
        })
    }

    /// One that leaves out what has been written so far.
    pub async fn from_now(bucket: &Arc<Bucket>) -> Result<Self> {
        let mut tail = Self::new(bucket);
        tail.0.next = tail.span().await?.1 + 1;
        Ok(tail)
    }

    /// The bucket's first and last revisions.
    pub async fn span(&self) -> Result<(u64, u64)> {
        let info = self.0.bucket.api.stream_info(&self.0.bucket.stream).await?;
        Ok(info.map_or((0, 0), |info| (info.state.first_seq, info.state.last_seq)))
    }

    /// Whether it has yet to read this revision.
    pub fn is_before(&self, revision: u64) -> bool {
        self.0.next <= revision
    }

    /// The next keys, and whether more are known to be waiting. `None` if there is none for now.
    pub async fn page(&mut self) -> Result<Option<(Vec<Found<String>>, bool)>> {
        let Some(page) = self.0.page().await? else { return Ok(None) };
        let more = page.len() == self.0.bucket.api.batch(PAGE) || self.0.cursor.is_none();
        Ok(Some((page, more)))
    }
}

/// A short-lived consumer. If it skips a message or vanishes, another takes over from `next`.
struct Cursor {
    name: String,
    inbox: Subject,
    messages: Subscriber,
    delivered: u64,
    used: Instant,
}

impl Bucket {
    /// The keys made of `prefix` and a rest that matches `ids`. Those whose rest is no `K` are skipped.
    pub fn scan<K: FromStr + Send + 'static>(
        self: &Arc<Self>,
        prefix: &str,
        ids: &str,
    ) -> BoxStream<'static, Result<Found<K>>> {
        let prefix = format!("{}{prefix}", self.key_prefix);
        let filter = format!("{prefix}{ids}");
        let scan = Scan {
            bucket: self.clone(),
            prefix,
            filter,
            next: 1,
            end: None,
            cursor: None,
            follows: false,
            plods: false,
        };
        let pages = stream::try_unfold(scan, async |mut scan| {
            let page = scan.page().await?;
            Ok::<_, Error>(page.map(|page| (stream::iter(page).map(Ok), scan)))
        });
        pages.try_flatten().boxed()
    }
}

impl Scan {
    async fn page<K: FromStr>(&mut self) -> Result<Option<Vec<Found<K>>>> {
        let api = self.bucket.api.clone();
        let end = match self.end {
            Some(end) => end,
            None => {
                api.stream_info(&self.bucket.stream).await?.map_or(0, |info| info.state.last_seq)
            }
        };
        self.end = Some(end);
        let deadline = api.link.deadline() + PATIENCE;
        // The cursor may sit on a replica that lags, so only the leader can say that this is all.
        let keys = &self.filter[self.bucket.key_prefix.len()..];
        let (first, deliverable) = self.bucket.next_after(keys, self.next - 1).await?;
        if !(1..=end).contains(&first.revision) {
            let is_done =
                |cursor: &mut Cursor| !self.follows || cursor.used.elapsed() > IDLE_LIMIT / 2;
            if let Some(cursor) = self.cursor.take_if(is_done) {
                let subject =
                    api.subject(&format!("CONSUMER.DELETE.{}.{}", self.bucket.stream, cursor.name));
                api.link.tell(subject, Some(cursor.inbox), Bytes::new()).await;
            }
            return Ok(None);
        }
        if !deliverable {
            (self.next, self.cursor) = (first.revision + 1, None);
            return Ok(Some(Vec::new()));
        }
        loop {
            let cursor = match self.cursor.take() {
                Some(cursor) => Some(cursor),
                None if self.plods => return self.plod(end).await.map(Some),
                None => match timeout(PATIENCE, self.open()).await.ok().transpose()? {
                    Some(None) => return self.plod(end).await.map(Some),
                    opened => opened.flatten(),
                },
            };
            if let Some(cursor) = cursor {
                let before = self.next;
                let page = self.pull(cursor, end).await;
                if self.next > before {
                    return Ok(Some(page));
                }
                if self.cursor.is_some() {
                    // The key has been rewritten since, or the replica has yet to get it.
                    sleep(Duration::from_millis(10)).await;
                    return Ok(Some(page));
                }
            }
            if Instant::now() >= deadline {
                return Err(api.link.unanswered(&Silence::NoAnswer));
            }
            sleep(Duration::from_millis(50)).await;
        }
    }

    /// A page without a consumer. The right to make one with any name would reach the queues too.
    async fn plod<K: FromStr>(&mut self, end: u64) -> Result<Vec<Found<K>>> {
        let keys = &self.filter[self.bucket.key_prefix.len()..];
        let (mut page, mut next) = (Vec::new(), self.next);
        for _ in 0..PLODDED_PAGE {
            let found = self.bucket.next_headers(keys, next - 1).await?;
            let Some((subject, revision, at, headers)) = found.filter(|found| found.1 <= end)
            else {
                break;
            };
            next = revision + 1;
            let mut fields = headers.lines().filter_map(|line| line.split_once(':'));
            let header = fields.find(|(name, _)| HEADERS.contains(name));
            let id = subject.strip_prefix(&self.prefix).and_then(|id| id.parse().ok());
            page.extend(id.map(|id| Found {
                id,
                header: header.map(|(_, text)| text.trim().to_owned()),
                revision,
                at,
            }));
        }
        self.next = next;
        Ok(page)
    }

    /// `None` if the user's permissions, or the account's limit of consumers, allow none.
    async fn open(&mut self) -> Result<Option<Cursor>> {
        let (api, stream) = (&self.bucket.api, &self.bucket.stream);
        let name = format!("scan_{}", nonce());
        let config = json!({
            "name": name,
            "filter_subject": self.filter,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.next,
            "ack_policy": "none",
            "headers_only": true,
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": IDLE_LIMIT.as_nanos() as u64,
        });
        let body = json!({ "stream_name": stream, "config": config });
        match api.call::<IgnoredAny>(&format!("CONSUMER.CREATE.{stream}.{name}"), &body).await {
            Err(cause) if cause.kind() == ErrorKind::Unauthorized => {
                self.plods = true;
                return Ok(None);
            }
            Ok(Err(refusal)) if refusal.err_code == TOO_MANY_CONSUMERS => return Ok(None),
            said => said?.map_err(|refusal| refusal.into_error(&format!("list {stream}")))?,
        };
        let inbox = api.link.nats.new_inbox();
        let messages = api.link.subscribe(inbox.clone()).await?;
        Ok(Some(Cursor { name, inbox: inbox.into(), messages, delivered: 0, used: Instant::now() }))
    }

    /// Takes what the cursor has, up to a page, and keeps the cursor if it behaved.
    async fn pull<K: FromStr>(&mut self, mut cursor: Cursor, end: u64) -> Vec<Found<K>> {
        let api = &self.bucket.api;
        let subject =
            api.subject(&format!("CONSUMER.MSG.NEXT.{}.{}", self.bucket.stream, cursor.name));
        let batch = api.batch(PAGE);
        let request = json!({ "batch": batch, "no_wait": true }).to_string();
        api.link.tell(subject.clone(), Some(cursor.inbox.clone()), request.into()).await;
        let (mut page, had) = (Vec::new(), cursor.delivered);
        for _ in 0..batch {
            let Ok(Some(message)) = timeout(PATIENCE, cursor.messages.next()).await else {
                self.plods = api.link.denied(&subject).is_some();
                return page;
            };
            api.hear_status(&message);
            if matches!(message.status, Some(StatusCode::NOT_FOUND | StatusCode::TIMEOUT)) {
                break;
            }
            cursor.delivered += 1;
            let info = message.reply.as_deref().and_then(AckInfo::parse);
            let Some(info) = info.filter(|info| info.consumer_sequence == cursor.delivered) else {
                return page;
            };
            self.next = info.revision + 1;
            let id = message.subject.strip_prefix(&self.prefix).and_then(|id| id.parse().ok());
            if let Some(id) = id.filter(|_| info.revision <= end) {
                let header = message
                    .headers
                    .as_ref()
                    .and_then(|headers| HEADERS.iter().find_map(|name| headers.get(*name)));
                let (revision, at) = (info.revision, Time(info.stored_at_ns / 1000));
                page.push(Found { id, header: header.map(ToString::to_string), revision, at });
            }
        }
        if cursor.delivered > had {
            cursor.used = Instant::now();
        }
        // One whose last delivery was lost on the way would stay empty for good.
        self.cursor = Some(cursor).filter(|cursor| cursor.used.elapsed() < PATIENCE);
        page
    }
}
