//! Events and subscriber groups.

use fencepost_client::Failure;
use serde_json::{Value, json};

use crate::support::{client, start};

#[tokio::test]
async fn the_same_content_or_key_is_one_event() {
    let (site, sidecar) = start().await;
    let body = json!({"topic": "order.paid", "payload": u64::MAX});
    let id = sidecar.post("/v1/events", body.clone()).await.is(201)["id"].clone();
    assert_eq!(sidecar.post("/v1/events", body.clone()).await.ok()["duplicate"], true);
    assert_eq!(json!(client(&site).await.publish("order.paid", u64::MAX).await.unwrap().id()), id);

    let keyed = sidecar.header("Idempotency-Key", "order 7");
    let raw = json!({"topic": "order.paid", "payload_base64": "AP8="});
    let id = keyed.post("/v1/events", raw).await.is(201)["id"].clone();
    keyed.post("/v1/events", body).await.refused(422, "conflict", &["other content"]);
    let payload = sidecar.get(&format!("/v1/events/{}/payload", id.as_str().unwrap())).await;
    assert_eq!(payload.ok(), json!({"payload_base64": "AP8="}));
    sidecar.get(&format!("/v1/events/a.{}", "a".repeat(32))).await.refused(404, "not_found", &[]);
}

#[tokio::test]
async fn a_publisher_sees_where_each_group_stands() {
    let (site, sidecar) = start().await;
    let publish = async |n: u8| {
        let event = sidecar.post("/v1/events", json!({"topic": "order.paid", "payload": n})).await;
        format!("/v1/events/{}", event.is(201)["id"].as_str().unwrap())
    };
    publish(9).await;
    let terms =
        json!({"pattern": "order.>", "only_new": true, "attempts": 1, "backoff": ["2s", "1m"]});
    let group = sidecar.put("/v1/groups/mailer", terms.clone()).await.ok();
    assert!(terms.as_object().unwrap().iter().all(|(field, value)| group[field] == *value));
    assert_eq!(sidecar.get("/v1/groups").await.lines(), [group]);
    sidecar.put("/v1/groups/mailer", json!({"pattern": "x"})).await.refused(422, "conflict", &[]);

    let (good, bad) = (publish(1).await, publish(0).await);
    assert_eq!(sidecar.get(&good).await.ok()["groups"][0]["state"], "queued");
    let mail = async |n: u8, _| if n == 1 { Ok(()) } else { Err(Failure::give_up("no address")) };
    let mailer = client(&site).await.group("order.>", "mailer").subscriber();
    let _mailer = mailer.start(mail).await.unwrap();
    assert_eq!(sidecar.get(&format!("{good}?wait=10m")).await.ok()["acknowledged"], true);
    assert_eq!(sidecar.get(&format!("{bad}?wait=10m")).await.ok()["acknowledged"], false);
    let named = sidecar.get(&format!("{good}?wait=10ms&group=mailer&group=audit")).await.ok();
    assert_eq!((&named["acknowledged"], &named["missing"]), (&json!(false), &json!(["audit"])));
    let dead = sidecar.get("/v1/groups/mailer/tasks?state=failed").await.lines();
    assert_eq!(dead.iter().map(|task| &task["payload"]).collect::<Vec<&Value>>(), [0]);

    sidecar.send("DELETE", "/v1/groups/mailer", "").await.ok();
    sidecar.get("/v1/groups/mailer/tasks").await.refused(404, "not_found", &["mailer"]);
}
