//! `submit` with one payload.

use serde_json::json;

use crate::support::{Site, assert_has};

#[tokio::test]
async fn the_same_content_is_one_task_however_it_is_given() {
    let site = Site::new().await;
    let id = site.run(&["key", "job", "-5"]).await.ok().stdout.trim().to_owned();
    let first = site.run(&["submit", "job", "-5", "--json"]).await.ok().json();
    assert_eq!(first, json!({"id": id, "duplicate": false, "state": "queued"}));
    site.write("five.json", "\u{feff}-5\r\n");
    let again = site.run(&["submit", "job", "@five.json", "--json"]).await.ok().json();
    assert_eq!(again, json!({"id": id, "duplicate": true, "state": "queued"}));
    let plain = site.feed(&["submit", "job", "-"], "-5.0").await.ok();
    assert_eq!(plain.stdout, format!("{id}  duplicate  queued\n"));
}

#[tokio::test]
async fn options_reach_the_task() {
    let site = Site::new().await;
    let id = site.submit(&["1", "--key", "k", "--attempts", "2", "--delay", "1h30m"]).await;
    let task = site.show(&id).await;
    assert_eq!((&task["max_attempts"], &task["priority"]), (&json!(2), &json!("normal")));
    assert_eq!(site.show(&site.submit(&["4", "--priority", "low"]).await).await["priority"], "low");
    site.run(&["submit", "job", "5", "--priority", "top"])
        .await
        .refused(2, &["low, normal or high"]);
    assert!(task["not_before"].is_string());
    site.run(&["submit", "job", "2", "--key", "k"]).await.refused(1, &["other content"]);
    assert_eq!(site.finish(&["3", "--deadline", "200ms"]).await["state"], "expired");
}

#[tokio::test]
async fn bad_input_is_refused_before_connecting() {
    let site = Site::offline();
    site.write("tasks.jsonl", "{\"n\":1}\n{\"n\":2}\n");
    site.write("bad.json", "{\n  \"a\": 1,\n}\n");
    let deep = "[".repeat(10_000);
    let cases: &[(&[&str], &str)] = &[
        (&["a..b", "1"], "invalid subject"),
        (&["a.*", "-", "--lines"], "wildcard"),
        (&["job", "@bad.json"], "line 3, column 1"),
        (&["job", r#"{"a":1,"a":2}"#], "duplicate key \"a\""),
        (&["job", &deep], "nesting"),
        (&["job", "@tasks.jsonl"], "add --lines"),
        (&["job", "tasks.jsonl"], "write @tasks.jsonl"),
        (&["job", "```json\n{}\n```"], "Markdown code fence"),
        (&["job", "hello"], "--raw"),
        (&["job", "@gone.json"], "gone.json does not exist"),
        (&["job", "-"], "standard input is empty"),
        (&["job", "{}", "--key-field", "/id"], "missing from the payload"),
        (&["job", "@tasks.jsonl", "--lines", "--key-field", "n"], "starts with '/'"),
        (&["job", "1"], "fencepost dev"),
    ];
    for (args, cause) in cases {
        let ran = site.run(&[&["submit"], *args].concat()).await.refused(1, &[cause]);
        assert_eq!(ran.stderr.lines().count(), 1, "{ran:?}");
    }
}

#[tokio::test]
async fn the_namespace_sets_the_limits() {
    let site = Site::new().await;
    let large = format!("\"{}\"", "x".repeat(3 << 20));
    site.run(&["init", "--max-payload", "2MiB"]).await.ok();
    site.feed(&["submit", "job", "-"], &large).await.refused(1, &["limit of 2097152"]);
    site.feed(&["submit", "job", "-", "--raw"], &large).await.refused(1, &["limit of 2097152"]);
    site.run(&["submit", "job", "1", "--deadline", "8d"]).await.refused(1, &["limit of 7d"]);
    site.run(&["submit", "job", "1", "--backoff", "2s,1s"]).await.refused(1, &["backoff"]);
    site.run(&["init", "--max-payload", "1KiB"]).await.ok();
    site.run(&["submit", "job", &"x".repeat(1025), "--raw"]).await.refused(1, &["limit of 1024"]);
    assert!(site.list(&[]).await.is_empty());

    site.run(&["init", "--max-payload", "4MiB"]).await.ok();
    site.feed(&["submit", "job", "-"], &large).await.ok();
    assert_eq!(site.list(&[]).await[0]["payload"].to_string(), large);
}

#[tokio::test]
async fn wait_prints_the_finished_task() {
    let site = Site::new().await;
    let _worker = site.worker(&[], "grep 7").await;
    let exact = "[7,18446744073709551615]";
    for duplicate in [false, true] {
        let task = site.run(&["submit", "job", exact, "--wait", "--json"]).await.ok().json();
        assert_eq!(task["result"].to_string(), exact);
        assert_eq!((&task["duplicate"], &task["attempts"]), (&json!(duplicate), &json!(1)));
    }
    assert_has(
        &site.run(&["submit", "job", exact, "--wait"]).await.ok().stdout,
        &["result", exact],
    );
    let failed = site.run(&["submit", "job", "8", "--attempts", "1", "--wait", "--json"]).await;
    assert_eq!(failed.exits(1, &["ended as failed"]).json()["state"], "failed");
}
