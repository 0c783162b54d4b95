//! Tokens, and requests from web pages.

use serde_json::json;

use super::NO_TASK;
use crate::cli::Site;
use crate::support::{Http, Sidecar, client, start};

const TOKENS: &str = r#"
[[token]]
secret = "team"
subjects = ["team.>"]

[[token]]
secret = "submitter"
verbs = ["submit"]

[[token]]
secret = "locker"
subjects = ["*.*"]
verbs = ["lease", "read"]
"#;

pub fn bearing(http: &Http, token: &str) -> Http {
    http.header("Authorization", &format!("Bearer {token}"))
}

async fn with_tokens() -> (Site, Sidecar) {
    let site = Site::new().await;
    site.write("sidecar.toml", TOKENS);
    let sidecar = Sidecar::start(&site, &["--config", "sidecar.toml"]).await;
    (site, sidecar)
}

#[tokio::test]
async fn an_exposed_address_needs_a_token_that_is_never_shown() {
    let site = Site::new().await;
    let args = ["sidecar", "--listen", "0.0.0.0:0", "--token-file", "token"];
    site.run(&args[..3]).await.refused(1, &["needs a token", "--token-file"]);
    for (content, cause) in [(" \n", "empty"), ("s3cret\ns3cret2", "one line")] {
        site.write("token", content);
        assert!(!site.run(&args).await.refused(1, &[cause]).stderr.contains("s3cret"));
    }

    site.write("token", "\u{feff}s3cret\r\n");
    let mut command = site.command(&args);
    command.env("RUST_LOG", "trace");
    let sidecar = Sidecar::spawn(command).await;
    let mut http = Http::clone(&sidecar);
    http.url = http.url.replace("0.0.0.0", "127.0.0.1");
    for stranger in [http.clone(), bearing(&http, "s3cre"), bearing(&http, "s3cret1")] {
        let reply = stranger.post("/v1/tasks", json!({"subject": "job", "payload": 1})).await;
        reply.refused(401, "unauthorized", &["token"]);
        assert!(reply.headers["www-authenticate"] == "Bearer" && !reply.text.contains("s3cre"));
    }
    bearing(&http, "s3cret").header("Host", "10.1.2.3:7411").submit(json!({"payload": 1})).await;
    for path in ["/healthz", "/readyz", "/metrics", "/openapi.json"] {
        assert_eq!(http.get(path).await.status, 200);
    }
    assert!(!sidecar.running.stderr().contains("s3cre"));
}

#[tokio::test]
async fn a_token_is_held_to_its_subjects_and_verbs() {
    let (_site, sidecar) = with_tokens().await;
    let [team, submitter, locker] = ["team", "submitter", "locker"].map(|t| bearing(&sidecar, t));
    let ours = team.submit(json!({"subject": "team.a", "payload": 1})).await;
    let theirs = submitter.submit(json!({"subject": "other.a", "payload": 1})).await;
    team.task(&ours).await;
    assert_eq!(team.get("/v1/tasks?subject=team.*").await.lines().len(), 1);
    locker.post("/v1/leases/door/acquire", json!({})).await.ok();

    for (reply, cause) in [
        (team.post("/v1/tasks", json!({"subject": "other.a", "payload": 2})).await, "team.>"),
        (team.get(&format!("/v1/tasks/{theirs}")).await, "other.a"),
        (team.post(&format!("/v1/tasks/{theirs}/cancel"), json!({})).await, "other.a"),
        (team.get("/v1/tasks").await, "team.>"),
        (team.post("/v1/claims", json!({"subject": "*.a"})).await, "*.a"),
        (team.post("/v1/leases/gate/acquire", json!({})).await, "list the verb lease"),
        (submitter.get(&format!("/v1/tasks/{NO_TASK}")).await, "lacks the verb read"),
        (locker.post("/v1/claims", json!({"subject": "team.a"})).await, "lacks the verb work"),
        (locker.get("/v1/tasks?subject=*.*").await, "limited"),
    ] {
        reply.refused(403, "forbidden", &[cause]);
    }
    assert_eq!(locker.task(&theirs).await["state"], "queued");
}

#[tokio::test]
async fn a_groups_task_is_judged_by_its_topic() {
    let (site, sidecar) = with_tokens().await;
    let (team, locker) = (bearing(&sidecar, "team"), bearing(&sidecar, "locker"));
    client(&site).await.publish("team.deep.down", 1).await.unwrap();
    let source = json!({"subject": "team.>", "group": {"name": "audit"}, "wait": "1m"});
    let claim = team.post("/v1/claims", source).await.ok();
    let path = format!("/v1/tasks/{}", claim["id"].as_str().unwrap());
    team.post(&format!("{path}/complete"), json!({"fence": claim["fence"], "result": 1}))
        .await
        .ok();
    // Its `*.*` matches the task's own subject, but not the topic.
    locker.get(&path).await.refused(403, "forbidden", &["team.deep.down"]);
}

#[tokio::test]
async fn a_web_page_cannot_drive_it() {
    let (site, sidecar) = start().await;
    let task = json!({"subject": "job", "payload": 1});
    for (name, value) in [
        ("Host", "rebound.example:7411"),
        ("Host", "localhost.rebound.example"),
        ("Host", "rebound.example@localhost"),
        ("Host", "0.0.0.0:7411"),
        ("Origin", "https://page.example"),
        ("Origin", "http://localhost:3000"),
        ("Origin", "null"),
        ("Sec-Fetch-Site", "cross-site"),
    ] {
        let reply = sidecar.header(name, value).post("/v1/tasks", task.clone()).await;
        assert_eq!(reply.refused(403, "forbidden", &[])["field"], name);
    }
    assert!(site.list(&[]).await.is_empty());
    for (name, value) in [("Host", "LocalHost:1"), ("Host", "[::1]"), ("Origin", &sidecar.url)] {
        sidecar.header(name, value).get("/v1/namespace").await.ok();
    }
}

#[tokio::test]
async fn more_hosts_and_origins_can_be_allowed() {
    let (site, page) = (Site::new().await, "http://localhost:3000");
    let sidecar = Sidecar::start(&site, &["--allow-host=a,sidecar", "--allow-origin", page]).await;
    sidecar.header("Host", "sidecar:7411").get("/v1/namespace").await.ok();
    for (method, status) in [("OPTIONS", 204), ("GET", 200)] {
        let reply = sidecar.header("Origin", page).send(method, "/v1/namespace", "").await;
        reply.is(status);
        assert_eq!(reply.headers["access-control-allow-origin"], page);
    }
    sidecar.header("Origin", "http://localhost:3001").get("/v1/namespace").await.is(403);
}
