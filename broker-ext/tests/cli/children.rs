//! `submit` inside `work`.

use std::future::ready;

use fencepost_testkit::eventually;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

use crate::support::{Site, assert_has, parse, pids};

fn replies(site: &Site, name: &str) -> Vec<Value> {
    site.read(name).lines().map(parse).collect()
}

#[tokio::test]
async fn one_slot_awaits_children_on_its_own_subject() {
    let site = Site::new().await;
    let script = "n=$(cat); [ $n = 0 ] || fp submit job $((n - 1)) --wait --json > $n; echo $n";
    let _worker = site.agent("job", script).await;
    let root = site.finish(&["2"]).await;
    let (child, grandchild) = (&replies(&site, "2")[0], &replies(&site, "1")[0]);
    assert_eq!((&root["result"], &root["attempts"]), (&json!(2), &json!(1)));
    assert_eq!((&child["parent"], &child["duplicate"]), (&root["id"], &json!(false)));
    assert_eq!((&grandchild["run"], &grandchild["result"]), (&root["id"], &json!(0)));
    let shown = site.run(&["task", "show", grandchild["id"].as_str().unwrap()]).await.ok();
    assert_has(&shown.stdout, &[child["id"].as_str().unwrap(), root["id"].as_str().unwrap()]);
}

#[tokio::test]
async fn a_second_attempt_rejoins_the_same_children() {
    let site = Site::new().await;
    let script = "printf '1\\n2\\n3\\n' | fp submit part - --lines --wait --json >> replies
        [ $FENCEPOST_ATTEMPT = 2 ]";
    let _workers = (site.agent("job", script).await, site.agent("part", "tee -a calls").await);
    assert_eq!(site.finish(&["1", "--backoff", "10ms"]).await["state"], "succeeded");
    let replies = replies(&site, "replies");
    assert_eq!((replies.len(), site.read("calls").len()), (6, 3));
    for (number, (first, second)) in (1..).zip(replies.iter().zip(&replies[3..])) {
        assert_eq!((&first["id"], &first["result"]), (&second["id"], &json!(number)));
        assert_eq!((&first["duplicate"], &second["duplicate"]), (&json!(false), &json!(true)));
    }
}

#[tokio::test]
async fn a_key_joins_and_only_the_same_namespace_makes_a_child() {
    let (site, other) = (Site::new().await, Site::new().await);
    site.run(&["init", "--namespace", "other"]).await.ok();
    let shared = site.run(&["submit", "part", "1", "--key", "k", "--json"]).await.ok().json();
    let plain = site.run(&["key", "part", "5", "--json"]).await.ok().json();
    let script = format!(
        "exec > replies
        fp submit part 1 --key k --wait --json
        fp submit part 5 --json --detach
        fp submit part 5 --json --namespace other
        fp submit part 5 --json --server {}
        fp submit part 5 --json --server $NATS_URL,$NATS_URL
        fp lease run l -- $FP submit part 5 --json
        ! fp submit part 2 --key k
        ! fp submit part 3 --budget tokens=1
        ! FENCEPOST_FENCE=1 fp submit part 4",
        other.url
    );
    let (worker, _part) = (site.agent("job", &script).await, site.agent("part", "cat").await);
    let root = site.finish(&["1", "--attempts", "1"]).await;
    assert_has(&worker.stderr(), &["other content", "--detach", "stale"]);
    let replies = replies(&site, "replies");
    assert_eq!((&replies[0]["id"], &replies[0]["duplicate"]), (&shared["id"], &json!(true)));
    assert_eq!(replies[0]["result"], 1);
    assert!(replies[1..4].iter().all(|reply| reply["id"] == plain["id"]), "{replies:?}");
    assert_eq!(site.show(replies[4]["id"].as_str().unwrap()).await["parent"], root["id"]);
    assert_eq!((&replies[5]["id"], &replies[5]["duplicate"]), (&replies[4]["id"], &json!(true)));
    assert_eq!(site.list(&["--subject", "part"]).await.len(), 3);
    site.run(&["submit", "job", "2", "--on-expiry", "skip"]).await.refused(1, &["for a child"]);
}

#[tokio::test]
async fn the_slot_is_taken_back_when_the_waiting_process_is_killed() {
    let site = Site::new().await;
    let script = "n=$(cat); [ $n = 0 ] || { echo $n >> order; exit; }
        $FP submit nobody 1 --wait & echo $! > waiter; wait $! || touch alone
        until [ -e go ]; do sleep 0.05; done; echo 0 >> order";
    let _worker = site.agent("job", script).await;
    site.submit(&["0"]).await;
    let waiter = pids(&site.path("waiter"), 1).await[0];
    site.finish(&["1"]).await;
    kill_process(Pid::from_raw(waiter as i32).unwrap(), Signal::KILL).unwrap();
    eventually("the parent to go on", || ready(site.path("alone").exists())).await;
    let late = site.submit(&["2"]).await;
    site.run(&["task", "wait", &late, "--timeout", "1s"]).await.exits(1, &["still queued"]);
    site.write("go", "");
    site.wait(&late).await;
    assert_eq!(site.read("order"), "1\n0\n2\n");
}

#[tokio::test]
async fn a_question_passes_a_blocked_parent() {
    let site = Site::new().await;
    let _parent = site.agent("job", "fp submit part 1 --wait --json").await;
    let _child = site.agent("part", "fp run ask colour 'Which colour?'").await;
    let id = site.submit(&["1"]).await;
    site.run(&["answer", &site.question().await, "blue"]).await.ok();
    assert_eq!(site.wait(&id).await["result"]["result"], "blue\n");
}

#[tokio::test]
async fn e4_a_cycle_fails_at_once_with_the_chain() {
    let site = Site::new().await;
    let _a = site.agent("job", "fp submit b - --wait").await;
    let _b = site.agent("b", "fp submit job - --wait").await;
    let root = site.finish(&["1"]).await;
    assert_eq!((&root["state"], &root["attempts"]), (&json!("failed"), &json!(1)));
    assert_has(root["error"].as_str().unwrap(), &["loop: ", " -> b.", " -> job"]);
}

#[tokio::test]
async fn a_child_that_never_returns_is_dispatched_again_or_skipped() {
    let site = Site::new().await;
    let script = "fp submit nobody 1 --wait --json --deadline 200ms --on-expiry skip > replies
        ! fp submit nobody 2 --wait --json --deadline 200ms --on-expiry again=2 >> replies";
    let _worker = site.agent("job", script).await;
    assert_eq!(site.finish(&["1", "--attempts", "1"]).await["state"], "succeeded");
    let ends = replies(&site, "replies").into_iter();
    let ends: Vec<_> = ends.map(|end| json!([end["state"], end["generation"]])).collect();
    assert_eq!(json!(ends), json!([["expired", 1], ["expired", 3]]));
}
