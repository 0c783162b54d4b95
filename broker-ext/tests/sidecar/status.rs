//! Counts, explanations, changes and metrics, within a token's rights.

use std::collections::BTreeSet;

use fencepost_testkit::eventually;
use serde_json::json;

use crate::cli::{Site, assert_has};
use crate::support::{Sidecar, client};

#[tokio::test]
async fn a_token_sees_its_own_subjects_and_labels_are_bounded() {
    let site = Site::new().await;
    site.write(
        "sidecar.toml",
        "[[token]]\nsecret = 'all'\n[[token]]\nsecret = 'team'\nsubjects = ['job']",
    );
    let sidecar = Sidecar::start(&site, &["--config", "sidecar.toml"]).await;
    let [all, team] =
        ["all", "team"].map(|token| sidecar.header("Authorization", &format!("Bearer {token}")));
    let metrics = async |wanted: &str| {
        eventually(wanted, || async {
            Some(all.get("/metrics").await.text).filter(|text| text.contains(wanted))
        })
        .await
    };
    team.get("/v1/changes?subject=other").await.refused(403, "forbidden", &[]);
    let mut changes = team.events("/v1/changes", None).await;
    changes.expect("following").await;

    metrics("fencepost_monitor_up 1").await;
    all.submit(json!({"subject": "a.s0", "payload": 1})).await;
    let id = team.submit(json!({"payload": 1})).await;
    assert_eq!(changes.expect("change").await["id"], id);
    let job = r#"fencepost_namespace="default",subject="job""#;
    metrics(&format!("fencepost_alarms{{{job},kind=\"no_worker\"}} 1")).await;
    let told = team.get(&format!("/v1/tasks/{id}/explain")).await.ok();
    assert_has(told["now"].as_str().unwrap(), &["no worker serves this subject"]);

    let claim = team.claim(json!({})).await;
    team.say(&claim, "complete", json!({"result": 2})).await.ok();
    let client = client(&site).await;
    futures::future::try_join_all(
        (0..150).map(|n| client.submit(format!("a.s{n}"), 1).into_future()),
    )
    .await
    .unwrap();
    let status = team.get("/v1/status").await.ok();
    assert_eq!(status["subjects"].as_array().unwrap().len(), 1);
    assert_eq!((&status["subjects"][0]["succeeded"], &status["alarms"]), (&json!(1), &json!([])));

    let text = metrics(r#"subject="(other)",state="backlog"} 51"#).await;
    assert_eq!(text.lines().filter(|line| line.starts_with("fencepost_workers{")).count(), 101);
    assert_has(
        &text,
        &[
            &format!("fencepost_task_seconds_count{{{job}}} 1"),
            &format!("fencepost_tasks_ended_total{{{job},state=\"succeeded\"}} 1"),
        ],
    );
    assert!(!team.get("/metrics").await.text.contains("a.s1"));
    assert!(!sidecar.get("/metrics").await.text.contains("subject="));

    let rules = include_str!("../../../deploy/alerts.yml");
    let words = rules.split(|it: char| !it.is_ascii_lowercase() && it != '_');
    let names: BTreeSet<_> = words.filter(|word| word.starts_with("fencepost_")).collect();
    assert!(names.len() > 5);
    assert_has(&text, &Vec::from_iter(names));
}
