//! Listing tasks.

use futures::future::ready;
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};

use super::status::Task;
use crate::client::Client;
use crate::error::{ErrorKind, Result};
use crate::protocol::layout::{state_prefix, task_prefix};
use crate::protocol::subject::Pattern;
use crate::protocol::task::state::State;

const READS_IN_FLIGHT: usize = 64;

impl Client {
    /// Lists the retained tasks. Those in the state `failed` are the dead-letter queue.
    pub fn list(&self) -> List {
        List { client: self.clone(), subject: ">".to_owned(), state: None, content: true }
    }
}

/// A listing that is yet to be started with [`List::stream`].
#[derive(Clone, Debug)]
#[must_use]
pub struct List {
    client: Client,
    subject: String,
    state: Option<State>,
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
        self.state = Some(state);
        self
    }

    /// Leaves out payloads and results, which may be large.
    pub fn without_content(mut self) -> Self {
        self.content = false;
        self
    }

    /// Every match, oldest first within each partition, in bounded memory.
    ///
    /// A task that is submitted, retried or ended meanwhile may be left out. An unreadable record
    /// is an error item (`Corrupt` or `Unsupported`), and the listing goes on after it. One that
    /// is [set aside](Client::set_aside) is left out.
    pub fn stream(self) -> BoxStream<'static, Result<Task>> {
        let Self { client, subject, state, content } = self;
        let ids = match Pattern::parse(&subject) {
            Ok(pattern) => pattern.ids(),
            Err(cause) => return stream::once(ready(Err(cause))).boxed(),
        };
        // Only a state record can put a task into these states, so its header can pick the tasks.
        let by_header = state.filter(|state| state.is_final() && *state != State::Expired);
        let prefix = if by_header.is_some() { state_prefix(&ids) } else { task_prefix(&ids) };
        let (reader, loader) = (client.store.clone(), client.store.clone());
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
                    Ok(seen) => state.is_none_or(|state| state == seen.current.record.state),
                    Err(cause) => {
                        !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::Untrusted)
                    }
                })
            })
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
}
