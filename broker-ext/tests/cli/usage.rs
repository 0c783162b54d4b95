//! Usage errors, `key` and `init`.

use serde_json::json;

use crate::support::{Site, assert_has};

#[tokio::test]
async fn wrong_usage_exits_2_and_says_what_to_write() {
    let site = Site::offline();
    let cases: &[(&[&str], &str)] = &[
        (&[], "Usage"),
        (&["sumbit"], "submit"),
        (&["submit", "job"], "<PAYLOAD>"),
        (&["submit", "job", "1", "--deadline", "30"], "write 30s"),
        (&["submit", "job", "1", "--delay", "99999999999999999999d"], "at most 36500d"),
        (&["submit", "job", "1", "--backoff", "1s,\u{1b}[2J"], "such as 500ms"),
        (&["submit", "job", "1", "--key", "k", "--key-field", "/a"], "cannot be used with"),
        (&["submit", "job", "-", "--key", "k", "--lines"], "cannot be used with"),
        (&["work", "job"], "<COMMAND>"),
        (&["task", "list", "--state", "done"], "succeeded"),
        (&["init", "--max-payload", "big"], "64MiB"),
    ];
    for (args, advice) in cases {
        assert!(!site.run(args).await.refused(2, &[advice]).stderr.contains('\u{1b}'));
    }
}

#[tokio::test]
async fn key_needs_no_broker_and_follows_the_content() {
    let site = Site::offline();
    let key = async |args: &[&str]| site.run(&[&["key", "job"], args].concat()).await.ok().stdout;
    let plain = key(&[r#"{"a":1,"b":2}"#]).await;
    assert_eq!(plain.len(), "job.".len() + 32 + 1);
    assert_eq!(key(&[r#"{ "b": 2.0, "a": 1 }"#]).await, plain);
    assert_eq!(
        key(&[r#"{"a":1,"b":2}"#, "--json"]).await,
        format!("{}\n", json!({"id": plain.trim()}))
    );
    assert_ne!(key(&[r#"{"a":1,"b":2}"#, "--raw"]).await, plain);
    assert_ne!(key(&[r#"{"a":1,"b":2}"#, "--scope", "s"]).await, plain);
    assert_eq!(key(&["1", "--key", "k"]).await, key(&["2", "--key", "k"]).await);
    let by_field = async |payload| key(&[payload, "--key-field", "/a~1b/0"]).await;
    assert_eq!(by_field(r#"{"a/b":[1],"c":1}"#).await, by_field(r#"{"a/b":[1],"c":2}"#).await);

    let each = site.feed(&["key", "job", "-", "--lines"], "-5\nnope\n{\"b\":2,\"a\":1}\n").await;
    assert_eq!(each.exits(1, &["line 2: invalid JSON"]).stdout, key(&["-5"]).await + &plain);
}

#[tokio::test]
async fn init_applies_only_the_flags_given() {
    let site = Site::bare("").await;
    site.run(&["task", "list"]).await.refused(1, &["fencepost init"]);
    site.run(&["init", "--partitions", "2", "--max-payload", "2MiB"]).await.ok();
    let settings = site.run(&["init", "--retention", "1.5d", "--json"]).await.ok().json();
    let expected = json!({
        "namespace": "default", "replicas": 1, "partitions": 2,
        "retention": "1d12h", "max_payload_bytes": 2 << 20,
    });
    assert_eq!(settings, expected);
    assert_has(&site.run(&["init"]).await.ok().stdout, &["partitions   2", "1d12h"]);
    site.run(&["init", "--partitions", "3"]).await.refused(1, &["cannot change"]);
}
