//! Which connections time out, and which never do.

use std::future::ready;

use fencepost_testkit::eventually;
use serde_json::json;

use super::{Wire, gauge_reaches};
use crate::cli::{Site, assert_has};
use crate::support::Sidecar;

/// More than the sockets of both sides hold.
const LARGE_BYTES: usize = 16 << 20;

/// A sidecar that soon times out, and one that does not, to set things up and to look on.
async fn impatient() -> (Site, Sidecar, Sidecar) {
    let site = Site::new().await;
    let hasty = Sidecar::start(&site, &["--idle-timeout", "2s"]).await;
    let other = Sidecar::start(&site, &[]).await;
    (site, hasty, other)
}

#[tokio::test]
async fn slow_and_idle_clients_are_closed_but_not_one_that_waits() {
    let (_site, sidecar, other) = impatient().await;
    let id = other.submit(json!({"payload": 1})).await;
    let mut waiting = Wire::waiting(&sidecar, &id).await;
    let mut following = sidecar.events(&format!("/v1/tasks/{id}/events"), None).await;
    following.expect("task").await;

    let silent = Wire::open(&sidecar).await;
    let idle = Wire::head(&sidecar, "GET /healthz", "").await;
    let mut slow_head = Wire::open(&sidecar).await;
    slow_head.send("GET /healthz HTTP/1.1\r\nHo").await;
    let dripping = Wire::head(&sidecar, "POST /v1/tasks", "Content-Length: 10000\r\n").await;
    eventually("a reply to a body that drips", || {
        _ = dripping.0.try_write(b" ");
        ready(dripping.0.try_read(&mut [0]).is_ok())
    })
    .await;
    assert_has(&dripping.rest().await, &["408", "too slowly"]);
    assert_has(&idle.rest().await, &["200 OK"]);
    assert_eq!((silent.rest().await, slow_head.rest().await), Default::default());

    other.post(&format!("/v1/tasks/{id}/cancel"), json!({})).await.ok();
    waiting.hears("cancelled").await;
    assert_eq!(following.expect("task").await["state"], "cancelled");
}

#[tokio::test]
async fn a_reader_that_stops_is_closed_unless_it_is_a_worker() {
    let (_site, sidecar, other) = impatient().await;
    let held = other.submit(json!({"payload": "small"})).await;
    let mut worker =
        Wire::post(&sidecar, "/v1/workers", json!({"subject": "job", "concurrency": 2})).await;
    let heard = worker.hears("\"small\"").await;
    let after = |key: &str| heard.split(key).nth(1).unwrap().split(['"', ',', '}']).next().unwrap();
    let fence: u64 = after("\"fence\":").parse().unwrap();
    let take = format!("/v1/workers/{}/take", after("\"worker\":\""));
    sidecar.post(&take, json!({"tasks": [{"id": held, "fence": fence}]})).await.ok();

    let large = other.submit(json!({"payload": "x".repeat(LARGE_BYTES)})).await;
    worker.hears("xxxx").await;
    let mut reader = Wire::head(&sidecar, &format!("GET /v1/tasks/{large}"), "").await;
    reader.hears("200 OK").await;
    // The worker got stuck first. What remains is its connection, and the one that asks.
    gauge_reaches(&sidecar, "connections", 2).await;
    assert!(reader.rest().await.len() < LARGE_BYTES);
    gauge_reaches(&sidecar, "work", 1).await;

    drop(worker);
    gauge_reaches(&sidecar, "work", 0).await;
    eventually("the release", || async { other.task(&held).await["state"] == "queued" }).await;
}

#[tokio::test]
async fn a_request_ends_with_its_connection() {
    let (_site, sidecar, _) = impatient().await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    let waiting = Wire::waiting(&sidecar, &id).await;
    let following = sidecar.events(&format!("/v1/tasks/{id}/events"), None).await;
    gauge_reaches(&sidecar, "requests_in_flight", 2).await;
    drop((waiting, following));
    gauge_reaches(&sidecar, "requests_in_flight", 0).await;
}
