//! What to delegate.

use std::time::Duration;

use crate::error::{Error, Result};
use crate::protocol::id::{Key, TaskId};
use crate::protocol::limits::REDISPATCHES_MAX;
use crate::protocol::payload::{IntoPayload, Payload};
use crate::protocol::run::link::OnExpiry;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::priority::Priority;
use crate::store::Store;
use crate::telemetry::TraceContext;

/// A task to spawn, to hand off to, or to undo a step with.
///
/// Its options mean what they do on a [`Submit`](crate::Submit).
#[derive(Clone, Debug)]
#[must_use]
pub struct Child {
    pub(super) what: What,
    pub(crate) wishes: Wishes,
    pub(super) on_expiry: OnExpiry,
}

#[derive(Clone, Debug)]
pub(super) enum What {
    Own { subject: String, payload: Result<Payload> },
    Shared { subject: String, payload: Result<Payload>, key: Key },
    Join(Result<TaskId>),
}

impl Child {
    fn of(what: What) -> Self {
        Self { what, wishes: Wishes::default(), on_expiry: OnExpiry::Fail }
    }

    /// A task of the parent's own. It is never merged with another, and is cancelled with its parent.
    pub fn new(subject: impl Into<String>, payload: impl IntoPayload) -> Self {
        Self::of(What::Own { subject: subject.into(), payload: payload.into_payload() })
    }

    /// A task that all who submit the same share. The parent only waits for it: its deadline and
    /// its cancellation end the wait, not the task.
    pub fn shared(subject: impl Into<String>, payload: impl IntoPayload, key: Key) -> Self {
        Self::of(What::Shared { subject: subject.into(), payload: payload.into_payload(), key })
    }

    /// Like [`shared`](Self::shared), for a task that exists.
    pub fn join(id: impl AsRef<str>) -> Self {
        Self::of(What::Join(id.as_ref().parse()))
    }

    /// It is cut to the parent's deadline. Default: nine tenths of the time that the parent has left.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.wishes.deadline = Some(deadline);
        self
    }

    /// What happens at the deadline. Default: [`OnExpiry::Fail`].
    pub fn on_expiry(mut self, action: OnExpiry) -> Self {
        self.on_expiry = action;
        self
    }

    /// Keeps it from starting for this long.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.wishes.delay = delay;
        self
    }

    /// Where it stands among the tasks that are ready to start. Default: the parent's.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.wishes.priority = Some(priority);
        self
    }

    /// How many attempts may fail before it does.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.wishes.attempts = Some(attempts);
        self
    }

    /// Fails an attempt that runs longer than this.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.wishes.attempt_timeout = Some(timeout);
        self
    }

    /// The first and the longest pause between attempts.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.wishes.backoff = Some((first, longest));
        self
    }

    /// At most `limit` tasks with this key run at once.
    pub fn concurrency_key(mut self, key: impl Into<String>, limit: u32) -> Self {
        self.wishes.concurrency = Some((key.into(), limit));
        self
    }

    /// Asks a person once its attempts are used up. The parent goes on waiting meanwhile.
    pub fn escalate(mut self) -> Self {
        self.wishes.escalate = true;
        self
    }

    /// Continues this trace, instead of that of the attempt. A compensation takes no notice of it.
    pub fn trace_context(mut self, context: TraceContext) -> Self {
        self.wishes.trace = Some(context);
        self
    }

    /// The subject that it is put to, unless it exists.
    pub(crate) fn subject(&self) -> &str {
        match &self.what {
            What::Own { subject, .. } | What::Shared { subject, .. } => subject,
            What::Join(_) => "",
        }
    }

    /// The id that its content would have as a plain task, or that the shared task has.
    pub(super) fn content_id(&self, store: &Store) -> Result<TaskId> {
        if matches!(self.on_expiry, OnExpiry::Again(times) if !(1..=REDISPATCHES_MAX).contains(&times))
        {
            let message = format!("a child can be dispatched again 1 to {REDISPATCHES_MAX} times");
            return Err(Error::invalid(message).about("on_expiry"));
        }
        let (subject, payload, key) = match &self.what {
            What::Own { subject, payload } => (subject, payload, &Key::new()),
            What::Shared { subject, payload, key } => (subject, payload, key),
            What::Join(_)
                if !self.wishes.brief.is_empty()
                    || self.wishes.check.is_some()
                    || self.wishes.vote.is_some() =>
            {
                return Err(Error::invalid(
                    "a task that exists takes no instructions, inputs, verifier or voters",
                ));
            }
            What::Join(id) => return id.clone(),
        };
        let payload = payload.as_ref().map_err(Error::clone)?;

        Ok(store.identify(subject, payload, key, &self.wishes)?.0)
    }

    /// Its subject and payload, for a use in which it cannot be shared.
    pub(super) fn own(&self, store: &Store, purpose: &str) -> Result<(&str, Payload)> {
        self.content_id(store)?;
        match &self.what {
            _ if self.wishes.vote.is_some() => {
                Err(Error::invalid(format!("{purpose} cannot be a vote")))
            }
            What::Own { subject, payload } => Ok((subject, payload.clone()?)),
            _ => Err(Error::invalid(format!("{purpose} cannot be a shared task"))),
        }
    }
}
