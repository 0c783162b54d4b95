//! The spans that wait to be sent.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use fencepost_client::telemetry::Span;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Batching {
    pub queue_spans: usize,
    pub batch_spans: usize,
    /// How long a batch that is not full waits for more.
    pub delay: Duration,
}

#[derive(Debug)]
pub struct Queue<T = Span> {
    batching: Batching,
    waiting: Mutex<Waiting<T>>,
    changed: Condvar,
}

#[derive(Debug)]
struct Waiting<T> {
    spans: VecDeque<T>,
    dropped: usize,
    closed: bool,
}

impl<T> Queue<T> {
    pub fn new(batching: Batching) -> Self {
        let waiting = Mutex::new(Waiting { spans: VecDeque::new(), dropped: 0, closed: false });
        Self { batching, waiting, changed: Condvar::new() }
    }

    /// Drops the span if there is no room.
    pub fn push(&self, span: T) {
        let mut waiting = self.lock();
        if waiting.spans.len() >= self.batching.queue_spans {
            waiting.dropped = waiting.dropped.saturating_add(1);
            return;
        }
        waiting.spans.push_back(span);
        if waiting.spans.len() == self.batching.batch_spans {
            self.changed.notify_one();
        }
    }

    pub fn close(&self) {
        self.lock().closed = true;
        self.changed.notify_one();
    }

    /// The next batch, and how many spans have found no room since the last. `None` once the queue
    /// is closed and empty.
    pub fn take(&self) -> Option<(Vec<T>, usize)> {
        let Batching { batch_spans, delay, .. } = self.batching;
        loop {
            let mut waiting = self.wait(delay, |waiting| waiting.spans.len() < batch_spans);
            let count = waiting.spans.len().min(batch_spans);
            if count > 0 {
                let batch = waiting.spans.drain(..count).collect();
                return Some((batch, std::mem::take(&mut waiting.dropped)));
            }
            if waiting.closed {
                return None;
            }
        }
    }

    /// Sleeps, unless the queue is closed.
    pub fn pause(&self, span: Duration) {
        drop(self.wait(span, |_| true));
    }

    fn wait(
        &self,
        limit: Duration,
        waits: impl Fn(&Waiting<T>) -> bool,
    ) -> MutexGuard<'_, Waiting<T>> {
        let waits = |waiting: &mut Waiting<T>| !waiting.closed && waits(waiting);
        let woken = self.changed.wait_timeout_while(self.lock(), limit, waits);
        woken.unwrap_or_else(PoisonError::into_inner).0
    }

    fn lock(&self) -> MutexGuard<'_, Waiting<T>> {
        self.waiting.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_drops_what_it_has_no_room_for_and_gives_the_rest_when_closed() {
        let delay = Duration::from_secs(3600);
        let queue = Queue::new(Batching { queue_spans: 3, batch_spans: 2, delay });
        (0..10).for_each(|span| queue.push(span));
        assert_eq!(queue.take(), Some((vec![0, 1], 7)));
        queue.close();
        assert_eq!([queue.take(), queue.take()], [Some((vec![2], 0)), None]);
    }
}
