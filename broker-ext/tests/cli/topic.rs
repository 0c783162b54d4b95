//! `fencepost topic`

use serde_json::json;

use crate::support::{Running, Site, assert_has};

async fn subscriber(site: &Site, group: &str, flags: &[&str], script: &str) -> Running {
    let start = ["topic", "subscribe", "order.>", "--group", group];
    let args = [&start, flags, &["--", "sh", "-c", script]].concat();
    let subscriber = Running::start(site.command(&args));
    subscriber.says("ready").await;
    subscriber
}

#[tokio::test]
async fn a_command_handles_an_event_and_the_publisher_hears_of_it() {
    let site = Site::new().await;
    let script = r#"echo "$FENCEPOST_TOPIC $FENCEPOST_EVENT_ID $(cat)" >> heard"#;
    let mut mailer = subscriber(&site, "mail\u{1b}er", &[], script).await;
    let publish = ["topic", "publish", "order.paid", "17"];
    let event = site.run(&[&publish[..], &["--wait", "50s", "--json"]].concat()).await.ok().json();
    let id = event["id"].as_str().unwrap();
    assert_eq!((&event["duplicate"], &event["acknowledged"]), (&json!(false), &json!(true)));
    assert_eq!(site.run(&publish).await.ok().stdout, format!("{id}  duplicate\n"));
    let heard = std::fs::read_to_string(site.path("heard")).unwrap();
    assert_eq!(heard, format!("order.paid {id} 17\n"));
    assert_eq!(site.list(&[]).await.len(), 0);

    site.run(&["topic", "create-group", ">", "--group", "ledger"]).await.ok();
    let late = site.run(&["topic", "show", id, "--wait", "100ms"]).await;
    let late = late.exits(1, &["not acknowledged by \"ledger\" (queued)"]);
    assert_has(&late.stdout, &["mail\\u001ber", "succeeded", "not picked up"]);
    site.run(&["topic", "show", id, "--wait", "1s", "--group", "mail\u{1b}er"]).await.ok();
    let groups = site.run(&["topic", "groups", "--json"]).await.ok().json_lines();
    assert_eq!((groups.len(), &groups[0]["pattern"]), (2, &json!(">")));

    site.run(&["topic", "remove-group", "mail\u{1b}er"]).await.ok();
    mailer.exits(1).await;
    assert_has(&mailer.stderr(), &["was removed"]);
}

#[tokio::test]
async fn dead_letters_are_listed_and_retried_as_tasks() {
    let site = Site::new().await;
    let _picky = subscriber(&site, "picky", &["--attempts", "1"], "test -e fixed").await;
    let publish = ["topic", "publish", "order.paid", "1", "--wait", "50s", "--json"];
    let event = site.run(&publish).await.exits(1, &["\"picky\" (failed)"]).json();
    let dead = site.run(&["topic", "dead-letters", "picky", "--json"]).await.ok().json();
    assert_eq!(dead["event"], json!({"id": event["id"], "group": "picky"}));
    site.write("fixed", "");
    site.run(&["task", "retry", dead["id"].as_str().unwrap()]).await.ok();
    assert_eq!(site.run(&publish).await.ok().json()["duplicate"], true);
}

#[tokio::test]
async fn lines_are_published_and_bad_input_is_named() {
    let site = Site::new().await;
    let lines = site.feed(&["topic", "publish", "news", "-", "--lines"], "1\n2\n1\nx\n").await;
    let lines = lines.exits(1, &["line 4", "2 new, 1 duplicate, 1 refused"]);
    let said: Vec<_> = lines.stdout.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    assert_eq!(said, ["new", "new", "duplicate"]);

    site.run(&["topic", "create-group", "news", "--group", "g"]).await.ok();
    let refusals: [(&[&str], i32, &str); 7] = [
        (&["subscribe", "sport", "--group", "g", "--", "cat"], 1, "subscribes to news"),
        (&["publish", "news.*", "1"], 1, "wildcard"),
        (&["publish", "news", "3", "--wait", "1s", "--group", ""], 1, "group name"),
        (&["publish", "news", "3", "--group", "g"], 2, "--wait"),
        (&["publish", "news", "3", "--lines", "--wait", "1s"], 2, "--lines"),
        (&["show", "news"], 1, "invalid event id"),
        (&["dead-letters", "h"], 1, "not found"),
    ];
    for (args, code, words) in refusals {
        site.run(&[&["topic"], args].concat()).await.refused(code, &[words]);
    }
    assert_has(&site.run(&["topic", "publish", "news", "3"]).await.ok().stdout, &["  new"]);
}
