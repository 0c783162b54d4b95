//! The guard for SQLite.

use std::time::Duration;

use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};

use super::{DEFAULT_WAIT, GuardError, check_row, sql_timeout, validate};

const INSTALL: &str = "\
CREATE TABLE IF NOT EXISTS fencepost_fences (resource TEXT PRIMARY KEY, fence INTEGER NOT NULL)";

const RAISE: &str = "\
INSERT INTO fencepost_fences (resource, fence) VALUES (?1, ?2)
ON CONFLICT (resource) DO UPDATE SET fence = max(fence, excluded.fence)
RETURNING fence";

/// Checks a fence inside a SQLite transaction that holds the write lock. It creates its table
/// when needed. Its methods block, as the driver's do.
///
/// ```
/// use fencepost_client::guard::{SqliteGuard, rusqlite::Connection};
///
/// let mut db = Connection::open_in_memory()?;
/// let transaction = SqliteGuard::new().begin(&mut db, "schema", 8)?;
/// transaction.execute("CREATE TABLE notes (text)", [])?;
/// transaction.commit()?;
/// assert!(SqliteGuard::new().begin(&mut db, "schema", 7).is_err());
/// # Ok::<_, Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct SqliteGuard {
    wait: Duration,
}

impl Default for SqliteGuard {
    fn default() -> Self {
        Self { wait: DEFAULT_WAIT }
    }
}

impl SqliteGuard {
    /// A guard with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long to wait for the write lock. It becomes the connection's busy timeout. The default
    /// is 10 s.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: sql_timeout(wait) }
    }

    /// Starts a transaction in which the fence has passed. No newer owner gets in until it ends.
    pub fn begin<'a>(
        &self,
        connection: &'a mut Connection,
        resource: &str,
        fence: u64,
    ) -> Result<Transaction<'a>, GuardError> {
        validate(resource, fence)?;
        let failed = |error| self.explain(resource, error);
        connection.busy_timeout(self.wait).map_err(failed)?;
        let transaction =
            connection.transaction_with_behavior(TransactionBehavior::Immediate).map_err(failed)?;
        self.check(&transaction, resource, fence)?;
        Ok(transaction)
    }

    /// Checks the fence in a transaction of yours, before its first read. Roll back on any error.
    pub fn check(
        &self,
        transaction: &Transaction<'_>,
        resource: &str,
        fence: u64,
    ) -> Result<(), GuardError> {
        let signed = validate(resource, fence)?;
        let newest = transaction
            .execute_batch(INSTALL)
            .and_then(|()| transaction.query_row(RAISE, (resource, signed), |row| row.get(0)));
        check_row(resource, fence, newest.map_err(|error| self.explain(resource, error))?)
    }

    /// Shuts out every lower fence for good. Call it before you read outside a guarded transaction.
    pub fn raise(
        &self,
        connection: &mut Connection,
        resource: &str,
        fence: u64,
    ) -> Result<(), GuardError> {
        let transaction = self.begin(connection, resource, fence)?;
        transaction.commit().map_err(|error| self.explain(resource, error))
    }

    fn explain(&self, resource: &str, error: rusqlite::Error) -> GuardError {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => GuardError::busy(resource, self.wait),
            _ => GuardError::failed("cannot use the table fencepost_fences", error),
        }
    }
}
