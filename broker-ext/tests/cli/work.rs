//! `work`: what the command is given, and what becomes of its output.

use std::fs::{Permissions, set_permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Site, assert_has};

#[tokio::test]
async fn stdout_is_json_or_text_or_bytes() {
    let site = Site::new().await;
    let worker = site.worker(&[], "cat").await;
    let task = site.finish(&[r#"{ "a": [1] }"#]).await;
    assert_eq!(task["result"], json!({"a": [1]}));
    worker.says(&format!("{} attempt 1 (", task["id"].as_str().unwrap())).await;
    assert_eq!(site.finish(&["--raw", " two\r\nlines\n"]).await["result"], " two\r\nlines\n");
    assert_eq!(site.finish(&["--raw", ""]).await["result"], "");
    site.write("bytes", b"\xff\xfe\0\r\n");
    assert_eq!(site.finish(&["--raw", "@bytes"]).await["result_base64"], "//4ADQo=");
}

#[tokio::test]
async fn the_command_knows_its_attempt() {
    let site = Site::new().await;
    let script = r#"[ "$FENCEPOST_ATTEMPT" = 2 ] &&
        echo "[\"$FENCEPOST_TASK_ID\", \"$FENCEPOST_SUBJECT\", $FENCEPOST_FENCE]""#;
    let _worker = site.worker(&[], script).await;
    let task = site.finish(&["1", "--backoff", "10ms"]).await;
    assert_eq!(task["result"], json!([task["id"], "job", task["fence"]]));
    assert_eq!(task["history"][0]["reason"], "exit status 1");
}

#[tokio::test]
async fn a_failure_keeps_the_status_and_the_tail_of_stderr() {
    let site = Site::new().await;
    let script = "grep -q signal && kill -9 $$; seq 9999 >&2; echo the point >&2; exit 3";
    let _worker = site.worker(&[], script).await;
    let task = site.finish(&["1", "--attempts", "1"]).await;
    assert_has(task["error"].as_str().unwrap(), &["exit status 3: ", "9999\nthe point"]);
    let task = site.finish(&["\"signal\"", "--attempts", "1"]).await;
    assert_has(task["error"].as_str().unwrap(), &["killed by signal 9"]);
}

#[tokio::test]
async fn endless_stdout_fails_the_task_at_once() {
    let site = Site::new().await;
    site.run(&["init", "--max-payload", "4KiB"]).await.ok();
    let _worker = site.worker(&[], "yes").await;
    let task = site.finish(&["1"]).await;
    assert_eq!((&task["state"], &task["attempts"]), (&json!("failed"), &json!(1)));
    assert_has(task["error"].as_str().unwrap(), &["too large", "4096 bytes"]);
}

#[tokio::test]
async fn commands_run_side_by_side() {
    let site = Site::new().await;
    let script = "touch $(cat); until [ -e 1 ] && [ -e 2 ]; do sleep 0.05; done";
    let _worker = site.worker(&["--concurrency", "2"], script).await;
    site.feed(&["submit", "job", "-", "--lines", "--wait"], "1\n2\n")
        .await
        .exits(0, &["2 succeeded"]);
}

#[tokio::test]
async fn a_command_that_cannot_start_charges_no_task() {
    let site = Site::new().await;
    let id = site.submit(&["1"]).await;
    site.write("plain", "#!/bin/sh\n");
    for (name, text) in [("crlf", "#!/bin/sh\r\n"), ("orphan", "#!/usr/bin/env no-such-shell\n")] {
        site.write(name, text);
        set_permissions(site.path(name), Permissions::from_mode(0o755)).unwrap();
    }
    for (program, advice) in [
        ("no-such-program", "PATH"),
        ("cat | wc", "sh -c"),
        ("crlf", "write ./crlf"),
        ("./plain", "chmod +x"),
        ("./crlf", "CRLF"),
        ("./orphan", "no-such-shell"),
    ] {
        site.run(&["work", "job", "--", program]).await.refused(1, &[program, advice]);
    }
    site.run(&["work", "job", "--lease", "1ms", "--", "cat"]).await.refused(1, &["lease"]);
    site.run(&["work", "a b", "--", "cat"]).await.refused(1, &["invalid subject"]);
    assert_eq!(site.show(&id).await["attempts"], 0);
}

#[tokio::test]
async fn a_low_limit_on_open_files_is_raised_or_refused_and_fails_no_task() {
    let site = Site::new().await;
    let limited = |flag: &str| {
        let script = format!("ulimit {flag} 64; exec \"$0\" work job --concurrency 40 -- sleep 1");
        let mut command = std::process::Command::new("sh");
        command.args(["-c", &script, crate::support::BINARY]).env("NATS_URL", &site.url);
        command
    };
    crate::support::run(limited("-n")).await.refused(1, &["open files", "ulimit -n"]);

    let worker = crate::support::Running::start(limited("-Sn"));
    let lines: String = (0..40).map(|n| format!("{n}\n")).collect();
    site.feed(&["submit", "job", "-", "--lines", "--attempts", "1", "--wait"], lines).await.ok();
    assert!(!worker.stderr().contains("postponed"));
}
