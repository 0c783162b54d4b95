//! Steps and checkpoints, by id and fence.

use std::future::pending;

use fencepost_client::{Failure, Worker};
use fencepost_testkit::eventually;
use serde_json::{Value, json};

use crate::cli::Site;
use crate::support::{Http, Reply, Sidecar, client, start};

/// A task whose attempts hold it and do nothing, so that the test can act for them.
pub struct Job {
    pub id: String,
    pub fence: Value,
    _worker: Worker,
}

impl Job {
    pub async fn start(site: &Site, http: &Http) -> Self {
        let idle = |_: Value, _| pending::<Result<(), Failure>>();
        let _worker = client(site).await.worker("job").concurrency(8).start(idle).await.unwrap();
        let id = http.submit(json!({"payload": 1})).await;
        let mut job = Self { id, fence: Value::Null, _worker };
        job.await_attempt(http).await;
        job
    }

    async fn await_attempt(&mut self, http: &Http) {
        self.fence = eventually("an attempt", || async {
            let task = http.task(&self.id).await;
            (task["state"] == "running" && task["fence"] != self.fence)
                .then(|| task["fence"].clone())
        })
        .await;
    }

    async fn restart(&mut self, http: &Http) {
        for verb in ["cancel", "retry"] {
            http.post(&format!("/v1/tasks/{}/{verb}", self.id), json!({})).await.ok();
        }
        self.await_attempt(http).await;
    }

    /// Sends `body` to `steps/<path>`, under the latest fence and the call `a` unless it has others.
    pub async fn step(&self, http: &Http, path: &str, mut body: Value) -> Reply {
        let fields = body.as_object_mut().unwrap();
        fields.entry("fence").or_insert(self.fence.clone());
        fields.entry("call_id").or_insert(json!("a"));
        http.post(&format!("/v1/tasks/{}/steps/{path}", self.id), body).await
    }
}

#[tokio::test]
async fn a_step_begins_through_one_sidecar_ends_through_another_and_is_replayed() {
    let (site, mut first) = start().await;
    let mut job = Job::start(&site, &first).await;
    let begun = job.step(&first, "pay/begin", json!({"input": {"a": 1, "b": 2}})).await.ok();
    assert_eq!((&begun["recorded"], begun.get("result")), (&json!(false), None));
    first.running.process.kill().await;

    let second = Sidecar::start(&site, &[]).await;
    let input = json!({"b": 2, "a": 1});
    assert_eq!(job.step(&second, "pay/begin", json!({"input": input})).await.ok(), begun);
    let rival = job.step(&second, "pay/begin", json!({"input": input, "call_id": "b"})).await;
    rival.refused(409, "held", &["another call"]);
    for result in [Value::Null, json!("a second try")] {
        let ended = job.step(&second, "pay/complete", json!({"result": result})).await;
        assert_eq!(ended.ok(), json!({"result": null}));
    }
    job.step(&second, "new/complete", json!({"result": 1})).await.refused(409, "wrong_state", &[]);

    let old = job.fence.clone();
    job.restart(&second).await;
    job.step(&second, "new/begin", json!({"fence": old})).await.refused(409, "stale", &[]);
    let replayed =
        job.step(&second, "pay/begin", json!({"input": input, "call_id": "c"})).await.ok();
    let key = &begun["idempotency_key"];
    assert_eq!(replayed, json!({"idempotency_key": key, "recorded": true, "result": null}));
    job.step(&second, "pay/begin", json!({"input": 3})).await.refused(422, "conflict", &["input"]);
    assert_eq!(second.task(&job.id).await["state"], "failed");
}

#[tokio::test]
async fn an_unsafe_step_in_doubt_stops_its_task_until_it_is_settled() {
    let (site, sidecar) = start().await;
    let mut job = Job::start(&site, &sidecar).await;
    let steps = format!("/v1/tasks/{}/steps", job.id);
    let settle = async |body| sidecar.post(&format!("{steps}/mail/settle"), body).await;
    let begin = json!({"unsafe_to_repeat": true});
    job.step(&sidecar, "mail/begin", begin.clone()).await.ok();
    job.step(&sidecar, "mail/fail", json!({"error": "refused", "not_done": true})).await.ok();
    for settlement in [json!({"not_done_run": 2}), json!({"result_base64": "AP8="})] {
        assert_eq!(job.step(&sidecar, "mail/begin", begin.clone()).await.ok()["recorded"], false);
        settle(json!({"result": 1})).await.refused(409, "held", &[]);
        let failed = job.step(&sidecar, "mail/fail", json!({"error": "timed out"})).await;
        failed.refused(409, "outcome_unknown", &["timed out"]);
        assert_eq!(sidecar.task(&job.id).await["state"], "failed");
        assert_eq!(sidecar.get(&steps).await.lines()[0]["state"], "unknown");
        settle(json!({"not_done_run": 1})).await.refused(409, "wrong_state", &[]);
        settle(settlement).await.ok();
        job.await_attempt(&sidecar).await;
    }
    assert_eq!(job.step(&sidecar, "mail/begin", begin).await.ok()["result_base64"], "AP8=");
}

#[tokio::test]
async fn a_checkpoint_is_written_by_the_holder_or_while_there_is_none() {
    let (site, sidecar) = start().await;
    let mut job = Job::start(&site, &sidecar).await;
    let (path, old) = (format!("/v1/tasks/{}/checkpoint", job.id), job.fence.clone());
    let at = |phase| json!({"version": 1, "phase": phase, "outputs": {"n": {"value": u64::MAX}}});
    let save = async |phase, fence: &Value| {
        sidecar.put(&path, json!({"checkpoint": at(phase), "fence": fence})).await
    };
    assert_eq!(sidecar.get(&path).await.ok(), json!({"checkpoint": null}));
    save("reading", &old).await.ok();
    job.restart(&sidecar).await;
    save("late", &old).await.refused(409, "stale", &[]);
    save("meddling", &Value::Null).await.refused(409, "held", &[]);
    let refusal = save("", &job.fence).await.refused(400, "invalid_input", &["/phase"]);
    assert_eq!(refusal["field"], "checkpoint");
    assert_eq!(sidecar.get(&path).await.ok()["checkpoint"], at("reading"));

    sidecar.post(&format!("/v1/tasks/{}/cancel", job.id), json!({})).await.ok();
    save("imported", &Value::Null).await.ok();
    assert_eq!(sidecar.get(&path).await.ok()["checkpoint"], at("imported"));
}
