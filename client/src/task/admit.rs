//! Stores a submission, or joins the task that is there.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::timeout;

use super::submit::Submitted;
use super::watch::Watch;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::Entry;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::layout::{concurrency_key, task_key};
use crate::protocol::lease::Terms;
use crate::protocol::payload::{Body, Payload};
use crate::protocol::room::Work;
use crate::protocol::run::link::Kin;
use crate::protocol::task::policy::{Policy, Wishes};
use crate::protocol::task::record::{Admission, StoredTask, Submission};
use crate::protocol::task::state::Current;
use crate::protocol::trust::brief::sources;
use crate::protocol::trust::check::Check;
use crate::protocol::trust::said;
use crate::run::successor;
use crate::run::tend::{By, tend};
use crate::store::{Notices, Seen, Store, nonce};
use crate::telemetry::TraceContext;
use crate::telemetry::record::Sending;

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

    /// Checks the content's size. Returns its id, and its digest where the id doesn't bind it.
    pub fn identify(
        &self,
        subject: &str,
        payload: &Payload,
        key: &Key,
        wishes: &Wishes,
    ) -> Result<(TaskId, Option<Bytes>)> {
        let limit = self.config().max_payload_bytes;
        payload.check_size("payload", limit).map_err(|cause| cause.about("payload"))?;
        let brief = wishes.brief.digest(limit)?;
        let (id, digest) = TaskId::derive_with_digest(subject, payload, brief.as_ref(), key)?;
        Ok((wishes.vote.as_ref().map_or(id.clone(), |vote| vote.id(&id)), digest))
    }

    /// Removes the blobs of a submission that was not stored.
    pub async fn discard_blobs(&self, submission: &Submission) {
        for body in submission.brief.as_deref().into_iter().chain([&submission.payload]) {
            self.discard_blob(body).await;
        }
    }
}

/// A submission that can no longer be refused for its own sake.
pub(super) struct Checked {
    client: Client,
    pub id: TaskId,
    digest: Option<Bytes>,
    payload: Payload,
    policy: Policy,
    /// Boxed, since a sidecar holds thousands of these while they wait.
    asked: Box<(String, Key, Wishes)>,
}

impl Checked {
    pub fn new(
        client: Client,
        subject: String,
        payload: Payload,
        key: Key,
        wishes: Wishes,
    ) -> Result<Self> {
        let (id, digest) = client.store.identify(&subject, &payload, &key, &wishes)?;
        let policy = client.store.settle(&client.store.ruled(&subject, wishes.without_brief()))?;
        Ok(Self { client, id, digest, payload, policy, asked: Box::new((subject, key, wishes)) })
    }

    pub fn store(&self) -> &Arc<Store> {
        &self.client.store
    }

    pub async fn submit(self) -> Result<Submitted> {
        let (seen, duplicate, _) = self.admit(false).await?;
        if self.policy.vote.is_some() {
            tend(self.store(), seen.clone(), By::Other).await?;
        }
        Ok(Submitted::new(self.client, seen, duplicate))
    }

    pub async fn submit_and_wait(self, limit: Duration) -> Result<Submitted> {
        let (mut seen, duplicate, notices) = self.admit(true).await?;
        if self.policy.vote.is_some() {
            tend(self.store(), seen.clone(), By::Other).await?;
        }
        // Its caller must see a proposed result, since nothing goes on until it has decided.
        let is_over = if self.policy.check == Some(Check::Caller) {
            Watch::needs_its_caller
        } else {
            Watch::has_ended
        };
        if let Ok(ended) = timeout(limit, self.follow(&mut seen, notices, is_over)).await {
            ended?;
            successor::note_fetched(self.store(), &seen).await;
        }
        Ok(Submitted::new(self.client, seen, duplicate))
    }

    pub async fn run(&self) -> Result<Seen> {
        let (mut seen, _, notices) = self.admit(true).await?;
        self.follow(&mut seen, notices, Watch::has_ended).await?;
        successor::note_fetched(self.store(), &seen).await;
        if seen.current.record.has_no_quorum() {
            _ = tend(self.store(), seen.clone(), By::Other).await;
        }
        Ok(seen)
    }

    /// Keeps `seen` current until the wait is over.
    async fn follow(
        &self,
        seen: &mut Seen,
        notices: Option<Notices>,
        is_over: fn(&Watch) -> bool,
    ) -> Result<()> {
        let store = self.store().clone();
        let mut watch = match notices {
            _ if seen.current.record.state.is_final() => return Ok(()),
            Some(notices) => Watch::resume(store, notices, seen.clone()),
            None => Box::pin(Watch::start(store, &self.id, Some(seen.task.clone()))).await?,
        };
        while !is_over(&watch) {
            *seen = watch.seen.clone();
            watch.advance().await?;
        }
        *seen = watch.seen;
        Ok(())
    }

    /// Stores the task or joins the one that is there. Also says whether it was there.
    async fn admit(&self, listens: bool) -> Result<(Seen, bool, Option<Notices>)> {
        let (subject, _, wishes) = &*self.asked;
        let mut trace = wishes.trace.clone();
        let sending =
            Sending::begin(self.store(), ("submit", subject.as_str()), &self.id, &mut trace);
        let admitted = self.store_or_join(listens, &trace).await;
        if let Some(mut sending) = sending {
            sending.end(admitted.as_ref().map(|(_, duplicate, _)| *duplicate));
        }
        admitted
    }

    /// Listening before the write means that a new task's end cannot be missed, with no read.
    async fn store_or_join(
        &self,
        listens: bool,
        trace: &Option<TraceContext>,
    ) -> Result<(Seen, bool, Option<Notices>)> {
        let (store, (subject, _, wishes)) = (&**self.store(), &*self.asked);
        store.check_submission(subject, &self.payload, wishes.check.as_ref()).await?;
        // Assume that the task is new, unless being wrong would waste an upload.
        let mut found = Entry::default();
        if store.needs_blob(&self.payload) || !wishes.brief.is_empty() {
            found = Box::pin(store.bucket(&self.id).get(&task_key(&self.id))).await?;
        }
        let (mut mine, mut notices) = (None::<StoredTask>, None);
        loop {
            if found.value.is_some()
                && let Some((seen, duplicate)) = Box::pin(self.join(&found, mine.as_ref())).await?
            {
                return Ok((seen, duplicate, notices.filter(|_| !duplicate)));
            }
            let task = match mine.take() {
                Some(task) => task,
                None => {
                    let submission = Submission { trace: trace.clone(), ..self.build().await? };
                    let (listener, expected) = match listens {
                        true => Some(store.expect_notices(submission.incarnation).await?).unzip(),
                        false => (None, None),
                    };
                    notices = expected;
                    StoredTask::new(submission, wishes.delay, listener)
                }
            };
            let written = self.create(&task, found.revision).await;
            if written.as_ref().is_err_and(Error::is_refusal) {
                Box::pin(store.discard_blobs(&task.submission)).await;
            }
            match written? {
                Ok(task) => {
                    if !wishes.brief.inputs.is_empty() {
                        let (kin, sources) = (task.kin(), sources(&wishes.brief.inputs));
                        Box::pin(self.store().flag_by_inputs(&kin, sources)).await?;
                    }
                    return Ok((
                        Seen { current: Current::untouched(&task), task: task.into() },
                        false,
                        notices,
                    ));
                }
                Err(entry) => (found, mine) = (entry, Some(task)),
            }
        }
    }

    /// Writes the task if there is room. Where there is none, a duplicate is still found.
    async fn create(&self, task: &StoredTask, over: u64) -> Result<Result<StoredTask, Entry>> {
        let (store, Submission { payload, brief, .. }) = (self.store(), &task.submission);
        let inline = payload.data.len() + brief.as_ref().map_or(0, |brief| brief.data.len());
        match store.room_for(self.asked.2.work, &self.id, inline).await {
            Ok(_pass) => store.create_task(task, over).await,
            Err(full) => Box::pin(store.found_despite(full, &self.id, &task_key(&self.id), over))
                .await
                .map(Err),
        }
    }

    async fn build(&self) -> Result<Submission> {
        let (store, wishes) = (self.store(), &self.asked.2);
        if !wishes.brief.is_empty() && wishes.work == Work::New {
            let inputs = wishes.brief.inputs.iter().map(|input| input.content.data.len());
            let instructions = wishes.brief.instructions.as_ref().map_or(0, String::len);
            drop(store.room_for(Work::New, &self.id, 0).await?);
            store.expect_blob(instructions + inputs.sum::<usize>()).await?;
        }
        let (kin, payload) = (
            Kin { id: self.id.clone(), incarnation: nonce() },
            store.pack_new(wishes.work, &self.id, &self.payload).await?,
        );
        let submission = Submission {
            digest: self.digest.clone(),
            salt: store.signer.as_ref().map(|_| kin.incarnation),
            brief: store.pack_brief(&self.id, &wishes.brief, store.inline_limit()).await?,
            ..Submission::new(kin, store.now(), payload, self.policy.clone())
        };
        Ok(Submission {
            incarnation: submission.bound_incarnation().unwrap_or(submission.incarnation),
            ..submission
        })
    }

    /// `None` if what was found is to be written over.
    async fn join(&self, found: &Entry, mine: Option<&StoredTask>) -> Result<Option<(Seen, bool)>> {
        let (store, id) = (self.store(), &self.id);
        let Admission::Join(task) = store.admit(id, self.digest.as_ref(), found).await? else {
            return Ok(None);
        };
        // This very submission may have won unseen, and been retried since.
        let own = mine.is_some_and(|mine| mine.submission == task.submission);
        if !own && store.requires_signatures() && !self.is_same(&task).await? {
            store
                .set_aside(id, &task_key(id), found, "its content is not what its id stands for")
                .await;
            return Ok(None);
        }
        let seen = match store.see(id, Some(task.into())).await {
            // An old copy of the record was put back, under the state of a later generation.
            Err(why) if why.kind() == ErrorKind::Corrupt && store.requires_signatures() => {
                store.set_aside(id, &task_key(id), found, &why.to_string()).await;
                return Ok(None);
            }
            seen => seen?,
        };
        if let Some(mine) = mine.filter(|_| !own) {
            store.discard_blobs(&mine.submission).await;
        }
        match (&self.asked.2.check, &seen.task.submission.policy.check) {
            (Some(wanted @ Check::Verifier(verifier)), had) if had.as_ref() != Some(wanted) => {
                let message = format!(
                    "conflict: {id} was submitted before, and not to be verified by {verifier}; use a new scope"
                );
                Err(Error::new(ErrorKind::Conflict, message))
            }
            _ => Ok(Some((seen, !own))),
        }
    }

    /// Whether the task's content gives this id. An agent that may submit can sign anything under any id.
    async fn is_same(&self, task: &StoredTask) -> Result<bool> {
        let (store, (subject, key, _), theirs) = (self.store(), &*self.asked, &task.submission);
        let same_bytes =
            said::content(&theirs.payload) == said::content(&Body::inline(&self.payload));
        let identified = async {
            let payload = if same_bytes {
                self.payload.clone()
            } else {
                store.unpack(&theirs.payload).await?
            };
            let (brief, vote) =
                (store.unpack_brief(task).await?, theirs.policy.vote.as_deref().cloned());
            store.identify(subject, &payload, key, &Wishes { brief, vote, ..Wishes::default() })
        };
        match identified.await {
            Err(cause) if cause.is_circumstantial() => Err(cause),
            identity => Ok(task.ruled_by() == subject
                && identity.is_ok_and(|(id, digest)| id == self.id && digest == self.digest)),
        }
    }
}
