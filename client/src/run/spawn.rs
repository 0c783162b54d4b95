//! Making a named group of children, once, whichever attempt asks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};

use super::child::{Child, What};
use super::join::Children;
use super::kin::Draft;
use super::tend::{By, tend};
use super::waiting::READS_IN_FLIGHT;
use super::{again, lineage, tally};
use crate::Submit;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, Entry};
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::limits::SPAWN_CHILDREN_MAX;
use crate::protocol::payload::{IntoPayload, Payload};
use crate::protocol::room::Work;
use crate::protocol::run::JOIN_SUBJECT;
use crate::protocol::run::budget::{Charge, Purpose, TASKS};
use crate::protocol::run::link::{Link, Role};
use crate::protocol::run::spawn::{SpawnRecord, spawn_key};
use crate::protocol::run::tally::Tally;
use crate::protocol::run::ties::{Until, Wait};
use crate::protocol::subject::is_internal;
use crate::protocol::task::history::Cause;
use crate::protocol::task::policy::{Policy, Wishes};
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::State;
use crate::protocol::time::Time;
use crate::protocol::trust::brief::sources;
use crate::protocol::trust::vote::VOTE_SUBJECT;
use crate::step::owner::FencedTask;
use crate::store::{Haste, Seen, Store};

const WRITES_IN_FLIGHT: usize = 256;

/// One child of a spawn, checked.
pub(super) struct Member {
    pub subject: String,
    pub payload: Payload,
    pub wishes: Wishes,
    /// Its role is filled in later.
    pub link: Link,
    /// What must be the same in a replay.
    pub content: TaskId,
    /// The shared task to submit first.
    pub submit: Option<Submit>,
}

impl Member {
    pub fn new(store: &Arc<Store>, parent: &StoredTask, child: &Child) -> Result<Self> {
        let content = child.content_id(store)?;
        let mut link =
            Link { on_expiry: child.on_expiry, ..Link::new(parent.kin(), Role::UNPLACED) };
        let submit = match &child.what {
            What::Own { subject, payload } => {
                let (payload, wishes) =
                    (payload.clone()?, store.ruled(subject, child.wishes.clone()));
                let subject =
                    if wishes.vote.is_some() { VOTE_SUBJECT.to_owned() } else { subject.clone() };
                return Ok(Self { subject, payload, wishes, link, content, submit: None });
            }
            What::Shared { subject, payload, key } => {
                // Whoever makes a shared task pays for it, so that sharing can't escape a budget.
                let wishes = Wishes {
                    deadline: None,
                    priority: parent.priority_below(child.wishes.priority),
                    work: Work::Owed,
                    run: Some(parent.terms_below(1)),
                    ..child.wishes.clone()
                };
                store.settle(&wishes)?;
                let submit = Client { store: store.clone() }.submit(subject, payload.clone()?);
                Some(submit.keyed_by(key.clone()).wishes(wishes))
            }
            What::Join(_) => None,
        };
        link.shared = Some(content.clone());
        let wishes = Wishes { deadline: child.wishes.deadline, ..Wishes::default() };
        Ok(Self {
            subject: JOIN_SUBJECT.to_owned(),
            payload: (&content).into_payload()?,
            wishes,
            link,
            content,
            submit,
        })
    }
}

/// The policy of a task `levels` below `parent`, whose deadline is no later than the parent's.
pub(super) fn policy_below(
    store: &Store,
    parent: &StoredTask,
    wishes: &Wishes,
    levels: u32,
    now: Time,
) -> Result<Policy> {
    let longest = store.config().longest_deadline();
    let deadline = Some(wishes.deadline.unwrap_or(longest).min(longest));
    let mut policy = store.settle(&Wishes {
        deadline,
        priority: parent.priority_below(wishes.priority),
        run: Some(parent.terms_below(levels)),
        ..wishes.without_brief()
    })?;
    policy.deadline_ms = parent.span_below(wishes.deadline, now).into();
    Ok(policy)
}

impl Store {
    pub(super) async fn read_spawn(
        &self,
        task: &StoredTask,
        name: &str,
    ) -> Result<Option<SpawnRecord>> {
        let key = spawn_key(task.id(), name)?;
        SpawnRecord::decode(&task.kin(), &key, &self.read_beside(task, &key).await?)
    }
}

impl FencedTask {
    /// See [`Attempt::spawn`](crate::Attempt::spawn).
    pub async fn spawn(
        &self,
        name: &str,
        children: impl IntoIterator<Item = Child>,
    ) -> Result<Children> {
        let children: Vec<_> = children.into_iter().take(SPAWN_CHILDREN_MAX + 1).collect();
        self.parking(|| self.spawn_children(name, &children)).await
    }

    pub(super) async fn spawn_children(&self, name: &str, children: &[Child]) -> Result<Children> {
        let task = self.task().await?;
        let members = children.iter().map(|child| Member::new(&self.0.store, task, child));
        self.spawn_members(name, members.collect::<Result<_>>()?, true).await
    }

    /// See [`Attempt::sleep`](crate::Attempt::sleep).
    pub async fn sleep(&self, name: &str, span: Duration) -> Result<()> {
        self.parking(async || {
            let (store, task) = (&self.0.store, self.task().await?);
            self.held().await?;
            let mut digest = Frames::default();
            digest.push("sleep");
            let wanted = SpawnRecord::new(
                &task.kin(),
                task.record.generation,
                name,
                digest.finish(),
                &[],
                store.now() + span,
            )?;
            let end = self.record_spawn(&wanted, store.read_spawn(task, name).await?).await?.due;
            if store.now() < end { Err(Error::must_wait(Wait(Until::Time(end)))) } else { Ok(()) }
        })
        .await
    }

    /// `charged` says whether they count against the run's budget of tasks.
    pub(super) async fn spawn_members(
        &self,
        name: &str,
        members: Vec<Member>,
        charged: bool,
    ) -> Result<Children> {
        let (store, task) = (&self.0.store, self.task().await?);
        let (kin, generation, now) = (task.kin(), task.record.generation, store.now());
        if task.link().is_some_and(|link| matches!(link.role, Role::Ballot { .. })) {
            return Err(Error::invalid(
                "a voter answers by itself: a ballot can have no children and no questions",
            ));
        }
        let (mut digest, mut policies) = (Frames::default(), Vec::new());
        for member in &members {
            digest.push(&member.subject).push(member.content.as_str());

            policies.push(policy_below(store, task, &member.wishes, 1, now)?);
        }
        let subjects: Vec<_> = members.iter().map(|member| member.subject.as_str()).collect();
        let first = policies.iter().map(|policy| now + policy.deadline_ms.get()).min();
        let wanted = SpawnRecord::new(
            &kin,
            generation,
            name,
            digest.finish(),
            &subjects,
            first.unwrap_or(now),
        )?;

        let cell = tally::cell(store, &kin, name)?;
        let trace = self.trace_below(task, &self.held().await?);
        let found = store.read_spawn(task, name).await?;
        if found.is_none() {
            Box::pin(check(store, task, &members)).await?;
            if charged && !members.is_empty() {
                let charge =
                    Charge::new(kin.clone(), Purpose::Spawn, name, TASKS, members.len() as u64);
                Box::pin(self.pay(&charge)).await?;
            }
        }
        let spawn = self.record_spawn(&wanted, found).await?;
        let mut view = cell.read::<Tally>().await?;
        let mut created = 0;
        if view.record.created < generation {
            let renew = view.record.generation < generation;
            let drafts =
                members.into_iter().zip(policies).zip(0..).map(|((member, policy), index)| {
                    let Member { payload, wishes, link, mut submit, .. } = member;
                    if let Some(shared) = submit.as_mut().filter(|it| it.wishes.trace.is_none()) {
                        shared.wishes.trace.clone_from(&trace);
                    }
                    let role = Role::Member { spawn: name.to_owned(), index };
                    let (kin, link) = (spawn.member(&kin, index), Link { role, ..link });
                    make(
                        store,
                        Draft {
                            kin,
                            payload,
                            policy,
                            link,
                            at: now,
                            delay: wishes.delay,
                            brief: wishes.brief,
                            trace: wishes.trace.or_else(|| trace.clone()),
                        },
                        submit,
                        renew,
                    )
                });
            let made = stream::iter(drafts).buffered(WRITES_IN_FLIGHT).boxed();
            let made: Vec<Made> = made.try_collect().await?;
            created = made.iter().filter(|child| child.is_new).count() as u32;
            if generation > 1 {
                // A child whose records the retention has removed was made anew.
                let stands = |index| made.get(index as usize).is_some_and(|child| child.succeeded);
                cell.update(&mut view, Haste::Urgent, |tally, _| tally.begin(generation, stands))
                    .await?;
                let recounts =
                    stream::iter(0..spawn.count).map(|index| recount(store, task, &spawn, index));
                recounts.buffer_unordered(READS_IN_FLIGHT).boxed().try_collect::<()>().await?;
            }
            // A retraction that has just flagged this task may have come too soon to find them.
            if let Some(current) = store.read_state(task).await? {
                let ids = || (0..spawn.count).map(|index| spawn.member(&kin, index).id).collect();
                store.flag_made(&Seen { task: task.clone(), current }, ids).await?;
            }
            let note = |tally: &mut Tally, _| {
                std::mem::replace(&mut tally.created, generation) < generation
            };
            cell.update(&mut view, Haste::Urgent, note).await?;
        }
        Ok(Children::new(self.clone(), kin, spawn, created))
    }

    /// Writes the record under the fence, unless it is there. Other content fails the task.
    async fn record_spawn(
        &self,
        wanted: &SpawnRecord,
        found: Option<SpawnRecord>,
    ) -> Result<SpawnRecord> {
        let (task, key) = (self.task().await?, spawn_key(&self.0.id, &wanted.name)?);
        let recorded = async {
            if let (None, Some(found)) = (wanted.over(found.as_ref())?, found) {
                return Ok(found);
            }
            self.turn(|ties| ties.has.spawns = true).await?;
            let write = |entry: &Entry| {
                let found = SpawnRecord::decode(&task.kin(), &key, entry)?;
                let next = wanted.over(found.as_ref())?;
                Ok((
                    next.as_ref().map(codec::encode),
                    next.or(found).unwrap_or_else(|| wanted.clone()),
                ))
            };
            self.amend(&key, write).await
        };
        let recorded: Result<_> = recorded.await;
        if let Some(mismatch) =
            recorded.as_ref().err().filter(|cause| cause.kind() == ErrorKind::Conflict)
        {
            Box::pin(self.0.store.halt(task, self.0.fence, Cause::StepMismatch, mismatch)).await?;
        }
        recorded
    }

    /// The children that this task has spawned under `name`, in this generation.
    pub async fn children(&self, name: &str) -> Result<Children> {
        let (store, task) = (&self.0.store, self.task().await?);
        let tally: Tally = tally::cell(store, &task.kin(), name)?.read().await?.record;
        let spawn =
            store.read_spawn(task, name).await?.filter(|_| tally.created >= task.record.generation);
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("the task {} has spawned nothing named {}", task.id(), quote(name)),
            )
        };
        Ok(Children::new(self.clone(), task.kin(), spawn.ok_or_else(missing)?, 0))
    }
}

/// Refuses a spawn that would go in a circle, or that joins a task which doesn't exist.
async fn check(store: &Arc<Store>, task: &StoredTask, members: &[Member]) -> Result<()> {
    let (mut made, mut joined) = (HashSet::new(), HashSet::new());
    for member in members.iter().filter(|member| member.link.question.is_none()) {
        if member.link.shared.is_none() {
            let subject = member.wishes.vote.as_ref().map_or(&member.subject, |vote| &vote.subject);
            store.check_submission(subject, &member.payload, member.wishes.check.as_ref()).await?;
        }
        if member.link.shared.is_some() {
            joined.insert(member.content.clone());
        }
        if member.link.shared.is_none() || member.submit.is_some() {
            made.insert(member.content.clone());
        } else {
            store.read_task(&member.content).await?;
        }
    }
    lineage::check_joins(store, task, &joined).await?;
    lineage::check_children(store, task, &made).await
}

struct Made {
    /// Whether the child, or the shared task that it stands for, was not there before.
    is_new: bool,
    succeeded: bool,
}

/// With `renew`, a child that an earlier generation left unsuccessful is retried.
async fn make(
    store: &Arc<Store>,
    draft: Draft,
    submit: Option<Submit>,
    renew: bool,
) -> Result<Made> {
    let mut is_new = false;
    if let Some(submit) = submit {
        is_new = !submit.await?.is_duplicate();
    }
    let mut seen = Box::pin(store.make(&draft)).await?;
    if !draft.brief.inputs.is_empty() {
        Box::pin(store.flag_by_inputs(&draft.kin, sources(&draft.brief.inputs))).await?;
    }
    is_new |= draft.link.shared.is_none() && seen.task.submission.at == draft.at;
    if renew {
        seen = Box::pin(store.see(&draft.kin.id, None)).await?;
        let state = seen.current.record.state;
        if state.is_final() && state != State::Succeeded {
            match Box::pin(again::retry(store, seen, again::Retrier::Run)).await {
                Err(cause) if cause.kind() != ErrorKind::WrongState => return Err(cause),
                _ => seen = Box::pin(store.see(&draft.kin.id, None)).await?,
            }
            Box::pin(again::heed_parent(store, &seen.task)).await?;
        }
    }
    let succeeded = seen.current.record.state == State::Succeeded;
    if is_internal(draft.kin.id.as_str()) {
        tend(store, seen, By::Other).await?;
    }
    Ok(Made { is_new, succeeded })
}

/// Counts a child's end again, since the tally has forgotten the failures.
async fn recount(
    store: &Arc<Store>,
    task: &StoredTask,
    spawn: &SpawnRecord,
    index: u32,
) -> Result<()> {
    let child = store.find_kin(&spawn.member(&task.kin(), index)).await?;
    match child.filter(|child| child.current.record.is_settled()) {
        Some(child) => tally::tell(store, &child, &task.kin(), &spawn.name, index).await,
        None => Ok(()),
    }
}
