//! A broker that is late, gone, frozen or unwilling.

use serde_json::json;

use super::{NO_TASK, Wire, gauge_reaches, readiness_reaches};
use crate::cli::Site;
use crate::support::{Sidecar, start};

#[tokio::test]
async fn it_starts_before_its_broker_and_its_namespace() {
    let mut site = Site::bare("").await;
    site.cluster.as_mut().unwrap().stop(0).await;
    let sidecar = Sidecar::start(&site, &[]).await;
    sidecar.get("/healthz").await.ok();
    sidecar.get("/readyz").await.refused(503, "unavailable", &["cannot connect"]);
    let refused = sidecar.get(&format!("/v1/tasks/{NO_TASK}")).await;
    refused.refused(503, "unavailable", &["cannot connect"]);
    assert_eq!(refused.headers["retry-after"], "1");

    site.cluster.as_mut().unwrap().restart(0).await;
    sidecar.running.says("fencepost init").await;
    sidecar.get("/readyz").await.is(503);
    site.run(&["init"]).await.ok();
    readiness_reaches(&sidecar, 200).await;
    sidecar.submit(json!({"payload": 1})).await;
}

#[tokio::test]
async fn a_refusal_that_waiting_cannot_mend_is_fatal() {
    let site = Site::bare("authorization { token: right }").await;
    let args = ["sidecar", "--listen", "127.0.0.1:0", "--token", "wrong"];
    site.run(&args).await.refused(1, &["cannot connect", "token"]);
}

#[tokio::test]
async fn an_outage_ends_requests_that_wait_but_no_stream() {
    let (mut site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    let mut following = sidecar.events(&format!("/v1/tasks/{id}/events"), None).await;
    following.expect("task").await;
    for freeze in [false, true] {
        let mut waiting = Wire::waiting(&sidecar, &id).await;
        gauge_reaches(&sidecar, "requests_in_flight", 2).await;
        let cluster = site.cluster.as_mut().unwrap();
        if freeze {
            cluster.freeze(0).await
        } else {
            cluster.stop(0).await
        }
        sidecar.get("/readyz").await.refused(503, "unavailable", &["broker"]);
        waiting.hears("503 Service Unavailable").await;
        sidecar.get(&format!("/v1/tasks/{id}")).await.refused(503, "unavailable", &["broker"]);
        sidecar.get("/healthz").await.ok();
        if freeze {
            cluster.thaw(0).await
        } else {
            cluster.restart(0).await
        }
        readiness_reaches(&sidecar, 200).await;
    }
    sidecar.post(&format!("/v1/tasks/{id}/cancel"), json!({})).await.ok();
    assert_eq!(following.expect("task").await["state"], "cancelled");
}

#[tokio::test]
async fn a_request_rides_out_a_blip() {
    let site = Site::new().await;
    let proxy = fencepost_testkit::Proxy::start(&site.url).await;
    let sidecar = Sidecar::start(&site, &["--server", proxy.url()]).await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    let mut waiting = Wire::waiting(&sidecar, &id).await;
    gauge_reaches(&sidecar, "requests_in_flight", 1).await;
    proxy.cut();
    sidecar.running.says("lost the connection").await;
    sidecar.get("/readyz").await.is(503);
    proxy.heal();
    sidecar.post(&format!("/v1/tasks/{id}/cancel"), json!({})).await.ok();
    waiting.hears("200 OK").await;
}

#[tokio::test]
async fn it_is_not_ready_without_its_bucket() {
    let (site, sidecar) = start().await;
    let jetstream = async_nats::jetstream::new(async_nats::connect(&site.url).await.unwrap());
    jetstream.delete_stream("KV_fp_default_work0").await.unwrap();
    sidecar.get("/readyz").await.refused(503, "unavailable", &["fencepost init"]);
}
