//! What limited tokens may do in a run.

use serde_json::json;

use super::{Held, child, id};
use crate::cli::Site;
use crate::serving::access::bearing;
use crate::support::{Http, Sidecar};

const TOKENS: &str = r#"
token = [
    { secret = "admin" },
    { secret = "agent", subjects = ["team.*"], verbs = ["read", "submit", "work"] },
    { secret = "worker", verbs = ["work"] },
    { secret = "person", subjects = ["team.*", "*.question"], verbs = ["read", "answer"] },
]
"#;

async fn start() -> ((Site, Sidecar), [Http; 4]) {
    let site = Site::new().await;
    site.write("sidecar.toml", TOKENS);
    let sidecar = Sidecar::start(&site, &["--config", "sidecar.toml"]).await;
    let callers = ["admin", "agent", "worker", "person"].map(|token| bearing(&sidecar, token));
    ((site, sidecar), callers)
}

#[tokio::test]
async fn delegating_needs_what_submitting_or_reading_would() {
    let (_running, [admin, agent, worker, _]) = start().await;
    let foreign = admin.submit(child("other.a")).await;
    let parent = Held::root(&agent, child("team.boss")).await;
    let calls = |subject| {
        let mut shared = child(subject);
        shared["shared"] = json!(true);
        [
            ("children/a", json!({"children": [child("team.a"), child(subject)]})),
            ("children/b", json!({"children": [shared]})),
            ("steps/s/begin", json!({"call_id": "c", "undo": child(subject)})),
            ("handoff", json!({"to": child(subject), "reason": "yours"})),
        ]
    };
    for (verb, body) in calls("other.a") {
        parent.say(verb, body).await.refused(403, "forbidden", &["other.a"]);
    }
    for (verb, body) in calls("team.b") {
        worker.say(&parent.claim, verb, body).await.refused(403, "forbidden", &["verb submit"]);
    }
    let join = json!({"children": [{"join": foreign}]});
    parent.say("children/c", join).await.refused(403, "forbidden", &["other.a"]);
    let path = format!("/v1/tasks/{}/run", parent.id());
    assert_eq!(agent.get(&path).await.ok()["nodes"].as_array().unwrap().len(), 1);

    let theirs = json!({"children": [child("other.b")]});
    let ids = admin.say(&parent.claim, "children/d", theirs).await.ok()["ids"].take();
    let rejection = json!({"child": ids[0], "reason": "no"});
    parent.say("reject-child", rejection).await.refused(403, "forbidden", &["other.b"]);
    agent.get(&path).await.refused(403, "forbidden", &["may not read"]);
    for (verb, body) in calls("team.b") {
        parent.say(verb, body).await.ok();
    }
}

#[tokio::test]
async fn only_the_verb_answer_approves_and_only_on_its_subjects() {
    let (_running, [admin, agent, worker, person]) = start().await;
    let approval = json!({"prompt": "Pay?", "approval": true, "details": {"cents": 5}});
    let other = Held::root(&admin, child("other.a")).await;
    let foreign = other.say("questions/pay", approval.clone()).await.ok();
    let parent = Held::root(&agent, child("team.boss")).await;
    parent.spawn("team", json!([child("team.payer")])).await;
    let payer = Held::next(&agent, "team.payer").await;
    let asked = payer.say("questions/pay", approval.clone()).await.ok();

    let yes = json!({"answer": true, "by": "ops"});
    let answer = |question| format!("/v1/questions/{}/answer", id(question));
    for http in [&agent, &worker] {
        http.post(&answer(&asked), yes.clone()).await.refused(403, "forbidden", &["verb answer"]);
        for holder in [&parent, &payer] {
            let body = json!({"question": asked["id"], "answer": true});
            http.say(&holder.claim, "answer", body).await.refused(409, "wrong_state", &[]);
        }
        for fence in [&json!(0), &payer.claim["fence"]] {
            let as_a_task = json!({"id": asked["id"], "fence": fence});
            http.say(&as_a_task, "complete", json!({"result": true})).await.refused(
                409,
                "stale",
                &[],
            );
        }
        let cancel = format!("/v1/tasks/{}/cancel", id(&asked));
        http.post(&cancel, json!({})).await.refused(403, "forbidden", &["verb manage"]);
    }
    worker.post("/v1/claims", json!({"subject": "_run.question"})).await.is(400);
    worker.post("/v1/claims", json!({"subject": "*.question"})).await.is(204);
    let mut redirected = approval;
    redirected["to"] = json!(parent.id());
    payer.say("questions/pay", redirected).await.refused(400, "invalid_input", &["only a person"]);

    let inbox = person.get("/v1/questions").await.lines();
    assert_eq!(Vec::from_iter(inbox.iter().map(id)), [id(&asked)]);
    assert_eq!(admin.get("/v1/questions").await.lines().len(), 2);
    for reply in [
        worker.get("/v1/questions").await,
        person.get(&format!("/v1/questions/{}", id(&foreign))).await,
        person.get(&format!("/v1/tasks/{}", id(&foreign))).await,
        person.get("/v1/tasks?subject=_run.question").await,
        person.post(&answer(&foreign), yes.clone()).await,
    ] {
        reply.refused(403, "forbidden", &[]);
    }
    assert_eq!(person.post(&answer(&asked), yes).await.ok()["answer"], true);
}
