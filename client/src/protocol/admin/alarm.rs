//! Which subjects need an operator, why, and what to do.

use std::time::Duration;

use serde::Serialize;

use super::status::SubjectStatus;
use crate::protocol::layout::Namespace;
use crate::protocol::subject::is_groups;
use crate::protocol::time::roughly;

const LONG_WAIT: Duration = Duration::from_secs(300);
/// About five in a minute.
const FAILURES_PER_SECOND_MIN: f64 = 0.07;

/// Something that is stuck.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Alarm {
    /// `no_worker`, `paused`, `stalled`, `long_wait` or `failing`. Later releases may add more.
    pub kind: &'static str,
    /// Where.
    pub subject: String,
    /// What is wrong, as a sentence.
    pub message: String,
    /// What to do.
    pub advice: String,
}

pub fn tasks(count: u64) -> String {
    if count == 1 { "1 task".to_owned() } else { format!("{count} tasks") }
}

pub fn start_a_worker(namespace: &Namespace, subject: &str) -> String {
    if is_groups(subject) {
        let list = namespace.command("topic groups");
        return format!("Start a subscriber of this group; {list} names the groups.");
    }
    let work = namespace.command_with(&format!("work {subject}"), " -- COMMAND");
    format!("Start a worker, as with {work}, or check the subject's spelling.")
}

pub fn resume(namespace: &Namespace, pattern: &str) -> String {
    format!(
        "Lift the pause with {}. Deadlines go on meanwhile.",
        namespace.command(&format!("resume '{pattern}'"))
    )
}

/// `pause` is the pattern that holds the subject, if one does.
pub fn raise(it: &SubjectStatus, pause: Option<&str>, namespace: &Namespace) -> Vec<Alarm> {
    let (subject, mut alarms) = (&it.subject, Vec::new());
    let mut sound = |kind, message, advice| {
        alarms.push(Alarm { kind, subject: subject.clone(), message, advice });
    };
    let list = |state| namespace.command(&format!("task list --subject {subject} --state {state}"));
    let waited = it.oldest_wait_seconds.and_then(|span| Duration::try_from_secs_f64(span).ok());
    if let Some(waited) = waited {
        let backlog = format!("{} queued, the oldest for {}", tasks(it.backlog), roughly(waited));
        if let Some(pattern) = pause {
            sound(
                "paused",
                format!("{subject} is paused, with {backlog}."),
                resume(namespace, pattern),
            );
        } else if it.workers == 0 && it.running == it.stalled {
            let message = format!("No worker serves {subject}, which has {backlog}.");
            sound("no_worker", message, start_a_worker(namespace, subject));
        } else if waited >= LONG_WAIT {
            let advice = format!(
                "Add workers or slots, or ask `fencepost task explain` about one from {}.",
                list("queued")
            );
            sound("long_wait", format!("{subject} has {backlog}."), advice);
        }
    }
    if it.stalled > 0 {
        let message = format!(
            "On {subject}, the lease of {} has run out, and no worker has taken over.",
            tasks(it.stalled)
        );
        let advice = match (pause, it.workers) {
            (Some(pattern), _) => resume(namespace, pattern),
            (None, 0) => start_a_worker(namespace, subject),
            _ => "The next free slot takes over; add workers or slots.".to_owned(),
        };
        sound("stalled", message, advice);
    }
    let share = it.failed_per_second / it.finished_per_second;
    if it.failed_per_second >= FAILURES_PER_SECOND_MIN && share >= 0.5 {
        let message = format!(
            "On {subject}, {:.0}% of the last minute's tasks failed or expired.",
            share * 100.0
        );
        sound("failing", message, format!("See why with {}.", list("failed")));
    }
    alarms
}
