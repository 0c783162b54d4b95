//! `demo`

use std::fs;
use std::future::ready;
use std::process::Command;

use fencepost_testkit::eventually;
use serde_json::json;

use crate::support::{Running, Site, assert_has, await_gone, processes, run};

/// The demo with a temporary directory of its own, and connection settings that lead nowhere.
fn demo(site: &Site, flags: &[&str]) -> Command {
    fs::create_dir(site.path("tmp")).unwrap();
    let mut command = site.command(&[&["demo"], flags].concat());
    command.env("TMPDIR", site.path("tmp"));
    command.env("FENCEPOST_NAMESPACE", "not valid").env("NATS_CREDS", "gone.creds");
    command.env("FENCEPOST_IDENTITY", "gone.key").env("FENCEPOST_ADMINISTRATOR", "not a key");
    command
}

fn leftovers(site: &Site) -> usize {
    fs::read_dir(site.path("tmp")).unwrap().count()
}

#[tokio::test]
async fn it_reports_the_counts_as_json() {
    let site = Site::offline();
    let report = run(demo(&site, &["--json"])).await.ok().json();
    let (first, last) = report["scenes"].as_array().unwrap().split_at(3);
    let trials = first.iter().flat_map(|scene| {
        let trials = scene["trials"].as_array().unwrap().iter();
        trials.map(|t| json!([scene["scene"], t["queue"], t["handler_runs"], t["results_from"]]))
    });
    let expected = json!([
        ["dispatched_twice", "bare", 2, ["A", "A"]],
        ["dispatched_twice", "fencepost", 1, ["A"]],
        ["dead_worker", "bare", 2, ["A", "B"]],
        ["dead_worker", "bare_ack_first", 1, []],
        ["dead_worker", "fencepost", 2, ["B"]],
        ["frozen_worker", "bare", 2, ["B", "A"]],
        ["frozen_worker", "fencepost", 2, ["B"]],
    ]);
    assert_eq!(json!(trials.collect::<Vec<_>>()), expected);
    let endings = last.iter().flat_map(|scene| {
        let trials = scene["trials"].as_array().unwrap().iter();
        trials.map(|t| json!([scene["scene"], t["queue"], t["ended"], t["results_from"]]))
    });
    let expected = json!([
        ["loop", "bare", false, []],
        ["loop", "fencepost", true, []],
        ["orphan", "bare", false, []],
        ["orphan", "fencepost", true, ["the parent"]],
    ]);
    assert_eq!(json!(endings.collect::<Vec<_>>()), expected);
    assert_eq!(last[0]["trials"][1]["handler_runs"], 3);
    assert_eq!(report["promises_kept"], true);
    assert_eq!(leftovers(&site), 0);
}

#[tokio::test]
async fn it_fits_80_columns() {
    let story = run(demo(&Site::offline(), &[])).await.ok().stdout;
    assert_has(&story, &["2 (from B and A)", "1 (from B)", "at least"]);
    assert!(story.lines().all(|line| line.chars().count() < 80), "{story}");
}

#[tokio::test]
async fn ctrl_c_leaves_nothing_behind() {
    let site = Site::offline();
    let mut demo = Running::start(demo(&site, &[]));
    demo.process.line_containing("3. A frozen worker").await;
    let pid = demo.process.pid();
    let children = eventually("a frozen worker", || {
        let children: Vec<_> = processes().into_iter().filter(|row| row.1 == pid).collect();
        ready(children.iter().any(|row| row.2.starts_with('T')).then_some(children))
    });
    let children: Vec<_> = children.await.iter().map(|row| row.0).collect();
    assert_eq!(demo.process.interrupt().await.code(), Some(1));
    demo.says("interrupted").await;
    assert_eq!(leftovers(&site), 0);
    await_gone(&children).await;
}
