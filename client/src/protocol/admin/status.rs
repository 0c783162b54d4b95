//! What the censuses add up to: each subject's counts, its history, and its running totals.

use std::collections::{BTreeMap, HashSet};
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::census::flow::{self, Moves, STEPS};
use super::census::{Census, Place};
use super::roster::LiveWorker;
use crate::protocol::time::{Time, rfc3339};

/// Rates are taken over this many whole steps, and the one that has begun.
const RATE_STEPS: u64 = 6;
/// How long after its end a lease is normally taken over.
const TAKEOVER: Duration = Duration::from_secs(5);

/// Where the retained tasks of one subject stand. Rates are those of the last minute.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct SubjectStatus {
    /// The subject. Those of subscriber groups begin with `_group.`, and those of questions, joins
    /// and votes with `_run.`.
    pub subject: String,
    /// Queued, and free to run now.
    pub backlog: u64,
    /// Queued, but in a delay or a backoff.
    pub delayed: u64,
    /// How long the first of the backlog has been free to run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub oldest_wait_seconds: Option<f64>,
    /// Held by a worker.
    pub running: u64,
    /// Those of the running whose lease has run out, and that nobody has taken over.
    pub stalled: u64,
    /// Parked on children, an answer, a sleep or a handoff.
    pub waiting: u64,
    /// Ended with a result.
    pub succeeded: u64,
    /// The dead letters.
    pub failed: u64,
    /// Ended on request.
    pub cancelled: u64,
    /// Ended at their deadline.
    pub expired: u64,
    /// New tasks, and retries.
    pub submitted_per_second: f64,
    /// Ends of any kind.
    pub finished_per_second: f64,
    /// Ends as failed or expired.
    pub failed_per_second: f64,
    /// The live workers that serve it.
    pub workers: u64,
    /// Whether a pause holds it.
    pub paused: bool,
}

/// What one monitor tells another client.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    pub subjects: Vec<SubjectStatus>,
    pub workers: Vec<LiveWorker>,
    pub truncated: bool,
}

/// By subject. Pauses are left to the caller.
pub fn count(censuses: &[&Census], workers: &[LiveWorker], now: Time) -> Vec<SubjectStatus> {
    let first = flow::step_of(now).saturating_sub(RATE_STEPS);
    let seconds = now.since(flow::start_of(first)).as_secs_f64().max(1.0);
    let mut all = BTreeMap::<&str, SubjectStatus>::new();
    for census in censuses {
        let mut recent = BTreeMap::<_, Moves>::new();
        for (_, number, moves) in census.flow.since(first) {
            recent.entry(number).or_default().add(moves);
        }
        for (number, shelves) in census.subjects() {
            let (it, delayed) = (all.entry(&shelves.subject).or_default(), shelves.delayed(now));
            it.backlog += shelves.count(Place::Queued) - delayed;
            it.delayed += delayed;
            let waited = shelves.ready_since(now).map(|since| now.since(since).as_secs_f64());
            it.oldest_wait_seconds =
                waited.into_iter().chain(it.oldest_wait_seconds).reduce(f64::max);
            it.running += shelves.count(Place::Running);
            it.stalled += shelves.lapsed(Time(now.0.saturating_sub(TAKEOVER.as_micros() as u64)));
            it.waiting += shelves.count(Place::Waiting) + shelves.count(Place::HandedOff);
            it.succeeded += shelves.count(Place::Succeeded);
            it.failed += shelves.count(Place::Failed);
            it.cancelled += shelves.count(Place::Cancelled);
            it.expired += shelves.count(Place::Expired);
            let moves = recent.remove(&number).unwrap_or_default();
            let failed = moves.failed + moves.expired;
            it.submitted_per_second += moves.submitted as f64 / seconds;
            it.finished_per_second += (moves.succeeded + moves.cancelled + failed) as f64 / seconds;
            it.failed_per_second += failed as f64 / seconds;
        }
    }
    // The roster is sorted, and many workers share a pattern.
    let pools: Vec<_> = workers.chunk_by(|one, other| one.subject == other.subject).collect();
    let named = all.into_iter().map(|(subject, counts)| {
        let serving = pools.iter().filter(|pool| pool[0].serves(subject));
        let workers = serving.map(|pool| pool.len() as u64).sum();
        SubjectStatus { subject: subject.to_owned(), workers, ..counts }
    });
    named.collect()
}

/// Ten seconds of a namespace's history.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sample {
    /// When they began.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
    /// How many tasks were submitted or retried in them.
    pub submitted: u64,
    /// How many succeeded.
    pub succeeded: u64,
    /// How many failed or expired.
    pub failed: u64,
    /// How many were queued at their end, delayed ones too.
    pub backlog: u64,
    /// The median time from being queued to success, to within a factor of two.
    pub p50_seconds: Option<f64>,
    /// The 99th percentile of the same.
    pub p99_seconds: Option<f64>,
}

/// Oldest first. The last sample is not whole yet.
pub fn history(censuses: &[&Census], keep: impl Fn(&str) -> bool, now: Time) -> Vec<Sample> {
    let last = flow::step_of(now);
    let horizons = censuses.iter().map(|census| census.flow.horizon);
    let first = horizons.fold(last.saturating_sub(STEPS - 1), u64::max).min(last);
    let (mut steps, mut backlog) = (vec![Moves::default(); (last - first + 1) as usize], 0);
    for census in censuses {
        let mut kept = HashSet::new();
        for (number, shelves) in census.subjects().filter(|(_, shelves)| keep(&shelves.subject)) {
            kept.insert(number);
            backlog += shelves.count(Place::Queued) as i64;
        }
        for (step, _, moves) in census.flow.since(first).filter(|(_, it, _)| kept.contains(it)) {
            steps[(step.min(last) - first) as usize].add(moves);
        }
    }
    let samples = steps.iter().enumerate().rev().map(|(index, moves)| {
        let after = backlog.max(0) as u64;
        backlog -= moves.growth;
        Sample {
            at: flow::start_of(first + index as u64).into(),
            submitted: moves.submitted,
            succeeded: moves.succeeded,
            failed: moves.failed + moves.expired,
            backlog: after,
            p50_seconds: moves.took.quantile(0.5),
            p99_seconds: moves.took.quantile(0.99),
        }
    });
    let mut samples: Vec<_> = samples.collect();
    samples.reverse();
    samples
}

/// What has happened on a subject since a monitor began.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Totals {
    /// The subject.
    pub subject: String,
    /// New tasks, and retries.
    pub submitted: u64,
    /// Ends with a result.
    pub succeeded: u64,
    /// Ends as failed.
    pub failed: u64,
    /// Ends on request.
    pub cancelled: u64,
    /// Ends at a deadline.
    pub expired: u64,
    /// The times from being queued to success: each bucket's upper bound in seconds, and its count.
    pub durations: Vec<(f64, u64)>,
    /// The sum of those times.
    pub duration_seconds: f64,
}

/// By subject.
pub fn totals(censuses: &[&Census]) -> Vec<Totals> {
    let mut all = BTreeMap::<&str, Moves>::new();
    for census in censuses {
        for (number, shelves) in census.ever_seen() {
            all.entry(&shelves.subject).or_default().add(&census.flow.total(number));
        }
    }
    let totals = all.into_iter().map(|(subject, moves)| Totals {
        subject: subject.to_owned(),
        submitted: moves.submitted,
        succeeded: moves.succeeded,
        failed: moves.failed,
        cancelled: moves.cancelled,
        expired: moves.expired,
        durations: moves.took.buckets().collect(),
        duration_seconds: moves.took.seconds,
    });
    totals.collect()
}
