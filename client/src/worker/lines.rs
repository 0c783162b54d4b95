//! The queues that a worker pulls from, and what comes from them.

use std::sync::Arc;

use futures::future::FutureExt;
use futures::stream::{BoxStream, SelectAll, StreamExt};

use super::Shared;
use crate::error::Result;
use crate::protocol::time::Time;
use crate::store::{Opened, Pulled, Queue};

/// What a pull brought, and the number of its line.
pub(super) type Event = (usize, Pulled);

pub(super) struct Lines {
    pub queues: Vec<Arc<Queue>>,
    pulled: SelectAll<BoxStream<'static, Event>>,
}

impl Lines {
    pub fn new(opened: Vec<Opened>) -> Self {
        let (mut queues, mut pulled) = (Vec::new(), SelectAll::new());
        for (line, (queue, stream)) in opened.into_iter().enumerate() {
            queues.push(Arc::new(queue));
            pulled.push(stream.map(move |what| (line, what)).boxed());
        }
        Self { queues, pulled }
    }

    /// Every level of the worker's pattern, numbered as a ladder's lines are.
    pub async fn by_level(shared: &Shared) -> Result<Self> {
        let (store, pattern) = (&shared.store, &shared.pattern);
        let mut opened = store.ticket_queues(pattern).await?;
        let low = opened.split_off(store.partitions.len());
        opened.extend(store.listen_to_queues(pattern).await?.into_iter().chain(low));
        Ok(Self::new(opened))
    }

    /// Cancel safe.
    pub async fn next(&mut self) -> Event {
        match self.pulled.next().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }

    pub fn arrived(&mut self) -> Option<Event> {
        self.pulled.next().now_or_never().flatten()
    }

    /// Sends back what has arrived. The broker drops the pulls of an inbox that nobody listens to.
    pub async fn close(mut self) {
        while let Some((_, what)) = self.arrived() {
            send_back(what).await;
        }
    }
}

pub(super) async fn send_back(what: Pulled) {
    if let Pulled::Delivery(unclaimed) = what {
        unclaimed.park(Time(0)).await;
    }
}
