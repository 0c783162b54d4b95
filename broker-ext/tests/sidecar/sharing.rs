//! A lease's values, semaphores, rate limits and shared calls.

use futures::future::join_all;
use serde_json::json;

use crate::support::{Sidecar, client, start};

#[tokio::test]
async fn only_the_holder_writes_a_leases_values() {
    let (site, sidecar) = start().await;
    let acquire = async || sidecar.post("/v1/leases/it/acquire", json!({"ttl": "1h"})).await.ok();
    let (path, old) = ("/v1/leases/it/values/k", acquire().await["fence"].clone());
    assert_eq!(sidecar.get(path).await.ok(), json!({"found": false}));
    for (field, value) in
        [("value", json!(null)), ("value_base64", json!("AP8=")), ("value", json!(u64::MAX))]
    {
        sidecar.put(path, json!({"fence": old, field: value})).await.ok();
        assert_eq!(sidecar.get(path).await.ok(), json!({"found": true, field: value}));
    }
    let large = json!({"fence": old, "value": "x".repeat(600_000)});
    assert_eq!(sidecar.put(path, large).await.is(413)["field"], "value");

    sidecar.post("/v1/leases/it/break", json!({})).await.ok();
    let new = acquire().await["fence"].clone();
    sidecar.put(path, json!({"fence": old, "value": 2})).await.refused(409, "stale", &[]);
    for method in ["GET", "DELETE"] {
        sidecar.send(method, &format!("{path}?fence={old}"), "").await.refused(409, "stale", &[]);
    }
    let fenced = format!("{path}?fence={new}");
    assert_eq!(sidecar.get(&fenced).await.ok()["value"], u64::MAX);
    sidecar.send("DELETE", &fenced, "").await.ok();
    assert_eq!(client(&site).await.lease("it").value::<u64>("k").await, Ok(None));
}

#[tokio::test]
async fn a_semaphore_and_a_rate_limit_admit_only_so_many() {
    let (_site, sidecar) = start().await;
    for (path, terms) in [
        ("/v1/semaphores/db/acquire", json!({"permits": 3, "ttl": "1h"})),
        ("/v1/rate-limits/api/acquire", json!({"count": 1, "per": "1h", "burst": 3, "wait": "1m"})),
    ] {
        let replies = join_all((0..8).map(|_| sidecar.post(path, terms.clone()))).await;
        let refused: Vec<_> = replies.iter().filter(|reply| reply.status != 200).collect();
        assert_eq!(refused.len(), 5, "{path}");
        refused.iter().for_each(|reply| drop(reply.refused(409, "held", &[])));
    }
    for _ in 0..3 {
        let terms = json!({"count": 10, "per": "1s", "wait": "1m"});
        sidecar.post("/v1/rate-limits/quick/acquire", terms).await.ok();
    }
}

#[tokio::test]
async fn one_agent_makes_a_shared_call_and_the_others_get_its_answer() {
    let (site, first) = start().await;
    let second = Sidecar::start(&site, &[]).await;
    let (hold, answer) = ("/v1/shared-calls/prices/hold", "/v1/shared-calls/prices/answer");
    let terms = json!({"ttl": "1h", "lease": "1h", "wait": "10m"});
    let mut quitter = first.events(hold, Some(terms.clone())).await;
    let old = quitter.expect("granted").await["fence"].clone();
    second.post(hold, json!({"ttl": "1h"})).await.refused(409, "held", &[]);
    drop(quitter);

    let mut caller = first.events(hold, Some(terms.clone())).await;
    let fence = caller.expect("granted").await["fence"].clone();
    second.post(answer, json!({"fence": old, "value": "late"})).await.refused(409, "stale", &[]);
    let value = "large".repeat(100_000);
    let (waiters, ()) =
        tokio::join!(join_all((0..3).map(|_| second.events(hold, Some(terms.clone())))), async {
            for sidecar in [&second, &first] {
                sidecar.post(answer, json!({"fence": fence, "value": value})).await.ok();
            }
        });
    for mut waiter in waiters {
        assert!(waiter.expect("answer").await["value"] == value);
        assert!(waiter.next().await.is_none());
    }
    assert_eq!(caller.next().await.unwrap().name, "lost", "an answer ends the call");
}
