//! Waiting for a spawn's children.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::inbox::Question;
use super::waiting::READS_IN_FLIGHT;
use super::{cancel, questions, successor, tally};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::json::{content, optional};
use crate::protocol::id::TaskId;
use crate::protocol::limits::JOIN_BYTES_MAX;
use crate::protocol::payload::{FromPayload, Payload};
use crate::protocol::run::link::Kin;
use crate::protocol::run::spawn::SpawnRecord;
use crate::protocol::run::tally::{Need, Standing, Tally};
use crate::protocol::run::ties::{Until, Wait};
use crate::protocol::task::history::Cause;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::State;
use crate::step::owner::FencedTask;
use crate::store::{Haste, Seen, Store};

/// How far one client's reading of the brokers' clock may be behind another's.
const CLOCK_LAG_MAX: Duration = Duration::from_secs(1);

/// The children of one spawn. Each way of waiting for them parks the task until it can answer, and
/// answers the same in every later attempt.
#[derive(Clone, Debug)]
pub struct Children {
    pub(super) owner: FencedTask,
    parent: Kin,
    spawn: Arc<SpawnRecord>,
    created: u32,
    /// Whether the caller replaces each child that was sent back, and so never uses its result.
    replaces: bool,
}

/// How one child ended.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ChildEnd {
    /// Its place in the spawn, from 0.
    pub index: u32,
    /// Its id.
    pub id: TaskId,
    /// Its final state.
    pub state: State,
    /// Its result, if it succeeded.
    pub result: Option<Payload>,
    /// Why it did not.
    pub error: Option<String>,
}

/// What [`Children::next`] brings.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Joined {
    /// The join is met; see [`Children::join`].
    Done(Vec<ChildEnd>),
    /// A task below asks. It comes again until it is [answered](crate::Attempt::answer) or
    /// [passed up](crate::Attempt::pass_up).
    Asked(Box<Question>),
}

impl Children {
    pub(super) fn new(owner: FencedTask, parent: Kin, spawn: SpawnRecord, created: u32) -> Self {
        Self { owner, parent, spawn: Arc::new(spawn), created, replaces: false }
    }

    pub(super) fn replacing(&self) -> Self {
        Self { replaces: true, ..self.clone() }
    }

    /// How many of them this call made. The others were there: an earlier call made them, or they
    /// are shared tasks that someone had submitted.
    #[doc(hidden)]
    pub fn created(&self) -> u32 {
        self.created
    }

    /// The name that they were spawned under.
    pub fn name(&self) -> &str {
        &self.spawn.name
    }

    /// Their ids, in order.
    pub fn ids(&self) -> Vec<TaskId> {
        (0..self.spawn.count).map(|index| self.spawn.member(&self.parent, index).id).collect()
    }

    /// Every result, in order, less those that were [skipped](super::OnExpiry::Skip). Fails as
    /// [`ErrorKind::ChildFailed`] as soon as one has not succeeded.
    pub async fn all<R: FromPayload>(&self) -> Result<Vec<R>> {
        self.results(Need::All).await
    }

    /// The first result. The other children go on, unless you [`cancel`](Self::cancel) them.
    pub async fn any<R: FromPayload>(&self) -> Result<R> {
        let none = || {
            Error::new(
                ErrorKind::ChildFailed,
                format!("every child of {} was skipped", quote(self.name())),
            )
        };
        self.some(1).await?.pop().ok_or_else(none)
    }

    /// The first `count` results. There are fewer only if the rest were skipped.
    pub async fn some<R: FromPayload>(&self, count: u32) -> Result<Vec<R>> {
        self.results(Need::Some(count)).await
    }

    async fn results<R: FromPayload>(&self, need: Need) -> Result<Vec<R>> {
        self.join(need).await?.into_iter().flat_map(|end| end.result).map(R::from_payload).collect()
    }

    /// The successes that meet the need, or with [`Need::Ended`] every child. Meanwhile the
    /// children's questions are passed up.
    pub async fn join(&self, need: Need) -> Result<Vec<ChildEnd>> {
        self.owner.parking(|| self.ends(need, false)).await
    }

    /// Like [`join`](Self::join), but a question from below comes as a result too.
    pub async fn next(&self, need: Need) -> Result<Joined> {
        self.owner
            .parking(async || {
                let (store, task) = (&self.owner.0.store, self.owner.task().await?);
                // A join that is over must not take the questions that a later one is there for.
                let must_wait = match self.ends(need, true).await {
                    Err(cause) if cause.kind() == ErrorKind::MustWait => cause,
                    ended => return ended.map(Joined::Done),
                };
                let me = Seen { task: task.clone(), current: self.owner.held().await? };
                let (question, heard) = questions::next_for(store, &me).await?;
                if heard > me.current.record.ties().heard {
                    self.owner.turn(|ties| ties.heard = ties.heard.max(heard)).await?;
                }
                match question {
                    Some(question) => {
                        Ok(Joined::Asked(Box::new(Question::load(store, &question).await?)))
                    }
                    None => Err(must_wait),
                }
            })
            .await
    }

    /// Cancels those that have not ended, and all that any of them has left running.
    pub async fn cancel(&self) -> Result<()> {
        self.owner
            .parking(async || {
                let task = self.owner.task().await?;
                self.owner.turn(|_| ()).await?;
                let reason = format!("cancelled by its parent {}", task.id());
                cancel::members(&self.owner.0.store, task, &self.spawn, &reason).await
            })
            .await
    }

    pub(super) async fn ends(&self, need: Need, questions: bool) -> Result<Vec<ChildEnd>> {
        let (store, task) = (&self.owner.0.store, self.owner.task().await?);
        let SpawnRecord { name, count, due, .. } = &*self.spawn;
        let (count, due) = (*count, *due);
        need.check(count)?;
        self.owner.held().await?;
        let cell = tally::cell(store, &self.parent, name)?;
        let mut view = cell.read::<Tally>().await?;
        match view.record.standing(need, count) {
            Standing::Met => {}
            Standing::Open => {
                return Err(Error::must_wait(Wait(Until::Join {
                    spawn: name.clone(),
                    need,
                    count,
                    due,
                    questions,
                })));
            }
            Standing::Unmet(index) => return Err(failure(store, task, name, index).await?),
            Standing::Fatal(index) => {
                let why = failure(store, task, name, index).await?;
                Box::pin(store.halt(task, self.owner.0.fence, Cause::ChildExpired, &why)).await?;
                return Err(why);
            }
        }
        let indexes: Vec<u32> = match need {
            Need::Ended => (0..count).collect(),
            Need::All => (0..count).filter(|index| view.record.has_succeeded(*index)).collect(),
            Need::Some(wanted) => {
                cell.update(&mut view, Haste::Urgent, |tally, _| tally.choose(wanted, count))
                    .await?;
                view.record.winners().take(wanted as usize).collect()
            }
        };
        let mut loading =
            stream::iter(indexes).map(|index| self.load(index)).buffered(READS_IN_FLIGHT).boxed();
        let (mut ends, mut bytes) = (Vec::new(), 0);
        while let Some(end) = loading.try_next().await? {
            if need != Need::Ended && end.result.is_none() {
                return Err(Error::new(
                    ErrorKind::ChildFailed,
                    format!("the result of {} is gone", end.id),
                ));
            }
            bytes += end.result.as_ref().map_or(0, |result| result.as_bytes().len());
            if bytes > JOIN_BYTES_MAX {
                let message = format!(
                    "the results of {} are over {JOIN_BYTES_MAX} bytes together; return references instead",
                    quote(name)
                );
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            ends.push(end);
        }
        Ok(ends)
    }

    async fn load(&self, index: u32) -> Result<ChildEnd> {
        let (store, id) = (&self.owner.0.store, self.spawn.member(&self.parent, index).id);
        let seen = store.see(&id, None).await?;
        if let Err(retracted) = store.check_unretracted(&seen)
            && !(self.replaces && store.sent_back(self.owner.task().await?, &id).await?)
        {
            return Err(retracted);
        }
        // A trace goes by time, so what the parent does next must not seem to come before this end.
        let lag = seen.current.record.at.since(store.now());
        if !lag.is_zero() {
            tokio::time::sleep(lag.min(CLOCK_LAG_MAX)).await;
        }
        successor::note_fetched(store, &seen).await;
        let (result, error) = seen
            .current
            .record
            .outcome()?
            .map(|outcome| (outcome.result, outcome.error))
            .unwrap_or_default();
        let result = match result {
            Some(body) => Some(store.take_result(&seen, &body).await?),
            None => None,
        };
        Ok(ChildEnd { index, id, state: seen.current.record.state, result, error })
    }
}

/// Says how the child that fails a join has ended.
pub(super) async fn failure(
    store: &Store,
    task: &StoredTask,
    name: &str,
    index: u32,
) -> Result<Error> {
    let child = match store.read_spawn(task, name).await? {
        Some(spawn) => store.find_kin(&spawn.member(&task.kin(), index)).await?,
        None => None,
    };
    let no_quorum = child.as_ref().is_some_and(|child| child.current.record.has_no_quorum());
    let outcome = child.map(|child| child.current.record.outcome()).transpose()?.flatten();
    let message =
        match outcome.and_then(|outcome| Some((outcome.error?, outcome.id, outcome.state))) {
            Some((error, id, State::Cancelled)) => format!("the child {id} was {error}"),
            Some((error, id, state)) => format!("the child {id} {state}: {error}"),
            None => format!("child {index} of {} did not succeed", quote(name)),
        };
    Ok(Error::new(if no_quorum { ErrorKind::NoQuorum } else { ErrorKind::ChildFailed }, message))
}

impl Serialize for ChildEnd {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("index", &self.index)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("state", &self.state)?;
        content(&mut map, "result", self.result.as_ref())?;
        optional(&mut map, "error", self.error.as_ref())?;
        map.end()
    }
}
