//! `task show`, `wait`, `list`, `cancel` and `retry`.

use serde_json::json;

use crate::support::{Running, Site, assert_has};

#[tokio::test]
async fn a_task_is_cancelled_retried_and_awaited() {
    let site = Site::new().await;
    let id = site.submit(&["1"]).await;
    let task = async |verb| site.run(&["task", verb, &id, "--json"]).await;
    site.run(&["task", "wait", &id, "--timeout", "50ms"]).await.refused(1, &["still queued"]);
    task("retry").await.refused(1, &["queued"]);
    assert_eq!(task("cancel").await.ok().json()["state"], "cancelled");
    assert_eq!(task("wait").await.exits(1, &["task retry"]).json()["state"], "cancelled");
    assert_eq!(task("retry").await.ok().json()["state"], "queued");

    let mut waiter = Running::start(site.command(&["task", "wait", &id]));
    waiter.says("queued for a worker on job").await;
    let _worker =
        site.worker(&["--name", "ann"], "until [ -e go ]; do sleep 0.05; done; cat").await;
    waiter.says("running attempt 1 of 5 on ann").await;
    site.write("go", "");
    assert_has(&waiter.process.remaining_lines().await.join("\n"), &[&id, "succeeded"]);
    waiter.exits(0).await;
    site.run(&["task", "wait", &id, "--timeout", "0s"]).await.ok();
    task("cancel").await.refused(1, &["succeeded"]);
}

#[tokio::test]
async fn an_unknown_or_malformed_id_is_refused() {
    let site = Site::new().await;
    let unknown = format!("job.{}", "a".repeat(32));
    for verb in ["show", "wait", "cancel", "retry"] {
        site.run(&["task", verb, &unknown]).await.refused(1, &[&unknown]);
        Site::offline().run(&["task", verb, "job"]).await.refused(1, &["invalid task id"]);
    }
}

#[tokio::test]
async fn list_filters_and_pages() {
    let site = Site::new().await;
    site.run(&["task", "list"]).await.refused(0, &["no task matches"]);
    let many: String = (0..1100).map(|n| format!("{n}\n")).collect();
    site.feed(&["submit", "other.job", "-", "--lines"], many).await.ok();
    let id = site.submit(&["1"]).await;
    site.run(&["task", "cancel", &id]).await.ok();

    assert_eq!(site.list(&["--subject", "other.>"]).await.len(), 1100);
    assert_eq!(site.list(&["--state", "cancelled"]).await, [site.show(&id).await]);
    assert!(site.list(&["--state", "queued", "--subject", "job"]).await.is_empty());
    site.run(&["task", "list", "--subject", "a..b"]).await.refused(1, &["invalid subject"]);

    let table = site.run(&["task", "list"]).await.ok().stdout;
    let column = table.find("STATE").unwrap();
    let states: Vec<_> = table.lines().skip(1).map(|row| &row[column..column + 6]).collect();
    assert_eq!(states, [vec!["queued"; 1100], vec!["cancel"]].concat());
}

#[tokio::test]
async fn list_goes_on_after_an_unreadable_record() {
    let site = Site::new().await;
    let (damaged, sound) = (site.submit(&["1"]).await, site.submit(&["2"]).await);
    let jetstream = async_nats::jetstream::new(async_nats::connect(&site.url).await.unwrap());
    let subject = format!("$KV.*.task.{damaged}");
    let stream = jetstream.stream_by_subject(&subject).await.unwrap();
    let subject = subject.replace('*', stream.strip_prefix("KV_").unwrap());
    jetstream.publish(subject, "junk".into()).await.unwrap().await.unwrap();
    let ran = site.run(&["task", "list", "--json"]).await.exits(0, &["warning:", &damaged]);
    assert_eq!(ran.json()["id"], sound);
}

#[tokio::test]
async fn users_text_cannot_steer_a_terminal() {
    let site = Site::new().await;
    let tricky = "a\u{1b}[2J\u{9b}\u{202e}\rz";
    site.write("noise", tricky);
    let _worker = site.worker(&["--name", tricky], "cat noise >&2; exit 1").await;
    let id = site.submit(&[&json!(tricky).to_string(), "--attempts", "1"]).await;
    assert_eq!(site.wait(&id).await["payload"], tricky);
    let file = format!("@{tricky}");
    let commands: [&[&str]; 4] = [
        &["task", "show", &id],
        &["task", "show", &id, "--json"],
        &["task", "list"],
        &["submit", "job", &file],
    ];
    for args in commands {
        let ran = site.run(args).await;
        let printed = ran.stdout + &ran.stderr;
        assert_has(&printed, &[r"a\u001b[2J\u009b\u202e\rz"]);
        assert!(!printed.contains(['\u{1b}', '\u{9b}', '\u{202e}', '\r']), "{printed:?}");
    }
}
