//! The PostgreSQL guard.

use fencepost_client::ErrorKind;
use fencepost_client::guard::{GuardError, PostgresGuard};
use fencepost_testkit::{DEADLINE, Postgres, eventually};
use futures::StreamExt;
use futures::future::join_all;
use tokio_postgres::{Client, IsolationLevel, NoTls};

use super::owner::{Owner, Part, RESOURCE, pause};
use super::{NAMES, fails, stale};
use crate::support::{Site, ms};

pub async fn write_late(config: &str, fence: u64) -> String {
    let mut db = connect(config).await;
    patient().raise(&mut db, RESOURCE, fence).await.unwrap();
    pause();
    format!("{:?}", add(patient(), &mut db, fence, 100).await)
}

pub async fn commit_late(config: &str, fence: u64, is_receiving: bool) -> String {
    let mut db = connect(config).await;
    let guard = patient().longest_pause(ms(3000));
    let transaction = guard.begin(&mut db, RESOURCE, fence).await.unwrap();
    transaction.batch_execute("UPDATE counter SET n = 100").await.unwrap();
    if is_receiving {
        let flood = "SELECT repeat('x', 10000), generate_series(1, 1000000000)";
        let mut rows = Box::pin(transaction.query_raw(flood, [0; 0]).await.unwrap());
        println!("paused");
        while let Some(Ok(_)) = rows.next().await {}
    } else {
        pause();
    }
    format!("{:?}", transaction.commit().await)
}

fn patient() -> PostgresGuard {
    PostgresGuard::new().wait(DEADLINE).longest_pause(DEADLINE)
}

async fn connect(config: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(config, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}

async fn add(guard: PostgresGuard, db: &mut Client, fence: u64, n: i32) -> Result<(), GuardError> {
    let transaction = guard.begin(db, RESOURCE, fence).await?;
    let sum = count(transaction.client()).await + n;
    transaction.execute("UPDATE counter SET n = $1", &[&sum]).await.unwrap();
    transaction.commit().await.unwrap();
    Ok(())
}

async fn count(db: &Client) -> i32 {
    db.query_one("SELECT n FROM counter", &[]).await.unwrap().get(0)
}

async fn database() -> Option<(Postgres, Client)> {
    let server = Postgres::is_available().then(Postgres::start)?.await;
    let mut db = connect(server.config()).await;
    db.batch_execute("CREATE TABLE counter AS SELECT 0 AS n").await.unwrap();
    patient().install(&mut db).await.unwrap();
    Some((server, db))
}

#[tokio::test]
async fn a_frozen_owner_cannot_write_between_its_successors_read_and_write() {
    let Some((server, mut db)) = database().await else { return };
    let site = Site::single().await;
    let mut owner = Owner::start(&site, Part::BeforePostgresWrite(server.config().into())).await;
    let lease = owner.depose(&site).await;
    patient().raise(&mut db, RESOURCE, lease.fence()).await.unwrap();
    owner.wakes_up_stale(&lease).await;
    add(patient(), &mut db, lease.fence(), 1).await.unwrap();
    assert_eq!(count(&db).await, 1);
}

async fn the_server_rolls_back(part: fn(String) -> Part) {
    let Some((server, mut db)) = database().await else { return };
    let site = Site::single().await;
    let mut owner = Owner::start(&site, part(server.config().into())).await;
    let lease = owner.depose(&site).await;
    add(patient(), &mut db, lease.fence(), 1).await.unwrap();
    assert!(owner.wake().await.contains("outcome Err"));
    assert_eq!(count(&db).await, 1);
}

#[tokio::test]
async fn an_owner_frozen_in_a_transaction_is_rolled_back() {
    the_server_rolls_back(Part::InPostgresTransaction).await;
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn an_owner_frozen_while_it_receives_rows_is_rolled_back() {
    the_server_rolls_back(Part::ReceivingPostgresRows).await;
}

#[tokio::test]
async fn at_every_isolation_level_a_successor_waits_for_the_commit_and_sees_it() {
    use IsolationLevel::{ReadCommitted, RepeatableRead, Serializable};
    let Some((server, watcher)) = database().await else { return };
    let (mut old, mut new) = (connect(server.config()).await, connect(server.config()).await);
    for (level, name, fence) in [
        (ReadCommitted, "read committed", 1),
        (RepeatableRead, "repeatable read", 2),
        (Serializable, "serializable", 3),
    ] {
        let (guard, before) = (patient().isolation(level), count(&watcher).await);
        let open = guard.begin(&mut old, RESOURCE, fence).await.unwrap();
        let hasty = guard.wait(ms(50)).raise(&mut new, RESOURCE, fence + 1).await;
        fails(hasty, ErrorKind::Held, "stayed locked for 50ms");
        guard.raise(&mut new, "another", 1).await.unwrap();
        let finish = async {
            let waiters = "SELECT FROM pg_locks WHERE NOT granted";
            let waits = || async { !watcher.query(waiters, &[]).await.unwrap().is_empty() };
            eventually("the successor to wait", waits).await;
            open.batch_execute("UPDATE counter SET n = n + 100").await.unwrap();
            open.commit().await.unwrap();
        };
        let next = tokio::join!(guard.begin(&mut new, RESOURCE, fence + 1), finish).0.unwrap();
        let shown = next.query_one("SHOW transaction_isolation", &[]).await.unwrap();
        assert_eq!(shown.get::<_, &str>(0), name);
        next.batch_execute("UPDATE counter SET n = n + 1").await.unwrap();
        next.commit().await.unwrap();
        assert_eq!(count(&watcher).await, before + 101);
        assert_eq!(stale(add(guard, &mut old, fence, 1).await), (fence, fence + 1));
    }

    // A snapshot from before the takeover must not hide the new fence.
    let early = old.build_transaction().isolation_level(RepeatableRead).start().await.unwrap();
    count(early.client()).await;
    patient().raise(&mut new, RESOURCE, 9).await.unwrap();
    fails(patient().check(&early, RESOURCE, 4).await, ErrorKind::Other, "could not serialize");
}

#[tokio::test]
async fn many_sessions_create_the_table_at_once() {
    let Some((server, mut db)) = database().await else { return };
    let mut sessions = join_all((0..8).map(|_| connect(server.config()))).await;
    for _ in 0..10 {
        db.batch_execute("DROP TABLE fencepost_fences").await.unwrap();
        fails(patient().raise(&mut db, "a", 1).await, ErrorKind::Other, "install first");
        let guard = patient();
        let installs = join_all(sessions.iter_mut().map(|session| guard.install(session))).await;
        installs.into_iter().for_each(Result::unwrap);
    }
}

#[tokio::test]
async fn any_name_has_a_fence_of_its_own_and_bad_input_is_refused() {
    let Some((_server, mut db)) = database().await else { return };
    let guard = patient().wait(std::time::Duration::MAX);
    for (name, fence) in NAMES.into_iter().zip((1..100).rev()) {
        guard.raise(&mut db, name, fence).await.unwrap();
        assert_eq!(stale(guard.raise(&mut db, name, 0).await), (0, fence));
    }
    fails(guard.raise(&mut db, &"n".repeat(513), 1).await, ErrorKind::InvalidInput, "513 bytes");
    fails(guard.raise(&mut db, "a", 1 << 63).await, ErrorKind::InvalidInput, "not a whole number");
    let setting = db.query_one("SHOW idle_in_transaction_session_timeout", &[]).await.unwrap();
    assert_eq!(setting.get::<_, &str>(0), "0", "a timeout outlived its transaction");
}
