//! Follows every bucket of a namespace from its first write on, as closely as it can.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_nats::{Message, StatusCode, Subject};
use data_encoding::BASE64;
use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt};
use serde::de::IgnoredAny;
use serde_json::{Value, json};
use tokio::time::timeout;

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::backup::cut::End;
use crate::protocol::admin::backup::format::{Write, keeps_header};
use crate::protocol::time::Time;
use crate::store::api::{Fetched, NO_MESSAGE, StreamInfo};
use crate::store::delivery::AckInfo;
use crate::store::link::Silence;
use crate::store::wire::Subscriber;
use crate::store::{Bucket, Store, nonce, streams};

const PULL_MESSAGES: usize = 8192;
/// Shared by the buckets, though each may always have one message on its way.
const PULL_BYTES: usize = 16 << 20;
const PULL_LASTS: Duration = Duration::from_millis(500);
const PATIENCE: Duration = Duration::from_secs(3);
const FAILURES_MAX: u32 = 10;
/// When the broker removes the consumer.
const IDLE_LIMIT: Duration = Duration::from_secs(10);

pub enum Seen {
    Write(Write),
    /// The bucket holds nothing more up to this revision.
    Nothing {
        bucket: usize,
        revision: u64,
    },
}

/// A namespace's buckets, in the order of a backup.
pub struct Source {
    /// With each, the `first_seq` that tells it from a later one of its name.
    buckets: Vec<(Arc<Bucket>, Value)>,
    /// How many records they had at the start.
    pub records: u64,
}

fn garbled() -> Error {
    Error::new(ErrorKind::Unavailable, "the broker's reply is garbled")
}

async fn describe(bucket: &Bucket) -> Result<StreamInfo> {
    let info = bucket.api.call(&format!("STREAM.INFO.{}", bucket.stream), &json!({})).await?;
    info.map_err(|refusal| refusal.into_error(&format!("describe {}", bucket.stream)))
}

impl Source {
    pub async fn open(store: &Store) -> Result<Self> {
        let blobs = streams::blobs(&store.namespace, &store.config());
        let first = [store.lasting.clone(), Bucket::new(&store.api, &blobs.name, false)];
        let (mut buckets, mut records) = (Vec::new(), 0);
        for bucket in first.into_iter().chain(store.partitions.iter().cloned()) {
            let info = describe(&bucket).await?;
            super::check_whole(&info.config)?;
            records += info.state.messages;
            buckets.push((bucket, info.config["first_seq"].clone()));
        }
        Ok(Self { buckets, records })
    }

    pub async fn ends(&self) -> Result<Vec<End>> {
        try_join_all(self.buckets.iter().map(|(bucket, first)| end_of(bucket, first))).await
    }

    /// Each bucket's writes, in order. It never ends.
    pub fn follow(&self) -> BoxStream<'static, Result<Seen>> {
        let share = PULL_BYTES / self.buckets.len();
        let each = self.buckets.iter().enumerate().map(|(number, (bucket, _))| {
            let bytes = share.max(bucket.api.link.nats.max_payload() + 8192);
            let bucket = bucket.clone();
            let follower =
                Follower { bucket, number, bytes, reached: 0, cursor: None, failures: 0 };
            stream::try_unfold(follower, Follower::step).boxed()
        });
        stream::select_all(each).boxed()
    }
}

async fn end_of(bucket: &Bucket, first: &Value) -> Result<End> {
    let info = describe(bucket).await?;
    if info.config["first_seq"] != *first {
        let message = "the namespace was replaced during the backup";
        return Err(Error::new(ErrorKind::WrongState, message));
    }
    Ok(End { revision: info.state.last_seq, at: Time::parse(&info.ts).ok_or_else(garbled)? })
}

struct Follower {
    bucket: Arc<Bucket>,
    number: usize,
    bytes: usize,
    reached: u64,
    cursor: Option<Cursor>,
    /// How many cursors in a row have given nothing.
    failures: u32,
}

struct Cursor {
    pulls: Subject,
    inbox: Subject,
    messages: Subscriber,
    delivered: u64,
    /// What had been delivered when the open pull was sent.
    pulled_at: u64,
}

impl Follower {
    async fn step(mut self) -> Result<Option<(Seen, Self)>> {
        let seen = loop {
            if let Some(write) = self.take().await {
                break Seen::Write(write);
            }
            // The cursor may be on a replica that lags, or unable to deliver a foreign record.
            match self.ask_leader().await? {
                Some(seen) => {
                    if let Seen::Write(write) = &seen {
                        self.reached = write.revision;
                        self.reopen().await?;
                    }
                    break seen;
                }
                None if self.cursor.is_none() => self.reopen().await?,
                None => {}
            }
        };
        self.reached = match &seen {
            Seen::Write(Write { revision, .. }) | Seen::Nothing { revision, .. } => *revision,
        };
        Ok(Some((seen, self)))
    }

    /// `None` if the cursor has had nothing for a while. One that misbehaves is dropped.
    async fn take(&mut self) -> Option<Write> {
        let mut cursor = self.cursor.take()?;
        loop {
            let message = timeout(PATIENCE, cursor.messages.next()).await.ok()??;
            if let Some(status) = message.status {
                if status != StatusCode::TIMEOUT && status != StatusCode::REQUEST_TERMINATED {
                    return None;
                }
                self.bucket.api.hear_status(&message);
                let was_quiet = cursor.delivered == cursor.pulled_at;
                self.pull(&mut cursor).await;
                if was_quiet {
                    (self.cursor, self.failures) = (Some(cursor), 0);
                    return None;
                }
                continue;
            }
            cursor.delivered += 1;
            let info = message.reply.as_deref().and_then(AckInfo::parse)?;
            if info.consumer_sequence != cursor.delivered {
                return None;
            }
            if info.revision > self.reached {
                (self.cursor, self.failures) = (Some(cursor), 0);
                return Some(self.delivered(message, &info));
            }
        }
    }

    fn delivered(&self, message: Message, info: &AckInfo) -> Write {
        let headers = message.headers.iter().flat_map(|headers| headers.iter());
        let headers =
            headers.filter_map(|(name, values)| Some((name.as_ref(), values.first()?.as_str())));
        Write {
            bucket: self.number,
            revision: info.revision,
            at: Time(info.stored_at_ns / 1000),
            key: self.key(&message.subject),
            headers: kept(headers),
            value: message.payload,
        }
    }

    fn key(&self, subject: &str) -> String {
        subject.strip_prefix(&self.bucket.key_prefix).unwrap_or_default().to_owned()
    }

    async fn ask_leader(&self) -> Result<Option<Seen>> {
        let Bucket { api, stream, .. } = &*self.bucket;
        let (bucket, revision) = (self.number, describe(&self.bucket).await?.state.last_seq);
        if revision <= self.reached {
            return Ok(None);
        }
        let query = json!({ "seq": self.reached + 1, "next_by_subj": ">" });
        let stored = match api.call::<Fetched>(&format!("STREAM.MSG.GET.{stream}"), &query).await? {
            Ok(fetched) => fetched.message,
            Err(refusal) if refusal.err_code == NO_MESSAGE => {
                return Ok(Some(Seen::Nothing { bucket, revision }));
            }
            Err(refusal) => return Err(refusal.into_error(&format!("read {stream}"))),
        };
        let decode = |text: &str| BASE64.decode(text.as_bytes()).map_err(|_| garbled());
        let headers = String::from_utf8_lossy(&decode(&stored.hdrs)?).into_owned();
        Ok(Some(Seen::Write(Write {
            bucket,
            revision: stored.seq,
            at: Time::parse(&stored.time).ok_or_else(garbled)?,
            key: self.key(&stored.subject),
            headers: kept(headers.lines().filter_map(|line| line.split_once(':'))),
            value: decode(&stored.data)?.into(),
        })))
    }

    async fn reopen(&mut self) -> Result<()> {
        let Bucket { api, stream, .. } = &*self.bucket;
        let name = format!("scan_{}", nonce());
        let config = json!({
            "name": name,
            "deliver_policy": "by_start_sequence",
            "opt_start_seq": self.reached + 1,
            "ack_policy": "none",
            "mem_storage": true,
            "num_replicas": 1,
            "inactive_threshold": IDLE_LIMIT.as_nanos() as u64,
        });
        let body = json!({ "stream_name": stream, "config": config });
        let endpoint = format!("CONSUMER.CREATE.{stream}.{name}");
        self.cursor = None;
        let Ok(created) = timeout(PATIENCE, api.call::<IgnoredAny>(&endpoint, &body)).await else {
            // The broker may have placed it on a node that is down.
            self.failures += 1;
            let gives_up = self.failures > FAILURES_MAX;
            return if gives_up { Err(api.link.unanswered(&Silence::NoAnswer)) } else { Ok(()) };
        };
        created?.map_err(|refusal| refusal.into_error(&format!("read {stream}")))?;
        let inbox = api.link.nats.new_inbox();
        let mut cursor = Cursor {
            pulls: api.subject(&format!("CONSUMER.MSG.NEXT.{stream}.{name}")),
            messages: api.link.subscribe(inbox.clone()).await?,
            inbox: inbox.into(),
            delivered: 0,
            pulled_at: 0,
        };
        self.pull(&mut cursor).await;
        self.cursor = Some(cursor);
        Ok(())
    }

    /// With a limit of bytes, the broker says when a pull has ended, for whatever reason.
    async fn pull(&self, cursor: &mut Cursor) {
        let expires = PULL_LASTS.as_nanos() as u64;
        let batch = self.bucket.api.batch(PULL_MESSAGES);
        let pull = json!({ "batch": batch, "max_bytes": self.bytes, "expires": expires });
        cursor.pulled_at = cursor.delivered;
        let (subject, inbox) = (cursor.pulls.clone(), Some(cursor.inbox.clone()));
        self.bucket.api.link.tell(subject, inbox, pull.to_string().into()).await;
    }
}

fn kept<'a>(headers: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    let headers = headers.filter(|(name, value)| keeps_header(name, value));
    headers.map(|(name, value)| (name.to_owned(), value.trim().to_owned())).collect()
}
