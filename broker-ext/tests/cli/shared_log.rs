//! `shared-log`

use serde_json::json;

use crate::support::{Running, Site, assert_has, parse};

#[tokio::test]
async fn append_read_and_follow() {
    let site = Site::new().await;
    let log = async |args: &[&str]| site.run(&[&["shared-log"], args].concat()).await;
    let mut follower =
        Running::start(site.command(&["shared-log", "follow", "a/b", "--json", "--to", "3"]));
    assert_eq!(log(&["read", "a/b"]).await.ok().stdout, "");
    assert_eq!(log(&["append", "a/b", "-1", "--author", "x\n\u{1b}"]).await.ok().stdout, "1\n");
    let second = log(&["append", "a/b", r#"{"n": 2}"#, "--if-version", "1", "--json"]).await;
    assert_eq!(second.ok().json(), json!({ "version": 2 }));
    let late = log(&["append", "a/b", "0", "--if-version", "1", "--json"]).await;
    assert_eq!(late.exits(1, &["at version 2, not 1"]).json(), json!({ "current": 2 }));
    site.feed(&["shared-log", "append", "a/b", "-", "--raw"], [0xff]).await.ok();

    let entries = log(&["read", "a/b", "--json"]).await.ok().json_lines();
    assert_eq!(
        (&entries[1]["value"]["n"], &entries[2]["value_base64"]),
        (&json!(2), &json!("/w=="))
    );
    let followed = follower.process.remaining_lines().await;
    assert_eq!(followed.iter().map(|line| parse(line)).collect::<Vec<_>>(), entries);
    follower.exits(0).await;
    assert_eq!(log(&["read", "a/b", "--to", "2", "--json"]).await.json_lines(), entries[..2]);
    assert_has(&log(&["read", "a/b", "--at", "1"]).await.ok().stdout, &[r"x\n\u001b  -1"]);
    log(&["read", "a/b", "--at", "4"]).await.refused(1, &["no version 4: it is at 3"]);

    log(&["append", "a/b", "hello"]).await.refused(1, &["--raw"]);
    site.write("large", vec![b'a'; 200_000]);
    log(&["append", "a/b", "@large", "--raw"]).await.refused(1, &["too large", "131072"]);
    assert_eq!(log(&["head", "a/b"]).await.ok().stdout, "3\n");
}
