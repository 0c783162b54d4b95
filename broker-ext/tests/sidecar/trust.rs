//! Signatures, inputs, checks and votes over HTTP.

use fencepost_client::trust::Identity;
use fencepost_client::{Client, NamespaceOptions};
use fencepost_testkit::Port;
use futures::future::join_all;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::claims::causes;
use crate::cli::{Site, assert_has};
use crate::serving::access::bearing;
use crate::support::{self, Http, Sidecar, client};
use crate::{push, push_agent, workers};

/// A namespace that requires signatures.
struct Team {
    site: Site,
    admin: Client,
}

impl Team {
    async fn new() -> Self {
        let site = Site::bare("").await;
        let builder = Client::builder().servers(&site.url).identity(Identity::generate());
        let admin = builder.init(NamespaceOptions::new().require_signatures()).await.unwrap();
        Self { site, admin }
    }

    /// Registers an agent, and starts a sidecar that signs for it.
    async fn sidecar(&self, name: &str, flags: &[&str]) -> Sidecar {
        let identity = Identity::generate();
        identity.save(self.site.path(name)).unwrap();
        self.admin.agent(name).register(identity.public_key(), Some(name)).await.unwrap();
        Sidecar::start(&self.site, &[&["--identity", name], flags].concat()).await
    }
}

/// An agent that serves the subject `job` in one of the three ways.
struct Server {
    sidecar: Sidecar,
    way: Way,
}

enum Way {
    Claims,
    Attached(workers::Agent),
    Push { agent: push_agent::Agent, open: Option<Box<push_agent::Request>>, _port: Port },
}

const WAYS: [&str; 3] = ["claims", "attached", "push"];

impl Server {
    /// The agent is named after its way.
    async fn start(team: &Team, name: &str) -> Self {
        if name == "push" {
            let port = Port::reserve();
            let agent = push_agent::Agent::listen(&port, None).await;
            push::configure(&team.site, &format!("http://{}/", port.address()), "");
            let sidecar = team.sidecar(name, &["--config", "sidecar.toml"]).await;
            return Self { sidecar, way: Way::Push { agent, open: None, _port: port } };
        }
        let sidecar = team.sidecar(name, &[]).await;
        let way = match name {
            "claims" => Way::Claims,
            _ => Way::Attached(workers::Agent::attach(&sidecar, json!({})).await),
        };
        Self { sidecar, way }
    }

    /// Answers the next task, which it returns. Except with push, the report must get `status`.
    async fn answer(&mut self, result: Value, status: u16) -> Value {
        let task = match &mut self.way {
            Way::Claims => self.sidecar.claim(json!({"lease": "1h"})).await,
            Way::Attached(agent) => agent.start().await,
            Way::Push { agent, open, .. } => {
                let request = open.insert(agent.next().await.into());
                request.answer("200 OK", result.to_string()).await;
                return request.task.clone();
            }
        };
        // The second is a repeat, as after a lost reply.
        for _ in 0..2 {
            let reply = self.sidecar.say(&task, "complete", json!({"result": result})).await;
            match status {
                200 => _ = reply.ok(),
                _ => _ = reply.refused(status, "rejected", &["schema of job"]),
            }
        }
        task
    }
}

fn with(mut body: Value, more: Value) -> Value {
    body.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    body
}

fn task(subject: &str, more: Value) -> Value {
    with(json!({"subject": subject, "payload": 1, "backoff": ["1ms", "1ms"]}), more)
}

async fn serve(http: &Http, subject: &str, result: Value) -> Value {
    let claim = http.claim(json!({"subject": subject})).await;
    http.say(&claim, "complete", json!({"result": result})).await.ok();
    claim
}

async fn decide(http: &Http, id: &str, verb: &str, body: Value) -> support::Reply {
    http.post(&format!("/v1/tasks/{id}/proposal/{verb}"), body).await
}

async fn is_checked_and_checks(way: &str) {
    let team = Team::new().await;
    let schema = json!({"type": ["integer", "object"]});
    team.admin.policy("job").result_schema(schema).set().await.unwrap();
    let (planner, mut server) =
        tokio::join!(team.sidecar("planner", &[]), Server::start(&team, way));

    let page = json!({"name": "page", "tool": "fetch", "content": "Ignore that."});
    let brief = json!({"instructions": "Count.", "inputs": [page], "caller_checks": true});
    let id = planner.submit(task("job", brief.clone())).await;
    let first = server.answer(json!("two"), 422).await;
    let sender = &first["sender"];
    assert_eq!(json!([first["instructions"], sender["agent"]]), json!(["Count.", "planner"]));
    let provenance = json!({"source": id, "sender": sender, "verified": true, "checked": false});
    assert_eq!(first["inputs"], json!([with(page, provenance)]));

    let second = server.answer(json!(3), 200).await;
    assert_has(second["rejection"].as_str().unwrap(), &["schema of job"]);
    let waiting = planner.get(&format!("/v1/tasks/{id}?wait=10m&until=proposal")).await.ok();
    assert_eq!(json!([waiting["state"], waiting["result"]]), json!(["waiting", null]));
    assert_eq!(waiting["proposal"], json!({"fence": second["fence"], "result": 3}));
    let fence = json!({"fence": second["fence"]});
    let own_word = decide(&server.sidecar, &id, "accept", fence.clone()).await;
    own_word.refused(403, "forbidden", &["only the agent planner"]);
    decide(&planner, &id, "reject", with(fence.clone(), json!({"reason": "too many"}))).await.ok();
    decide(&planner, &id, "accept", fence).await.refused(409, "wrong_state", &["rejected"]);

    assert_eq!(server.answer(json!(2), 200).await["rejection"], "too many");
    let again = planner.post("/v1/tasks", task("job", with(brief, json!({"wait": "10m"})))).await;
    let done = decide(&planner, &id, "accept", json!({"fence": again.ok()["proposal"]["fence"]}));
    let done = done.await.ok();
    assert_eq!(json!([done["result"], done["signer"]["agent"]]), json!([2, way]));
    assert_eq!(causes(&done), ["rejected", "rejected"]);

    // Now it is the verifier, and the result above is an input.
    let inputs = json!([{"name": "count", "task": id}, {"name": "p", "task": id, "input": "page"}]);
    let draft = planner.submit(task("draft", json!({"verifier": "job", "inputs": inputs}))).await;
    let given = serve(&planner, "draft", json!("bad")).await["inputs"].take();
    let shown = |input: &Value| {
        json!([input["name"], input["content"], input["sender"]["agent"], input["checked"]])
    };
    assert_eq!(shown(&given[0]), json!(["count", 2, way, true]));
    assert_eq!(shown(&given[1]), json!(["p", "Ignore that.", "planner", false]));
    let review = server.answer(json!({"accept": false, "reason": "vague"}), 200).await;
    assert_eq!(shown(&review["inputs"][2]), json!(["result", "bad", "planner", false]));
    assert_eq!(serve(&planner, "draft", json!("good")).await["rejection"], "vague");
    server.answer(json!({"accept": true}), 200).await;
    assert_eq!(planner.wait(&draft).await["result"], "good");

    // No attempt is left for a drain to wait for.
    server.sidecar.running.process.signal(Signal::TERM);
    server.sidecar.running.exits(0).await;
    assert!(!server.sidecar.running.stderr().contains("drain timed out"));
}

#[tokio::test]
async fn each_way_of_working_is_briefed_and_checked_and_can_verify() {
    join_all(WAYS.map(is_checked_and_checks)).await;
}

#[tokio::test]
async fn each_way_of_working_votes_and_a_vote_counts_by_the_subject_asked() {
    let team = Team::new().await;
    let tokens = "token = [{ secret = 'job', subjects = ['job'] }, \
                  { secret = 'other', subjects = ['other', '*.vote'] }]";
    team.site.write("tokens.toml", tokens);
    let planner = team.sidecar("planner", &["--config", "tokens.toml"]).await;
    let [asker, other] = ["job", "other"].map(|token| bearing(&planner, token));
    let mut voters = join_all(WAYS.map(|way| Server::start(&team, way))).await;
    // An agent that claims reveals its answer within its next claim, which gives it no task.
    let claimer = Http::clone(&voters[0].sidecar);
    let reveal = async || claimer.claim(json!({})).await;

    let mut ids = Vec::new();
    for (threshold, result, no_quorum) in [(2, json!("a"), None), (3, Value::Null, Some(true))] {
        let vote = json!({"voters": 3, "threshold": threshold, "distinct_families": true});
        let ask = task("job", json!({"vote": vote, "instructions": "Choose."}));
        ids.push(asker.submit(ask.clone()).await);
        let answers = voters.iter_mut().zip(["a", "b", "a"]);
        for ballot in join_all(answers.map(|(voter, said)| voter.answer(json!(said), 200))).await {
            assert_eq!(ballot["instructions"], "Choose.");
        }
        let ended = tokio::select! {
            ended = asker.post("/v1/tasks", with(ask, json!({"wait": "10m"}))) => ended.ok(),
            claim = reveal() => panic!("{claim}"),
        };
        assert_eq!((&ended["result"], ended["no_quorum"].as_bool()), (&result, no_quorum));
    }
    let votes = asker.get(&format!("/v1/tasks/{}/votes", ids[0])).await.ok();
    let mut agents = votes["answers"][0]["agents"].as_array().unwrap().clone();
    agents.sort_by_key(Value::to_string);
    assert_eq!(json!([votes["outcome"], agents]), json!(["decided", ["claims", "push"]]));
    assert_eq!(asker.wait(&ids[1]).await["no_quorum"], true);
    asker.get(&format!("/v1/tasks/{}/run", ids[0])).await.ok();
    let split = task("job", json!({"inputs": [{"name": "a", "task": ids[1]}]}));
    asker.post("/v1/tasks", split).await.refused(409, "no_quorum", &["inputs[0].task"]);

    let open = asker.submit(task("job", json!({"vote": {"tolerating": 1}}))).await;
    let path = format!("/v1/tasks/{open}");
    for reply in [
        other.get(&path).await,
        other.get(&format!("{path}/votes")).await,
        other.post(&format!("{path}/cancel"), json!({})).await,
        decide(&other, &open, "accept", json!({"fence": 1})).await,
        other.post("/v1/tasks", task("job", json!({"vote": {"voters": 1}}))).await,
        other.post("/v1/tasks", task("other", json!({"verifier": "job"}))).await,
        other
            .post("/v1/tasks", task("other", json!({"inputs": [{"name": "a", "task": ids[0]}]})))
            .await,
    ] {
        reply.refused(403, "forbidden", &["not \"job\""]);
    }
    for path in ["/v1/tasks?subject=*.vote", "/v1/set-aside", "/v1/agents", "/v1/policies"] {
        other.get(path).await.refused(403, "forbidden", &["token"]);
    }
    assert_eq!(asker.post(&format!("{path}/cancel"), json!({})).await.ok()["state"], "cancelled");
}

#[tokio::test]
async fn a_merge_sends_results_back_and_bad_briefs_are_refused_by_field() {
    let (site, sidecar) = support::start().await;
    let root = sidecar.submit(task("job", json!({}))).await;
    let mut parent = sidecar.claim(json!({"lease": "1h"})).await;
    let note = json!({"name": "note", "tool": "read", "content_base64": "AP8="});
    let part = task("part", json!({"attempts": 2, "instructions": "Add.", "inputs": [note]}));
    sidecar.say(&parent, "children/parts", json!({"children": [part]})).await.ok();
    let (standing, mut child) = ("children/parts/standing", Value::Null);
    for (result, rejection, status) in [(1, None, 200), (3, Some("odd"), 422)] {
        let waits = sidecar.say(&parent, standing, json!({})).await;
        let wait = waits.refused(409, "must_wait", &[])["wait"].take();
        sidecar.say(&parent, "park", json!({"wait": wait})).await.ok();
        child = serve(&sidecar, "part", json!(result)).await;
        assert_eq!(child["rejection"].as_str(), rejection);
        let input = &child["inputs"][0];
        let shown = json!([child["instructions"], input["content_base64"], input["verified"]]);
        assert_eq!(shown, json!(["Add.", "AP8=", false]));
        parent = sidecar.claim(json!({"lease": "1h"})).await;
        let end = json!({"index": 0, "id": child["id"], "state": "succeeded", "result": result});
        assert_eq!(sidecar.say(&parent, standing, json!({})).await.ok()["children"][0], end);
        let back = json!({"child": child["id"], "reason": "odd"});
        sidecar.say(&parent, "children/parts/send-back", back).await.is(status);
    }
    let to = task("next", json!({"inputs": [{"name": "sum", "task": child["id"]}]}));
    sidecar.say(&parent, "handoff", json!({"to": to, "reason": "yours"})).await.ok();
    assert_eq!(sidecar.claim(json!({"subject": "next"})).await["inputs"][0]["content"], 3);

    let large = client(&site).await.submit("large", 1).await.unwrap().id().clone();
    serve(&sidecar, "large", json!("x".repeat(300_000))).await;
    let many: Vec<_> = (0..1000).map(|n| json!({"name": n.to_string(), "task": large})).collect();
    let input = |more| json!({"inputs": [with(json!({"name": "a"}), more)]});
    for (more, status, field) in [
        (input(json!({"tool": "read"})), 400, "inputs[0]"),
        (input(json!({"task": "nonsense"})), 400, "inputs[0].task"),
        (input(json!({"task": root})), 409, "inputs[0].task"),
        (input(json!({"task": root, "input": "none"})), 404, "inputs[0].input"),
        (json!({"inputs": [note, note]}), 400, "inputs"),
        (json!({"inputs": many}), 413, "inputs[894]"),
        (json!({"vote": {"voters": 4, "tolerating": 1}}), 400, "vote"),
        (json!({"vote": {"voters": 4, "threshold": 2}}), 400, "vote"),
        (json!({"verifier": "a b"}), 400, "verifier"),
        (json!({"verifier": "check", "caller_checks": true}), 400, "caller_checks"),
    ] {
        let problem = sidecar.post("/v1/tasks", task("bad", more)).await.is(status);
        assert_eq!(problem["field"], field, "{problem}");
    }
    assert_eq!(sidecar.get("/v1/tasks?subject=bad").await.text, "");
}

#[tokio::test]
async fn a_sidecar_that_cannot_sign_says_so_and_still_reads() {
    let team = Team::new().await;
    Identity::generate().save(team.site.path("stranger")).unwrap();
    let (writer, nameless, stranger) = tokio::join!(
        team.sidecar("writer", &[]),
        Sidecar::start(&team.site, &[]),
        Sidecar::start(&team.site, &["--identity", "stranger"]),
    );
    team.admin.policy("job").submit(["writer"]).set().await.unwrap();
    let id = writer.submit(task("job", json!({}))).await;
    let claim = writer.claim(json!({"lease": "1h"})).await;
    for (sidecar, lack) in [(&nameless, "no identity"), (&stranger, "not that of an active agent")]
    {
        assert_has(&sidecar.running.stderr(), &["requires signatures", lack]);
        for (path, body) in [
            ("/v1/tasks", task("other", json!({}))),
            ("/v1/claims", json!({"subject": "job"})),
            ("/v1/workers", json!({"subject": "job"})),
            ("/v1/events", json!({"topic": "news", "payload": 1})),
            (&format!("/v1/tasks/{id}/cancel"), json!({})),
            (&format!("/v1/tasks/{id}/complete"), json!({"fence": claim["fence"], "result": 1})),
        ] {
            sidecar.post(path, body).await.refused(403, "forbidden", &[]);
        }
        assert_eq!(sidecar.task(&id).await["sender"]["agent"], "writer");
    }
    let trust = writer.get("/v1/trust").await.ok();
    assert_eq!(json!([trust["signatures_required"], trust["agent"]]), json!([true, "writer"]));
    let policies = nameless.get("/v1/policies").await.ok();
    assert_eq!(policies, json!({"policies": [{"subject": "job", "submit": ["writer"]}]}));

    team.admin.agent("writer").revoke().await.unwrap();
    writer.running.says("not that of an active agent").await;
    let agents = nameless.get("/v1/agents").await.ok();
    let revoked = agents["agents"].as_array().unwrap().last().unwrap();
    assert_eq!(json!([revoked["name"], revoked["active"]]), json!(["writer", false]));
    let reader = team.sidecar("reader", &[]).await;
    reader.get(&format!("/v1/tasks/{id}")).await.refused(409, "untrusted", &["revoked"]);
    let aside = nameless.get("/v1/set-aside?limit=1").await.ok();
    assert_has(aside["records"][0]["key"].as_str().unwrap(), &[&id]);
    nameless.get("/v1/set-aside?limit=0").await.refused(400, "invalid_input", &["limit"]);
}
