//! Shared logs and barriers.

use futures::future::join_all;
use serde_json::{Value, json};

use crate::support::{Http, Sidecar, start};

const ENTRIES: &str = "/v1/shared-logs/notes/entries";

async fn append(http: &Http, body: Value) -> Value {
    http.post(ENTRIES, body).await.is(201)["version"].clone()
}

async fn values(http: &Http, query: &str) -> Vec<Value> {
    let entries = http.get(&format!("{ENTRIES}{query}")).await.lines();
    entries.into_iter().map(|entry| entry["value"].clone()).collect()
}

#[tokio::test]
async fn entries_are_appended_on_condition_and_read_by_version() {
    let (_site, sidecar) = start().await;
    assert!(values(&sidecar, "").await.is_empty());
    assert_eq!(append(&sidecar, json!({"value": 10, "author": "ann", "if_version": 0})).await, 1);
    assert_eq!(append(&sidecar, json!({"value": 20})).await, 2);
    assert_eq!(append(&sidecar, json!({"value": 30})).await, 3);
    let late = sidecar.post(ENTRIES, json!({"value": 0, "if_version": 1})).await;
    assert_eq!(late.refused(409, "wrong_version", &[])["current"], 3);
    assert_eq!(
        sidecar.get("/v1/shared-logs/notes").await.ok(),
        json!({"name": "notes", "version": 3})
    );
    assert_eq!(sidecar.get(ENTRIES).await.lines()[0]["author"], "ann");
    assert_eq!(values(&sidecar, "?from=2").await, [20, 30]);
    assert_eq!(values(&sidecar, "?to=2").await, [10, 20]);
    assert!(values(&sidecar, "?from=4").await.is_empty());
    sidecar.get(&format!("{ENTRIES}?to=4")).await.refused(404, "not_found", &["it is at 3"]);
}

#[tokio::test]
async fn an_append_with_a_call_is_stored_once_however_it_is_repeated() {
    let (site, first) = start().await;
    let second = Sidecar::start(&site, &[]).await;
    let conditional = json!({"value": 0, "call_id": "c", "if_version": 0});
    assert_eq!(append(&first, conditional.clone()).await, 1);
    let body = |n: usize| json!({"value": n, "call_id": format!("call {n}")});
    let racing = (1..=20).map(|n| join_all([&first, &second].map(|http| append(http, body(n)))));
    for (n, versions) in (1..).zip(join_all(racing).await) {
        let later = append(&second, body(n)).await;
        assert_eq!(versions, [later.clone(), later.clone()]);
        assert_eq!(values(&first, &format!("?from={later}&to={later}")).await, [n]);
    }
    assert_eq!(append(&second, conditional).await, 1);
    let reused = first.post(ENTRIES, json!({"value": "other", "call_id": "call 1"})).await;
    assert_eq!(reused.refused(422, "conflict", &["another value"])["field"], "call_id");
    assert_eq!(values(&first, "").await.len(), 21);
}

#[tokio::test]
async fn a_log_stream_resumes_through_another_sidecar_and_passes_a_damaged_entry() {
    let (site, mut first) = start().await;
    let path = "/v1/shared-logs/notes/events?from=2";
    let mut events = first.events(path, None).await;
    for n in 1..=4 {
        append(&first, json!({"value": n})).await;
    }
    let seen = events.next().await.unwrap();
    assert_eq!(seen.data["value"], 2);
    first.running.process.kill().await;

    let jetstream = async_nats::jetstream::new(async_nats::connect(&site.url).await.unwrap());
    let damage = jetstream.publish("$KV.fp_default_lasting.shared_log.notes.3", "junk".into());
    damage.await.unwrap().await.unwrap();
    let second = Sidecar::start(&site, &[]).await;
    let mut events = second.header("Last-Event-ID", &seen.id.unwrap()).events(path, None).await;
    append(&second, json!({"value": 5})).await;
    for (name, id) in [("unreadable", "3"), ("entry", "4"), ("entry", "5")] {
        let event = events.next().await.unwrap();
        assert_eq!((&*event.name, event.id.as_deref()), (name, Some(id)));
    }
    let lost = second.header("Last-Event-ID", "soon").get(path).await;
    assert_eq!(lost.is(400)["field"], "Last-Event-ID");
}

#[tokio::test]
async fn a_barrier_completes_or_expires() {
    let (_site, sidecar) = start().await;
    let (path, arrive) = ("/v1/barriers/review", "/v1/barriers/review/arrive");
    sidecar.get(&format!("{path}?wait=10ms")).await.refused(404, "not_found", &["opened"]);
    let waiting = format!("{path}?wait=10m");
    let (ended, ()) = tokio::join!(sidecar.get(&waiting), async {
        let first =
            json!({"party": "qa", "value": 1, "party_names": ["qa", "legal"], "deadline": "1h"});
        assert_eq!(sidecar.post(arrive, first).await.ok()["missing"], json!(["legal"]));
        for query in ["", "?wait=10ms"] {
            assert_eq!(sidecar.get(&format!("{path}{query}")).await.ok()["state"], "open");
        }
        sidecar.put(path, json!({"parties": 3})).await.refused(422, "conflict", &[]);
        assert_eq!(sidecar.post(arrive, json!({"party": "sales"})).await.is(400)["field"], "party");
        sidecar.post(arrive, json!({"party": "legal"})).await.ok();
    });
    let ended = ended.ok();
    assert_eq!((&ended["state"], &ended["arrivals"][0]["value"]), (&json!("complete"), &json!(1)));

    sidecar.put("/v1/barriers/late", json!({"parties": 2, "deadline": "50ms"})).await.ok();
    assert_eq!(sidecar.get("/v1/barriers/late?wait=10m").await.ok()["state"], "expired");
    let late = sidecar.post("/v1/barriers/late/arrive", json!({"party": "qa"})).await;
    late.refused(409, "wrong_state", &[]);
}
