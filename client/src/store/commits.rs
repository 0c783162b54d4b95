//! Group commit: writes that queue up for a slow disk are stored as one atomic batch.
//!
//! A write is held only while enough others are on their way to keep the broker busy. Each member
//! keeps its own condition, and one that a batch has not stored goes on as a single write. So a
//! batch changes how soon a write is stored, and never whether.

use std::collections::VecDeque;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use futures::future::join_all;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::api::{PubAck, WRONG_REVISION, release};
use super::bucket::{Bucket, Write};
use super::link::{Request, Silence};
use super::nonce;
use crate::error::Result;
use crate::protocol::batching::{self, Batch, MEMBER_BYTES_MAX, SERVER_VERSION_MIN};
use crate::protocol::layout::TIMING_KEYS;

/// With this many writes on their way, it is worth finding out what one costs.
const BUSY: usize = 8;
/// The smallest batch where the user has asked for batches.
const FORCED: usize = if cfg!(test) { 1 } else { 4 };
/// How long a measured cost is used, and how soon a measurement that failed is repeated.
const MEASURE_AFTER: (Duration, Duration) = (Duration::from_secs(60), Duration::from_secs(1));
/// The longest that held writes wait for the single ones ahead of them.
const HOLD_MAX: Duration = Duration::from_millis(50);
/// After a batch: how long to wait for more writes, and how often.
const LINGER: (Duration, usize) = (Duration::from_millis(1), 3);
/// The longest that they wait for a batch, so that a lost one costs no lease.
const BEHIND_MAX: Duration = Duration::from_millis(250);
const ANSWER_WITHIN: Duration = Duration::from_secs(1);
/// How long writes go singly after a batch has failed. It doubles from the first span to the second.
const REST: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(5));

#[derive(Default)]
pub(super) struct Commits {
    line: Mutex<Line>,
    /// Told when the last single write has ended.
    landed: Notify,
}

#[derive(Default)]
struct Line {
    /// The smallest batch that pays, if any does.
    smallest: Option<usize>,
    /// `None` if `smallest` is final, or is being measured.
    measure_at: Option<Instant>,
    /// How many single writes are on their way.
    singles: usize,
    /// Counts how often those were written off.
    round: u64,
    /// Each has a caller that waits for it, which bounds them.
    held: VecDeque<Member>,
    is_draining: bool,
    /// After a batch that failed: until when writes go singly, and for how long that was.
    rest: Option<(Instant, Duration)>,
}

struct Member {
    write: Write,
    fate: oneshot::Sender<Turn>,
}

/// What becomes of a write.
pub(super) enum Turn {
    /// A batch has stored it, at this revision.
    Stored(u64),
    Alone(Single),
}

/// Leave to send a write by itself. Keep it until the write has ended.
pub(super) struct Single {
    commits: Arc<Commits>,
    round: u64,
    /// Whether a batch may have stored the write already, or may yet.
    pub is_repeat: bool,
}

impl Drop for Single {
    fn drop(&mut self) {
        let mut line = self.commits.line();
        line.singles -= usize::from(self.round == line.round);
        if line.singles == 0 && line.is_draining {
            self.commits.landed.notify_one();
        }
    }
}

enum Failure {
    /// A member's condition did not hold, and nothing was stored.
    Condition,
    /// Any part of it may have been stored.
    Unknown,
}

impl Member {
    fn is_awaited(&self) -> bool {
        !self.fate.is_closed()
    }
}

impl Line {
    fn note_batch(&mut self, is_stored: bool) {
        let span = self.rest.map_or(REST.0, |(_, last)| (last * 2).min(REST.1));
        self.rest = (!is_stored).then(|| (Instant::now() + span, span));
    }

    fn smallest_now(&self) -> Option<usize> {
        self.smallest.filter(|_| self.rest.is_none_or(|(until, _)| Instant::now() >= until))
    }
}

impl Commits {
    fn line(&self) -> MutexGuard<'_, Line> {
        self.line.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn single(self: &Arc<Self>, line: &mut Line, is_repeat: bool) -> Turn {
        line.singles += 1;
        Turn::Alone(Single { commits: self.clone(), round: line.round, is_repeat })
    }

    fn send_singly(self: &Arc<Self>, members: Vec<Member>, is_repeat: bool) {
        for member in members {
            let turn = self.single(&mut self.line(), is_repeat);
            _ = member.fate.send(turn);
        }
    }

    /// A batch's members lead to further writes, which take a moment to arrive.
    async fn linger(&self) {
        for _ in 0..LINGER.1 {
            let before = self.line().held.len();
            sleep(LINGER.0).await;
            if self.line().held.len() <= before {
                break;
            }
        }
    }

    /// Waits for the single writes to land. Their callers may have had their answers long ago, and
    /// not yet have looked, so those that take too long no longer count.
    async fn await_singles(&self) {
        let landed = async {
            while self.line().singles > 0 {
                self.landed.notified().await;
            }
        };
        if timeout(HOLD_MAX, landed).await.is_err() {
            let mut line = self.line();
            (line.singles, line.round) = (0, line.round + 1);
        }
    }

    /// Takes the held writes for the next batch, and those that go singly after it. With none of
    /// either, draining ends.
    fn next(&self) -> Option<(Vec<Member>, Vec<Member>)> {
        let mut line = self.line();
        line.held.retain(Member::is_awaited);
        line.is_draining = !line.held.is_empty();
        let (mut batch, mut joins) = (Batch::default(), Vec::new());
        for Member { write, .. } in &line.held {
            if batch.is_full() {
                break;
            }
            joins.push(batch.takes(write.key(), write.guard(), write.value.len()));
        }
        let pays = line.smallest_now().is_some_and(|smallest| batch.len() >= smallest);
        let (count, mut joins) = (joins.len(), joins.into_iter());
        let is_draining = line.is_draining;
        is_draining
            .then(|| line.held.drain(..count).partition(|_| pays && joins.next() == Some(true)))
    }

    /// Never ends.
    async fn let_others_pass(self: &Arc<Self>) -> bool {
        loop {
            sleep(BEHIND_MAX).await;
            let held = std::mem::take(&mut self.line().held);
            self.send_singly(held.into(), false);
        }
    }
}

impl Bucket {
    /// Lets writes share batches: always, never, or with `None` where that is found to pay.
    pub(super) fn group_commits(&self, forced: Option<bool>) {
        let is_able = release(&self.api.link.nats.server_info().version) >= SERVER_VERSION_MIN;
        let mut line = self.commits.line();
        line.smallest = (forced == Some(true)).then_some(FORCED);
        line.measure_at = (forced.is_none() && is_able).then(Instant::now);
    }

    /// Returns at once unless the write has to queue anyway.
    pub(super) async fn take_turn(&self, write: &Write, deadline: Instant) -> Result<Turn> {
        let fate = {
            let mut line = self.commits.line();
            // A replicated stream syncs its writes together by itself.
            let is_apart =
                write.value.len() > MEMBER_BYTES_MAX || self.replicated.load(Ordering::Relaxed);
            let is_due = |at: &mut Instant| *at <= Instant::now();
            if !is_apart && line.singles >= BUSY && line.measure_at.take_if(is_due).is_some() {
                self.spawn(Self::measure);
            }
            let is_queue = line.smallest_now().is_some_and(|smallest| line.singles >= smallest);
            if is_apart || !(is_queue || line.is_draining) {
                return Ok(self.commits.single(&mut line, false));
            }
            let (sender, fate) = oneshot::channel();
            line.held.push_back(Member { write: write.clone(), fate: sender });
            if !std::mem::replace(&mut line.is_draining, true) {
                self.spawn(Self::drain);
            }
            fate
        };
        let turn = timeout_at(deadline, fate).await.ok().and_then(Result::ok);
        turn.ok_or_else(|| self.api.link.unanswered(&Silence::NoAnswer))
    }

    /// On the connection's thread, which no handler can block.
    fn spawn<F: Future<Output = ()> + Send + 'static>(&self, work: fn(Arc<Self>) -> F) {
        self.this.upgrade().map(|this| self.api.link.runtime.spawn(work(this)));
    }

    async fn drain(self: Arc<Self>) {
        let commits = &self.commits;
        commits.await_singles().await;
        while let Some((members, others)) = commits.next() {
            if members.is_empty() {
                commits.send_singly(others, false);
                continue;
            }
            let is_stored = tokio::select! {
                biased;
                is_stored = self.store_together(members) => is_stored,
                never = commits.let_others_pass() => never,
            };
            commits.send_singly(others, false);
            commits.line().note_batch(is_stored);
            if is_stored {
                commits.linger().await;
            }
        }
    }

    /// Gives each member its fate, and says whether a batch was stored.
    async fn store_together(&self, mut members: Vec<Member>) -> bool {
        let mut stored = self.commit(&members).await;
        if matches!(stored, Err(Failure::Condition)) {
            members = self.without_refused(members).await;
            members.retain(Member::is_awaited);
            if self.commits.line().smallest.is_some_and(|smallest| members.len() >= smallest) {
                stored = self.commit(&members).await;
            }
        }
        match stored {
            Ok(first) => {
                for (member, revision) in members.into_iter().zip(first..) {
                    _ = member.fate.send(Turn::Stored(revision));
                }
            }
            Err(ref failure) => {
                self.commits.send_singly(members, matches!(failure, Failure::Unknown));
            }
        }
        stored.is_ok()
    }

    /// A refusal doesn't name its member. Reads find it, and wait for no disk.
    async fn without_refused(&self, members: Vec<Member>) -> Vec<Member> {
        let deadline = Instant::now() + ANSWER_WITHIN;
        let reads = members.iter().map(|member| self.read(member.write.guard(), deadline));
        let mut found = join_all(reads).await.into_iter();
        let (sound, refused) = members.into_iter().partition(|member| {
            matches!(found.next(), Some(Ok(entry)) if entry.revision == member.write.expected)
        });
        self.commits.send_singly(refused, false);
        sound
    }

    /// Sends the batch once. Returns the revision of its first member.
    async fn commit(&self, members: &[Member]) -> Result<u64, Failure> {
        let (link, id, count) = (&self.api.link, nonce().to_string(), members.len());
        let deadline = Instant::now() + ANSWER_WITHIN;
        let mut answer = None;
        for (Member { write, .. }, place) in members.iter().zip(1..) {
            let mut headers = self.headers_of(write);
            headers.push(("Nats-Batch-Id", id.clone()));
            headers.push(("Nats-Batch-Sequence", usize::to_string(&place)));
            headers.extend((place == count).then(|| ("Nats-Batch-Commit", "1".to_owned())));
            let (subject, body) = (&write.subject, &write.value);
            let request = Request { subject, headers: &headers, body, bulky: false };
            if place == count {
                answer = self.api.ask_once::<PubAck>(&request, deadline).await.ok();
            } else if !link.mention(&request, deadline).await {
                break;
            }
        }
        match answer.filter(|answer| !answer.late).map(|answer| answer.said) {
            Some(Ok(ack)) if ack.count == count as u64 && ack.seq >= ack.count => {
                Ok(ack.seq - ack.count + 1)
            }
            Some(Err(refusal)) if refusal.err_code == WRONG_REVISION => Err(Failure::Condition),
            Some(_) => Err(Failure::Unknown),
            None => {
                self.note_break();
                Err(Failure::Unknown)
            }
        }
    }

    /// Sends some empty writes together. The broker's stamps on them tell what each has cost it,
    /// however far away it is and whoever else is writing.
    async fn measure(self: Arc<Self>) {
        let stamps = join_all(TIMING_KEYS.map(|key| self.stamp(key))).await;
        let cost = batching::write_cost(&stamps.into_iter().flatten().collect::<Vec<_>>());
        let is_denied = self.denied(TIMING_KEYS[0]).is_some();
        let mut line = self.commits.line();
        let wait = if cost.is_some() || is_denied { MEASURE_AFTER.0 } else { MEASURE_AFTER.1 };
        line.measure_at = Some(Instant::now() + wait);
        if let Some(cost) = cost {
            line.smallest = batching::smallest_batch(cost);
            tracing::debug!(
                bucket = self.name(),
                ?cost,
                smallest_batch = line.smallest,
                "measured"
            );
        }
    }
}
