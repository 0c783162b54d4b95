//! Listing tasks.

use std::time::Duration;

use futures::future::ready;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::status::Task;
use crate::client::Client;
use crate::error::{ErrorKind, Result};
use crate::protocol::admin::bulk::Filter;
use crate::protocol::layout::{state_prefix, task_prefix};
use crate::protocol::subject::Pattern;
use crate::protocol::task::state::State;
use crate::store::Seen;

const READS_IN_FLIGHT: usize = 64;

impl Client {
    /// Lists the retained tasks. Those in the state `failed` are the dead-letter queue.
    pub fn tasks(&self) -> List {
        List {
            client: self.clone(),
            subject: ">".to_owned(),
            filter: Filter::default(),
            content: true,
        }
    }
}

/// A listing that is yet to be started with [`List::stream`].
#[derive(Clone, Debug)]
#[must_use]
pub struct List {
    pub(crate) client: Client,
    subject: String,
    pub(crate) filter: Filter,
    content: bool,
}

impl List {
    /// Only the tasks on this subject, which may have wildcards.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.subject = subject.into();
        self
    }

    /// Only the tasks in this state.
    pub fn state(mut self, state: State) -> Self {
        self.filter.state = Some(state);
        self
    }

    /// Only the tasks that were first submitted at least this long ago, by the broker's clock.
    pub fn older_than(mut self, age: Duration) -> Self {
        self.filter.older_than = Some(age);
        self
    }

    /// Only the tasks that were first submitted less than this long ago.
    pub fn newer_than(mut self, age: Duration) -> Self {
        self.filter.newer_than = Some(age);
        self
    }

    /// Only the tasks whose error has this text. For one that has not ended, that is the error of
    /// its last failed attempt.
    pub fn error(mut self, text: impl Into<String>) -> Self {
        self.filter.error = Some(text.into());
        self
    }

    /// Leaves out payloads and results, which may be large.
    pub fn without_content(mut self) -> Self {
        self.content = false;
        self
    }

    /// Every match, oldest first within each partition, in bounded memory.
    ///
    /// A task that is submitted, woken, retried or ended meanwhile may be left out. An unreadable record
    /// is an error item (`Corrupt` or `Unsupported`), and the listing goes on after it. One that
    /// is [set aside](Client::set_aside) is left out.
    pub fn stream(self) -> BoxStream<'static, Result<Task>> {
        let (loader, content) = (self.client.store.clone(), self.content);
        self.seen()
            .and_then(move |seen| {
                let store = loader.clone();
                async move {
                    if content {
                        Task::load(&store, &seen, None).await
                    } else {
                        Task::outline(&store, &seen)
                    }
                }
            })
            .boxed()
    }

    pub(crate) fn check(&self) -> Result<Pattern> {
        self.filter.check().and_then(|()| Pattern::parse(&self.subject))
    }

    /// No task comes twice: a partition's walk ends at the revision that it had at the start.
    pub(crate) fn seen(self) -> BoxStream<'static, Result<Seen>> {
        let checked = self.check();
        let Self { client, filter, .. } = self;
        let (state, now) = (filter.state, client.store.now());
        let ids = match checked {
            Ok(pattern) => pattern.ids(),
            Err(cause) => return stream::once(ready(Err(cause))).boxed(),
        };
        // Only a state record can put a task into these states, so its header can pick the tasks.
        let by_header = state.filter(|state| state.is_final() && *state != State::Expired);
        let prefix = if by_header.is_some() { state_prefix(&ids) } else { task_prefix(&ids) };
        let reader = client.store.clone();
        stream::iter(client.store.partitions.clone())
            .flat_map(move |bucket| bucket.scan(prefix, &ids))
            .try_filter(move |found| {
                let named = by_header.zip(found.header.as_ref());
                ready(named.is_none_or(|(state, header)| header.starts_with(state.as_str())))
            })
            .map(move |found| {
                let store = reader.clone();
                async move { store.see(&found?.id, None).await }
            })
            .buffered(READS_IN_FLIGHT)
            .filter(move |seen| {
                ready(match seen {
                    Ok(seen) => filter.picks(&seen.task, &seen.current.record, now),
                    Err(cause) => {
                        !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::Untrusted)
                    }
                })
            })
            .boxed()
    }
}
