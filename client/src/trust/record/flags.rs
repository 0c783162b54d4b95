//! A task's flags, and how they reach the tasks that come to rely on it after a retraction.

use std::sync::Arc;
use std::time::SystemTime;

use futures::{StreamExt, TryStreamExt, stream};
use serde::Serialize;

use super::downstream::{self, ALWAYS, Since};
use super::{READS_IN_FLIGHT, retract};
use crate::error::{Error, ErrorKind, Result};
use crate::json::rfc3339;
use crate::protocol::id::TaskId;
use crate::protocol::run::link::Kin;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{State, StateRecord};
use crate::protocol::time::Time;
use crate::protocol::trust::brief::Brief;
use crate::protocol::trust::flag::FlagRecord;
use crate::store::{Seen, Store};
use crate::trust::Signer;

/// Says that a result was retracted: the task's own, or one that it relied on.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Flag {
    /// The task whose result it is. That is the flagged task itself exactly when its own is retracted.
    pub source: TaskId,
    /// The successor or shared task that it had that result from, if any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<TaskId>,
    /// Why.
    pub reason: String,
    /// The agent that retracted it, or else its key. `None` if it was not signed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// When.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
}

impl Flag {
    pub(super) fn of(store: &Store, record: &FlagRecord) -> Self {
        let by =
            Signer::of(&store.charter(), record.proof.as_ref()).map(|signer| signer.to_string());
        let (source, reason) = (record.source.id.clone(), record.reason.clone());
        Self { source, origin: None, reason, by, at: record.at.into() }
    }

    pub(crate) fn all(store: &Store, seen: &Seen) -> Vec<Self> {
        let id = seen.task.id();
        let shown = |record: &FlagRecord| match Self::of(store, record) {
            flag if flag.source != *id && record.retracts(&seen.task, &seen.current.record) => {
                Self { source: id.clone(), origin: Some(flag.source), ..flag }
            }
            flag => flag,
        };
        store.flags(seen).iter().map(shown).collect()
    }
}

impl Store {
    /// Those that count.
    pub(super) fn flags(&self, Seen { task, current }: &Seen) -> Vec<FlagRecord> {
        if current.record.flags.is_empty() {
            return Vec::new();
        }
        self.judge(|judge| judge.flags(task, &current.record))
    }

    /// Fails if the task's own result has been retracted.
    pub(crate) fn check_unretracted(&self, seen: &Seen) -> Result<()> {
        let own = self
            .flags(seen)
            .into_iter()
            .find(|flag| flag.retracts(&seen.task, &seen.current.record));
        let Some(Flag { reason, by, .. }) = own.map(|own| Flag::of(self, &own)) else {
            return Ok(());
        };
        let by = by.map(|by| format!(" by {by}")).unwrap_or_default();
        let message = format!("the result of {} was retracted{by}: {reason:?}", seen.task.id());
        Err(Error::new(ErrorKind::Retracted, message))
    }

    fn flagged(
        &self,
        task: &StoredTask,
        state: &StateRecord,
        flags: &[FlagRecord],
    ) -> Option<StateRecord> {
        self.judge(|judge| judge.flagged(task, state, flags, self.message_limit()))
    }

    /// Adds the flags to the task's state, in whichever generation it is by now.
    pub(super) async fn flag(&self, seen: &mut Seen, flags: &[FlagRecord]) -> Result<()> {
        while !flags.is_empty() && self.flagged(&seen.task, &seen.current.record, flags).is_some() {
            let add = |task: &_, state: &_| Ok(self.flagged(task, state, flags));
            if Box::pin(self.change(seen, add)).await? {
                break;
            }
            let Some(later) = self.find_kin(&seen.task.kin()).await? else { break };
            *seen = later;
        }
        Ok(())
    }

    /// The state that a join is about to end in, with its shared task's flags.
    pub(crate) fn with_flags_of(
        &self,
        shared: &Seen,
        join: &StoredTask,
        next: StateRecord,
    ) -> StateRecord {
        let flags = if next.state == State::Succeeded { self.flags(shared) } else { Vec::new() };
        self.flagged(join, &next, &flags).unwrap_or(next)
    }

    /// An empty one, if it is damaged.
    pub(super) async fn readable_brief(&self, task: &StoredTask) -> Result<Brief> {
        match self.unpack_brief(task).await {
            Err(cause) if cause.kind() == ErrorKind::Corrupt => Ok(Brief::default()),
            brief => brief,
        }
    }

    async fn spread(
        self: &Arc<Self>,
        start: Vec<(Seen, Since)>,
        flags: &[FlagRecord],
    ) -> Result<()> {
        let walk = downstream::walk(self, start, flags).await?;
        for flag in flags {
            for notice in retract::tell(self, &walk.reached, flag).await? {
                if let Some(error) = notice.error {
                    tracing::warn!(
                        "cannot tell {} that {} is flagged: {error}",
                        notice.topic,
                        notice.task
                    );
                }
            }
        }
        Ok(())
    }

    /// Flags what takes the result of a task that was flagged before it had one.
    pub(crate) async fn flag_takers(self: &Arc<Self>, ended: &Seen) -> Result<()> {
        let flags = self.flags(ended);
        if flags.is_empty() || ended.current.record.state != State::Succeeded {
            return Ok(());
        }
        Box::pin(self.spread(vec![(ended.clone(), None)], &flags)).await
    }

    /// Gives a task's flags to tasks that it has just made. `maker` was read after they were stored.
    pub(crate) async fn flag_made(
        self: &Arc<Self>,
        maker: &Seen,
        made: impl FnOnce() -> Vec<TaskId>,
    ) -> Result<()> {
        let flags = self.flags(maker);
        if flags.is_empty() {
            return Ok(());
        }
        let made = Box::pin(downstream::assigned(self, maker, made(), Time(0))).await?;
        Box::pin(self.spread(made.into_iter().map(|seen| (seen, ALWAYS)).collect(), &flags)).await
    }

    /// Gives a stored task the flags of its inputs' sources. A retraction cannot find a task that is
    /// not stored yet, so its submitter looks afterwards, and its worker again in case that one died.
    pub(crate) async fn flag_by_inputs(
        self: &Arc<Self>,
        task: &Kin,
        sources: Vec<Kin>,
    ) -> Result<()> {
        let read = async |source: Kin| -> Result<_> {
            Ok(self.find_kin(&source).await?.map(|seen| self.flags(&seen)).unwrap_or_default())
        };
        let reads = stream::iter(sources).map(read).buffered(READS_IN_FLIGHT).boxed();
        let mut flags: Vec<FlagRecord> = reads.try_concat().await?;
        flags.sort_by(|one, other| one.source.id.cmp(&other.source.id));
        flags.dedup_by(|one, other| one.source == other.source);
        if !flags.is_empty()
            && let Some(seen) = self.find_kin(task).await?
        {
            Box::pin(self.spread(vec![(seen, ALWAYS)], &flags)).await?;
        }
        Ok(())
    }
}
