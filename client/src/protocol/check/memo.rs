//! Keeps a search cheap: each record is stored once, and each decision is computed once.

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::sync::Mutex;
use std::{cmp, fmt};

use bytes::Bytes;

/// The results of a pure function.
pub struct Memo<K, V>(Mutex<HashMap<K, V, foldhash::fast::RandomState>>);

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Hash + Eq, V: Copy> Memo<K, V> {
    /// `compute` is given a number that no other key has. It must not use this same memo.
    pub fn get(&self, key: K, compute: impl FnOnce(usize) -> V) -> V {
        let mut known = self.0.lock().unwrap();
        let count = known.len();
        *known.entry(key).or_insert_with(|| compute(count))
    }
}

/// Records, by their stored form.
pub type Pool<T> = Memo<Bytes, Kept<T>>;

impl<T> Pool<T> {
    pub fn keep(&self, bytes: Bytes, read: impl FnOnce(&Bytes) -> T) -> Kept<T> {
        self.get(bytes.clone(), |number| Kept { number, item: Box::leak(Box::new(read(&bytes))) })
    }
}

/// A record in a [`Pool`], which is copied, compared and hashed as a number.
pub struct Kept<T: 'static> {
    number: usize,
    item: &'static T,
}

impl<T> Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.item
    }
}

impl<T> Clone for Kept<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Kept<T> {}

impl<T> PartialEq for Kept<T> {
    fn eq(&self, other: &Self) -> bool {
        self.number == other.number
    }
}

impl<T> Eq for Kept<T> {}

impl<T> PartialOrd for Kept<T> {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Kept<T> {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.number.cmp(&other.number)
    }
}

impl<T> Hash for Kept<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.number.hash(hasher);
    }
}

impl<T: fmt::Debug> fmt::Debug for Kept<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.item.fmt(f)
    }
}
