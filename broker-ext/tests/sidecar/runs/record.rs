//! A run's log, a trace and a retraction, with and without a limited token.

use fencepost_client::trust::verify_export;
use serde_json::json;

use super::{Held, child};
use crate::cli::Site;
use crate::serving::access::bearing;
use crate::support::Sidecar;

const TOKENS: &str = r#"
token = [
    { secret = "admin" },
    { secret = "team", subjects = ["team.*"], verbs = ["read", "manage"] },
    { secret = "reader", verbs = ["read"] },
]
"#;

#[tokio::test]
async fn the_record_shows_a_token_only_what_it_may_read() {
    let site = Site::new().await;
    site.write("sidecar.toml", TOKENS);
    site.run(&["agent", "new", "planner", "--out", "key"]).await.ok();
    let sidecar = Sidecar::start(&site, &["--config", "sidecar.toml", "--identity", "key"]).await;
    let [admin, team, reader] = ["admin", "team", "reader"].map(|token| bearing(&sidecar, token));
    let source = Held::root(&admin, child("team.source")).await;
    let path = |rest| format!("/v1/tasks/{}/{rest}", source.id());
    let reason = || json!({"reason": "wrong"});
    admin.post(&path("retract"), reason()).await.refused(409, "wrong_state", &["running"]);
    assert_eq!(team.get(&path("log")).await.ok()["entries"][0]["agent"], "planner");

    source.spawn("below", json!([child("other.child")])).await;
    source.complete(json!(41)).await;
    let inputs = json!([{"name": "sum", "task": source.id()}]);
    let user = admin.submit(json!({"subject": "other.user", "payload": 1, "inputs": inputs})).await;
    for route in ["log", "log/export", "trace"] {
        team.get(&path(route)).await.refused(403, "forbidden", &["may not read"]);
    }
    let dependent = reader.get(&path("trace")).await.ok()["dependents"][0].take();
    assert_eq!((&dependent["task"], &dependent["how"]), (&json!(user), &json!("input")));

    reader.post(&path("retract"), reason()).await.refused(403, "forbidden", &["verb manage"]);
    team.post(&path("retract"), json!({"reason": " "})).await.refused(
        400,
        "invalid_input",
        &["empty"],
    );
    let limited = team.post(&path("retract"), reason()).await;
    assert!(limited.ok()["flagged"] == json!([]) && !limited.text.contains(&user), "{limited:?}");
    assert_eq!(admin.task(&user).await["flags"][0]["source"], source.id());
    assert_eq!(admin.post(&path("retract"), reason()).await.ok()["flagged"], json!([user]));
    let again = json!({"subject": "team.source", "payload": 1, "wait": "1s"});
    admin.post("/v1/tasks", again).await.refused(409, "retracted", &["by planner", "wrong"]);

    let export = reader.get(&path("log/export")).await;
    assert_eq!(export.headers["content-type"], "application/x-ndjson");
    let verified = verify_export(export.text.as_bytes(), None, None).unwrap();
    assert_eq!((verified.entries, verified.proved, verified.administrator), (4, 4, None));
}
