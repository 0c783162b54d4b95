//! Submitting tasks.

use std::collections::VecDeque;
use std::fmt;
use std::future::IntoFuture;
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{Stream, StreamExt};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::handle::TaskHandle;
use super::status::{Task, result_of};
use super::watch::Watch;
use crate::client::Client;
use crate::error::{Error, Result};
use crate::protocol::codec::Entry;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::layout::{concurrency_key, task_key};
use crate::protocol::lease::Terms;
use crate::protocol::payload::{FromPayload, IntoPayload, Payload};
use crate::protocol::task::policy::{Policy, Wishes};
use crate::protocol::task::record::{Admission, Nonce, StoredTask, Submission};
use crate::protocol::task::state::{Current, State};
use crate::run::handoff;
use crate::store::{Notices, Seen, Store, nonce};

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
            wishes: Wishes::default(),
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
    client: Client,
    subject: String,
    payload: Result<Payload>,
    key: Key,
    wishes: Wishes,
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
        Task::load(&checked.client.store, &seen, None).await
    }

    /// Submits the task and waits for its result. An end other than success is an error.
    pub async fn result<R: FromPayload>(self) -> Result<R> {
        let checked = self.check()?;
        result_of(&checked.client.store, &checked.run().await?).await
    }

    fn check(self) -> Result<Checked> {
        let Self { client, subject, payload, key, wishes } = self;
        let (payload, config) = (payload?, client.store.config());
        payload
            .check_size("payload", config.max_payload_bytes)
            .map_err(|cause| cause.about("payload"))?;
        let (id, digest) = TaskId::derive_with_digest(&subject, &payload, &key)?;
        let policy = client.store.settle(&wishes)?;
        Ok(Checked { client, id, digest, payload, policy, delay: wishes.delay })
    }
}

impl Store {
    /// Checks a task's options against the namespace and its broker.
    pub fn settle(&self, wishes: &Wishes) -> Result<Policy> {
        let policy = wishes.settle(&self.config())?;
        if let Some((key, limit)) = &policy.concurrency {
            concurrency_key(key).map_err(|cause| cause.about("concurrency_key"))?;
            let room = Terms::new(*limit).check(self.lease_room());
            room.map_err(|cause| cause.about("concurrency_limit"))?;
        }
        Ok(policy)
    }
}

impl IntoFuture for Submit {
    type Output = Result<Submitted>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.check()?.submit().await })
    }
}

/// A submission that can no longer be refused for its own sake.
struct Checked {
    client: Client,
    id: TaskId,
    digest: Option<Bytes>,
    payload: Payload,
    policy: Policy,
    delay: Duration,
}

impl Checked {
    async fn submit(self) -> Result<Submitted> {
        let (seen, duplicate) = self.store(nonce(), None).await?;
        Ok(self.reply(seen, duplicate))
    }

    async fn submit_and_wait(self, limit: Duration) -> Result<Submitted> {
        let (mut seen, duplicate, notices) = self.listen_and_store().await?;
        if let Ok(ended) = timeout(limit, self.follow(&mut seen, notices)).await {
            ended?;
            handoff::note_fetched(&self.client.store, &seen).await;
        }
        Ok(self.reply(seen, duplicate))
    }

    fn reply(self, seen: Seen, duplicate: bool) -> Submitted {
        let state = seen.current.record.state;
        let handle = TaskHandle::new(self.client, self.id, Some(seen.task.clone()));
        Submitted {
            handle,
            duplicate,
            state,
            succeeded: (state == State::Succeeded).then(|| Arc::new(seen)),
        }
    }

    async fn run(&self) -> Result<Seen> {
        let (mut seen, _, notices) = self.listen_and_store().await?;
        self.follow(&mut seen, notices).await?;
        handoff::note_fetched(&self.client.store, &seen).await;
        Ok(seen)
    }

    /// Listening before the write means that a new task's end cannot be missed, with no read.
    async fn listen_and_store(&self) -> Result<(Seen, bool, Option<Notices>)> {
        let incarnation = nonce();
        let (listener, notices) = self.client.store.expect_notices(incarnation).await?;
        let (seen, duplicate) = self.store(incarnation, Some(listener)).await?;
        Ok((seen, duplicate, (!duplicate).then_some(notices)))
    }

    /// Keeps `seen` current until the task has ended.
    async fn follow(&self, seen: &mut Seen, notices: Option<Notices>) -> Result<()> {
        let store = self.client.store.clone();
        let mut watch = match notices {
            _ if seen.current.record.state.is_final() => return Ok(()),
            Some(notices) => Watch::resume(store, notices, seen.clone()),
            None => Box::pin(Watch::start(store, &self.id, Some(seen.task.clone()))).await?,
        };
        while !watch.has_ended() {
            *seen = watch.seen.clone();
            watch.advance().await?;
        }
        *seen = watch.seen;
        Ok(())
    }

    /// Stores the task or joins the one that is there. Also says whether it was there.
    async fn store(&self, incarnation: Nonce, listener: Option<Nonce>) -> Result<(Seen, bool)> {
        let store = &*self.client.store;
        // Assume that the task is new, unless being wrong would waste an upload.
        let mut found = Entry::default();
        if store.needs_blob(&self.payload) {
            found = Box::pin(store.bucket(&self.id).get(&task_key(&self.id))).await?;
        }
        let mut mine: Option<StoredTask> = None;
        loop {
            let expected = match StoredTask::admit(&self.id, self.digest.as_ref(), &found)? {
                Admission::Write(expected) => expected,
                Admission::Join(task) => return Box::pin(self.join(store, *task, mine)).await,
            };
            let task = match mine.take() {
                Some(task) => task,
                None => self.build(store, incarnation, listener).await?,
            };
            let written = store.write_task(&task, expected).await;
            if written.as_ref().is_err_and(Error::is_refusal) {
                Box::pin(store.discard_blob(&task.submission.payload)).await;
            }
            match written? {
                Ok(revision) => {
                    let task = Arc::new(StoredTask { revision, ..task });
                    return Ok((Seen { current: Current::untouched(&task), task }, false));
                }
                Err(entry) => (found, mine) = (entry, Some(task)),
            }
        }
    }

    async fn build(
        &self,
        store: &Store,
        incarnation: Nonce,
        listener: Option<Nonce>,
    ) -> Result<StoredTask> {
        let submission = Submission {
            payload: store.pack(&self.id, &self.payload).await?,
            id: self.id.clone(),
            incarnation,
            at: store.now(),
            digest: self.digest.clone(),
            event: None,
            link: None,
            policy: self.policy.clone(),
        };
        Ok(StoredTask::new(submission, self.delay, listener))
    }

    async fn join(
        &self,
        store: &Store,
        task: StoredTask,
        mine: Option<StoredTask>,
    ) -> Result<(Seen, bool)> {
        // This very submission may have won unseen, and been retried since.
        let own = mine.as_ref().is_some_and(|mine| mine.submission == task.submission);
        if let Some(mine) = mine.filter(|_| !own) {
            store.discard_blob(&mine.submission.payload).await;
        }
        Ok((store.see(&self.id, Some(Arc::new(task))).await?, !own))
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
