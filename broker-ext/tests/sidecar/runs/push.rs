//! Runs whose agents, or whose pagers, are push targets.

use fencepost_testkit::Port;
use rustix::process::Signal;
use serde_json::json;

use super::{Held, child, id};
use crate::cli::Site;
use crate::push::{SECRET, start};
use crate::push_agent::Agent;
use crate::support::Sidecar;

#[tokio::test]
async fn a_pushed_agent_parks_and_hands_off_at_no_cost() {
    let (_site, mut sidecar, mut agent) = start("").await;
    let root = sidecar.submit(json!({"payload": 0, "attempts": 1})).await;
    // Whatever it answers after that does not count, even once the task is queued again.
    for status in ["200 OK", "500 Oops"] {
        let mut request = agent.next().await;
        let held = Held { http: &sidecar, claim: request.task.clone() };
        assert_eq!((held.id(), &held.claim["attempt"]), (&root[..], &json!(1)));
        let name = &status[..3];
        held.spawn(name, json!([child("part")])).await;
        let problem = held.say(&format!("children/{name}/join"), json!({})).await.is(409);
        Held::next(&sidecar, "part").await.complete(json!(1)).await;
        held.say("park", json!({"wait": problem["wait"]})).await.ok();
        request.answer(status, "").await;
    }
    let request = agent.next().await;
    sidecar
        .say(&request.task, "handoff", json!({"to": child("job"), "reason": "yours"}))
        .await
        .ok();
    request.aborted().await;
    let mut successor = agent.next().await;
    assert_eq!(successor.task["hop"], json!({"from": root, "reason": "yours", "rejected": false}));
    successor.answer("200 OK", "7").await;

    let task = sidecar.wait(&root).await;
    assert_eq!(json!([task["result"], task["attempts"], task["history"]]), json!([7, 1, []]));
    sidecar.running.process.signal(Signal::TERM);
    sidecar.running.exits(0).await;
    assert!(!sidecar.running.stderr().contains("warning"), "{}", sidecar.running.stderr());
}

#[tokio::test]
async fn an_agent_whose_request_is_aborted_has_not_stopped() {
    let (_site, sidecar, mut agent) = start("lease = '1h'").await;
    sidecar.submit(json!({"payload": 1})).await;
    let request = agent.next().await;
    let held = Held { http: &sidecar, claim: request.task.clone() };
    held.begin_a_saga().await;
    held.cancel().await;
    request.aborted().await;
    sidecar.submit(json!({"payload": 2})).await;
    agent.next().await.answer("200 OK", "").await;
    held.is_undone_only_after_a_report().await;
}

/// Nobody serves or reads the parent or its child, so only the keeper can act on the deadline.
#[tokio::test]
async fn an_expiry_reaches_a_pager_with_only_a_sidecar_alive() {
    let (site, port) = (Site::new().await, Port::reserve());
    let mut pager = Agent::listen(&port, None).await;
    site.write("secret", SECRET);
    let target = format!(
        "[[push]]\nsubject = 'fencepost.escalation.>'\ngroup = {{ name = 'pager' }}\n\
         url = 'http://{}/page'\nsecret_file = 'secret'\n",
        port.address()
    );
    site.write("sidecar.toml", target);
    let mut first = Sidecar::start(&site, &[]).await;
    let second = Sidecar::start(&site, &["--config", "sidecar.toml"]).await;

    let parent = Held::root(&first, child("boss")).await;
    let lost = json!({"subject": "lost", "payload": 1, "deadline": "3s", "on_expiry": "escalate"});
    let ids = parent.spawn("lost", json!([lost])).await;
    parent.park_on("children/lost/join", json!({})).await;
    first.running.process.signal(Signal::TERM);
    first.running.exits(0).await;

    let mut page = pager.next().await;
    let escalation = page.task["payload"].take();
    assert_eq!(page.task["subject"], "fencepost.escalation.expired");
    assert_eq!(escalation["task"], ids[0]);
    assert_eq!(escalation["options"], json!(["retry", "skip", "fail"]));
    page.answer("200 OK", "").await;
    let skip = json!({"answer": "skip", "by": "ops"});
    second.post(&format!("/v1/questions/{}/answer", id(&escalation)), skip).await.ok();
    let joined = Held::next(&second, "boss").await.say("children/lost/join", json!({})).await;
    assert_eq!(joined.ok(), json!({"children": []}));
}
