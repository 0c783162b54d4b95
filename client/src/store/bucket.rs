//! Reads and compare-and-swap writes on one bucket.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_nats::{HeaderMap, HeaderName, Subject};
use bytes::Bytes;
use data_encoding::BASE64;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{Answer, Api, Fetched, NO_MESSAGE, PubAck, WRONG_REVISION};
use super::commits::{Commits, Turn};
use super::link::{Request, Silence};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::Entry;
use crate::protocol::layout::{OBJECT_PROBE_KEY, PROBE_KEY};
use crate::protocol::time::Time;
#[cfg(test)]
use crate::sim::{Protection, lacks};

const EXPECTED_REVISION: &str = "Nats-Expected-Last-Subject-Sequence";
/// Makes [`EXPECTED_REVISION`] apply to another key than the one written.
const EXPECTED_KEY: &str = "Nats-Expected-Last-Subject-Sequence-Subject";
pub const DELETE_MARKER: &str = "KV-Operation";
/// The pause when a read and a write contradict each other, as they can during a leader change.
const DISAGREEMENT_PAUSE: Duration = Duration::from_millis(25);

pub struct Bucket {
    pub(super) this: Weak<Self>,
    pub(super) api: Arc<Api>,
    pub(super) commits: Arc<Commits>,
    pub(super) stream: String,
    /// What a key follows in the stream's subjects.
    pub(super) key_prefix: String,
    write_prefix: String,
    read_subject: Subject,
    pub(super) holds_objects: bool,
    /// Whether an ex-leader could answer a read.
    pub(super) replicated: AtomicBool,
    last_break: AtomicU64,
}

/// How a compare-and-swap ended.
pub enum Swap {
    /// The value is stored, at this revision.
    Won(u64),
    /// The key holds this instead.
    Lost(Entry),
}

/// How a write under another key's revision ended.
pub enum Guarded {
    /// The value is stored. If it was `repeated`, a copy of the write may still be on its way, and
    /// would land on top of a later one: move the guard on before writing the key again.
    Stored { revision: u64, repeated: bool },
    /// The guard has moved on, or the broker is mistaken. Read it to find out. An earlier copy of
    /// the write may have been stored.
    Refused,
}

/// A write that is conditional on one key's revision.
#[derive(Clone)]
pub(super) struct Write {
    pub subject: Subject,
    /// Where the key begins in the subject.
    key_at: usize,
    /// The key that the condition is on, unless that is the one written.
    guard: Option<String>,
    pub expected: u64,
    header: Option<(&'static str, String)>,
    pub value: Bytes,
}

impl Write {
    pub fn key(&self) -> &str {
        &self.subject[self.key_at..]
    }

    pub fn guard(&self) -> &str {
        self.guard.as_deref().unwrap_or(self.key())
    }
}

impl Bucket {
    pub(super) fn new(api: &Arc<Api>, stream: &str, replicated: bool) -> Arc<Self> {
        let (kind, name) = stream.split_once('_').unwrap_or_default();
        let holds_objects = kind == "OBJ";
        let key_prefix = format!("{}.{name}.", if holds_objects { "$O" } else { "$KV" });
        Arc::new_cyclic(|this| Self {
            this: this.clone(),
            commits: Arc::default(),
            // `$KV.` subjects don't cross into another domain, except through its API prefix.
            write_prefix: match api.domain {
                Some(_) if !holds_objects => api.subject(&key_prefix).to_string(),
                _ => key_prefix.clone(),
            },
            read_subject: api.subject(&format!("STREAM.MSG.GET.{stream}")),
            api: api.clone(),
            stream: stream.to_owned(),
            key_prefix,
            holds_objects,
            replicated: replicated.into(),
            last_break: AtomicU64::new(0),
        })
    }

    /// The bucket's name, as `nats kv` and `nats object` show it.
    pub fn name(&self) -> &str {
        self.stream.split_once('_').unwrap_or_default().1
    }

    /// Records that the bucket has just answered after a time in which it did not.
    pub fn note_break(&self) {
        self.last_break.store(self.api.link.clock.now().0, Ordering::Relaxed);
    }

    /// Since when the bucket has answered this process without a break.
    pub fn reachable_since(&self) -> Time {
        Time(self.last_break.load(Ordering::Relaxed)).max(self.api.link.connected().1)
    }

    async fn ask<T: DeserializeOwned>(
        &self,
        request: &Request<'_>,
        deadline: Instant,
    ) -> Result<Answer<T>> {
        let answer = self.api.ask(request, deadline).await;
        if answer.as_ref().map_or(true, |answer| answer.late) {
            self.note_break();
        }
        answer
    }

    /// Also says whether the entry could be delivered (see [`is_deliverable`]), and its subject.
    async fn fetch(&self, query: &Value, deadline: Instant) -> Result<(Entry, bool, String)> {
        let body = Bytes::from(query.to_string());
        let (subject, bulky) = (&self.read_subject, self.holds_objects);
        let request = Request { subject, headers: &[], body: &body, bulky };
        let stored = match self.ask::<Fetched>(&request, deadline).await?.said {
            Ok(fetched) => fetched.message,
            Err(refusal) if refusal.err_code == NO_MESSAGE => {
                return Ok((Entry::default(), true, String::new()));
            }
            Err(refusal) => return Err(refusal.into_error(&format!("read {}", self.stream))),
        };
        let decode = |text: &str| {
            let garbled =
                |cause| Error::new(ErrorKind::Unavailable, format!("garbled reply: {cause}"));
            BASE64.decode(text.as_bytes()).map_err(garbled)
        };
        let headers = decode(&stored.hdrs)?;
        let mut lines = headers.split(|byte| *byte == b'\n');
        let deleted = lines.any(|line| line.starts_with(DELETE_MARKER.as_bytes()));
        let value = Bytes::from(decode(&stored.data)?);
        Ok((
            Entry { revision: stored.seq, value: (!deleted).then_some(value) },
            is_deliverable(&headers),
            stored.subject,
        ))
    }

    pub(super) async fn read(&self, key: &str, deadline: Instant) -> Result<Entry> {
        let query = json!({ "last_by_subj": format!("{}{key}", self.key_prefix) });
        Ok(self.fetch(&query, deadline).await?.0)
    }

    /// Reads a key from the leader. A leader that has just lost its place may answer from the past.
    pub async fn get(&self, key: &str) -> Result<Entry> {
        self.read(key, self.api.link.deadline()).await
    }

    /// The first entry after `revision` under a key, which may have wildcards, and whether a
    /// consumer could deliver it.
    pub(super) async fn next_after(&self, key: &str, revision: u64) -> Result<(Entry, bool)> {
        self.fetch_next(key, revision).await.map(|(entry, deliverable, _)| (entry, deliverable))
    }

    /// Like [`next_after`](Self::next_after), with the key that it was found under.
    pub async fn next_keyed(&self, key: &str, revision: u64) -> Result<Option<(String, Entry)>> {
        let (entry, _, subject) = self.fetch_next(key, revision).await?;
        let key = subject.strip_prefix(&self.key_prefix).filter(|_| entry.revision > revision);
        Ok(key.map(|key| (key.to_owned(), entry)))
    }

    async fn fetch_next(&self, key: &str, revision: u64) -> Result<(Entry, bool, String)> {
        let query =
            json!({ "seq": revision + 1, "next_by_subj": format!("{}{key}", self.key_prefix) });
        self.fetch(&query, self.api.link.deadline()).await
    }

    /// The error, if the broker has lately denied this user a write of the key.
    pub(super) fn denied(&self, key: &str) -> Option<Error> {
        self.api.link.denied(&self.subject_of(key))
    }

    /// The subject, revision, time and headers of the first message after `revision` under `keys`.
    pub(super) async fn next_headers(
        &self,
        keys: &str,
        revision: u64,
    ) -> Result<Option<(String, u64, Time, String)>> {
        let query =
            json!({ "seq": revision + 1, "next_by_subj": format!("{}{keys}", self.key_prefix) });
        let body = Bytes::from(query.to_string());
        let request =
            Request { subject: &self.read_subject, headers: &[], body: &body, bulky: false };
        match self.ask::<Fetched>(&request, self.api.link.deadline()).await?.said {
            Ok(Fetched { message }) => {
                let headers = BASE64.decode(message.hdrs.as_bytes()).unwrap_or_default();
                Ok(Some((
                    message.subject,
                    message.seq,
                    Time::parse(&message.time).unwrap_or_default(),
                    String::from_utf8_lossy(&headers).into_owned(),
                )))
            }
            Err(refusal) if refusal.err_code == NO_MESSAGE => Ok(None),
            Err(refusal) => Err(refusal.into_error(&format!("read {}", self.stream))),
        }
    }

    /// Sends an empty record with this header, and does not ask whether it was stored.
    pub(super) async fn mention(&self, key: &str, header: (&'static str, String)) {
        let (subject, body) = (&self.subject_of(key), &Bytes::new());
        let request = Request { subject, headers: &[header], body, bulky: false };
        self.api.link.mention(&request, Instant::now() + Duration::from_secs(1)).await;
    }

    /// The key to write when only the acknowledgement matters.
    pub fn probe_key(&self) -> &'static str {
        if self.holds_objects { OBJECT_PROBE_KEY } else { PROBE_KEY }
    }

    /// Writes `value` if the `guard` key is still at the given revision. The broker itself checks
    /// that, in place of any check on `key`. After an error the write may still land.
    pub async fn put_under(&self, key: &str, guard: (&str, u64), value: &Bytes) -> Result<Guarded> {
        self.write_under(key, guard, value, self.api.link.deadline()).await
    }

    pub(super) async fn write_under(
        &self,
        key: &str,
        (guard, revision): (&str, u64),
        value: &Bytes,
        deadline: Instant,
    ) -> Result<Guarded> {
        let write = Write { guard: Some(guard.to_owned()), ..self.prepare(key, revision, value) };
        self.write(&write, deadline).await
    }

    /// Where a write of the key is sent.
    fn subject_of(&self, key: &str) -> Subject {
        [&self.write_prefix, key].concat().into()
    }

    fn prepare(&self, key: &str, expected: u64, value: &Bytes) -> Write {
        let (subject, key_at) = (self.subject_of(key), self.write_prefix.len());
        let (guard, header, value) = (None, None, value.clone());
        Write { subject, key_at, guard, expected, header, value }
    }

    pub(super) fn headers_of(&self, write: &Write) -> Vec<(&'static str, String)> {
        #[cfg(test)]
        if write.guard.is_some() && lacks(Protection::FencedWrite) {
            return Vec::new();
        }
        let guard =
            write.guard.as_ref().map(|key| (EXPECTED_KEY, [&*self.key_prefix, key].concat()));
        let expected = (EXPECTED_REVISION, write.expected.to_string());
        write.header.clone().into_iter().chain(guard).chain([expected]).collect()
    }

    async fn write(&self, write: &Write, deadline: Instant) -> Result<Guarded> {
        let single = match self.take_turn(write, deadline).await? {
            Turn::Stored(revision) => return Ok(Guarded::Stored { revision, repeated: false }),
            Turn::Alone(single) => single,
        };
        let (subject, headers, body) = (&write.subject, &self.headers_of(write), &write.value);
        let request = Request { subject, headers, body, bulky: body.len() > 64 * 1024 };
        let answer = self.ask::<PubAck>(&request, deadline).await?;
        let (repeated, doing) =
            (answer.late || single.is_repeat, || format!("write {}", write.key()));
        match answer.said {
            Ok(ack) => Ok(Guarded::Stored { revision: ack.seq, repeated }),
            Err(refusal) if refusal.err_code == WRONG_REVISION => Ok(Guarded::Refused),
            // The broker checks its limits first, so this says nothing of the copies before it.
            Err(refusal) if repeated => {
                let cause = refusal.into_error(&doing());
                let message = format!("{cause}; an earlier try may have been stored");
                Err(Error::new(ErrorKind::Unavailable, message))
            }
            Err(refusal) => Err(refusal.into_error(&doing())),
        }
    }

    /// Writes an empty value whatever the key holds, and reads its revision and time back.
    pub(super) async fn stamp(&self, key: &str) -> Option<(u64, Time)> {
        let (subject, body) = (&self.subject_of(key), &Bytes::new());
        let request = Request { subject, headers: &[], body, bulky: false };
        let written = self.api.ask::<PubAck>(&request, self.api.link.deadline()).await;
        let revision = written.ok()?.said.ok()?.seq;
        let (_, found, time, _) = self.next_headers(key, revision.checked_sub(1)?).await.ok()??;
        (found == revision).then_some((revision, time))
    }

    /// Writes `value` if the key is still at `expected` (zero: absent).
    ///
    /// A refusal proves nothing: an earlier copy of this very write may have won. So the value must
    /// hold a fresh nonce, by which it is recognised. After an error the write may still land.
    pub async fn swap(
        &self,
        key: &str,
        expected: u64,
        header: Option<(&'static str, String)>,
        value: &Bytes,
    ) -> Result<Swap> {
        let deadline = self.api.link.deadline();
        let write = Write { header, ..self.prepare(key, expected, value) };
        loop {
            if let Guarded::Stored { revision, .. } = self.write(&write, deadline).await? {
                return Ok(Swap::Won(revision));
            }
            let found = Box::pin(self.read_surely(key, deadline)).await?;
            let is_own = found.value.as_ref() == Some(value);
            #[cfg(test)]
            let is_own = (is_own || lacks(Protection::OtherNonce)) && !lacks(Protection::OwnNonce);
            if found.revision > expected && is_own {
                return Ok(Swap::Won(found.revision));
            }
            if found.revision > expected || (found.revision == 0 && expected > 0) {
                return Ok(Swap::Lost(found));
            }
            self.pause(deadline).await?;
        }
    }

    pub(super) async fn pause(&self, deadline: Instant) -> Result<()> {
        if Instant::now() >= deadline {
            return Err(self.api.link.unanswered(&Silence::NoAnswer));
        }
        sleep(DISAGREEMENT_PAUSE).await;
        Ok(())
    }
}

/// The broker stores any bytes as headers, but async-nats drops the whole connection when it is
/// delivered some that it cannot parse. Only a foreign record has such headers.
fn is_deliverable(headers: &[u8]) -> bool {
    let Ok(text) = std::str::from_utf8(headers) else { return false };
    let is_field = |line: &str| {
        line.split_once(':').is_some_and(|(name, _)| name.parse::<HeaderName>().is_ok())
    };
    let mut lines = text.lines();
    lines.next().is_none_or(|first| first == "NATS/1.0")
        && lines.all(|line| line.is_empty() || is_field(line))
}

pub(super) fn entry(revision: u64, headers: Option<&HeaderMap>, value: Bytes) -> Entry {
    let deleted = headers.is_some_and(|headers| headers.get(DELETE_MARKER).is_some());
    Entry { revision, value: (!deleted).then_some(value) }
}
