//! Plain claims, which last only while their agent sends heartbeats.

use std::time::Duration;

use fencepost_client::ErrorKind;
use fencepost_testkit::eventually;
use futures::TryStreamExt;
use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::cli::Site;
use crate::support::{Sidecar, client, start};

/// The cause of each of a task's failed attempts.
pub fn causes(task: &Value) -> Vec<&str> {
    let history = task["history"].as_array().unwrap();
    history.iter().map(|failed| failed["cause"].as_str().unwrap()).collect()
}

/// Waits until the broker has nothing left to deliver for any subject.
pub async fn all_acked(site: &Site) {
    let broker = async_nats::jetstream::new(async_nats::connect(&site.url).await.unwrap());
    eventually("every delivery to be acked", || async {
        let mut owed = 0;
        for name in broker.stream_names().try_collect::<Vec<_>>().await.unwrap() {
            let queues = broker.get_stream(name).await.unwrap().consumers();
            for queue in queues.try_collect::<Vec<_>>().await.unwrap() {
                owed += queue.num_ack_pending as u64 + queue.num_pending;
            }
        }
        owed == 0
    })
    .await;
}

#[tokio::test]
async fn a_claim_is_finished_through_any_sidecar_and_the_report_can_be_repeated() {
    let (site, first) = start().await;
    first.post("/v1/claims", json!({"subject": "job"})).await.is(204);
    let id = first.submit(json!({"payload": [1]})).await;
    let claim = first.claim(json!({"name": "curl", "lease": "1h"})).await;
    let shown = [&claim["id"], &claim["subject"], &claim["payload"], &claim["attempt"]];
    assert_eq!(json!(shown), json!([id, "job", [1], 1]));
    drop(first);

    let second = Sidecar::start(&site, &[]).await;
    second.post("/v1/claims", json!({"subject": "job"})).await.is(204);
    second.say(&claim, "heartbeat", json!({"progress": {"done": 1}})).await.ok();
    second.say(&claim, "heartbeat", json!({})).await.ok();
    assert_eq!(second.task(&id).await["progress"], json!({"done": 1}));
    let long = json!({"progress": "x".repeat(9000)});
    assert_eq!(second.say(&claim, "heartbeat", long).await.is(413)["field"], "progress");
    assert_eq!(second.say(&claim, "complete", json!({})).await.is(400)["field"], "result");
    for result in ["first", "second"] {
        second.say(&claim, "complete", json!({"result": result})).await.ok();
    }
    second.say(&claim, "fail", json!({"error": "late"})).await.refused(409, "stale", &[]);
    let task = second.task(&id).await;
    assert_eq!((&task["result"], &task["worker"]), (&json!("first"), &json!("curl")));
    all_acked(&site).await;
}

#[tokio::test]
async fn failing_and_postponing_charge_once_and_never() {
    let (_site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1, "backoff": ["1ms", "1ms"]})).await;
    for (attempt, verb, body) in [
        (1, "postpone", json!({})),
        (1, "fail", json!({"error": "once"})),
        (2, "fail", json!({"error": "for good", "retry": false})),
    ] {
        let claim = sidecar.claim(json!({"lease": "1h"})).await;
        assert_eq!(claim["attempt"], attempt);
        sidecar.say(&claim, verb, body.clone()).await.ok();
        sidecar.say(&claim, verb, body).await.ok();
        sidecar.say(&claim, "complete", json!({"result": 1})).await.refused(409, "stale", &[]);
    }
    let task = sidecar.task(&id).await;
    assert_eq!((causes(&task), &task["error"]), (vec!["error", "gave_up"], &json!("for good")));
}

#[tokio::test]
async fn s1_a_silent_agents_task_comes_back_and_its_late_words_are_refused() {
    let (_site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    let silent = sidecar.claim(json!({"lease": "200ms"})).await;
    let next = sidecar.claim(json!({"lease": "1h"})).await;
    assert!(next["fence"].as_u64() > silent["fence"].as_u64() && next["attempt"] == 2);
    for (verb, body) in [
        ("heartbeat", json!({})),
        ("complete", json!({"result": "old"})),
        ("fail", json!({"error": "old"})),
        ("postpone", json!({})),
    ] {
        let problem = sidecar.say(&silent, verb, body).await.refused(409, "stale", &[]);
        assert_eq!(problem["reason"], "lease_lost");
    }
    sidecar.say(&next, "complete", json!({"result": "new"})).await.ok();
    assert_eq!(sidecar.task(&id).await["result"], "new");
}

#[tokio::test]
async fn heartbeats_cannot_outlast_a_timeout_a_deadline_or_a_cancellation() {
    let (_site, sidecar) = start().await;
    for (options, reason, state) in [
        (json!({"payload": 1, "attempt_timeout": "300ms", "attempts": 1}), "timed_out", "failed"),
        (json!({"payload": 2, "deadline": "3s"}), "expired", "expired"),
        (json!({"payload": 3}), "cancelled", "cancelled"),
    ] {
        let id = sidecar.submit(options).await;
        let claim = sidecar.claim(json!({"lease": "1h"})).await;
        if reason == "cancelled" {
            sidecar.post(&format!("/v1/tasks/{id}/cancel"), json!({})).await.ok();
        }
        let refusal = eventually("a refusal", || async {
            Some(sidecar.say(&claim, "heartbeat", json!({})).await)
                .filter(|reply| reply.status != 200)
        });
        assert_eq!(refusal.await.is(409)["reason"], reason);
        assert_eq!(sidecar.task(&id).await["state"], state);
    }
}

#[tokio::test]
async fn a_claims_permits_last_with_its_heartbeats_and_come_back_at_its_end() {
    let (site, sidecar) = start().await;
    for n in 0..2 {
        sidecar.submit(json!({"payload": n, "concurrency_key": "account"})).await;
    }
    let semaphore = client(&site).await.semaphore("gpu", 2);
    let terms = json!({"subject": "job", "lease": "1h", "semaphores": {"gpu": 2}});
    let first = sidecar.claim(terms.clone()).await;
    let expiry = async || semaphore.status().await.unwrap().holders[0].expires_at;
    let before = expiry().await;
    sidecar.say(&first, "heartbeat", json!({})).await.ok();
    assert!(expiry().await > before);
    sidecar.post("/v1/claims", terms.clone()).await.is(204);

    sidecar.say(&first, "complete", json!({"result": 1})).await.ok();
    assert_eq!(semaphore.status().await.unwrap().holders, []);
    let second = sidecar.claim(terms).await;

    // Without its permit the attempt may not go on, but that is not its fault.
    semaphore.under(semaphore.status().await.unwrap().fence).release().await.unwrap();
    assert_eq!(sidecar.say(&second, "heartbeat", json!({})).await.is(409)["reason"], "lease_lost");
    assert_eq!(sidecar.claim(json!({})).await["attempt"], 1);
}

#[tokio::test]
async fn racing_claims_over_partitions_get_each_task_once_and_report_in_bulk() {
    let site = Site::bare("").await;
    site.run(&["init", "--partitions", "4"]).await.ok();
    let sidecar = Sidecar::start(&site, &[]).await;
    let mut ids = join_all((0..24).map(|n| sidecar.submit(json!({"payload": n})))).await;
    let mut claims = join_all((0..24).map(|_| sidecar.claim(json!({"lease": "1h"})))).await;
    claims.sort_by_key(|claim| claim["id"].to_string());
    ids.sort();
    assert_eq!(claims.iter().map(|claim| claim["id"].as_str().unwrap()).collect::<Vec<_>>(), ids);

    let report =
        |claim: &Value| json!({"id": claim["id"], "fence": claim["fence"], "result": null});
    let mut reports: Vec<_> = claims.iter().map(report).collect();
    reports[1]["fence"] = json!(1);
    reports[2]["error"] = json!("and a result");
    let reply = sidecar.post("/v1/reports", json!({"reports": reports})).await.ok();
    let codes: Vec<_> =
        reply["problems"].as_array().unwrap().iter().map(|one| &one["code"]).collect();
    assert_eq!(json!(codes[..4]), json!([null, "stale", "invalid_input", null]));
    assert_eq!(sidecar.get("/v1/tasks?state=succeeded").await.lines().len(), 22);
}

#[tokio::test]
async fn more_long_polls_than_may_pull_each_get_a_task() {
    let (site, sidecar) = start().await;
    let client = client(&site).await;
    let submit = async {
        let waiting =
            || async { sidecar.get("/metrics").await.text.contains("requests_in_flight 30") };
        eventually("the polls", waiting).await;
        join_all((0..300).map(|n| client.submit("job", n).into_future())).await
    };
    let polls = join_all((0..300).map(|_| sidecar.claim(json!({"lease": "1h"}))));
    let claims = tokio::join!(polls, submit).0;
    let mut payloads: Vec<_> = claims.iter().flat_map(|claim| claim["payload"].as_u64()).collect();
    payloads.sort_unstable();
    assert_eq!(payloads, Vec::from_iter(0..300));
}

#[tokio::test]
async fn a_subscriber_can_claim_and_a_deleted_queue_is_mended() {
    let (site, sidecar) = start().await;
    let client = client(&site).await;
    let event = client.publish("news.sport", "goal").await.unwrap();
    let claim = sidecar.claim(json!({"subject": "news.>", "group": {"name": "readers"}})).await;
    assert_eq!(
        (&claim["subject"], &claim["event"]["group"]),
        (&json!("news.sport"), &json!("readers"))
    );
    sidecar.say(&claim, "complete", json!({"result": null})).await.ok();
    assert!(event.status().await.unwrap().acknowledged);

    sidecar.post("/v1/claims", json!({"subject": "job"})).await.is(204);
    let broker = async_nats::jetstream::new(async_nats::connect(&site.url).await.unwrap());
    for name in broker.stream_names().try_collect::<Vec<_>>().await.unwrap() {
        let stream = broker.get_stream(name).await.unwrap();
        for queue in stream.consumer_names().try_collect::<Vec<_>>().await.unwrap() {
            stream.delete_consumer(&queue).await.unwrap();
        }
    }
    let id = sidecar.submit(json!({"payload": 1})).await;
    assert_eq!(sidecar.claim(json!({})).await["id"], id);
}

#[tokio::test]
async fn a_claim_that_is_dropped_unseen_costs_no_attempt() {
    let site = Site::new().await;
    let client = client(&site).await;
    let task = client.submit("job", 1).attempts(1).await.unwrap();
    let worker = client.worker("job").lease(Duration::from_secs(3600));
    // With the queue checked, one poll is enough to set a claim going.
    assert_eq!(
        client.worker("job").claim(Duration::ZERO).await.map(|claim| claim.is_some()),
        Ok(true)
    );
    let first = task.status().await.unwrap().fence.unwrap();
    task.under(first).fail(fencepost_client::Failure::postpone(Duration::ZERO)).await.unwrap();
    let mut unseen = Box::pin(worker.clone().claim(Duration::from_secs(600)));
    assert!(futures::poll!(&mut unseen).is_pending());
    let taken = || async { task.status().await.unwrap().fence.filter(|fence| *fence > first) };
    let fence = eventually("the claim", taken).await;
    drop(unseen);

    assert_eq!(worker.claim(Duration::from_secs(600)).await.unwrap().unwrap().attempt, 1);
    assert_eq!(task.under(fence).heartbeat().await.unwrap_err().kind(), ErrorKind::Stale);
}

#[tokio::test]
async fn s2_sigterm_lets_a_claim_finish_and_leaves_the_queue_to_others() {
    let (site, mut sidecar) = start().await;
    join_all((0..6).map(|n| sidecar.submit(json!({"payload": n, "attempts": 1})))).await;
    let running = sidecar.claim(json!({"lease": "1h"})).await;
    sidecar.running.process.signal(Signal::TERM);
    eventually("the drain", || async { sidecar.get("/readyz").await.status == 503 }).await;
    sidecar.post("/v1/claims", json!({"subject": "job"})).await.refused(503, "draining", &[]);
    sidecar.say(&running, "heartbeat", json!({})).await.ok();
    sidecar.say(&running, "complete", json!({"result": 1})).await.ok();
    sidecar.running.exits(0).await;

    let other = Sidecar::start(&site, &[]).await;
    for _ in 0..5 {
        assert_eq!(other.claim(json!({"lease": "1h"})).await["attempt"], 1);
    }
}
