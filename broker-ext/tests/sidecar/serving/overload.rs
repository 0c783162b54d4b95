//! More requests and connections than the sidecar takes on.

use serde_json::{Value, json};

use super::{Wire, gauge_reaches, running_task};
use crate::cli::{Site, assert_has};
use crate::support::{Sidecar, start};

async fn small() -> (Site, Sidecar) {
    let site = Site::new().await;
    let sidecar = Sidecar::start(&site, &["--max-requests", "4", "--idle-timeout", "10m"]).await;
    (site, sidecar)
}

async fn only_running_work_gets_served(sidecar: &Sidecar, task: &str, fence: Value, cause: &str) {
    let refused = sidecar.get("/v1/namespace").await;
    refused.refused(429, "overloaded", &[cause]);
    assert_eq!(refused.headers["retry-after"], "1");
    sidecar.get("/healthz").await.ok();
    sidecar.post(&format!("{task}/heartbeat"), json!({"fence": fence})).await.ok();
    sidecar.post(&format!("{task}/complete"), json!({"fence": fence, "result": 1})).await.ok();
}

#[tokio::test]
async fn waiters_do_not_starve_running_work() {
    let (_site, sidecar) = small().await;
    let (task, fence) = running_task(&sidecar).await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    let _waiting = futures::future::join_all((0..4).map(|_| Wire::waiting(&sidecar, &id))).await;
    gauge_reaches(&sidecar, "requests_in_flight", 4).await;
    only_running_work_gets_served(&sidecar, &task, fence, "requests in flight").await;
}

#[tokio::test]
async fn idle_connections_do_not_starve_running_work() {
    let (_site, sidecar) = small().await;
    let (task, fence) = running_task(&sidecar).await;
    gauge_reaches(&sidecar, "connections", 1).await;
    let mut idle = Vec::new();
    // One that is taken as a spare is closed after its reply, which shows that all else is full.
    loop {
        let mut wire = Wire::head(&sidecar, "GET /healthz", "").await;
        if !wire.hears("{}").await.contains("connection: close") {
            idle.push(wire);
        } else if idle.len() == 8 {
            break;
        }
        assert!(idle.len() <= 8);
    }
    only_running_work_gets_served(&sidecar, &task, fence, "open connections").await;
}

#[tokio::test]
async fn no_request_adds_a_label_to_the_metrics() {
    let (_site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    sidecar.task(&id).await;
    sidecar.send("BREW", "/teapot", "").await.is(404);
    let metrics = sidecar.get("/metrics").await.text;
    let known = r#"requests_total{method="GET",route="/v1/tasks/{id}",status="200"} 1"#;
    assert_has(&metrics, &[known, r#"{method="other",route="other",status="404"} 1"#]);
    assert!(![&id, "BREW", "teapot"].iter().any(|text| metrics.contains(text)));
}
