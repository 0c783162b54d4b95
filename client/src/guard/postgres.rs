//! The guard for PostgreSQL.

use std::time::Duration;

use tokio_postgres::error::SqlState;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, IsolationLevel, Transaction};

use super::{DEFAULT_WAIT, GuardError, check_row, sql_timeout, validate};

const TABLE: &str = "fencepost_fences";

/// `IF NOT EXISTS` alone fails when two sessions run it at once. The key is "fencepos" in ASCII.
const INSTALL: &str = "\
SELECT pg_advisory_xact_lock(7378424937699110771);
CREATE TABLE IF NOT EXISTS fencepost_fences (resource bytea PRIMARY KEY, fence bigint NOT NULL)";

/// It always writes, so the row stays locked until the transaction ends.
const RAISE: &str = "\
INSERT INTO fencepost_fences AS seen (resource, fence) VALUES ($1, $2)
ON CONFLICT (resource) DO UPDATE SET fence = GREATEST(seen.fence, excluded.fence)
RETURNING fence";

/// How much longer than a lock wait the server may take to answer.
const GRACE: Duration = Duration::from_secs(10);

/// Checks a fence inside a PostgreSQL transaction, and keeps its row locked until the commit.
///
/// ```no_run
/// use fencepost_client::guard::{PostgresGuard, tokio_postgres::Client};
///
/// # async fn add(db: &mut Client, fence: u64) -> Result<(), Box<dyn std::error::Error>> {
/// let guard = PostgresGuard::new();
/// guard.install(db).await?;
/// let transaction = guard.begin(db, "counter", fence).await?;
/// transaction.execute("UPDATE counter SET n = n + 1", &[]).await?;
/// transaction.commit().await?;
/// # Ok(())
/// # }
/// ```
///
/// Every method is cancel safe: dropping a transaction rolls it back.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct PostgresGuard {
    wait: Duration,
    longest_pause: Duration,
    isolation: Option<IsolationLevel>,
}

impl Default for PostgresGuard {
    fn default() -> Self {
        Self { wait: DEFAULT_WAIT, longest_pause: Duration::from_secs(5), isolation: None }
    }
}

impl PostgresGuard {
    /// A guard with the default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long a guarded transaction waits for a lock. The default is 10 s.
    pub fn wait(self, wait: Duration) -> Self {
        Self { wait: sql_timeout(wait), ..self }
    }

    /// How long a guarded transaction may sit idle before the server ends its session, which is
    /// what frees the row from a frozen owner. Keep it below [`wait`](Self::wait). The default
    /// is 5 s.
    pub fn longest_pause(self, pause: Duration) -> Self {
        Self { longest_pause: sql_timeout(pause), ..self }
    }

    /// The level for [`begin`](Self::begin). The default is the session's.
    pub fn isolation(self, level: IsolationLevel) -> Self {
        Self { isolation: Some(level), ..self }
    }

    /// Creates the table `fencepost_fences` if it is missing. Many sessions may do so at once.
    pub async fn install(&self, client: &mut Client) -> Result<(), GuardError> {
        self.bounded(TABLE, async {
            let transaction = client.transaction().await?;
            transaction.batch_execute(&format!("{}; {INSTALL}", self.timeouts())).await?;
            transaction.commit().await
        })
        .await
    }

    /// Starts a transaction in which the fence has passed. No newer owner gets in until it ends.
    pub async fn begin<'a>(
        &self,
        client: &'a mut Client,
        resource: &str,
        fence: u64,
    ) -> Result<Transaction<'a>, GuardError> {
        let signed = validate(resource, fence)?;
        let mut builder = client.build_transaction();
        if let Some(level) = self.isolation {
            builder = builder.isolation_level(level);
        }
        let start = async {
            let transaction = builder.start().await?;
            loop {
                match self.lock_row(&transaction, resource, signed).await {
                    // Above READ COMMITTED, a commit that we waited for outdates our snapshot.
                    Err(error) if error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE) => {
                        transaction.batch_execute(restart(self.isolation)).await?;
                    }
                    newest => return Ok((transaction, newest?)),
                }
            }
        };
        let (transaction, newest) = self.bounded(resource, start).await?;
        check_row(resource, fence, newest)?;
        Ok(transaction)
    }

    /// Checks the fence in a transaction of yours, before its first read. Roll back on any error.
    pub async fn check(
        &self,
        transaction: &Transaction<'_>,
        resource: &str,
        fence: u64,
    ) -> Result<(), GuardError> {
        let signed = validate(resource, fence)?;
        let newest = self.bounded(resource, self.lock_row(transaction, resource, signed)).await?;
        check_row(resource, fence, newest)
    }

    /// Shuts out every lower fence for good. Call it before you read outside a guarded transaction.
    pub async fn raise(
        &self,
        client: &mut Client,
        resource: &str,
        fence: u64,
    ) -> Result<(), GuardError> {
        let transaction = self.begin(client, resource, fence).await?;
        self.bounded(resource, transaction.commit()).await
    }

    async fn lock_row(
        &self,
        transaction: &Transaction<'_>,
        resource: &str,
        fence: i64,
    ) -> Result<i64, tokio_postgres::Error> {
        transaction.batch_execute(&self.timeouts()).await?;
        let name = resource.as_bytes();
        let row = transaction
            .query_typed_one(RAISE, &[(&name, Type::BYTEA), (&fence, Type::INT8)])
            .await?;
        row.try_get(0)
    }

    /// A session that is stuck sending rows to a frozen client isn't idle, hence the TCP timeout.
    fn timeouts(&self) -> String {
        let (wait, pause) = (self.wait.as_millis(), self.longest_pause.as_millis());
        format!(
            "SET LOCAL lock_timeout = {wait}; \
             SET LOCAL idle_in_transaction_session_timeout = {pause}; \
             SET LOCAL tcp_user_timeout = {pause}"
        )
    }

    async fn bounded<T>(
        &self,
        resource: &str,
        work: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, GuardError> {
        let outcome = tokio::time::timeout(self.wait + GRACE, work).await;
        let outcome = outcome.map_err(|late| GuardError::failed("PostgreSQL is silent", late))?;
        outcome.map_err(|error| match error.code() {
            Some(&SqlState::LOCK_NOT_AVAILABLE) => GuardError::busy(resource, self.wait),
            Some(&SqlState::UNDEFINED_TABLE) => {
                GuardError::failed("call PostgresGuard::install first", error)
            }
            _ => GuardError::failed(format!("cannot use the table {TABLE}"), error),
        })
    }
}

/// `ROLLBACK AND CHAIN` would not do: after an error, it forgets the isolation level.
fn restart(level: Option<IsolationLevel>) -> &'static str {
    match level {
        Some(IsolationLevel::RepeatableRead) => "ROLLBACK; BEGIN ISOLATION LEVEL REPEATABLE READ",
        Some(IsolationLevel::Serializable) => "ROLLBACK; BEGIN ISOLATION LEVEL SERIALIZABLE",
        _ => "ROLLBACK; BEGIN",
    }
}
