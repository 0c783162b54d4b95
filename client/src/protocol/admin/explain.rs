//! Why a task stands where it does, and what happens to it next, in sentences.

use serde::Serialize;

use super::alarm;
use super::status::Counts;
use crate::error::quote;
use crate::protocol::id::TaskId;
use crate::protocol::layout::Namespace;
use crate::protocol::run::link::OnExpiry;
use crate::protocol::run::question::{self, With};
use crate::protocol::task::lifecycle::time_limit;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{Lease, State, StateRecord};
use crate::protocol::time::{Time, roughly};
use crate::protocol::trust::check::Check;

/// What a task is doing, or why it is not. The sentences are for people, and may change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The task's id.
    pub id: TaskId,
    /// Where it stands.
    pub state: State,
    /// The attempts charged, a running one included.
    pub attempts: u32,
    /// How many it may have.
    pub max_attempts: u32,
    /// The worker that holds it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holder: Option<String>,
    /// The fence of its latest attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fence: Option<u64>,
    /// What it does or waits for.
    pub now: String,
    /// What happens if nobody steps in.
    pub next: String,
    /// What an operator can do, if anything is needed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
    /// An unfinished task that it waits for, directly or through others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<Box<Explanation>>,
}

/// What the task's own records don't say.
pub struct Scene<'a> {
    pub namespace: &'a Namespace,
    pub now: Time,
    pub counts: &'a Counts,
    /// The pattern of a pause that holds it, and the reason given.
    pub pause: Option<(&'a str, Option<&'a str>)>,
    /// What it waits for, as a run's tree words it.
    pub waits_for: Option<String>,
    /// Who holds its concurrency key, if no more may.
    pub key_holders: Vec<String>,
}

/// What it does, what comes next, and advice.
type Said = (String, String, Option<String>);

struct Case<'a> {
    task: &'a StoredTask,
    state: &'a StateRecord,
    scene: &'a Scene<'a>,
}

pub fn explain(task: &StoredTask, state: &StateRecord, scene: &Scene<'_>) -> Explanation {
    let case = Case { task, state, scene };
    let (now, next, advice) = match (state.state, &state.lease) {
        (_, Some(lease)) => case.running(lease),
        (State::Waiting, _) => case.waiting(),
        (state, _) if state.is_final() => case.ended(),
        _ => case.queued(),
    };
    let next = if state.state.is_final() { next } else { format!("{next} {}", case.deadline()) };
    Explanation {
        id: task.id().clone(),
        state: state.state,
        attempts: state.attempts,
        max_attempts: task.submission.policy.attempts,
        holder: state.lease.as_ref().map(|lease| lease.holder.clone()),
        fence: (state.fence > 0).then_some(state.fence),
        now,
        next,
        advice,
        blocked_by: None,
    }
}

impl Case<'_> {
    fn ago(&self, time: Time) -> String {
        roughly(self.scene.now.since(time))
    }

    fn within(&self, time: Time) -> String {
        roughly(time.since(self.scene.now))
    }

    fn command(&self, words: &str) -> String {
        self.scene.namespace.command(&format!("{words} {}", self.task.id()))
    }

    /// One that claims tasks one by one is not on the roster while it runs a long one.
    fn workers(&self) -> usize {
        let (subject, Counts { subjects, workers, .. }) =
            (self.task.id().subject(), self.scene.counts);
        let is_busy = subjects.iter().any(|it| it.subject == subject && it.running > it.stalled);
        let is_busy = is_busy && self.state.lease.is_none();
        workers.iter().filter(|worker| worker.serves(subject)).count().max(is_busy.into())
    }

    /// What keeps every worker from starting it, and the remedy.
    fn obstacle(&self) -> Option<(String, String)> {
        let (namespace, subject) = (self.scene.namespace, self.task.id().subject());
        if let Some((pattern, reason)) = self.scene.pause {
            let reason = reason.map(|reason| format!(" ({})", quote(reason))).unwrap_or_default();
            return Some((
                format!("{pattern} is paused{reason}"),
                alarm::resume(namespace, pattern),
            ));
        }
        (self.workers() == 0).then(|| {
            ("no worker serves this subject".to_owned(), alarm::start_a_worker(namespace, subject))
        })
    }

    fn last_failure(&self) -> String {
        let last =
            self.state.history.0.last().filter(|last| last.generation == self.state.generation);
        let said =
            last.map(|last| format!(" Attempt {} failed: {}.", last.attempt, quote(&last.reason)));
        said.unwrap_or_default()
    }

    fn queued(&self) -> Said {
        let (obstacle, failure) = (self.obstacle(), self.last_failure());
        let attempt = format!("Attempt {} starts", self.state.attempts.saturating_add(1));
        if let Some(from) = self.state.not_before.filter(|from| *from > self.scene.now) {
            let now = format!(
                "It is queued, and may not run for another {}.{failure}",
                self.within(from)
            );
            return match obstacle {
                Some((why, advice)) => {
                    (now, format!("It then goes on waiting, since {why}."), Some(advice))
                }
                None => (now, format!("{attempt} after that."), None),
            };
        }
        let since = self.state.not_before.unwrap_or(self.state.at);
        let queued = format!("It has been queued for {}", self.ago(since));
        match (obstacle, &self.task.submission.policy.concurrency) {
            (Some((why, advice)), _) => (
                format!("{queued}, and {why}.{failure}"),
                format!("{attempt} once that changes."),
                Some(advice),
            ),
            (None, Some((key, _))) if !self.scene.key_holders.is_empty() => {
                let (key, holders) = (quote(key), self.scene.key_holders.join(", "));
                let now = format!(
                    "{queued}, and its concurrency key {key} is held by {holders}.{failure}"
                );
                (now, format!("{attempt} once a task with that key ends."), None)
            }
            _ => {
                let serve = match self.workers() {
                    1 => "1 worker serves".to_owned(),
                    count => format!("{count} workers serve"),
                };
                let next = format!(
                    "{attempt} when a worker has a free slot, and any limit of that worker's allows."
                );
                (format!("{queued}, and {serve} this subject.{failure}"), next, None)
            }
        }
    }

    fn running(&self, lease: &Lease) -> Said {
        let (holder, attempt) = (quote(&lease.holder), self.state.attempts);
        let then = match attempt >= self.task.submission.policy.attempts {
            true => "fails the task, which has no attempts left",
            false => "takes over, and the old fence is refused",
        };
        if lease.expires_at < self.scene.now {
            let now = format!(
                "The lease of {holder} on attempt {attempt} ran out {} ago: it has died, frozen or been cut off.",
                self.ago(lease.expires_at)
            );
            return match self.obstacle() {
                Some((why, advice)) => {
                    (now, format!("Nobody takes over while {why}."), Some(advice))
                }
                None => (now, format!("The next worker with a free slot {then}."), None),
            };
        }
        let now = format!(
            "{holder} has been running attempt {attempt} for {}, and was last heard from {} ago.",
            self.ago(lease.started_at),
            self.ago(self.state.at)
        );
        let timeout = time_limit(self.task, self.state)
            .map(|(end, _)| format!(" The attempt times out in {}.", self.within(end)));
        let next = format!(
            "If the lease is not renewed within {}, another worker {then}.{}",
            self.within(lease.expires_at),
            timeout.unwrap_or_default()
        );
        (now, next, None)
    }

    fn waiting(&self) -> Said {
        let what = self.scene.waits_for.as_deref().unwrap_or("another task");
        let now = format!("It holds no worker, and waits for {what}.");
        let is_callers = self.task.submission.policy.check == Some(Check::Caller);
        let (next, advice) = match question::holder(self.task, self.state) {
            Some(With::Person) => {
                let answer =
                    self.scene.namespace.command(&format!("answer {} ANSWER", self.task.id()));
                (
                    "The answer goes to the task that it concerns.",
                    Some(format!("Answer it with {answer}.")),
                )
            }
            Some(With::Task(_)) => ("The answer goes to the task that asked.", None),
            None if self.state.proposal().is_some() => (
                "It succeeds if the result is accepted, and otherwise the attempt fails.",
                is_callers.then(|| {
                    format!("If its caller is gone, decide with {}.", self.command("task accept"))
                }),
            ),
            None if self.state.ties().wait.is_some() => {
                ("It is then queued again, with no attempt charged.", None)
            }
            None => ("It ends when that does.", None),
        };
        (now, next.to_owned(), advice)
    }

    fn ended(&self) -> Said {
        let outcome = self.state.outcome().ok().flatten();
        let why =
            outcome.and_then(|outcome| outcome.error).map(|error| format!(": {}", quote(&error)));
        let ending = match self.state.state {
            State::Cancelled => "was cancelled",
            state => state.as_str(),
        };
        let now =
            format!("It {ending} {} ago{}.", self.ago(self.state.at), why.unwrap_or_default());
        match (&self.scene.waits_for, self.state.state) {
            (Some(what), _) => (now, format!("It still waits for {what}."), None),
            (None, State::Succeeded) => (
                now,
                "Until its retention ends, submitting it again gives this result.".to_owned(),
                None,
            ),
            (None, _) => {
                let advice = format!("Run it again with {}.", self.command("task retry"));
                (
                    now,
                    "Nothing more happens, and submitting it again joins this outcome.".to_owned(),
                    Some(advice),
                )
            }
        }
    }

    fn deadline(&self) -> String {
        let (link, left) = (self.task.link(), self.within(self.task.record.deadline));
        let has_default =
            link.and_then(|link| link.question.as_ref()).is_some_and(|it| it.default.is_some());
        let action = match link.map(|link| link.on_expiry) {
            _ if has_default => "its default answer applies",
            Some(OnExpiry::Skip) => "it expires, and its parent goes on without it",
            Some(OnExpiry::Again(times)) if self.task.record.dispatches < times => {
                "it is dispatched again"
            }
            Some(OnExpiry::Escalate) => "it expires, and a person is asked what to do",
            _ => "it expires",
        };
        format!("At its deadline, in {left}, {action}.")
    }
}
