//! Attached workers, whose leases the sidecar renews.

use std::time::{Duration, SystemTime};

use fencepost_testkit::eventually;
use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::claims::{all_acked, causes};
use crate::cli::Site;
use crate::support::{Events, Http, Sidecar, client, start};

pub struct Agent {
    http: Http,
    pub events: Events,
    path: String,
}

fn handle(offer: &Value) -> Value {
    json!({"id": offer["id"], "fence": offer["fence"]})
}

impl Agent {
    /// Serves the subject `job`, unless `body` names another.
    pub async fn attach(http: &Http, mut body: Value) -> Self {
        body.as_object_mut().unwrap().entry("subject").or_insert(json!("job"));
        let mut events = http.events("/v1/workers", Some(body)).await;
        let path =
            format!("/v1/workers/{}", events.expect("attached").await["worker"].as_str().unwrap());
        Self { http: http.clone(), events, path }
    }

    async fn take(&self, offer: &Value) -> bool {
        let body = json!({"tasks": [handle(offer)]});
        self.http.post(&format!("{}/take", self.path), body).await.ok()["taken"][0] == true
    }

    /// The next task that it gets to start.
    pub async fn start(&mut self) -> Value {
        loop {
            let offer = self.events.expect("task").await;
            if self.take(&offer).await {
                return offer;
            }
        }
    }
}

/// Waits until the attempt has been renewed for this long from now.
async fn renewed_for(site: &Site, offer: &Value, span: Duration) {
    let task = client(site).await.task(offer["id"].as_str().unwrap()).unwrap();
    let until = SystemTime::now() + span;
    eventually("renewals", || async {
        let task = task.status().await.unwrap();
        assert_eq!((task.fence, task.holder.is_some()), (offer["fence"].as_u64(), true));
        task.updated_at > until
    })
    .await;
}

#[tokio::test]
async fn d2_a_silent_agent_keeps_its_task_until_it_dies_and_then_loses_it_at_once() {
    let (site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    let mut busy = Agent::attach(&sidecar, json!({"lease": "1s"})).await;
    let first = busy.start().await;
    let mut idle = Agent::attach(&sidecar, json!({"lease": "1h"})).await;
    renewed_for(&site, &first, Duration::from_secs(5)).await;
    sidecar.say(&first, "complete", json!({"result": "kept"})).await.ok();
    assert_eq!(sidecar.task(&id).await["result"], "kept");
    drop(busy);

    // Neither the lease nor the backoff could let this one come back in time.
    let id = sidecar.submit(json!({"payload": 2, "backoff": ["1h", "1h"]})).await;
    let doomed = idle.start().await;
    let mut heir = Agent::attach(&sidecar, json!({})).await;
    drop(idle);
    let second = heir.start().await;
    assert_eq!((&second["id"], &second["attempt"]), (&json!(id), &json!(2)));
    sidecar.say(&doomed, "complete", json!({"result": 0})).await.refused(409, "stale", &[]);
    for _ in 0..2 {
        sidecar.say(&second, "complete", json!({"result_base64": "AP8="})).await.ok();
    }
    let task = sidecar.task(&id).await;
    assert_eq!((causes(&task), &task["result_base64"]), (vec!["lease_lost"], &json!("AP8=")));
    all_acked(&site).await;
}

#[tokio::test]
async fn s1_an_agent_that_leaves_just_as_it_is_offered_a_task_costs_it_nothing() {
    let (_site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1, "attempts": 1})).await;
    Agent::attach(&sidecar, json!({"lease": "1h"})).await.events.expect("task").await;
    let offer = Agent::attach(&sidecar, json!({})).await.start().await;
    assert_eq!((&offer["id"], &offer["attempt"]), (&json!(id), &json!(1)));
}

#[tokio::test]
async fn s1_timeouts_bound_a_hung_agent_and_progress_puts_one_off() {
    let (site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1, "attempts": 1, "attempt_timeout": "2s"})).await;
    let mut agent = Agent::attach(&sidecar, json!({})).await;
    agent.start().await;
    assert_eq!(agent.events.expect("stop").await["reason"], "timed_out");
    assert_eq!(sidecar.wait(&id).await["error"], "the attempt timed out after 2s");
    drop(agent);

    let other = Sidecar::start(&site, &[]).await;
    let id = sidecar.submit(json!({"payload": 2, "attempts": 1})).await;
    let mut agent = Agent::attach(&sidecar, json!({"progress_timeout": "2s"})).await;
    let offer = agent.start().await;
    for through in [&sidecar, &other] {
        let until = SystemTime::now() + Duration::from_millis(2500);
        eventually("the timeout to be outlasted", || async {
            through.say(&offer, "heartbeat", json!({"progress": "busy"})).await.ok();
            SystemTime::now() > until
        })
        .await;
    }
    assert_eq!(sidecar.task(&id).await["state"], "running");
    assert_eq!(agent.events.expect("stop").await["reason"], "timed_out");
    let late = sidecar.say(&offer, "complete", json!({"result": 1})).await;
    late.refused(409, "stale", &[]);
    assert_eq!(sidecar.task(&id).await["error"], "the attempt reported no progress for 2s");
}

#[tokio::test]
async fn reports_that_an_outage_kept_away_are_not_held_against_an_agent() {
    let (mut site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1, "attempts": 1})).await;
    let mut agent = Agent::attach(&sidecar, json!({"progress_timeout": "4s"})).await;
    let offer = agent.start().await;
    let report = || async { sidecar.say(&offer, "heartbeat", json!({"progress": 1})).await.status };
    site.cluster.as_mut().unwrap().kill(0).await;
    eventually("the outage to be noticed", || async { report().await == 503 }).await;
    let until = SystemTime::now() + Duration::from_secs(4);
    eventually("the timeout to pass", || async {
        report().await == 503 && SystemTime::now() > until
    })
    .await;
    site.cluster.as_mut().unwrap().restart(0).await;
    eventually("the broker's return", || async { report().await != 503 }).await;
    sidecar.say(&offer, "complete", json!({"result": "whole"})).await.ok();
    assert_eq!(sidecar.task(&id).await["result"], "whole");
}

#[tokio::test]
async fn waiting_requests_cannot_keep_an_agent_from_attaching() {
    let site = Site::new().await;
    // With fewer, the connections that are still closing would crowd the agent out.
    let sidecar = Sidecar::start(&site, &["--max-requests", "4"]).await;
    let id = sidecar.submit(json!({"subject": "other", "payload": 1})).await;
    let path = format!("/v1/tasks/{id}/events");
    let _waiters = join_all((0..4).map(|_| sidecar.events(&path, None))).await;
    sidecar.get(&format!("/v1/tasks/{id}")).await.refused(429, "overloaded", &[]);
    let mut agent = Agent::attach(&sidecar, json!({})).await;
    let task = client(&site).await.submit("job", 1).await.unwrap();
    assert_eq!(agent.start().await["id"], task.id().as_str());
}

#[tokio::test]
async fn s3_a_frozen_agent_gets_no_more_until_it_wakes() {
    let (_site, sidecar) = start().await;
    let mut frozen = Agent::attach(&sidecar, json!({"concurrency": 8, "lease": "1h"})).await;
    let first = sidecar.submit(json!({"payload": 0, "attempts": 1})).await;
    let missed = frozen.events.expect("task").await;
    eventually("the withdrawal", || async { sidecar.task(&first).await["state"] == "queued" })
        .await;

    let mut awake = Agent::attach(&sidecar, json!({})).await;
    join_all((1..6).map(|n| sidecar.submit(json!({"payload": n, "attempts": 1})))).await;
    for _ in 0..6 {
        let offer = awake.start().await;
        sidecar.say(&offer, "complete", json!({"result": 1})).await.ok();
    }
    sidecar.post(&format!("{}/drain", awake.path), json!({})).await.ok();
    assert_eq!(awake.events.expect("end").await["reason"], "drained");

    assert!(!frozen.take(&missed).await);
    let id = sidecar.submit(json!({"payload": 6})).await;
    assert_eq!(frozen.events.expect("task").await["id"], id);
}

#[tokio::test]
async fn cancellation_is_pushed_and_a_report_frees_the_slot() {
    let (_site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": 1})).await;
    let mut agent = Agent::attach(&sidecar, json!({"lease": "1h"})).await;
    let offer = agent.start().await;
    let next = sidecar.submit(json!({"payload": 2})).await;
    sidecar.post(&format!("/v1/tasks/{id}/cancel"), json!({})).await.ok();
    let stop = agent.events.expect("stop").await;
    assert_eq!(stop, json!({"id": id, "fence": offer["fence"], "reason": "cancelled"}));
    assert_eq!(
        sidecar.say(&offer, "complete", json!({"result": 1})).await.is(409)["reason"],
        "cancelled"
    );
    assert_eq!(agent.start().await["id"], next);
}

#[tokio::test]
async fn an_agent_brings_its_attempts_and_their_permits_to_another_sidecar() {
    let (site, first) = start().await;
    let second = Sidecar::start(&site, &[]).await;
    let terms = json!({"concurrency": 2, "lease": "3s", "semaphores": {"gpu": 2}});
    let mut agent = Agent::attach(&first, terms.clone()).await;
    join_all((0..2).map(|n| first.submit(json!({"payload": n, "attempts": 1})))).await;
    let (kept, cancelled) = (agent.start().await, agent.start().await);
    drop(first);
    assert!(agent.events.next().await.is_none());
    second
        .post(&format!("/v1/tasks/{}/cancel", cancelled["id"].as_str().unwrap()), json!({}))
        .await
        .ok();

    let mut terms = terms;
    terms["holding"] = json!([handle(&kept), handle(&cancelled)]);
    let mut agent = Agent::attach(&second, terms).await;
    let stop = agent.events.expect("stop").await;
    assert_eq!((&stop["id"], &stop["reason"]), (&cancelled["id"], &json!("cancelled")));
    renewed_for(&site, &kept, Duration::from_secs(4)).await;
    let semaphore = client(&site).await.semaphore("gpu", 2);
    assert_eq!(semaphore.status().await.unwrap().holders.len(), 1);
    second.say(&kept, "complete", json!({"result": 1})).await.ok();
    eventually("the permit", || async { semaphore.status().await.unwrap().holders.is_empty() })
        .await;
    all_acked(&site).await;

    // An attempt on another subject is not this worker's to keep.
    second.submit(json!({"subject": "other", "payload": 1})).await;
    let foreign = second.claim(json!({"subject": "other"})).await;
    let mut agent = Agent::attach(&second, json!({"holding": [handle(&foreign)]})).await;
    assert_eq!(agent.events.expect("stop").await["reason"], "lease_lost");
}

#[tokio::test]
async fn s2_sigterm_lets_the_running_task_finish_and_leaves_the_queue_to_others() {
    let (site, mut sidecar) = start().await;
    join_all((0..6).map(|n| sidecar.submit(json!({"payload": n, "attempts": 1})))).await;
    let mut agent = Agent::attach(&sidecar, json!({})).await;
    let running = agent.start().await;
    sidecar.running.process.signal(Signal::TERM);
    agent.events.expect("draining").await;
    sidecar.say(&running, "heartbeat", json!({"progress": 1})).await.ok();
    sidecar.say(&running, "complete", json!({"result": 1})).await.ok();
    assert!(agent.events.next().await.is_none());
    sidecar.running.exits(0).await;

    let other = Sidecar::start(&site, &[]).await;
    let mut agent = Agent::attach(&other, json!({"concurrency": 5})).await;
    for _ in 0..5 {
        assert_eq!(agent.start().await["attempt"], 1);
    }
}

#[tokio::test]
async fn a_task_that_outlasts_the_drain_goes_on_through_another_sidecar() {
    let site = Site::new().await;
    let mut first = Sidecar::start(&site, &["--drain-timeout", "100ms"]).await;
    let id = first.submit(json!({"payload": 1, "attempts": 1})).await;
    let mut agent = Agent::attach(&first, json!({"lease": "1h"})).await;
    let running = agent.start().await;
    first.running.process.signal(Signal::TERM);
    first.running.exits(0).await;

    let second = Sidecar::start(&site, &[]).await;
    let _agent = Agent::attach(&second, json!({"holding": [handle(&running)]})).await;
    second.say(&running, "complete", json!({"result": "whole"})).await.ok();
    assert_eq!(second.task(&id).await["result"], "whole");
}

#[tokio::test]
async fn a_subscriber_ends_with_its_group_and_bad_terms_are_named() {
    let (site, sidecar) = start().await;
    let client = client(&site).await;
    let mut agent =
        Agent::attach(&sidecar, json!({"subject": "news.*", "group": {"name": "g"}})).await;
    client.publish("news.sport", "goal").await.unwrap();
    let offer = agent.start().await;
    assert_eq!((&offer["subject"], &offer["payload"]), (&json!("news.sport"), &json!("goal")));
    sidecar.say(&offer, "complete", json!({"result": null})).await.ok();
    client.remove_group("g").await.unwrap();
    assert_eq!(agent.events.expect("end").await["reason"], "group_removed");

    for (field, value) in [
        ("concurrency", json!(0)),
        ("concurrency", json!(u32::MAX)),
        ("lease", json!("1ms")),
        ("progress_timeout", json!("0s")),
        ("semaphores", json!({"gpu": 0})),
        ("rate_limits", json!({"api": {"count": 0, "per": "1s"}})),
    ] {
        let reply = sidecar.post("/v1/workers", json!({"subject": "job", field: value})).await;
        assert_eq!(reply.is(400)["field"], field);
    }
    sidecar.post("/v1/workers/0/take", json!({"tasks": []})).await.refused(404, "not_found", &[]);
}
