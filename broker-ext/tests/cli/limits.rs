//! `semaphore`, `rate-limit` and `shared-call`, and the limits on `submit` and `work`.

use std::fs;

use futures::future::join_all;
use serde_json::json;

use crate::support::{Running, Site, assert_has, pids};

/// Fails if another copy of it is running.
const ALONE: &str = "mkdir busy && sleep 0.3 && rmdir busy";

fn words(line: &str) -> Vec<&str> {
    line.split(' ').collect()
}

async fn assert_each_succeeds_at_its_first_attempt(site: &Site, flags: &[&str]) {
    let tasks = ["1", "2", "3"].map(async |n| site.finish(&[&[n], flags].concat()).await);
    for task in join_all(tasks).await {
        assert_eq!((&task["state"], &task["attempts"]), (&json!("succeeded"), &json!(1)));
    }
}

#[tokio::test]
async fn a_semaphore_admits_its_permits_and_gets_them_back() {
    let site = Site::new().await;
    let run = words("semaphore run gpu --permits 2 --ttl 1h --holder ann -- sh -c");
    let stay = [&run[..], &["echo $$ >>pids; sleep 300"]].concat();
    let mut holders = [(); 2].map(|()| Running::start(site.command(&stay)));
    pids(&site.path("pids"), 2).await;
    let brief = [&run[..], &["echo ran"]].concat();
    site.run(&brief).await.refused(1, &["held by 2"]);
    let status = site.run(&words("semaphore show gpu --json")).await.ok().json();
    assert_eq!(status["holders"].as_array().unwrap().len(), 2);
    holders[0].process.terminate().await;
    assert_eq!(site.run(&brief).await.ok().stdout, "ran\n");
}

#[tokio::test]
async fn a_rate_limit_refuses_or_waits() {
    let site = Site::new().await;
    site.run(&words("rate-limit acquire slow --rate 1/h")).await.ok();
    site.run(&words("rate-limit acquire slow --rate 1/h --wait 1s")).await.refused(1, &["used up"]);
    let take = words("rate-limit acquire fast --rate 2/1s --wait 1m --json");
    for taken in join_all([(); 3].map(|()| site.run(&take))).await {
        assert_eq!(taken.ok().json()["taken"], true);
    }
    site.run(&words("rate-limit acquire x --rate 10")).await.refused(2, &["10/1s"]);
}

#[tokio::test]
async fn a_shared_call_runs_once_and_a_failure_is_not_kept() {
    let site = Site::new().await;
    let call = async |flags: &[&str], script: &str| {
        let name = ["shared-call", "q", "--ttl", "1h"];
        site.run(&[&name, flags, &["--", "sh", "-c", script]].concat()).await
    };
    assert_eq!(call(&[], "echo why; exit 3").await.exits(1, &["failed", "3"]).stdout, "why\n");
    let script = r"echo call >>calls; sleep 0.3; printf 'a\tb'";
    for ran in join_all([(); 5].map(|()| call(&[], script))).await {
        assert_eq!(ran.ok().stdout, "a\tb");
    }
    assert_eq!(fs::read_to_string(site.path("calls")).unwrap(), "call\n");
    let replayed = call(&["--json"], "false").await.ok().json();
    assert_eq!(replayed, json!({ "hit": true, "stdout": "a\tb" }));
}

#[tokio::test]
async fn tasks_with_one_concurrency_key_take_turns() {
    let site = Site::new().await;
    let _worker = site.worker(&["--concurrency", "3"], ALONE).await;
    assert_each_succeeds_at_its_first_attempt(&site, &["--concurrency-key", "repo/a"]).await;
    site.run(&words("submit job 4 --concurrency-limit 2")).await.refused(2, &["--concurrency-key"]);
}

#[tokio::test]
async fn a_worker_keeps_to_its_semaphore_and_uses_its_rate_limit() {
    let site = Site::new().await;
    let mut worker = site.worker(&words("--concurrency 3 --semaphore a=b=1"), ALONE).await;
    assert_each_succeeds_at_its_first_attempt(&site, &[]).await;
    worker.process.terminate().await;

    let _worker = site.worker(&words("--rate-limit api=1/h"), "true").await;
    assert_eq!(site.finish(&["4"]).await["state"], "succeeded");
    assert_has(&site.run(&words("rate-limit acquire api --rate 1/h")).await.stderr, &["used up"]);
}
