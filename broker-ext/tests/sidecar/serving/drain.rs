//! Stopping.

use rustix::process::Signal;
use serde_json::json;

use super::{Wire, gauge_reaches, readiness_reaches, running_task};
use crate::cli::{Running, Site, assert_has, parse};
use crate::support::{Http, Sidecar};

#[tokio::test]
async fn running_work_finishes_and_then_waiters_are_told_to_ask_again() {
    let site = Site::new().await;
    let mut sidecar = Sidecar::start(&site, &["--drain-timeout", "10m"]).await;
    let (task, fence) = running_task(&sidecar).await;
    let queued = sidecar.submit(json!({"payload": 1})).await;
    let (waiting, _idle) = (Wire::waiting(&sidecar, &queued).await, Wire::open(&sidecar).await);
    gauge_reaches(&sidecar, "requests_in_flight", 1).await;

    sidecar.running.process.signal(Signal::TERM);
    readiness_reaches(&sidecar, 503).await;
    sidecar.get("/readyz").await.refused(503, "draining", &[]);
    sidecar.post(&format!("{task}/heartbeat"), json!({"fence": fence})).await.ok();
    sidecar.post(&format!("{task}/complete"), json!({"fence": fence, "result": 1})).await.ok();
    assert_has(&waiting.rest().await, &["503", "\"draining\""]);
    sidecar.running.exits(0).await;
}

#[tokio::test]
async fn the_timeout_or_a_second_signal_leaves_the_work_to_another_sidecar() {
    for (timeout, signal_again) in [("100ms", false), ("10m", true)] {
        let site = Site::new().await;
        let mut sidecar = Sidecar::start(&site, &["--drain-timeout", timeout]).await;
        let (task, fence) = running_task(&sidecar).await;
        sidecar.running.process.signal(Signal::INT);
        sidecar.running.says("Draining").await;
        if signal_again {
            sidecar.running.process.signal(Signal::INT);
        }
        sidecar.running.exits(0).await;
        let next = Sidecar::start(&site, &[]).await;
        next.post(&format!("{task}/complete"), json!({"fence": fence, "result": 1})).await.ok();
    }
}

#[tokio::test]
async fn dev_keeps_its_broker_until_its_sidecar_has_drained() {
    let site = Site::offline();
    site.write("dev.toml", "namespace = 'ours'\ndrain_timeout = '10m'");
    let args = ["dev", "--port", "0", "--config", "dev.toml", "--json"];
    let mut dev = Running::start(site.command(&args));
    let http = Http::at(parse(&dev.process.line().await)["sidecar"].as_str().unwrap());
    assert_eq!(http.get("/v1/namespace").await.ok()["name"], "ours");
    let (task, fence) = running_task(&http).await;
    dev.process.signal(Signal::TERM);
    readiness_reaches(&http, 503).await;
    http.post(&format!("{task}/complete"), json!({"fence": fence, "result": 1})).await.ok();
    dev.exits(0).await;
}
