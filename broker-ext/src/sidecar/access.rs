//! Who is asking, and what they may do.

use std::sync::Arc;

use anyhow::ensure;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use fencepost_client::{self as client, Client, ErrorKind, Key, Payload, TaskHandle, TaskId};
use serde::Deserialize;

use super::App;
use super::problem::{Code, Problem, Result};

/// How the subjects of subscriber groups' tasks begin.
const GROUP_PREFIX: &str = "_group.";
/// The same, for questions, joins and votes.
const RUN_PREFIX: &str = "_run.";
const VOTE_SUBJECT: &str = "_run.vote";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Read,
    Submit,
    Publish,
    Work,
    Lease,
    Log,
    Manage,
    Answer,
}

/// The sender of a request. Every handler under `/v1` asks it for leave before acting.
#[derive(Clone)]
pub struct Caller {
    /// `None` is all of them, here and below.
    subjects: Option<Arc<[String]>>,
    verbs: Option<Arc<[Verb]>>,
}

impl Caller {
    pub const UNLIMITED: Self = Self { subjects: None, verbs: None };

    pub(super) fn limited(
        subjects: Option<Vec<String>>,
        verbs: Option<Vec<Verb>>,
    ) -> anyhow::Result<Self> {
        for pattern in subjects.iter().flatten() {
            ensure!(
                is_pattern(pattern),
                "{pattern:?} is not a subject; write words joined by dots, with * for any one \
                 word, or a final > for the rest"
            );
        }
        Ok(Self { subjects: subjects.map(Into::into), verbs: verbs.map(Into::into) })
    }

    /// For what has no subject: leases, limits, logs and barriers. A token that is limited to
    /// subjects has these only by a verb that it lists.
    pub fn may(&self, verb: Verb) -> Result<()> {
        // Work with no subject is a call on an attached worker, whose subject was checked.
        if self.subjects.is_some() && self.verbs.is_none() && verb != Verb::Work {
            let verb = name(verb);
            return forbid(format!("this has no subject, so the token must list the verb {verb}"));
        }
        self.has(verb)
    }

    /// For a subject or topic, which may have wildcards.
    pub fn may_on(&self, verb: Verb, subject: &str) -> Result<()> {
        self.has(verb)?;
        let Some(patterns) = &self.subjects else { return Ok(()) };
        // Such a listing would show questions, votes or subscriber groups' tasks, whoever they belong to.
        let shows_any = subject.starts_with(GROUP_PREFIX)
            || subject.starts_with(RUN_PREFIX)
            || (verb == Verb::Read
                && matches!(subject, "*.*" | "*.>" | "*.vote" | "*.join" | "*.question"));
        let needed = if shows_any { ">" } else { subject };
        if patterns.iter().any(|pattern| covers(pattern, needed)) {
            return Ok(());
        }
        forbid(format!("the token is limited to the subjects {patterns:?}, not {needed:?}"))
    }

    /// The task with this id, if the caller may do this to it.
    pub async fn task(&self, app: &App, verb: Verb, id: &str) -> Result<TaskHandle> {
        self.has(verb)?;
        self.task_in(app.client()?, verb, id).await
    }

    /// Like [`task`](Self::task), for one who has the client.
    pub async fn task_in(&self, client: &Client, verb: Verb, id: &str) -> Result<TaskHandle> {
        self.has(verb)?;
        let task = client.task(id)?;
        if self.subjects.is_some() {
            self.may_on(verb, &judged_by(client, task.id()).await?)?;
        }
        Ok(task)
    }

    /// Whether to show this task among others.
    pub async fn reads(&self, client: &Client, id: &TaskId) -> client::Result<bool> {
        if self.subjects.is_none() {
            return Ok(self.has(Verb::Read).is_ok());
        }
        match judged_by(client, id).await {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
            subject => Ok(self.may_on(Verb::Read, &subject?).is_ok()),
        }
    }

    /// Whether to show this subject's counts among others.
    pub fn sees(&self, subject: &str) -> bool {
        self.may_on(Verb::Read, subject).is_ok()
    }

    /// Whether the pause holds any subject of the caller's.
    pub fn is_held_by(&self, pause: &client::admin::Pause) -> bool {
        self.subjects.as_ref().is_none_or(|own| own.iter().any(|pattern| pause.touches(pattern)))
    }

    /// The verb alone, for a handler that has yet to learn the subject.
    pub fn has(&self, verb: Verb) -> Result<()> {
        if self.verbs.as_ref().is_none_or(|verbs| verbs.contains(&verb)) {
            return Ok(());
        }
        forbid(format!("the token lacks the verb {}", name(verb)))
    }
}

/// The subject that decides who may reach a task. For a subscriber group's task that is its event's
/// topic, for a vote the subject that was asked, and for a question or a join, that of the task
/// which it belongs to.
async fn judged_by(client: &Client, id: &TaskId) -> client::Result<String> {
    let mut id = id.clone();
    // The longest way is from an escalation, by a join, to a group's task.
    for _ in 0..3 {
        if ![GROUP_PREFIX, RUN_PREFIX].iter().any(|prefix| id.as_str().starts_with(prefix)) {
            break;
        }
        if id.subject() == VOTE_SUBJECT {
            return Ok(Box::pin(client.task(&id)?.votes()).await?.subject);
        }
        let task = Box::pin(client.task(&id)?.status()).await?;
        if let Some(event) = task.event {
            return Ok(event.id.topic().to_owned());
        }
        id = task.parent.unwrap_or(id);
    }
    Ok(id.subject().to_owned())
}

fn name(verb: Verb) -> String {
    format!("{verb:?}").to_lowercase()
}

fn forbid(detail: String) -> Result<()> {
    Err(Problem::new(Code::Forbidden, detail))
}

/// The client judges the words, by a subject that the pattern would match.
fn is_pattern(pattern: &str) -> bool {
    let words = pattern.rsplit('.').enumerate().map(|(from_end, word)| match (from_end, word) {
        (_, "*") | (0, ">") => "x",
        _ => word,
    });
    let mut example: Vec<_> = words.collect();
    example.reverse();
    TaskId::derive(&example.join("."), &Payload::from_bytes(Vec::new()), &Key::new()).is_ok()
}

/// Whether `pattern` matches every subject that `wanted` matches.
fn covers(pattern: &str, wanted: &str) -> bool {
    let mut wanted = wanted.split('.');
    for allowed in pattern.split('.') {
        match (allowed, wanted.next()) {
            (">", Some(_)) => return true,
            (_, None | Some(">")) => return false,
            (_, Some(word)) if allowed == "*" || allowed == word => {}
            _ => return false,
        }
    }
    wanted.next().is_none()
}

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let unknown = || Problem::new(Code::Unauthorized, "this route takes no token");
        parts.extensions.get().cloned().ok_or_else(unknown)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_covers_only_what_it_wholly_matches() {
        for (pattern, inside, outside) in [
            ("a.b", &["a.b"][..], &["a", "a.*", "a.>", "a.b.c", "a.bc", ">"][..]),
            ("a.*", &["a.b", "a.*"], &["a", "a.>", "*.b", "a.b.c"]),
            ("a.>", &["a.b", "a.*", "a.>", "a.b.>"], &["a", "*.b", ">", "ab.c"]),
            ("*.b", &["a.b", "*.b"], &["*.*", ">", "a.>"]),
            (">", &["a", "*", ">", "a.b.c"], &[]),
        ] {
            assert!(is_pattern(pattern));
            assert!(inside.iter().all(|wanted| covers(pattern, wanted)), "{pattern}");
            assert!(!outside.iter().any(|wanted| covers(pattern, wanted)), "{pattern}");
        }
        assert!(!["", "a.", "a*", ">.a", "a b"].into_iter().any(is_pattern));
    }
}
