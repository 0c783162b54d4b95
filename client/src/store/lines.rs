//! Lines up this process's writers of one key, which would otherwise keep refusing each other.

use std::sync::{Arc, Mutex, PoisonError};

use dashmap::DashMap;
use tokio::sync::{self, oneshot};

use crate::error::Result;

/// What a writer wants written, and where to tell it how that went.
pub type Errand<T> = (T, oneshot::Sender<Result<()>>);

pub struct Lines<T>(DashMap<String, Arc<Line<T>>>);

pub struct Line<T> {
    pub turn: sync::Mutex<()>,
    errands: Mutex<Vec<Errand<T>>>,
}

/// Removes its line if it is the last one there.
pub struct Place<'a, T> {
    lines: &'a Lines<T>,
    key: &'a str,
    pub line: Arc<Line<T>>,
}

impl<T> Default for Lines<T> {
    fn default() -> Self {
        Self(DashMap::new())
    }
}

impl<T> Lines<T> {
    pub fn join<'a>(&'a self, key: &'a str) -> Place<'a, T> {
        let new = || Arc::new(Line { turn: sync::Mutex::default(), errands: Mutex::default() });
        Place { lines: self, key, line: self.0.entry(key.to_owned()).or_insert_with(new).clone() }
    }
}

impl<T> Line<T> {
    /// Leaves something for whoever has the next turn.
    pub fn leave(&self, errand: T) -> oneshot::Receiver<Result<()>> {
        let (sender, receiver) = oneshot::channel();
        self.errands.lock().unwrap_or_else(PoisonError::into_inner).push((errand, sender));
        receiver
    }

    pub fn collect(&self) -> Vec<Errand<T>> {
        std::mem::take(&mut self.errands.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

impl<T> Drop for Place<'_, T> {
    fn drop(&mut self) {
        self.lines.0.remove_if(self.key, |_, line| {
            Arc::ptr_eq(line, &self.line) && Arc::strong_count(line) == 2
        });
    }
}
