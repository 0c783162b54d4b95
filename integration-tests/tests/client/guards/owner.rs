//! A lease's owner in a process of its own, which is this test binary again.

use std::io::Write;
use std::path::PathBuf;
use std::process::{ChildStdin, Command, Stdio};

use fencepost_client::Client;
use fencepost_client::lease::Lease;
use fencepost_testkit::{DEADLINE, Process};
use serde::{Deserialize, Serialize};

use super::{file, http, postgres, sqlite};
use crate::support::{Site, ms};

const PART: &str = "FENCEPOST_TEST_OWNER";
pub const RESOURCE: &str = "orders/7";

/// What the owner is doing when it calls [`pause`].
#[derive(Serialize, Deserialize)]
pub enum Part {
    BeforeFileWrite(PathBuf),
    HoldingFileLock(PathBuf),
    RewritingFile(PathBuf),
    BeforePostgresWrite(String),
    InPostgresTransaction(String),
    ReceivingPostgresRows(String),
    BeforeSqliteWrite(PathBuf),
    InSqliteTransaction(PathBuf),
    BeforeRequest(String),
    HalfwayThroughRequest(String),
}

pub struct Owner {
    pub process: Process,
    pub fence: u64,
    stdin: ChildStdin,
}

impl Owner {
    /// Starts an owner, and waits until it pauses.
    pub async fn start(site: &Site, part: Part) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args(["--exact", "guards::owner::a_frozen_owner_loses_its_lease", "--nocapture"]);
        command.env(PART, serde_json::to_string(&(site.urls(), part)).unwrap());
        let mut process = Process::spawn(command.stdin(Stdio::piped()));
        let line = process.line_containing("fence ").await;
        let fence = line.rsplit(' ').next().unwrap().parse().unwrap();
        process.line_containing("paused").await;
        Self { stdin: process.stdin(), process, fence }
    }

    /// Freezes it, and takes its lease once that has run out.
    pub async fn depose(&mut self, site: &Site) -> Lease {
        self.process.freeze().await;
        site.client.lease(RESOURCE).acquire(DEADLINE).await.unwrap()
    }

    /// Thaws it, and returns what it says of its write.
    pub async fn wake(&mut self) -> String {
        writeln!(self.stdin).unwrap();
        self.process.thaw().await;
        self.process.line_containing("outcome ").await
    }

    /// Thaws it, and checks that the refusal of its write gives both fences.
    pub async fn wakes_up_stale(&mut self, successor: &Lease) {
        let (said, old, new) = (self.wake().await, self.fence, successor.fence());
        let fences = format!("fence: {old}, newest: {new}");
        assert!(said.contains("Err(Stale") && said.contains(&fences), "{said}");
    }
}

/// Marks the point at which the test freezes the owner.
pub fn pause() {
    println!("paused");
    std::io::stdin().lines().next();
}

async fn play(urls: String, part: Part) {
    let client = Client::connect(urls).await.unwrap();
    let lease = client.lease(RESOURCE).ttl(ms(1000)).acquire(DEADLINE).await.unwrap();
    let fence = lease.fence();
    println!("fence {fence}");
    let outcome = match part {
        Part::BeforeFileWrite(path) => file::write_late(&path, fence),
        Part::HoldingFileLock(path) => file::hold_lock(&path, fence),
        Part::RewritingFile(path) => file::rewrite_for_ever(&path, fence),
        Part::BeforePostgresWrite(config) => postgres::write_late(&config, fence).await,
        Part::InPostgresTransaction(config) => postgres::commit_late(&config, fence, false).await,
        Part::ReceivingPostgresRows(config) => postgres::commit_late(&config, fence, true).await,
        Part::BeforeSqliteWrite(path) => sqlite::write_late(&path, fence),
        Part::InSqliteTransaction(path) => sqlite::commit_late(&path, fence),
        Part::BeforeRequest(address) => http::send_late(&address, fence),
        Part::HalfwayThroughRequest(address) => http::finish_late(&address, fence),
    };
    println!("outcome {outcome}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_frozen_owner_loses_its_lease() {
    if let Ok(order) = std::env::var(PART) {
        let (urls, part) = serde_json::from_str(&order).unwrap();
        return play(urls, part).await;
    }
    let (site, dir) = (Site::single().await, tempfile::tempdir().unwrap());
    let mut owner = Owner::start(&site, Part::BeforeFileWrite(dir.path().join("file"))).await;
    assert!(owner.depose(&site).await.fence() > owner.fence);
    // The file was never shown the new fence, so it cannot know.
    assert!(owner.wake().await.ends_with("Ok(())"));
}
