//! The SQLite guard.

use std::path::{Path, PathBuf};

use fencepost_client::ErrorKind;
use fencepost_client::guard::rusqlite::Connection;
use fencepost_client::guard::{GuardError, SqliteGuard};
use fencepost_testkit::DEADLINE;
use tempfile::TempDir;

use super::owner::{Owner, Part, RESOURCE, pause};
use super::{NAMES, fails, stale};
use crate::support::{Site, ms};

pub fn write_late(path: &Path, fence: u64) -> String {
    let mut db = Connection::open(path).unwrap();
    SqliteGuard::new().raise(&mut db, RESOURCE, fence).unwrap();
    pause();
    format!("{:?}", add(&mut db, fence, 100))
}

pub fn commit_late(path: &Path, fence: u64) -> String {
    let mut db = Connection::open(path).unwrap();
    let transaction = SqliteGuard::new().begin(&mut db, RESOURCE, fence).unwrap();
    pause();
    transaction.execute("UPDATE counter SET n = 100", []).unwrap();
    format!("{:?}", transaction.commit())
}

fn add(db: &mut Connection, fence: u64, amount: i64) -> Result<(), GuardError> {
    let transaction = SqliteGuard::new().wait(DEADLINE).begin(db, RESOURCE, fence)?;
    transaction.execute("UPDATE counter SET n = ?1", [count(&transaction) + amount]).unwrap();
    transaction.commit().unwrap();
    Ok(())
}

fn count(db: &Connection) -> i64 {
    db.query_row("SELECT n FROM counter", [], |row| row.get(0)).unwrap()
}

fn database(journal: &str) -> (TempDir, PathBuf, Connection) {
    let dir = TempDir::new().unwrap();
    let path = dir.path().join("db");
    let db = Connection::open(&path).unwrap();
    db.pragma_update(None, "journal_mode", journal).unwrap();
    db.execute_batch("CREATE TABLE counter AS SELECT 0 AS n").unwrap();
    (dir, path, db)
}

#[tokio::test]
async fn a_frozen_owner_cannot_write_after_its_successor() {
    let (site, (_dir, path, mut db)) = (Site::single().await, database("WAL"));
    let mut owner = Owner::start(&site, Part::BeforeSqliteWrite(path)).await;
    let lease = owner.depose(&site).await;
    add(&mut db, lease.fence(), 1).unwrap();
    owner.wakes_up_stale(&lease).await;
    assert_eq!(count(&db), 1);
}

#[tokio::test]
async fn an_owner_frozen_in_a_transaction_costs_a_bounded_wait_and_loses_no_update() {
    for journal in ["WAL", "DELETE"] {
        let (site, (_dir, path, mut db)) = (Site::single().await, database(journal));
        let mut owner = Owner::start(&site, Part::InSqliteTransaction(path)).await;
        let lease = owner.depose(&site).await;
        let outcome = SqliteGuard::new().wait(ms(200)).raise(&mut db, RESOURCE, lease.fence());
        fails(outcome, ErrorKind::Held, "stayed locked for 200ms");
        assert!(owner.wake().await.ends_with("Ok(())"));
        add(&mut db, lease.fence(), 1).unwrap();
        assert_eq!(count(&db), 101);
    }
}

#[test]
fn many_connections_create_the_table_at_once_and_share_a_fence() {
    let (_dir, path, db) = database("WAL");
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| add(&mut Connection::open(&path).unwrap(), 7, 1).unwrap());
        }
    });
    assert_eq!(count(&db), 8);
}

#[test]
fn any_name_has_a_fence_of_its_own_and_bad_input_is_refused() {
    let (guard, mut db) = (SqliteGuard::new(), Connection::open_in_memory().unwrap());
    for (name, fence) in NAMES.into_iter().zip((1..100).rev()) {
        guard.raise(&mut db, name, fence).unwrap();
        assert_eq!(stale(guard.check(&db.transaction().unwrap(), name, 0)), (0, fence));
    }
    guard.wait(std::time::Duration::MAX).raise(&mut db, "a", i64::MAX as u64).unwrap();
    fails(guard.raise(&mut db, "", 1), ErrorKind::InvalidInput, "0 bytes");
    fails(guard.raise(&mut db, "a", 1 << 63), ErrorKind::InvalidInput, "not a whole number");
}
