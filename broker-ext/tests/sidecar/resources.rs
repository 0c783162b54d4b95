//! What holds for steps, leases, limits, topics, logs and barriers alike: names, refusals, access.

use serde_json::{Value, json};

use crate::cli::Site;
use crate::steps::Job;
use crate::support::{Http, Reply, Sidecar, client, start};

/// Sends a line of a table: the method, the path under `/v1`, and any body.
async fn ask(http: &Http, request: &str) -> Reply {
    let mut parts = request.splitn(3, ' ');
    let (method, path) = (parts.next().unwrap(), parts.next().unwrap());
    http.send(method, &format!("/v1/{path}"), parts.next().unwrap_or_default().to_owned()).await
}

#[tokio::test]
async fn any_name_comes_back_as_it_was_sent() {
    let (site, sidecar) = start().await;
    let (job, client) = (Job::start(&site, &sidecar).await, client(&site).await);
    let longest = "é".repeat(256);
    let names = ["a/b", "a%2Fb", "100%", " a b ", "a+b", "a\r\nb\0", "?x=#.*>", "日本🦀", &longest];
    for name in names {
        let coded: String = name.bytes().map(|byte| format!("%{byte:02X}")).collect();
        let ask = async |request: &str| ask(&sidecar, &request.replace('~', &coded)).await;
        let fence = ask(r#"POST leases/~/acquire {"ttl": "1h"}"#).await.ok()["fence"].clone();
        ask(&format!(r#"PUT leases/~/values/~ {{"fence": {fence}, "value": 1}}"#)).await.ok();
        assert_eq!(client.lease(name).value(name).await, Ok(Some(1)));
        assert_eq!(ask("GET semaphores/~").await.ok()["name"], name);
        assert_eq!(ask(r#"PUT groups/~ {"pattern": "a"}"#).await.ok()["name"], name);
        assert_eq!(
            ask(r#"PUT barriers/~ {"parties": 1, "deadline": "1h"}"#).await.ok()["name"],
            name
        );
        ask(r#"POST shared-logs/~/entries {"value": 1, "call_id": "c"}"#).await.is(201);
        assert_eq!(client.shared_log(name).head().await, Ok(1));
        ask(r#"POST rate-limits/~/acquire {"count": 1, "per": "1h"}"#).await.ok();
        let call = format!("/v1/shared-calls/{coded}/hold");
        sidecar.events(&call, Some(json!({"ttl": "1h"}))).await.expect("granted").await;
        job.step(&sidecar, &format!("{coded}/begin"), json!({})).await.ok();
    }
    for listing in ["/v1/leases", "/v1/groups", &format!("/v1/tasks/{}/steps", job.id)] {
        let listed: Vec<Value> = sidecar.get(listing).await.lines();
        assert_eq!(listed.len(), names.len());
        assert!(names.iter().all(|name| listed.iter().any(|item| item["name"] == *name)));
    }
}

#[tokio::test]
async fn a_refusal_names_its_field() {
    let (_site, sidecar) = start().await;
    let (id, long) = (sidecar.submit(json!({"payload": 1})).await, "x".repeat(513));
    let event = ask(&sidecar, r#"POST events {"topic": "a", "payload": 1}"#).await.is(201);
    for (field, request) in [
        ("name", r#"POST tasks/ID/steps/LONG/begin {"fence": 1, "call_id": "c"}"#),
        ("call_id", r#"POST tasks/ID/steps/s/begin {"fence": 1, "call_id": ""}"#),
        ("result", r#"POST tasks/ID/steps/s/complete {"fence": 1, "call_id": "c"}"#),
        ("result", r#"POST tasks/ID/steps/s/settle {"result": 1, "not_done_run": 1}"#),
        ("name", "POST leases/LONG/acquire"),
        ("name", "GET leases/LONG/events"),
        ("ttl", r#"POST leases/a/acquire {"ttl": "1ms"}"#),
        ("longest_hold", r#"POST leases/a/hold {"longest_hold": "0s"}"#),
        ("fence", r#"POST leases/a/acquire {"fence": 1}"#),
        ("fence", "POST leases/a/renew"),
        ("fence", "DELETE leases/a/values/k"),
        ("key", "GET leases/a/values/LONG"),
        ("permits", "POST semaphores/a/hold"),
        ("permits", r#"POST semaphores/a/acquire {"permits": 501}"#),
        ("count", r#"POST rate-limits/a/acquire {"count": 0, "per": "1s"}"#),
        ("per", r#"POST rate-limits/a/acquire {"count": 1, "per": "0s"}"#),
        ("burst", r#"POST rate-limits/a/acquire {"count": 1, "per": "1s", "burst": 0}"#),
        ("ttl", r#"POST shared-calls/a/hold {"ttl": "0s"}"#),
        ("lease", r#"POST shared-calls/a/hold {"ttl": "1s", "lease": "1ms"}"#),
        ("topic", r#"POST events {"topic": "a.*", "payload": 1}"#),
        ("id", "GET events/nope"),
        ("group", "GET events/EVENT?group=LONG"),
        ("pattern", r#"PUT groups/a {"pattern": ">.a"}"#),
        ("attempts", r#"PUT groups/a {"pattern": "a", "attempts": 0}"#),
        ("author", r#"POST shared-logs/a/entries {"value": 1, "author": ""}"#),
        ("from", "GET shared-logs/a/entries?from=0"),
        ("name", "GET shared-logs/LONG/events"),
        ("name", "GET barriers/LONG"),
        ("parties", r#"PUT barriers/a {"parties": 0}"#),
        ("parties", r#"PUT barriers/a {"parties": 1, "party_names": ["a"]}"#),
        ("party_names", r#"PUT barriers/a {"party_names": [""]}"#),
        ("deadline", r#"PUT barriers/a {"parties": 1, "deadline": "999d"}"#),
    ] {
        let filled = request.replace("LONG", &long).replace("ID", &id);
        let reply = ask(&sidecar, &filled.replace("EVENT", event["id"].as_str().unwrap())).await;
        assert_eq!(reply.refused(400, "invalid_input", &[])["field"], field, "{request}");
    }
}

/// A sidecar that has a token for each verb, and the token `orders` for the topics `order.>`.
async fn guarded(site: &Site, verbs: &[&str]) -> Sidecar {
    let token = |verb| format!("[[token]]\nsecret = '{verb}'\nverbs = ['{verb}']\n");
    let orders = "[[token]]\nsecret = 'orders'\nsubjects = ['order.>']\n";
    site.write("tokens.toml", verbs.iter().map(token).collect::<String>() + orders);
    Sidecar::start(site, &["--config", "tokens.toml"]).await
}

#[tokio::test]
async fn each_route_needs_its_verb() {
    const STEP: &str = r#"{"fence": 1, "call_id": "c""#;
    let (site, verbs) = (Site::new().await, ["read", "work", "publish", "lease", "log", "manage"]);
    let sidecar = guarded(&site, &verbs).await;
    let table = r#"
        read GET tasks/ID/steps
        read GET tasks/ID/checkpoint
        read GET leases
        read GET leases/a
        read GET leases/LONG/events
        read GET leases/a/values/k
        read GET semaphores/a
        read GET events/ID
        read GET events/ID/payload
        read GET groups
        read GET groups/a/tasks
        read GET shared-logs/a
        read GET shared-logs/a/entries
        read GET shared-logs/LONG/events
        read GET barriers/a
        work POST tasks/ID/steps/s/begin STEP}
        work POST tasks/ID/steps/s/complete STEP}
        work POST tasks/ID/steps/s/fail STEP, "error": ""}
        work PUT tasks/ID/checkpoint {"checkpoint": {}, "fence": 1}
        work PUT groups/a {"pattern": "a"}
        publish POST events {"topic": "a"}
        lease POST leases/a/acquire
        lease POST leases/a/hold {"fence": 1}
        lease POST leases/a/renew {"fence": 1}
        lease POST leases/a/release {"fence": 1}
        lease GET leases/a/values/k?fence=1
        lease PUT leases/a/values/k {"fence": 1}
        lease DELETE leases/a/values/k?fence=1
        lease POST semaphores/a/acquire
        lease POST semaphores/a/hold
        lease POST semaphores/a/renew {"fence": 1}
        lease POST semaphores/a/release {"fence": 1}
        lease POST rate-limits/a/acquire {"count": 1, "per": "1s"}
        lease POST shared-calls/a/hold {"ttl": "0s"}
        lease POST shared-calls/a/answer {"fence": 1}
        log POST shared-logs/a/entries
        log PUT barriers/a
        log POST barriers/a/arrive {"party": "p"}
        manage POST tasks/ID/steps/s/settle
        manage PUT tasks/ID/checkpoint {"checkpoint": {}}
        manage POST leases/a/break
        manage DELETE groups/a"#;
    let table = table.replace("ID", &format!("a.{}", "a".repeat(32))).replace("STEP", STEP);
    for line in table.replace("LONG", &"x".repeat(513)).trim().lines() {
        let (needed, request) = line.trim().split_once(' ').unwrap();
        for token in verbs.into_iter().chain(["orders"]) {
            let http = sidecar.header("Authorization", &format!("Bearer {token}"));
            let allowed = token == needed || (token, request) == ("orders", "GET groups");
            assert_eq!(ask(&http, request).await.status != 403, allowed, "{token}: {line}");
        }
    }
}

#[tokio::test]
async fn events_and_groups_are_judged_by_their_topics() {
    let site = Site::new().await;
    let orders = guarded(&site, &[]).await;
    let http = orders.header("Authorization", "Bearer orders");
    client(&site).await.group("staff.>", "payroll").create().await.unwrap();
    let event = ask(&http, r#"POST events {"topic": "order.paid", "payload": 1}"#).await.is(201);
    ask(&http, &format!("GET events/{}", event["id"].as_str().unwrap())).await.ok();
    let own = ask(&http, r#"PUT groups/mailer {"pattern": "order.*"}"#).await.ok();
    assert_eq!(ask(&http, "GET groups").await.lines(), [own]);
    for request in ["GET groups/NAME/tasks", "DELETE groups/NAME"] {
        ask(&http, &request.replace("NAME", "mailer")).await.ok();
        ask(&http, &request.replace("NAME", "payroll")).await.refused(403, "forbidden", &[]);
    }
}
