//! `fencepost guard`

use std::fs::{self, File};

use serde_json::json;

use crate::support::{BINARY, Site, run};

#[tokio::test]
async fn a_file_takes_equal_and_higher_fences_with_no_broker() {
    let site = Site::offline();
    let write = |fence| ["guard", "write", "plan", "--fence", fence, "--json"];
    let reply = site.feed(&write("5"), b"\xff\0").await.ok().json();
    assert_eq!(reply, json!({"file": "plan", "fence": 5, "outcome": "accepted", "bytes": 2}));
    assert_eq!(fs::read(site.path("plan")).unwrap(), b"\xff\0");
    site.feed(&write("5")[..5], "kept").await.refused(0, &["wrote 4 bytes"]);
    site.run(&["guard", "raise", "plan", "--fence", "6"]).await.refused(0, &["below 6"]);

    let reply = site.feed(&write("5"), "late").await.exits(1, &["5 is stale", "fence 6"]).json();
    assert_eq!(reply, json!({"file": "plan", "fence": 5, "outcome": "stale", "newest": 6}));
    let lock = File::open(site.path(".fences/plan/lock")).unwrap();
    lock.lock().unwrap();
    let busy = site.feed(&[&write("7")[..], &["--wait", "50ms"]].concat(), "blocked").await;
    assert_eq!(busy.exits(1, &["stayed locked for 50ms"]).json()["outcome"], "busy");
    assert_eq!(fs::read(site.path("plan")).unwrap(), b"kept");
}

#[tokio::test]
async fn a_missing_or_malformed_fence_is_wrong_usage() {
    let site = Site::offline();
    let mut command = site.command(&["guard", "write", "plan"]);
    command.env_remove("FENCEPOST_FENCE");
    run(command).await.refused(2, &["no fence", "--fence"]);
    let mut command = site.command(&["guard", "write", "plan"]);
    command.env("FENCEPOST_FENCE", "soon");
    run(command).await.refused(2, &["FENCEPOST_FENCE", "\"soon\""]);
    site.run(&["guard", "write", "plan", "--fence", "1.5"]).await.refused(2, &["whole number"]);
    site.run(&["guard", "write", ".", "--fence", "1"]).await.refused(1, &["not a regular file"]);
    assert_eq!(site.path(".").read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_tasks_command_writes_under_its_attempts_fence() {
    let site = Site::new().await;
    let script = format!("'{BINARY}' guard write plan && echo $FENCEPOST_FENCE");
    let _worker = site.worker(&[], &script).await;
    let fence = site.finish(&["42"]).await["result"].to_string();
    assert_eq!(fs::read_to_string(site.path("plan")).unwrap().trim(), "42");
    assert_eq!(fs::read_to_string(site.path(".fences/plan/fence")).unwrap(), fence + "\n");
}
