//! Schedules, fired by several sidecars and set within a token's rights.

use std::time::Duration;

use fencepost_testkit::eventually;
use serde_json::json;

use crate::cli::{Site, assert_has};
use crate::support::{Sidecar, client};

#[tokio::test]
async fn three_sidecars_give_each_tick_one_task_though_the_active_one_is_killed() {
    let site = Site::new().await;
    let mut first = Sidecar::start(&site, &[]).await;
    let body = json!({"cron": "* * * * * *", "subject": "job", "payload": 1});
    let start = first.put("/v1/schedules/beat", body).await.ok()["next_at"].clone();
    // Alone until it has fired, it is sure to be the active keeper.
    assert_eq!(first.claim(json!({})).await["tick"], json!({"schedule": "beat", "at": start}));
    let others = [Sidecar::start(&site, &[]).await, Sidecar::start(&site, &[]).await];
    let schedule = client(&site).await.schedule("beat");
    let fires = async |ticks: u64| {
        let until = schedule.status().await.unwrap().next_at.unwrap() + Duration::from_secs(ticks);
        let last = || async { schedule.status().await.unwrap().last.map(|last| last.at) };
        eventually("more ticks", || async { last().await >= Some(until) }).await;
    };
    fires(1).await;
    first.running.process.kill().await;
    fires(7).await;

    let tasks = others[0].get("/v1/tasks").await.lines();
    let time = |text: &serde_json::Value| humantime::parse_rfc3339(text.as_str().unwrap()).unwrap();
    let mut ticks: Vec<_> = tasks.iter().map(|task| time(&task["tick"]["at"])).collect();
    ticks.sort();
    let expected = (0..ticks.len().max(10) as u64).map(|n| time(&start) + Duration::from_secs(n));
    assert_eq!(ticks, expected.collect::<Vec<_>>());
}

#[tokio::test]
async fn a_token_schedules_only_what_it_may_submit() {
    let site = Site::new().await;
    let tokens = [
        ("all", ""),
        ("own", "subjects = ['own.>']"),
        ("read", "verbs = ['read']"),
        ("blind", "verbs = ['submit']"),
    ];
    let entry = |(token, limits)| format!("[[token]]\nsecret = '{token}'\n{limits}\n");
    site.write("sidecar.toml", tokens.map(entry).concat());
    let sidecar = Sidecar::start(&site, &["--config", "sidecar.toml"]).await;
    let [all, own, read, blind] =
        tokens.map(|(token, _)| sidecar.header("authorization", &format!("Bearer {token}")));
    let on = |subject| json!({"cron": "@yearly", "subject": subject, "payload": 1});
    all.put("/v1/schedules/theirs", on("pay")).await.ok();
    own.put("/v1/schedules/mine", on("own.job")).await.ok();
    for reply in [
        own.put("/v1/schedules/mine", on("pay")).await,
        own.put("/v1/schedules/theirs", on("own.job")).await,
        own.get("/v1/schedules/theirs").await,
        own.post("/v1/schedules/theirs/pause", json!({})).await,
        own.send("DELETE", "/v1/schedules/theirs", "").await,
        read.put("/v1/schedules/new", on("pay")).await,
        read.post("/v1/schedules/mine/resume", json!({})).await,
        blind.get("/v1/schedules").await,
    ] {
        reply.refused(403, "forbidden", &[]);
    }
    assert_eq!(own.get("/v1/schedules").await.lines().len(), 1);
    assert_eq!(read.get("/v1/schedules").await.lines()[1]["subject"], "pay");
    let paused = blind.post("/v1/schedules/theirs/pause", json!({})).await.ok();
    assert_eq!((&paused["paused"], paused.get("payload")), (&json!(true), None));
    assert_eq!(own.send("DELETE", "/v1/schedules/mine", "").await.ok()["removed"], true);
    own.get("/v1/schedules/mine").await.refused(404, "not_found", &["no schedule"]);
}

#[tokio::test]
async fn the_command_line_sets_a_schedule_and_a_command_sees_its_tick() {
    let site = Site::new().await;
    let set = ["schedule", "set", "beat", "* * * * * *", "job", "1"];
    let with = async |flags: &[&str]| site.run(&[&set[..], flags].concat()).await;
    with(&["--missed", "some"]).await.refused(2, &["latest, skip"]);
    with(&["--time-zone", "CEST"]).await.refused(1, &["unknown time zone"]);
    let flags = ["--grace", "1s", "--missed", "all", "--attempts", "2", "--json"];
    let first = with(&flags).await.ok().json()["next_at"].as_str().unwrap().replace(".000000", "");
    let list = || site.run(&["schedule", "list"]);
    eventually("a warning", || async { list().await.ok().stderr.contains("overdue") }).await;

    let _worker =
        site.worker(&[], "printf %s \"$FENCEPOST_SCHEDULE $FENCEPOST_SCHEDULED_AT\"").await;
    let _sidecar = Sidecar::start(&site, &[]).await;
    eventually("the first tick's result", || async {
        site.list(&[]).await.iter().any(|task| task["result"] == format!("beat {first}"))
    })
    .await;
    assert_has(&site.run(&["schedule", "pause", "beat"]).await.ok().stdout, &["all=100", "paused"]);
    site.run(&["schedule", "resume", "beat"]).await.ok();
    site.run(&["schedule", "remove", "beat"]).await.ok();
    site.run(&["schedule", "show", "beat"]).await.refused(1, &["no schedule"]);
}
