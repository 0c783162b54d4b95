//! Following the changes of many tasks as they happen.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use futures::future::try_join_all;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::Serialize;
use tokio::time::sleep;

use crate::client::Client;
use crate::error::{Error, Result};
use crate::protocol::id::TaskId;
use crate::protocol::layout::task_prefix;
use crate::protocol::subject::{Pattern, is_internal};
use crate::protocol::task::header::{Kind, Sighting, Stamp};
use crate::protocol::task::state::State;
use crate::protocol::time::rfc3339;
use crate::store::{Bucket, Tail};

const TICK: Duration = Duration::from_millis(100);
/// How many tasks' last states are remembered, to leave out renewals.
const REMEMBERED_MAX: usize = 50_000;

/// A task has come to a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// The task's id.
    pub id: TaskId,
    /// Where it stands now.
    pub state: State,
    /// 1, and one more for each explicit retry.
    pub generation: u32,
    /// When the broker stored that.
    #[serde(serialize_with = "rfc3339")]
    pub at: SystemTime,
}

struct Feed {
    tail: Tail,
    pattern: Pattern,
    /// The newer half of what is remembered, and the older.
    known: [HashMap<TaskId, (Stamp, State)>; 2],
}

impl Client {
    /// The changes of state from now on, of the tasks on a subject that may have wildcards.
    ///
    /// This is for people to watch. It goes by headers, which no signature covers; a state that
    /// lasts under a tenth of a second may be skipped, and one that began earlier may be reported.
    /// It rides out outages.
    pub async fn changes(
        &self,
        subject: impl AsRef<str>,
    ) -> Result<BoxStream<'static, Result<Change>>> {
        let pattern = Pattern::parse(subject.as_ref())?;
        let open = async |bucket: &Arc<Bucket>| {
            let feed = Feed {
                tail: Tail::from_now(bucket).await?,
                pattern: pattern.clone(),
                known: Default::default(),
            };
            let pages = stream::try_unfold(feed, async |mut feed| {
                Ok::<_, Error>(Some((stream::iter(feed.next().await?).map(Ok), feed)))
            });
            Ok::<_, Error>(pages.try_flatten().boxed())
        };
        Ok(stream::select_all(try_join_all(self.store.partitions.iter().map(open)).await?).boxed())
    }
}

impl Feed {
    async fn next(&mut self) -> Result<Vec<Change>> {
        loop {
            match self.tail.page().await {
                Ok(Some((page, _))) => {
                    return Ok(page
                        .iter()
                        .filter_map(|found| self.news(found.sighting()?))
                        .collect());
                }
                Err(cause) if !cause.is_passing() => return Err(cause),
                _ => sleep(TICK).await,
            }
        }
    }

    fn news(&mut self, Sighting { id, kind, header, at, .. }: Sighting) -> Option<Change> {
        let (stamp, subject) = (header.stamp?, id.subject());
        if !self.pattern.matches(subject)
            || task_prefix(subject) != task_prefix(self.pattern.as_str())
        {
            return None;
        }
        let last = self
            .known
            .iter()
            .find_map(|half| half.get(&id))
            .filter(|(it, _)| *it == stamp)
            .copied();
        let state = match (kind, last) {
            (Kind::State, _) => header.state?,
            (Kind::Task, Some((_, state))) => state,
            (Kind::Task, None) if is_internal(subject) => State::Waiting,
            (Kind::Task, None) => State::Queued,
        };
        if self.known[0].len() >= REMEMBERED_MAX / 2 {
            self.known[1] = std::mem::take(&mut self.known[0]);
        }
        self.known[0].insert(id.clone(), (stamp, state));
        (last != Some((stamp, state))).then(|| Change {
            id,
            state,
            generation: stamp.1,
            at: at.into(),
        })
    }
}
