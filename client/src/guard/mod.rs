//! Guards that make a database, an HTTP service or a file refuse an old owner.
//!
//! A lease cannot stop a frozen process from waking up and writing. The resource can: a guard
//! remembers the highest fence that it has seen, lets an equal or higher one pass, and refuses a
//! lower one with [`GuardError::Stale`]. No guard talks to the broker.
//!
//! | Resource | Guard | Cargo feature |
//! |---|---|---|
//! | a file | [`FileGuard`] | |
//! | PostgreSQL | `PostgresGuard` | `postgres` |
//! | SQLite | `SqliteGuard` | `sqlite`, or `sqlite-bundled` to compile SQLite in |
//! | a tower service | `http::FenceLayer` | `http` |
//!
//! A resource learns of a new owner only when it is shown the new fence, so **show the fence
//! before you read**. Otherwise the old owner can still write between your read and your write.
//! All fences for one resource must come from one lease name, or from one task.

mod error;
mod file;
#[cfg(feature = "http")]
pub mod http;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::Duration;

#[cfg(feature = "sqlite")]
pub use rusqlite;
#[cfg(feature = "postgres")]
pub use tokio_postgres;

pub use self::error::GuardError;
pub use self::file::FileGuard;
#[cfg(feature = "postgres")]
pub use self::postgres::PostgresGuard;
#[cfg(feature = "sqlite")]
pub use self::sqlite::SqliteGuard;
use crate::protocol::fence;

const DEFAULT_WAIT: Duration = Duration::from_secs(10);
/// The folder, beside guarded files, that holds their fences.
const LEDGERS: &str = ".fences";

/// Reads a fence from text, such as the variable `FENCEPOST_FENCE`.
pub fn parse_fence(text: &str) -> Result<u64, GuardError> {
    fence::parse(text).map_err(GuardError::invalid)
}

/// Refuses `fence` if it is below `newest`, the highest that the resource has seen.
/// Guards of your own can build on this.
pub fn check(resource: &str, fence: u64, newest: u64) -> Result<(), GuardError> {
    if fence::passes(fence, newest) {
        return Ok(());
    }
    Err(GuardError::Stale { resource: resource.to_owned(), fence, newest })
}

/// Checks the caller's input, and returns the fence as a SQL `BIGINT`.
#[cfg(any(feature = "http", feature = "postgres", feature = "sqlite"))]
fn validate(resource: &str, fence: u64) -> Result<i64, GuardError> {
    crate::protocol::name::token("resource name", resource).map_err(GuardError::invalid)?;
    fence::signed(fence).map_err(GuardError::invalid)
}

/// [`check`] against a fence that a table returned.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
fn check_row(resource: &str, fence: u64, newest: i64) -> Result<(), GuardError> {
    check(resource, fence, u64::try_from(newest).unwrap_or(0))
}

/// A timeout as both databases take it: milliseconds that fit 32 bits, and never 0, which is "off".
#[cfg(any(feature = "postgres", feature = "sqlite"))]
fn sql_timeout(span: Duration) -> Duration {
    span.clamp(Duration::from_millis(1), Duration::from_millis(i32::MAX as u64))
}
