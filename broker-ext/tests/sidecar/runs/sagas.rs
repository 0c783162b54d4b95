//! When an agent counts as stopped, so that its steps may be undone.

use fencepost_testkit::eventually;
use serde_json::json;

use super::{Held, child, run_of};
use crate::serving::gauge_reaches;
use crate::support::{Http, start};
use crate::workers::Agent;

impl Held<'_> {
    pub(super) async fn begin_a_saga(&self) {
        self.say("steps/book/begin", json!({"call_id": "c", "undo": child("undo")})).await.ok();
    }

    pub(super) async fn cancel(&self) {
        self.http.post(&format!("/v1/tasks/{}/cancel", self.id()), json!({})).await.ok();
    }

    /// Checks that nothing is undone until the agent reports.
    pub(super) async fn is_undone_only_after_a_report(&self) {
        let run = run_of(self.http, self.id()).await;
        assert_eq!(run["nodes"][0]["waits_for"], "its last holder to stop", "{run}");
        self.say("fail", json!({"error": "stopped"})).await.refused(409, "stale", &[]);
        self.is_undone().await;
    }

    async fn is_undone(&self) {
        let undo = Held::next(self.http, "undo").await.claim["payload"].take();
        assert_eq!(
            json!([undo["task"], undo["step"], undo["input"]]),
            json!([self.id(), "book", 1])
        );
    }
}

async fn acting<'a>(http: &'a Http, lease: &str) -> (Agent, Held<'a>) {
    http.submit(json!({"payload": 1, "attempts": 1})).await;
    let mut agent = Agent::attach(http, json!({"lease": lease})).await;
    let held = Held { http, claim: agent.start().await };
    held.begin_a_saga().await;
    (agent, held)
}

#[tokio::test]
async fn an_agent_that_reports_has_stopped() {
    let (_site, sidecar) = start().await;
    let (mut agent, held) = acting(&sidecar, "1h").await;
    held.cancel().await;
    agent.events.expect("stop").await;
    held.is_undone_only_after_a_report().await;
}

#[tokio::test]
async fn a_silent_agent_has_not_stopped_when_its_slot_is_reused() {
    let (_site, sidecar) = start().await;
    let (mut agent, held) = acting(&sidecar, "1h").await;
    held.cancel().await;
    agent.events.expect("stop").await;
    sidecar.submit(json!({"payload": 2})).await;
    agent.start().await;
    drop(agent);
    gauge_reaches(&sidecar, "work", 0).await;
    held.is_undone_only_after_a_report().await;
}

#[tokio::test]
async fn an_agent_that_disconnects_has_not_stopped() {
    for was_told in [true, false] {
        let (_site, sidecar) = start().await;
        let (mut agent, held) = acting(&sidecar, "1h").await;
        if was_told {
            held.cancel().await;
            agent.events.expect("stop").await;
        }
        drop(agent);
        gauge_reaches(&sidecar, "work", 0).await;
        held.is_undone_only_after_a_report().await;
    }
}

#[tokio::test]
async fn an_agent_that_never_returns_is_undone_after_its_lease() {
    let (_site, sidecar) = start().await;
    let (agent, held) = acting(&sidecar, "3s").await;
    let lease_end = sidecar.task(held.id()).await["lease_expires_at"].take();
    drop(agent);
    let undos = async || sidecar.get("/v1/tasks?subject=undo").await.lines();
    eventually("the compensation", || async { !undos().await.is_empty() }).await;
    assert!(undos().await[0]["submitted_at"].as_str() >= lease_end.as_str());
    held.is_undone().await;
}
