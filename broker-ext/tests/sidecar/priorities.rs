//! Each kind of worker starts tasks by priority.

use serde_json::{Value, json};

use crate::cli::Site;
use crate::support::Sidecar;
use crate::workers::Agent;

const ORDER: [&str; 6] = ["high", "high", "normal", "normal", "low", "low"];

/// Queues them in the wrong order, while the subject is paused.
async fn queue(site: &Site, sidecar: &Sidecar, round: &str) {
    site.run(&["pause", "job"]).await.ok();
    for (n, level) in ORDER.iter().rev().enumerate() {
        sidecar.submit(json!({"payload": [level, round, n], "priority": level})).await;
    }
    site.run(&["resume", "job"]).await.ok();
}

fn level(offer: &Value) -> &Value {
    &offer["payload"][0]
}

#[tokio::test]
async fn claims_and_attached_workers_go_by_priority() {
    let (site, sidecar) = crate::support::start().await;
    let unknown = json!({"subject": "job", "payload": 1, "priority": "urgent"});
    sidecar.post("/v1/tasks", unknown).await.refused(400, "invalid_input", &["urgent", "high"]);

    queue(&site, &sidecar, "claimed").await;
    for wanted in ORDER {
        let claim = sidecar.claim(json!({})).await;
        assert_eq!(level(&claim), wanted);
        assert_eq!(sidecar.task(claim["id"].as_str().unwrap()).await["priority"], wanted);
        sidecar.say(&claim, "complete", json!({"result": null})).await.ok();
    }

    queue(&site, &sidecar, "attached").await;
    let mut agent = Agent::attach(&sidecar, json!({})).await;
    for wanted in ORDER {
        let offer = agent.start().await;
        assert_eq!(level(&offer), wanted);
        sidecar.say(&offer, "complete", json!({"result": null})).await.ok();
    }
}

#[tokio::test]
async fn push_mode_goes_by_priority() {
    let ((site, _port), sidecar, mut agent) = crate::push::start("concurrency = 1").await;
    sidecar.submit(json!({"payload": "first"})).await;
    let mut request = agent.next().await;
    queue(&site, &sidecar, "pushed").await;
    for wanted in ORDER {
        request.answer("204 No Content", "").await;
        request = agent.next().await;
        assert_eq!(level(&request.task), wanted);
    }
}
