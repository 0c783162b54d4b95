//! Workers add to a PostgreSQL counter under a lease, and holders are frozen past their leases.
//! Without the guard a holder that wakes up overwrites its successors; with it, it is refused.
//!
//! Start `fencepost dev`, then `cargo run --example postgres_counter`. It starts a throwaway
//! PostgreSQL server, whose programs must be installed.

use std::io::Write;
use std::process::{ChildStdin, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use fencepost_client::Client;
use fencepost_client::guard::{GuardError, PostgresGuard};
use fencepost_testkit::{Postgres, Process};

const WORKERS: usize = 3;
const READ: &str = "SELECT n FROM counter";
const WRITE: &str = "UPDATE counter SET n = $1";

/// A worker process. It waits for a line before each read and each write, so that the freeze
/// falls between the two in every run.
async fn work(database: &str, guard: Option<PostgresGuard>) -> Result<()> {
    let (client, mut db) = (Client::from_env().await?, connect(database).await?);
    let name = client.lease("examples/counter").ttl(Duration::from_secs(1));
    let mut orders = std::io::stdin().lines();
    while orders.next().is_some() {
        let lease = name.acquire(Duration::from_secs(60)).await?;
        if let Some(guard) = guard {
            // From here on no earlier holder can write, so what we read stays true.
            guard.raise(&mut db, lease.name(), lease.fence()).await?;
        }
        let n: i32 = db.query_one(READ, &[]).await?.get(0);
        println!("read {n}");

        orders.next();
        let transaction = match guard {
            Some(guard) => guard.begin(&mut db, lease.name(), lease.fence()).await,
            None => Ok(db.transaction().await?),
        };
        match transaction {
            Ok(transaction) => {
                transaction.execute(WRITE, &[&(n + 1)]).await?;
                transaction.commit().await?;
                println!("wrote {}", n + 1);
            }
            Err(stale @ GuardError::Stale { .. }) => println!("was refused: {stale}"),
            Err(other) => return Err(other.into()),
        }
    }
    Ok(())
}

struct Worker(Process, ChildStdin);

impl Worker {
    fn start(database: &str, mode: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.env("COUNTER_DATABASE", database).arg(mode).stdin(Stdio::piped());
        let mut process = Process::spawn(&mut command);
        let stdin = process.stdin();
        Ok(Self(process, stdin))
    }

    async fn step(&mut self) -> Result<String> {
        writeln!(self.1)?;
        Ok(self.0.line().await)
    }

    async fn add(&mut self) -> Result<()> {
        self.step().await?;
        let said = self.step().await?;
        ensure!(said.starts_with("wrote"), "the newest holder {said}");
        Ok(())
    }
}

/// Freezes each worker in turn while the others add. Returns how many additions were lost.
async fn trial(database: &str, mode: &str) -> Result<i32> {
    println!("{mode} the guard:");
    let db = connect(database).await?;
    db.execute(WRITE, &[&0]).await?;
    let workers = (0..WORKERS).map(|_| Worker::start(database, mode));
    let mut workers = workers.collect::<Result<Vec<_>>>()?;
    let mut added = 0;
    for _ in 0..WORKERS {
        workers.rotate_left(1);
        let read = workers[0].step().await?;
        workers[0].0.freeze().await;
        for other in &mut workers[1..] {
            other.add().await?;
            added += 1;
        }
        workers[0].0.thaw().await;
        let woke = workers[0].step().await?;
        println!("  a holder {read}, was frozen while {} others added, then {woke}", WORKERS - 1);
        if woke.starts_with("was refused") {
            workers[0].add().await?;
        }
        added += 1;
    }
    let counter: i32 = db.query_one(READ, &[]).await?.get(0);
    println!("  {added} additions were committed, and the counter is {counter}");
    Ok(added - counter)
}

async fn connect(database: &str) -> Result<tokio_postgres::Client> {
    let (db, connection) = tokio_postgres::connect(database, tokio_postgres::NoTls).await?;
    tokio::spawn(connection);
    Ok(db)
}

#[tokio::main]
async fn main() -> Result<()> {
    if let Ok(database) = std::env::var("COUNTER_DATABASE") {
        let guarded = std::env::args().any(|argument| argument == "with");
        return work(&database, guarded.then(PostgresGuard::new)).await;
    }
    Client::from_env().await?;
    let server = Postgres::start().await;
    let mut db = connect(server.config()).await?;
    db.batch_execute("CREATE TABLE counter AS SELECT 0 AS n").await?;
    PostgresGuard::new().install(&mut db).await?;

    let without = trial(server.config(), "without").await?;
    let with = trial(server.config(), "with").await?;
    println!("lost updates: {without} without the guard, {with} with it");
    Ok(())
}
