//! Leases and permits, which behave alike, through one sidecar and through several.

use fencepost_testkit::eventually;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::support::{Events, Http, Sidecar, start};

const LEASE: &str = "/v1/leases/it";
const KINDS: [&str; 2] = [LEASE, "/v1/semaphores/it"];

/// `terms`, for a lease or for a semaphore with one permit.
fn on(path: &str, mut terms: Value) -> Value {
    if path.contains("semaphores") {
        terms["permits"] = json!(1);
    }
    terms
}

/// The open stream, and a body that names its fence.
async fn hold(http: &Http, path: &str, terms: Value) -> (Events, Value) {
    let mut events = http.events(&format!("{path}/hold"), Some(on(path, terms))).await;
    let granted = events.expect("granted").await;
    assert!(granted["remaining_ms"].is_u64());
    (events, json!({"fence": granted["fence"]}))
}

async fn reaches(http: &Http, path: &str, holders: usize, waiting: usize) {
    eventually("the holders and waiters", || async {
        let status = http.get(path).await.ok();
        status["holders"].as_array().unwrap().len() == holders && status["waiting"] == waiting
    })
    .await;
}

async fn loss(events: &mut Events) -> Value {
    let mut event = events.next().await.unwrap();
    while event.name == "held" {
        event = events.next().await.unwrap();
    }
    assert_eq!(event.name, "lost");
    assert!(events.next().await.is_none());
    event.data["reason"].clone()
}

async fn expiry(http: &Http, path: &str) -> Timestamp {
    let status = http.get(path).await.ok();
    let time = status["holders"][0]["expires_at"].as_str().expect("a holder");
    time.parse().unwrap()
}

#[tokio::test]
async fn a_fence_is_the_whole_handle_and_a_waiter_gets_its_whole_ttl() {
    let (site, first) = start().await;
    let second = Sidecar::start(&site, &[]).await;
    for path in KINDS {
        let [acquire, renew, release] =
            ["acquire", "renew", "release"].map(|verb| format!("{path}/{verb}"));
        let old = first.post(&acquire, on(path, json!({"ttl": "1h", "holder": "ann"}))).await.ok();
        second.post(&acquire, on(path, json!({}))).await.refused(409, "held", &["ann"]);
        assert_eq!(second.post(&renew, old.clone()).await.ok()["fence"], old["fence"]);

        let waiter = first.post(&acquire, on(path, json!({"ttl": "1h", "wait": "10m"})));
        let (new, _) = tokio::join!(waiter, async {
            reaches(&second, path, 1, 1).await;
            second.post(&release, old.clone()).await.ok()
        });
        assert!(new.ok()["fence"].as_u64() > old["fence"].as_u64());
        assert!(expiry(&second, path).await > Timestamp::now() + SignedDuration::from_mins(30));
        for verb in [renew, release, format!("{path}/hold")] {
            first.post(&verb, old.clone()).await.refused(409, "stale", &[]);
        }
    }
}

#[tokio::test]
async fn what_is_acquired_runs_out_and_what_is_held_is_renewed() {
    let (_site, sidecar) = start().await;
    for path in KINDS {
        sidecar.post(&format!("{path}/acquire"), on(path, json!({"ttl": "2s"}))).await.ok();
        let (mut events, fence) = hold(&sidecar, path, json!({"ttl": "6s", "wait": "10m"})).await;
        assert_eq!(events.expect("held").await["fence"], fence["fence"]);
        let before = expiry(&sidecar, path).await;
        eventually("a renewal", || async { expiry(&sidecar, path).await > before }).await;
    }
}

#[tokio::test]
async fn closing_the_stream_releases_and_a_dropped_request_leaves_the_queue() {
    let (_site, sidecar) = start().await;
    for path in KINDS {
        let (events, _) = hold(&sidecar, path, json!({"ttl": "1h"})).await;
        for verb in ["acquire", "hold"] {
            let (url, terms) = (format!("{path}/{verb}"), json!({"ttl": "1h", "wait": "10m"}));
            tokio::select! {
                reply = sidecar.post(&url, on(path, terms)) => panic!("{reply:?}"),
                () = reaches(&sidecar, path, 1, 1) => {}
            }
            reaches(&sidecar, path, 1, 0).await;
        }
        drop(events);
        reaches(&sidecar, path, 0, 0).await;
    }
}

#[tokio::test]
async fn a_hold_outlives_a_sidecar_that_is_killed_or_stopped() {
    let (site, last) = start().await;
    for path in KINDS {
        let mut killed = Sidecar::start(&site, &[]).await;
        let mut stopped = Sidecar::start(&site, &[]).await;
        let (mut events, fence) = hold(&killed, path, json!({"ttl": "1h"})).await;
        killed.running.process.kill().await;
        assert!(events.next().await.is_none());

        let (mut events, _) = hold(&stopped, path, fence.clone()).await;
        assert!(stopped.running.process.terminate().await.success());
        assert!(events.next().await.is_none());

        let (events, resumed) = hold(&last, path, fence.clone()).await;
        assert_eq!(resumed, fence);
        drop(events);
        reaches(&last, path, 0, 0).await;
    }
}

#[tokio::test]
async fn an_older_stream_does_not_release_what_a_newer_one_has_resumed() {
    let (site, second) = start().await;
    for path in KINDS {
        let mut first = Sidecar::start(&site, &[]).await;
        let (older, fence) = hold(&first, path, json!({"ttl": "1h"})).await;
        let (witness, _) = hold(&first, "/v1/leases/witness", json!({"ttl": "1h"})).await;
        first.running.process.freeze().await;
        drop(older);
        let (_newer, _) = hold(&second, path, fence.clone()).await;
        first.running.process.thaw().await;
        drop(witness);
        reaches(&second, "/v1/leases/witness", 0, 0).await;
        first.running.process.terminate().await;
        second.post(&format!("{path}/renew"), fence).await.ok();
    }
}

#[tokio::test]
async fn a_holder_is_told_why_it_lost_the_lease() {
    let (mut site, sidecar) = start().await;
    let (mut events, fence) = hold(&sidecar, LEASE, json!({"ttl": "1h"})).await;
    let broken = async || sidecar.post("/v1/leases/it/break", json!({})).await.ok();
    assert_eq!(broken().await["broken"]["fence"], fence["fence"]);
    assert_eq!(loss(&mut events).await, "broken");
    assert_eq!(broken().await, json!({"broken": null}));

    let (mut events, _) = hold(&sidecar, LEASE, json!({"longest_hold": "2s"})).await;
    assert_eq!(loss(&mut events).await, "longest_hold");

    let (mut events, _) = hold(&sidecar, LEASE, json!({"ttl": "3s", "wait": "10m"})).await;
    drop(site.cluster.take());
    assert_eq!(loss(&mut events).await, "expired");
}

#[tokio::test]
async fn anyone_can_follow_who_leads() {
    let (_site, sidecar) = start().await;
    let mut leaders = sidecar.events("/v1/leases/it/events", None).await;
    assert_eq!(leaders.expect("holder").await, json!({"holder": null}));
    let (leading, _) = hold(&sidecar, LEASE, json!({"ttl": "1h", "holder": "ann"})).await;
    assert_eq!(leaders.expect("holder").await["holder"]["holder"], "ann");
    drop(leading);
    assert_eq!(leaders.expect("holder").await, json!({"holder": null}));
}
