//! One request at a time for each resource, in order of arrival.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{Mutex, OwnedMutexGuard};

/// Holds only the resources that have a request running or waiting.
#[derive(Debug, Default)]
pub struct Turns(DashMap<String, Line>);

#[derive(Debug, Default)]
struct Line {
    lock: Arc<Mutex<()>>,
    length: usize,
}

/// A place in a resource's line, given up on drop.
#[derive(Debug)]
pub struct Turn {
    turns: Arc<Turns>,
    pub resource: String,
    held: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    /// Waits until the requests ahead have ended. Cancel safe.
    pub async fn take(self: &Arc<Self>, resource: &str) -> Turn {
        let lock = {
            let mut line = self.0.entry(resource.to_owned()).or_default();
            line.length += 1;
            line.lock.clone()
        };
        let mut turn = Turn { turns: self.clone(), resource: resource.to_owned(), held: None };
        turn.held = Some(lock.lock_owned().await);
        turn
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.held.take();
        self.turns.0.remove_if_mut(&self.resource, |_, line| {
            line.length -= 1;
            line.length == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn a_line_is_forgotten_with_its_last_request() {
        let turns = Arc::new(Turns::default());
        let first = turns.take("a").now_or_never().unwrap();
        assert!(turns.take("a").now_or_never().is_none());
        assert!(turns.take("b").now_or_never().is_some());
        assert_eq!(turns.0.len(), 1);
        drop(first);
        assert!(turns.0.is_empty());
    }
}
