//! Submitting, reading, following, cancelling and retrying.

use std::sync::Arc;

use data_encoding::BASE64;
use fencepost_client::{Attempt, Failure, Payload};
use serde_json::{Value, json};
use tokio::sync::Notify;

use crate::support::{Sidecar, client, start};

#[tokio::test]
async fn the_same_content_or_key_is_one_task() {
    let (site, sidecar) = start().await;
    let text = r#"{"subject": "job", "payload": {"b": 18446744073709551615, "a": 1.0}}"#;
    let first = sidecar.send("POST", "/v1/tasks", text).await.is(201);
    assert_eq!((&first["duplicate"], &first["state"]), (&json!(false), &json!("queued")));
    let again = client(&site).await.submit("job", json!({"a": 1, "b": u64::MAX})).await.unwrap();
    assert_eq!((again.id().as_str(), true), (first["id"].as_str().unwrap(), again.is_duplicate()));
    assert_eq!(sidecar.task(again.id().as_str()).await["payload"]["b"], u64::MAX);

    let id = sidecar.submit(json!({"payload": null, "key": "order 7"})).await;
    for spelling in ["order 7", r#""order 7""#] {
        let keyed = sidecar.header("Idempotency-Key", spelling);
        let same = keyed.post("/v1/tasks", json!({"subject": "job", "payload": null})).await.ok();
        assert_eq!(same, json!({"id": id, "duplicate": true, "state": "queued"}));
        let other = keyed.post("/v1/tasks", json!({"subject": "job", "payload": 2})).await;
        other.refused(422, "conflict", &["other content"]);
        let both = json!({"subject": "job", "payload": 2, "key": "order 8"});
        keyed.post("/v1/tasks", both).await.refused(400, "invalid_input", &["differ"]);
    }
}

#[tokio::test]
async fn bad_input_names_its_field_and_stores_nothing() {
    let (_site, sidecar) = start().await;
    let deep = format!(r#""payload": {}{}"#, "[".repeat(100_000), "]".repeat(100_000));
    for (fields, field, says) in [
        (r#""payload": 1, "dedline": "1s""#, "dedline", "did you mean `deadline`"),
        (r#""payload": 1, "deadline": "soon""#, "deadline", "such as 500ms"),
        (r#""payload": 1, "deadline": "999d""#, "deadline", "retention"),
        (r#""payload": 1, "attempts": 0"#, "attempts", "1 to"),
        (r#""payload": 1, "attempts": -1"#, "attempts", "-1"),
        (r#""payload": 1, "wait": "11m""#, "wait", "at most 10m"),
        (r#""payload": 1, "backoff": ["1s", 5]"#, "backoff[1]", "string"),
        (r#""payload": 1, "key_fields": ["/a"]"#, "key_fields", "/a"),
        (r#""payload": 1, "concurrency_limit": 2"#, "concurrency_limit", "concurrency_key"),
        (r#""payload": {"a": 1, "a": 2}"#, "payload", "duplicate"),
        (r#""payload": 18446744073709551617"#, "payload", "64"),
        (r#""payload": 1, "payload_base64": """#, "payload", "not both"),
        (r#""payload_base64": "*""#, "payload_base64", "base64"),
        (r#""scope": "s""#, "payload", "give payload"),
        (&deep, "payload", "100"),
    ] {
        let reply = sidecar.send("POST", "/v1/tasks", format!(r#"{{"subject": "job", {fields}}}"#));
        assert_eq!(reply.await.refused(400, "invalid_input", &[says])["field"], field);
    }
    for body in [json!({"payload": 1}), json!({"subject": "a b", "payload": 1})] {
        assert_eq!(sidecar.post("/v1/tasks", body).await.is(400)["field"], "subject");
    }
    sidecar.send("POST", "/v1/tasks", "[1]").await.refused(400, "invalid_input", &["object"]);
    assert_eq!(sidecar.get("/v1/tasks/nope").await.is(400)["field"], "id");
    for query in ["state=done", "state=", "state"] {
        assert_eq!(sidecar.get(&format!("/v1/tasks?{query}")).await.is(400)["field"], "state");
    }
    sidecar.get(&format!("/v1/tasks/job.{}", "a".repeat(32))).await.refused(404, "not_found", &[]);
    sidecar.get("/v2").await.refused(404, "not_found", &["/openapi.json"]);
    sidecar.send("DELETE", "/v1/tasks", "").await.refused(405, "method_not_allowed", &[]);
    assert!(sidecar.get("/v1/tasks").await.lines().is_empty());
}

#[tokio::test]
async fn a_submission_can_wait_for_a_result_of_any_size_or_an_error() {
    let (site, sidecar) = start().await;
    let echo = async |payload: Payload, _| match payload.as_json() {
        Some("0") => Err(Failure::give_up("zero")),
        _ => Ok(payload),
    };
    let _worker = client(&site).await.worker("job").start(echo).await.unwrap();
    let bytes = BASE64.encode(&(0..=255).cycle().take(3_000_000).collect::<Vec<u8>>());
    let body = json!({"subject": "job", "payload_base64": bytes, "wait": "10m"});
    for status in [201, 200] {
        assert!(sidecar.post("/v1/tasks", body.clone()).await.is(status)["result_base64"] == bytes);
    }
    let ask = async |subject, payload: Value, wait| {
        let body = json!({"subject": subject, "payload": payload, "wait": wait});
        sidecar.post("/v1/tasks", body).await.is(201)
    };
    assert_eq!(ask("job", Value::Null, "10m").await.get("result"), Some(&Value::Null));
    let failed = ask("job", json!(0), "10m").await;
    assert_eq!((&failed["state"], &failed["error"]), (&json!("failed"), &json!("zero")));
    let unserved = ask("other", json!(1), "10ms").await;
    assert_eq!((&unserved["state"], unserved.get("result")), (&json!("queued"), None));
    let path = format!("/v1/tasks/{}?wait=10ms", unserved["id"].as_str().unwrap());
    assert_eq!(sidecar.get(&path).await.ok()["state"], "queued");
}

#[tokio::test]
async fn cancel_retry_and_list() {
    let (_site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    sidecar.submit(json!({"subject": "other", "payload": 2})).await;
    let act = async |verb| sidecar.send("POST", &format!("/v1/tasks/{id}/{verb}"), "").await;
    act("retry").await.refused(409, "wrong_state", &[]);
    assert_eq!(act("cancel").await.ok()["state"], "cancelled");
    let listed = sidecar.get("/v1/tasks?state=cancelled&content=false").await.lines();
    assert_eq!((listed.len(), &listed[0]["id"], listed[0].get("payload")), (1, &json!(id), None));
    assert_eq!(act("retry").await.ok()["generation"], 2);
    assert_eq!(sidecar.get("/v1/tasks?subject=other").await.lines()[0]["payload"], 2);
}

#[tokio::test]
async fn events_resume_through_another_sidecar() {
    let (site, first) = start().await;
    let id = first.submit(json!({"payload": 1})).await;
    let path = format!("/v1/tasks/{id}/events");
    let mut events = first.events(&path, None).await;
    assert_eq!(events.expect("task").await["state"], "queued");

    let finish = Arc::new(Notify::new());
    let finished = finish.clone();
    let handler = move |_: u8, attempt: Attempt| {
        let finished = finished.clone();
        async move {
            attempt.progress("half\nway")?;
            finished.notified().await;
            Ok("done")
        }
    };
    let _worker = client(&site).await.worker("job").start(handler).await.unwrap();
    let mut event = events.next().await.unwrap();
    while event.data["progress"] != "half\nway" {
        event = events.next().await.unwrap();
    }
    drop(first);

    let second = Sidecar::start(&site, &[]).await;
    let mut events = second.header("Last-Event-ID", &event.id.unwrap()).events(&path, None).await;
    finish.notify_one();
    let last = events.next().await.unwrap();
    assert_eq!((&last.data["result"], last.data.get("payload")), (&json!("done"), None));
    assert!(events.next().await.is_none());
    second.header("Last-Event-ID", &last.id.unwrap()).get(&path).await.is(204);
}
