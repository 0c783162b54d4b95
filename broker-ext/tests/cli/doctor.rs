//! `doctor`, and cleaning up queues, groups and namespaces.

use fencepost_client::async_nats;
use fencepost_testkit::{Cluster, eventually};
use serde_json::{Value, json};

use crate::support::{Ran, Site, assert_has, run};

const CHECKS: usize = 12;

/// A line for each finding: its level, check, message and advice.
fn findings(ran: Ran, code: i32) -> String {
    let all = ran.exits(code, &[]).json_lines();
    let mut checks: Vec<_> = all.iter().map(|found| &found["check"]).collect();
    checks.dedup();
    assert_eq!(checks.len(), CHECKS, "{all:#?}");
    assert!(all.iter().all(|found| found["level"] == "ok" || found["advice"].is_string()));
    let line = |found: &Value| {
        ["level", "check", "message", "advice"]
            .map(|part| found[part].as_str().unwrap_or(""))
            .join(" ")
            + "\n"
    };
    all.iter().map(line).collect()
}

async fn doctor(site: &Site, flags: &[&str], code: i32) -> String {
    let mut command = site.command(&[&["doctor", "--json"], flags].concat());
    command.env("NATS_SYSTEM_PASSWORD", "s");
    findings(run(command).await, code)
}

async fn api(site: &Site, endpoint: &str, body: Value) -> Value {
    let nats = async_nats::connect(&site.url).await.unwrap();
    let reply = nats.request(format!("$JS.API.{endpoint}"), body.to_string().into()).await;
    let reply: Value = serde_json::from_slice(&reply.unwrap().payload).unwrap();
    assert!(reply["error"].is_null(), "{reply}");
    reply
}

#[tokio::test]
async fn each_fault_is_found_and_its_advice_mends_it() {
    assert_has(
        &doctor(&Site::offline(), &[], 1).await,
        &["problem server cannot connect", "unknown fsync not checked"],
    );
    let site = Site::bare(
        r#"jetstream { sync_interval: always, limits { default_max_consumers: 50 } }
        accounts {
          A { jetstream: enabled, users: [{ user: a, password: a },
            { user: b, password: b, permissions { publish { deny: "$KV.*.task.>" } } }] }
          SYS { users: [{ user: s, password: s }] }
        }
        system_account: SYS
        no_auth_user: a"#,
    )
    .await;
    assert_has(
        &doctor(&site, &[], 1).await,
        &["problem settings the namespace \"default\" does not exist", "unknown workers"],
    );

    site.run(&["init", "--partitions", "2"]).await.ok();
    site.submit(&["1"]).await;
    site.submit(&["2"]).await;
    let seen = doctor(&site, &[], 1).await;
    assert_has(
        &seen,
        &[
            "problem workers No worker serves job, which has 2 tasks queued",
            "warning keeper",
            "no size limit",
        ],
    );
    assert_has(
        &seen,
        &["unknown fsync the fsync setting cannot be seen", "warning replicas", "ok clocks"],
    );
    assert_has(
        &seen,
        &["may read tasks, submit to doctor, store large content, serve doctor, change"],
    );

    site.run(&["pause", "job"]).await.ok();
    assert_has(&doctor(&site, &[], 0).await, &["job is paused"]);
    site.run(&["resume", "job"]).await.ok();

    // A worker with no free slot is a worker all the same.
    let _worker = site.worker(&[], "echo begun >&2; exec sleep 600").await;
    eventually("a claim", || async { site.list(&["--state", "running"]).await.len() == 1 }).await;
    let _keeper = crate::support::Running::start(site.command(&["keeper"]));
    site.run(&["init", "--max-bytes", "2MiB"]).await.ok();
    let seen = eventually("a keeper", || async {
        Some(doctor(&site, &["--system-user", "s"], 0).await)
            .filter(|seen| seen.contains("ok keeper"))
    });
    assert_has(
        &seen.await,
        &["ok workers", "ok fsync", "of 2.0 MiB", "ok capacity the broker", "of at most 50"],
    );
    let limited = doctor(
        &site,
        &["--user", "b", "--password", "b", "--subject", "job", "--system-user", "x"],
        0,
    )
    .await;
    assert_has(
        &limited,
        &["this user may not submit to job", "serve job", "with the system credentials given"],
    );

    let mut config =
        api(&site, "STREAM.INFO.KV_fp_default_work1", json!({})).await["config"].take();
    config["discard"] = "old".into();
    api(&site, "STREAM.UPDATE.KV_fp_default_work1", config).await;
    let text = site.run(&["doctor"]).await.exits(1, &["1 problem(s)"]).stdout;
    assert_has(
        &text,
        &["fp_default_work1 has wrong settings: discard", "-> Repair it with `fencepost init`"],
    );

    site.run(&["init"]).await.ok();
    site.run(&["agent", "new", "admin", "--out", "admin.key"]).await.ok();
    let key = site
        .run(&["init", "--json", "--require-signatures", "--identity", "admin.key"])
        .await
        .ok()
        .json();
    let signed = async |flags: &[&str]| site.run(&[&["doctor"], flags].concat()).await.stdout;
    assert_has(&signed(&[]).await, &["would accept any administrator", "has no identity"]);
    assert_has(
        &signed(&["--administrator", key["administrator"].as_str().unwrap()]).await,
        &["is pinned"],
    );
}

#[tokio::test]
async fn a_lost_replica_is_named() {
    let (mut cluster, site) = (Cluster::three().await, Site::offline());
    let follower = {
        site.run(&["init", "--replicas", "3", "--server", cluster.url(0)]).await.ok();
        (cluster.stream_leader("KV_fp_default_work0").await + 1) % 3
    };
    let url = cluster.url((follower + 1) % 3).to_owned();
    assert_has(
        &doctor(&site, &["--server", &url], 0).await,
        &["ok replicas every bucket has a leader and 3"],
    );
    cluster.stop(follower).await;
    eventually("the replica to be missed", || async {
        let ran = site.run(&["doctor", "--server", &url]).await;
        ran.code == Some(1)
            && ran.stdout.contains(&format!("fp_default_work0 on n{follower} is offline"))
    })
    .await;
}

#[tokio::test]
async fn only_what_is_unused_and_its_own_is_removed_and_only_when_confirmed() {
    let site = Site::bare("").await;
    let names = async |args: &[&str]| -> Vec<String> {
        let all = site.run(&[args, &["--json"]].concat()).await.ok().json_lines();
        let name = |it: &Value| {
            it.get("group")
                .or(it.get("pattern"))
                .unwrap_or(&it["name"])
                .as_str()
                .unwrap()
                .to_owned()
        };
        all.iter().map(name).collect()
    };
    for name in ["default", "default_work0", "default-2"] {
        site.run(&["init", "--namespace", name, "--partitions", "2"]).await.ok();
    }
    for foreign in ["KV_fp_default_work01", "KV_fp_default_blobs"] {
        api(&site, &format!("STREAM.CREATE.{foreign}"), json!({ "name": foreign })).await;
    }
    let theirs = json!({ "stream_name": "KV_fp_default_work0", "config": { "durable_name": "work_theirs", "filter_subject": "$KV.fp_default_work0.task.x.*" } });
    api(&site, "CONSUMER.CREATE.KV_fp_default_work0.work_theirs", theirs).await;

    let _worker = site.worker(&[], "cat").await;
    let subscriber = crate::support::Running::start(site.command(&[
        "topic",
        "subscribe",
        "news",
        "--group",
        "live",
        "--",
        "cat",
    ]));
    subscriber.says("ready").await;
    drop((site.agent("old.>", "cat").await, site.agent("backlog", "cat").await));
    site.run(&["topic", "create-group", "gone.*", "--group", "gone"]).await.ok();
    let unused = ["queue", "prune", "--idle", "0s", "--dry-run"];
    eventually("two queues to be idle", || async { names(&unused).await == ["backlog", "old.>"] })
        .await;
    site.run(&["submit", "backlog", "1"]).await.ok();
    assert!(names(&["queue", "prune", "--yes"]).await.is_empty());
    site.run(&unused[..4]).await.exits(1, &["remove 1 queue(s)", "--yes"]);
    assert_eq!(names(&["queue", "prune", "--idle", "0s", "--yes"]).await, ["old.>"]);
    site.run(&["queue", "remove", "work_theirs", "--yes"]).await.refused(1, &["no queue"]);
    assert_eq!(names(&["queue", "remove", "backlog", "--yes"]).await, ["backlog"]);
    assert_eq!(names(&["queue", "list"]).await, ["live", "live", "job"]);
    site.run(&["queue", "remove", "job", "--yes"]).await.ok();
    assert_eq!(site.finish(&["7"]).await["result"], 7);
    site.run(&["pause", "gone.a"]).await.ok();
    assert!(names(&["topic", "prune-groups", "--idle", "0s", "--yes"]).await.is_empty());
    site.run(&["resume", "gone.a"]).await.ok();
    assert_eq!(names(&["topic", "prune-groups", "--idle", "0s", "--yes"]).await, ["gone.*"]);
    assert_eq!(names(&["topic", "groups"]).await, ["news"]);

    site.run(&["namespace", "delete", "default"]).await.refused(1, &["--yes"]);
    site.run(&["namespace", "delete", "default", "--dry-run"]).await.exits(0, &["would delete"]);
    site.run(&["namespace", "delete", "def", "--yes"]).await.refused(1, &["does not exist"]);
    assert_eq!(names(&["namespace", "list"]).await, ["default", "default-2", "default_work0"]);
    site.run(&["namespace", "delete", "default", "--yes"]).await.ok();
    assert_eq!(names(&["namespace", "list"]).await, ["default-2", "default_work0"]);
    assert_eq!(api(&site, "STREAM.NAMES", json!({})).await["total"], 10);
}

#[tokio::test]
async fn balancing_needs_a_namespace_and_moves_nothing_on_one_broker() {
    let site = Site::bare("").await;
    site.run(&["namespace", "balance"]).await.refused(1, &["does not exist"]);
    site.run(&["init", "--partitions", "2"]).await.ok();
    let led = site.run(&["namespace", "balance", "--json"]).await.ok().json_lines();
    assert_eq!(led, [0, 1].map(|n| json!({"partition": n, "leader": "n0"})));
}
