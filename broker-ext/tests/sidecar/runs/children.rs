//! Spawns, joins, sleeps, budgets and handoffs.

use serde_json::json;

use super::{Held, child, id, run_of};
use crate::claims::causes;
use crate::support::{Sidecar, start};
use crate::workers::Agent;

#[tokio::test]
async fn one_slot_awaits_children_on_its_own_subject() {
    let (_site, sidecar) = start().await;
    let root = sidecar.submit(json!({"payload": "root", "attempts": 1})).await;
    let mut agent = Agent::attach(&sidecar, json!({"lease": "1h"})).await;
    let mut next = async || Held { http: &sidecar, claim: agent.start().await };
    let children = json!([child("job"), {"subject": "job", "payload_base64": "AP8="}]);

    let parent = next().await;
    let ids = parent.spawn("parts", children.clone()).await;
    parent.park_on("children/parts/join", json!({})).await;
    assert_eq!(parent.say("heartbeat", json!({})).await.is(409)["reason"], "parked");
    for _ in 0..2 {
        let part = next().await;
        part.complete(json!(part.id())).await;
    }

    let parent = next().await;
    assert_eq!((parent.id(), &parent.claim["attempt"]), (&root[..], &json!(1)));
    assert_eq!(parent.spawn("parts", children).await, ids);
    let ends = parent.say("children/parts/join", json!({})).await.ok()["children"].take();
    assert_eq!(json!([ends[0]["result"], ends[1]["result"]]), ids);
    let part = sidecar.task(id(&ends[0])).await;
    assert_eq!(json!([part["parent"], part["run"]]), json!([root, root]));
    assert_eq!(run_of(&sidecar, id(&part)).await["nodes"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn a_join_takes_some_all_or_every_end() {
    let (_site, sidecar) = start().await;
    let shared = sidecar.submit(json!({"subject": "shared", "payload": 1})).await;
    let parent = Held::root(&sidecar, child("boss")).await;
    let mut same = child("shared");
    same["shared"] = json!(true);
    parent.spawn("all", json!([child("slow"), {"join": shared}, same])).await;
    Held::next(&sidecar, "shared").await.complete(json!(7)).await;

    let join = async |need| parent.say("children/all/join", json!({"need": need})).await;
    let two = join(json!(2)).await.ok()["children"].take();
    assert_eq!(json!([two[0]["result"], two[1]["result"]]), json!([7, 7]));
    join(json!("ended")).await.refused(409, "must_wait", &[]);
    parent.say("children/all/cancel", json!({})).await.ok();
    assert_eq!(join(json!("ended")).await.ok()["children"][0]["state"], "cancelled");
    join(json!("all")).await.refused(409, "child_failed", &["cancelled"]);
    for need in [json!(4), json!(-1), json!("any")] {
        assert_eq!(join(need).await.is(400)["field"], "need");
    }
    parent.say("children/none/join", json!({})).await.refused(404, "not_found", &["none"]);
}

#[tokio::test]
async fn a_sleep_parks_in_a_batch_and_outlives_its_sidecar() {
    let (site, first) = start().await;
    let (sleeper, nap) = (Held::root(&first, child("job")).await, json!({"duration": "3s"}));
    let wait = sleeper.say("sleeps/nap", nap.clone()).await.is(409)["wait"].take();
    let report = |wait| json!({"id": sleeper.id(), "fence": sleeper.claim["fence"], "park": wait});
    let reports = json!({"reports": [report(json!("soon")), report(wait)]});
    let problems = first.post("/v1/reports", reports).await.ok()["problems"].take();
    assert_eq!(json!([problems[0]["field"], problems[1]]), json!(["park", null]));
    drop(first);

    let second = Sidecar::start(&site, &[]).await;
    let woken = Held::next(&second, "job").await;
    assert_eq!(woken.claim["attempt"], 1);
    woken.say("sleeps/nap", nap).await.ok();
}

#[tokio::test]
async fn bad_calls_are_refused_by_cause_and_change_nothing() {
    let (_site, sidecar) = start().await;
    let parent = Held::root(&sidecar, child("boss")).await;
    for (bad, field) in [
        (json!({}), "children[1].subject"),
        (json!({"subject": "a"}), "children[1].payload"),
        (json!({"subject": "a", "payload": 1, "key": "k"}), "children[1].shared"),
        (json!({"subject": "a", "payload": 1, "again": 2}), "children[1].again"),
        (json!({"subject": "a", "payload": 1, "on_expiry": "wait"}), "children[1].on_expiry"),
        (json!({"join": "nonsense"}), "children[1].join"),
        (json!({"subject": "_run.question", "payload": 1}), "subject"),
    ] {
        let reply = parent.say("children/some", json!({"children": [child("a"), bad]})).await;
        assert_eq!(reply.is(400)["field"], field);
    }
    let negative = parent.say("charges/c", json!({"unit": "tokens", "amount": -1})).await;
    assert_eq!(negative.refused(400, "invalid_input", &["negative"])["field"], "amount");
    assert_eq!(parent.say("park", json!({"wait": "1s"})).await.is(400)["field"], "wait");

    parent.say("postpone", json!({})).await.ok();
    let old = parent.say("children/some", json!({"children": [child("a")]})).await;
    old.refused(409, "stale", &[]);
    let run = run_of(&sidecar, parent.id()).await;
    assert_eq!((run["nodes"].as_array().unwrap().len(), &run["budget"]), (1, &json!({})));

    let again = Held::next(&sidecar, "boss").await;
    let itself = again.say("children/some", json!({"children": [child("boss")]})).await;
    itself.refused(409, "loop", &["ancestor", "-> boss"]);
}

#[tokio::test]
async fn a_charge_counts_once_and_running_out_stops_the_run() {
    let (_site, sidecar) = start().await;
    let submission = json!({"subject": "job", "payload": 1, "budget": {"tokens": 10}});
    let spender = Held::root(&sidecar, submission).await;
    let charge = |amount| json!({"unit": "tokens", "amount": amount});
    for _ in 0..2 {
        spender.say("charges/a", charge(8)).await.ok();
        spender.say("charges/a/refund", json!({"amount": 3})).await.ok();
    }
    spender.say("charges/a", charge(1)).await.refused(422, "conflict", &[]);
    spender.say("advance", json!({"progress": 4})).await.ok();
    let run = run_of(&sidecar, spender.id()).await;
    assert_eq!(run["budget"], json!({"tokens": {"spent": 5, "limit": 10}}));
    assert_eq!(run["progress"], 4);
    spender.say("charges/b", charge(6)).await.refused(409, "budget_spent", &["tokens"]);
    assert_eq!(causes(&sidecar.wait(spender.id()).await), ["budget_spent"]);
}

#[tokio::test]
async fn a_handoff_frees_the_slot_and_brings_its_reason_and_checkpoint() {
    let (_site, sidecar) = start().await;
    let root = sidecar.submit(json!({"payload": 0})).await;
    let mut agent = Agent::attach(&sidecar, json!({"lease": "1h"})).await;
    let giver = Held { http: &sidecar, claim: agent.start().await };
    let checkpoint = json!({"version": 1, "phase": "drafted"});
    let handoff = json!({"to": child("job"), "reason": "needs review", "checkpoint": checkpoint});
    let successor = giver.say("handoff", handoff.clone()).await.ok();
    assert_eq!(giver.say("handoff", handoff).await.ok(), successor);
    assert_eq!(sidecar.task(&root).await["handed_to"], successor["id"]);

    let taker = Held { http: &sidecar, claim: agent.start().await };
    assert_eq!(
        taker.claim["hop"],
        json!({"from": root, "reason": "needs review", "rejected": false})
    );
    let saved = sidecar.get(&format!("/v1/tasks/{}/checkpoint", taker.id())).await.ok();
    assert_eq!(saved["checkpoint"]["phase"], "drafted");
    let back = json!({"to": child("other"), "reason": "needs review"});
    taker.say("handoff", back).await.refused(409, "loop", &["needs review"]);
    taker.complete(json!("done")).await;

    assert_eq!(sidecar.wait(&root).await["result"], "done");
    let chain = sidecar.get(&format!("/v1/tasks/{}/handoffs", taker.id())).await.ok();
    for fact in ["offered_at", "claimed_at", "finished_at", "fetched_at"] {
        assert!(chain["handoffs"][0][fact].is_string(), "{chain}");
    }
}

#[tokio::test]
async fn a_rejected_child_is_redone_until_it_repeats_itself() {
    let (_site, sidecar) = start().await;
    let reviewer = Held::root(&sidecar, child("review")).await;
    let first = reviewer.spawn("draft", json!([child("write")])).await[0].take();
    Held::next(&sidecar, "write").await.complete(json!("text")).await;
    let redo =
        reviewer.say("reject-child", json!({"child": first, "reason": "too short"})).await.ok();
    let writer = Held::next(&sidecar, "write").await;
    assert_eq!(
        writer.claim["hop"],
        json!({"from": first, "reason": "too short", "rejected": true})
    );
    writer.complete(json!("text")).await;
    let name = redo["name"].as_str().unwrap().replace(' ', "%20").replace('#', "%23");
    let joined = reviewer.say(&format!("children/{name}/join"), json!({})).await.ok();
    assert_eq!(joined["children"][0]["id"], writer.id());
    let again = json!({"child": writer.id(), "reason": "still short"});
    reviewer.say("reject-child", again).await.refused(409, "loop", &[]);
}
