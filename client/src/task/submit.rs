//! Submitting tasks.

use std::collections::VecDeque;
use std::fmt;
use std::future::IntoFuture;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use tokio_util::sync::CancellationToken;

use super::admit::Checked;
use super::handle::TaskHandle;
use super::status::{Task, result_of};
use crate::client::Client;
use crate::error::Result;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::payload::{FromPayload, IntoPayload, Payload};
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::priority::Priority;
use crate::protocol::task::state::State;
use crate::store::Seen;
use crate::telemetry::{TraceContext, ambient};

const BULK_IN_FLIGHT: usize = 256;

impl Client {
    /// Prepares a task. Await the builder to submit it, or call [`Submit::result`] to also wait.
    ///
    /// The same content on the same subject is the same task: submitting it again joins the first
    /// one, whose options stand. So after an error or a crash, just submit again.
    pub fn submit(&self, subject: impl Into<String>, payload: impl IntoPayload) -> Submit {
        Submit {
            client: self.clone(),
            subject: subject.into(),
            payload: payload.into_payload(),
            key: Key::new(),
            wishes: Wishes { trace: ambient::current(), ..Wishes::default() },
        }
    }

    /// Submits many tasks, up to 256 at a time, and yields each one's reply in order.
    ///
    /// One that fails doesn't stop the others, and of two with the same id the earlier is the new
    /// one. Nothing happens unless the stream is polled.
    pub fn submit_all<S>(&self, tasks: S) -> impl Stream<Item = Result<Submitted>> + use<S>
    where
        S: Stream<Item = Submit>,
    {
        let mut recent: VecDeque<(TaskId, CancellationToken)> = VecDeque::new();
        let start = move |task: Submit| {
            let started = task.check().map(|checked| {
                let twin = recent.iter().rfind(|(id, _)| *id == checked.id);
                let (twin, done) = (twin.map(|(_, done)| done.clone()), CancellationToken::new());
                if recent.len() == BULK_IN_FLIGHT {
                    recent.pop_front();
                }
                recent.push_back((checked.id.clone(), done.clone()));
                (checked, twin, done.drop_guard())
            });
            // Tokio's fairness would otherwise let a task's write overtake an earlier one's.
            tokio::task::unconstrained(async move {
                let (checked, twin, _done) = started?;
                if let Some(twin) = twin {
                    twin.cancelled().await;
                }
                checked.submit().await
            })
        };
        tasks.map(start).buffered(BULK_IN_FLIGHT)
    }
}

/// A task that is yet to be submitted.
///
/// Dropping its future part-way leaves either the whole task stored or none of it.
#[derive(Clone, Debug)]
#[must_use = "a task is submitted only when this is awaited"]
pub struct Submit {
    pub(crate) client: Client,
    subject: String,
    payload: Result<Payload>,
    key: Key,
    pub(crate) wishes: Wishes,
}

impl Submit {
    /// Keys the task by this text instead of by its content; see [`Key::explicit`].
    pub fn key(mut self, key: impl Into<String>) -> Self {
        self.key = self.key.explicit(key);
        self
    }

    /// Keys the task by chosen fields, each a JSON pointer; see [`Key::field`].
    pub fn key_field(mut self, pointer: impl Into<String>) -> Self {
        self.key = self.key.field(pointer);
        self
    }

    /// Asks the same thing again as a new task; see [`Key::scope`].
    pub fn scope(mut self, scope: impl Into<String>) -> Self {
        self.key = self.key.scope(scope);
        self
    }

    /// Replaces the key, its fields and its scope at once.
    pub fn keyed_by(mut self, key: Key) -> Self {
        self.key = key;
        self
    }

    /// Keeps the task from starting until this long after its submission.
    pub fn delay(mut self, delay: Duration) -> Self {
        self.wishes.delay = delay;
        self
    }

    /// The task expires unless it has ended this long after its submission. At most half the
    /// retention. Default: 24 hours after its delay.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.wishes.deadline = Some(deadline);
        self
    }

    /// Where it stands among the tasks that are ready to start. Its children inherit this. It is no
    /// part of the id, so a duplicate keeps the first submission's. Default: [`Priority::Normal`].
    pub fn priority(mut self, priority: Priority) -> Self {
        self.wishes.priority = Some(priority);
        self
    }

    /// How many attempts may fail before the task does. Default: 5.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.wishes.attempts = Some(attempts);
        self
    }

    /// Fails an attempt that runs longer than this. By default only the deadline bounds it.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.wishes.attempt_timeout = Some(timeout);
        self
    }

    /// The pause after a failed attempt starts at `first` and doubles up to `longest`. Jitter adds
    /// up to a quarter. Default: 1 second and 5 minutes.
    pub fn backoff(mut self, first: Duration, longest: Duration) -> Self {
        self.wishes.backoff = Some((first, longest));
        self
    }

    /// At most `limit` tasks with this key run at once, on any subject and any worker. One that
    /// is held back stays queued, and takes neither an attempt nor a worker's slot.
    pub fn concurrency_key(mut self, key: impl Into<String>, limit: u32) -> Self {
        self.wishes.concurrency = Some((key.into(), limit));
        self
    }

    /// Asks a person, instead of letting the task rest as failed, once its attempts are used up.
    pub fn escalate(mut self) -> Self {
        self.wishes.escalate = true;
        self
    }

    /// Limits what this task and all that it delegates to may [charge](crate::Attempt::charge) in a
    /// unit, such as `tokens` or `cents`. Each child and handoff costs one of the unit `tasks`, whose
    /// default is 100,000. Running out stops the run.
    pub fn budget(mut self, unit: impl Into<String>, limit: u64) -> Self {
        self.wishes.run.get_or_insert_default().budget.insert(unit.into(), limit);
        self
    }

    /// When the budget runs out, asks a person to raise it, instead of stopping the run.
    pub fn escalate_when_spent(mut self) -> Self {
        self.wishes.run.get_or_insert_default().escalate = true;
        self
    }

    /// Raises an alarm if the run stays active this long with no
    /// [advance](crate::Attempt::advance).
    pub fn flat_after(mut self, span: Duration) -> Self {
        self.wishes.run.get_or_insert_default().flat_after_ms = Some(span.into());
        self
    }

    /// Continues this trace, instead of that of the calling handler or the current span. It is no
    /// part of the id: a duplicate joins the first task, which stays in its own trace.
    pub fn trace_context(mut self, context: TraceContext) -> Self {
        self.wishes.trace = Some(context);
        self
    }

    pub(crate) fn subject(&self) -> &str {
        &self.subject
    }

    pub(crate) fn into_parts(self) -> Result<(String, Payload, Key, Wishes)> {
        Ok((self.subject, self.payload?, self.key, self.wishes))
    }

    pub(crate) fn wishes(self, wishes: Wishes) -> Self {
        Self { wishes, ..self }
    }

    /// Submits the task and waits until it has ended, but no longer than `limit`. Running out of
    /// time is not an error: [`Submitted::state`] says where the task then stood.
    pub async fn wait_up_to(self, limit: Duration) -> Result<Submitted> {
        self.check()?.submit_and_wait(limit).await
    }

    /// Submits the task and waits until it has ended, however it ends.
    pub async fn wait(self) -> Result<Task> {
        let checked = self.check()?;
        let seen = checked.run().await?;
        Task::load(checked.store(), &seen, None).await
    }

    /// Submits the task and waits for its result. An end other than success is an error.
    pub async fn result<R: FromPayload>(self) -> Result<R> {
        let checked = self.check()?;
        result_of(checked.store(), &checked.run().await?).await
    }

    fn check(self) -> Result<Checked> {
        Checked::new(self.client, self.subject, self.payload?, self.key, self.wishes)
    }
}

impl IntoFuture for Submit {
    type Output = Result<Submitted>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.check()?.submit().await })
    }
}

/// The reply to a submission. It dereferences to the task's [`TaskHandle`].
#[derive(Clone)]
pub struct Submitted {
    handle: TaskHandle,
    duplicate: bool,
    state: State,
    succeeded: Option<Arc<Seen>>,
}

impl Submitted {
    pub(super) fn new(client: Client, seen: Seen, duplicate: bool) -> Self {
        let state = seen.current.record.state;
        let handle = TaskHandle::new(client, seen.task.id().clone(), Some(seen.task.clone()));
        Self {
            handle,
            duplicate,
            state,
            succeeded: (state == State::Succeeded).then(|| Arc::new(seen)),
        }
    }

    /// Whether the task was there already.
    pub fn is_duplicate(&self) -> bool {
        self.duplicate
    }

    /// The task's state at the time of the submission, or at the end of [`Submit::wait_up_to`].
    pub fn state(&self) -> State {
        self.state
    }

    /// Like [`TaskHandle::result`], but with no read if the task is known to have succeeded.
    pub async fn result<R: FromPayload>(&self) -> Result<R> {
        match &self.succeeded {
            Some(seen) => result_of(&self.handle.client.store, seen).await,
            None => self.handle.result().await,
        }
    }
}

impl fmt::Debug for Submitted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Submitted");
        fields
            .field("id", self.id())
            .field("duplicate", &self.duplicate)
            .field("state", &self.state);
        fields.finish()
    }
}

impl Deref for Submitted {
    type Target = TaskHandle;

    fn deref(&self) -> &TaskHandle {
        &self.handle
    }
}
