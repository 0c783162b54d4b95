//! The guards of outside resources, against owners that are really frozen.

mod file;
mod http;
mod owner;
mod postgres;
mod sqlite;

use fencepost_client::guard::GuardError;

/// Names that must neither fail nor meet.
const NAMES: [&str; 9] = ["a", "A", "a ", "a\0b", "a\0c", "a/b", "a%2Fb", "*.> 'é🦀\n", ".."];

/// The refused fence and the newest one.
#[track_caller]
fn stale<T>(outcome: Result<T, GuardError>) -> (u64, u64) {
    match outcome.map(drop) {
        Err(GuardError::Stale { fence, newest, .. }) => (fence, newest),
        other => panic!("not stale: {other:?}"),
    }
}

#[track_caller]
fn fails<T>(outcome: Result<T, GuardError>, kind: fencepost_client::ErrorKind, words: &str) {
    crate::support::refused(outcome.map(drop).map_err(Into::into), kind, words);
}
