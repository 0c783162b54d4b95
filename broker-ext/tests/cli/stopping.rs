//! `work` ends the command's whole tree when it must, and drains when it is asked to.

use rustix::process::Signal;
use serde_json::json;

use crate::support::{Running, Site, any_alive, await_gone, pids};

/// A shell, its child and an orphaned grandchild, each of which writes its id to `pids`.
const TREE: &str = "echo $$ >>pids; (sleep 300 & echo $! >>pids); sleep 300 & echo $! >>pids; wait";

/// A worker whose command is running, with the task's id and the command's processes.
async fn busy(
    site: &Site,
    flags: &[&str],
    first: &str,
    submit: &[&str],
) -> (Running, String, Vec<u32>) {
    let worker = site.worker(flags, &format!("{first}\n{TREE}")).await;
    let id = site.submit(&[&["1"], submit].concat()).await;
    (worker, id, pids(&site.path("pids"), 3).await)
}

async fn assert_handed_back(site: &Site, id: &str) {
    let task = site.show(id).await;
    assert_eq!((&task["state"], &task["attempts"]), (&json!("queued"), &json!(0)));
}

#[tokio::test]
async fn cancel_sends_sigterm_first() {
    let site = Site::new().await;
    let (worker, id, tree) = busy(&site, &[], "trap 'touch tidied; exit' TERM", &[]).await;
    site.run(&["task", "cancel", &id]).await.ok();
    worker.says("stopped: the task was cancelled").await;
    assert!(!any_alive(&tree));
    assert!(site.path("tidied").exists());
}

#[tokio::test]
async fn a_timeout_kills_a_tree_that_ignores_sigterm() {
    let site = Site::new().await;
    let options = ["--attempt-timeout", "3s", "--attempts", "1"];
    let (_worker, id, tree) = busy(&site, &[], "trap '' TERM", &options).await;
    assert_eq!(site.wait(&id).await["history"][0]["cause"], "timed_out");
    await_gone(&tree).await;
}

#[tokio::test]
async fn a_timeout_keeps_the_tail_of_stderr() {
    let site = Site::new().await;
    let _worker = site.worker(&[], "echo stuck on the index >&2; sleep 600").await;
    let task = site.finish(&["1", "--attempt-timeout", "2s", "--attempts", "1"]).await;
    let error = task["error"].as_str().unwrap();
    assert!(error.contains("timed out") && error.contains("stuck on the index"), "{error}");
}

#[tokio::test]
async fn the_deadline_ends_the_tree() {
    let site = Site::new().await;
    let (_worker, id, tree) = busy(&site, &[], "", &["--deadline", "4s"]).await;
    await_gone(&tree).await;
    assert_eq!(site.wait(&id).await["state"], "expired");
}

#[tokio::test]
async fn a_worker_that_wakes_without_its_lease_ends_the_tree() {
    let site = Site::new().await;
    let (mut frozen, id, tree) = busy(&site, &["--lease", "1s"], "", &[]).await;
    frozen.process.freeze().await;
    let _successor = site.worker(&[], "echo 2").await;
    let task = site.wait(&id).await;
    assert_eq!((&task["result"], &task["history"][0]["cause"]), (&json!(2), &json!("lease_lost")));
    assert!(any_alive(&tree));
    frozen.process.thaw().await;
    frozen.says("stopped: the lease was lost").await;
    assert!(!any_alive(&tree));
    assert_eq!(site.show(&id).await, task);
}

#[tokio::test]
async fn a_killed_worker_takes_its_tree_along() {
    let site = Site::new().await;
    let (mut worker, _, tree) = busy(&site, &[], "", &[]).await;
    assert!(any_alive(&tree));
    worker.process.kill().await;
    await_gone(&tree).await;
}

#[tokio::test]
async fn a_drain_finishes_what_runs_and_takes_no_more() {
    let site = Site::new().await;
    let gate = "echo $$ >pids; until [ -e go ]; do sleep 0.05; done; cat";
    let mut worker = site.worker(&[], gate).await;
    let running = site.submit(&["1"]).await;
    pids(&site.path("pids"), 1).await;
    let waiting = site.submit(&["2"]).await;
    worker.process.signal(Signal::TERM);
    worker.says("draining").await;
    site.write("go", "");
    worker.exits(0).await;
    assert_eq!(site.show(&running).await["result"], 1);
    assert_handed_back(&site, &waiting).await;
}

#[tokio::test]
async fn the_drain_timeout_hands_the_task_back() {
    let site = Site::new().await;
    let (mut worker, id, tree) = busy(&site, &["--drain-timeout", "100ms"], "", &[]).await;
    assert!(worker.process.terminate().await.success());
    assert!(!any_alive(&tree));
    assert_handed_back(&site, &id).await;
}

#[tokio::test]
async fn a_second_signal_stops_at_once() {
    let site = Site::new().await;
    let (mut worker, id, tree) = busy(&site, &["--drain-timeout", "1h"], "trap '' TERM", &[]).await;
    worker.process.signal(Signal::INT);
    worker.says("draining").await;
    assert!(worker.process.interrupt().await.success());
    await_gone(&tree).await;
    assert_handed_back(&site, &id).await;
}

#[tokio::test]
async fn stopping_does_not_wait_for_a_dead_broker() {
    let mut site = Site::new().await;
    let (mut worker, _, tree) = busy(&site, &["--drain-timeout", "1h"], "", &[]).await;
    site.cluster.as_mut().unwrap().kill(0).await;
    worker.process.signal(Signal::TERM);
    worker.says("draining").await;
    assert!(worker.process.terminate().await.success());
    await_gone(&tree).await;
}
