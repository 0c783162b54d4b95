//! Pauses and bulk changes, within a token's rights.

use serde_json::json;

use crate::support::start;

#[tokio::test]
async fn a_pause_holds_claims_until_it_is_lifted() {
    let (_site, sidecar) = start().await;
    sidecar.post("/v1/pauses", json!({"subject": "job", "reason": "why"})).await.ok();
    let id = sidecar.submit(json!({"payload": 1})).await;
    sidecar.post("/v1/claims", json!({"subject": ">", "wait": "50ms"})).await.is(204);
    assert_eq!(sidecar.get("/v1/pauses").await.ok()["pauses"][0]["reason"], "why");
    let dry = sidecar.post("/v1/bulk/cancel", json!({"subject": ">", "dry_run": true})).await;
    assert_eq!(dry.lines(), [json!({"id": id, "was": "queued", "done": false})]);
    let wrong = sidecar.post("/v1/bulk/retry", json!({"subject": ">", "state": "queued"})).await;
    wrong.refused(400, "invalid_input", &["cannot be retried"]);
    assert_eq!(sidecar.get("/v1/tasks?older_than=1h").await.lines().len(), 0);

    let resume = sidecar.post("/v1/pauses/resume", json!({"subject": "job"}));
    let (claim, resumed) = tokio::join!(sidecar.claim(json!({})), resume);
    assert_eq!((&claim["attempt"], &resumed.ok()["resumed"]), (&json!(1), &json!(true)));
}
