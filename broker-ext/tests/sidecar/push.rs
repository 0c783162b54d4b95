//! Push mode. The conformance suite checks its signatures, with the official library.

use std::future::ready;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use data_encoding::BASE64;
use fencepost_client::guard::http::{FENCE_HEADER, RESOURCE_HEADER};
use fencepost_testkit::{Port, eventually};
use rustix::process::Signal;
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use serde_json::{Value, json};

use crate::cli::{Site, assert_has};
use crate::push_agent::Agent;
use crate::support::Sidecar;

pub const SECRET: &str = "whsec_c2l4dGVlbiBieXRlcyBhbmQgdGhlbiBzb21lIG1vcmU=";

pub fn configure(site: &Site, url: &str, more: &str) {
    site.write("secret", SECRET);
    let target = format!("[[push]]\nsubject = 'job'\nurl = '{url}'\nsecret_file = 'secret'\n");
    site.write("sidecar.toml", target + more);
}

async fn push_to(site: &Site, url: &str, more: &str) -> Sidecar {
    configure(site, url, more);
    Sidecar::start(site, &["--config", "sidecar.toml"]).await
}

pub async fn start(more: &str) -> ((Site, Port), Sidecar, Agent) {
    let (site, port) = (Site::new().await, Port::reserve());
    let agent = Agent::listen(&port, None).await;
    let sidecar = push_to(&site, &format!("http://{}/tasks", port.address()), more).await;
    ((site, port), sidecar, agent)
}

/// A task with this many attempts, and hardly a pause between them.
fn job(payload: impl Into<Value>, attempts: u32) -> Value {
    json!({"payload": payload.into(), "attempts": attempts, "backoff": ["1ms", "1ms"]})
}

#[tokio::test]
async fn each_attempt_has_a_new_fence_and_the_same_keys() {
    let (_site, sidecar, mut agent) = start("").await;
    let id = sidecar.submit(job(u64::MAX, 2)).await;
    let mut first = agent.next().await;
    first.answer("500 Oops", "out of tokens").await;
    // The first connection is still open, and whatever came on it would go unanswered.
    let mut second = agent.next().await;
    for (attempt, request) in [(1, &first), (2, &second)] {
        let task = &request.task;
        assert_eq!(request.line, "POST /tasks HTTP/1.1");
        let shown = json!([task["id"], task["subject"], task["payload"], task["attempt"]]);
        assert_eq!(shown, json!([id, "job", u64::MAX, attempt]));
        assert_eq!(request.headers[FENCE_HEADER], task["fence"].to_string());
        assert_eq!(request.headers[RESOURCE_HEADER], id);
        assert_eq!(request.headers["idempotency-key"], id);
    }
    assert!(second.task["fence"].as_u64() > first.task["fence"].as_u64());
    assert_eq!(first.headers["webhook-id"], second.headers["webhook-id"]);
    second.answer("200 OK\nContent-Type: application/json", u64::MAX.to_string()).await;
    let task = sidecar.wait(&id).await;
    assert_eq!(task["result"], u64::MAX);
    assert_has(task["history"][0]["reason"].as_str().unwrap(), &["500", "out of tokens"]);
}

#[tokio::test]
async fn large_raw_bytes_go_both_ways() {
    let (_site, sidecar, mut agent) = start("").await;
    let bytes: Vec<u8> = (0..=255).cycle().take(3 << 20).collect();
    let text = BASE64.encode(&bytes);
    let id = sidecar.submit(json!({"payload_base64": text})).await;
    let mut request = agent.next().await;
    assert!(request.task["payload_base64"] == text);
    request.answer("200 OK\nContent-Type: application/octet-stream", &bytes).await;
    assert!(sidecar.wait(&id).await["result_base64"] == text);
}

#[tokio::test]
async fn the_answer_decides_how_the_attempt_ends() {
    let (_site, sidecar, mut agent) = start("max_result_bytes = 20").await;
    let elsewhere = Port::reserve();
    let decoy = Agent::listen(&elsewhere, None).await;
    let moved = format!("307 Moved\nLocation: http://{}/", elsewhere.address());
    let json = "200 OK\nContent-Type: application/json; charset=utf-8";
    for (head, body, end) in [
        ("204 No Content", "", Ok(json!(null))),
        ("201 Created\nContent-Type: text/plain", "done", Ok(json!("done"))),
        ("200 OK", "\u{feff}[1]\r\n", Ok(json!([1]))),
        (json, r#"{"a":1,"a":2}"#, Err(("gave_up", "duplicate"))),
        (json, "[1,2,3,4,5,6,7,8,9,10]", Err(("gave_up", "limit of 20 bytes"))),
        ("422 Bad", "no such city", Err(("gave_up", "no such city"))),
        ("409 Conflict", "", Err(("error", "409"))),
        ("401 Unauthorized", "", Err(("error", "401"))),
        (&moved, "", Err(("error", "307"))),
    ] {
        let id = sidecar.submit(job([head, body], 1)).await;
        agent.next().await.answer(head, body).await;
        let task = sidecar.wait(&id).await;
        match end {
            Ok(result) => assert_eq!(task.get("result"), Some(&result), "{task}"),
            Err((cause, part)) => {
                assert_eq!(task["history"][0]["cause"], cause, "{task}");
                assert_has(task["error"].as_str().unwrap(), &[part]);
            }
        }
    }
    assert_eq!(decoy.connections(), 0);

    let id = sidecar.submit(job("endless", 1)).await;
    let mut request = agent.next().await;
    request.write(format!("HTTP/1.1 200 OK\r\n\r\n{:30}", "with no length")).await;
    assert_has(sidecar.wait(&id).await["error"].as_str().unwrap(), &["limit of 20 bytes"]);
}

#[tokio::test]
async fn a_busy_agent_is_left_alone_for_as_long_as_it_asks() {
    let (_site, sidecar, mut agent) = start("").await;
    let ids = [sidecar.submit(job(1, 1)).await, sidecar.submit(job(2, 1)).await];
    let dated = "503 Busy\nDate: Sun, 06 Nov 1994 08:49:30 GMT\n\
        Retry-After: Sun, 06 Nov 1994 08:49:32 GMT";
    let mut request = agent.next().await;
    for head in ["429 Slow Down\nRetry-After: 2", dated] {
        let asked = Instant::now();
        request.answer(head, "").await;
        request = agent.next().await;
        assert!(asked.elapsed() >= Duration::from_secs(2), "{head}");
    }
    request.answer("200 OK", "").await;
    agent.next().await.answer("200 OK", "").await;
    for id in ids {
        assert_eq!(sidecar.wait(&id).await["state"], "succeeded");
    }
}

#[tokio::test]
async fn an_answer_that_comes_before_the_whole_request_is_heard() {
    let (site, port) = (Site::new().await, Port::reserve());
    let listener = TcpListener::bind(port.address()).unwrap();
    std::thread::spawn(move || {
        // A probe sends nothing.
        let asks = |mut stream: &TcpStream| stream.read_exact(&mut [0]).is_ok();
        let requests = listener.incoming().flatten().filter(asks);
        for (status, mut stream) in [429, 429, 429, 413].into_iter().zip(requests) {
            let head = format!("HTTP/1.1 {status} No\r\nRetry-After: 0\r\n\r\n");
            stream.write_all(head.as_bytes()).unwrap();
        }
    });
    let sidecar = push_to(&site, &format!("http://{}", port.address()), "").await;
    let id = sidecar.submit(job("x".repeat(6 << 20), 1)).await;
    assert_has(sidecar.wait(&id).await["error"].as_str().unwrap(), &["answered 413"]);
}

#[tokio::test]
async fn while_the_agent_is_down_the_queue_is_left_alone() {
    let (site, port) = (Site::new().await, Port::reserve());
    let sidecar = push_to(&site, &format!("http://{}", port.address()), "concurrency = 3").await;
    let mut ids = vec![sidecar.submit(job(0, 1)).await];
    sidecar.running.says("until the agent is back").await;
    for n in 1..3 {
        ids.push(sidecar.submit(job(n, 1)).await);
    }
    let mut agent = Agent::listen(&port, None).await;
    agent.door.hangs_up.store(true, Ordering::SeqCst);
    eventually("two probes", || ready(agent.connections() >= 2)).await;
    for id in &ids[1..] {
        assert_eq!(sidecar.task(id).await.get("fence"), None, "it was never claimed");
    }

    agent.door.hangs_up.store(false, Ordering::SeqCst);
    for mut request in [agent.next().await, agent.next().await, agent.next().await] {
        request.answer("200 OK", "").await;
    }
    for id in ids {
        assert_eq!(sidecar.wait(&id).await["state"], "succeeded");
    }
}

#[tokio::test]
async fn a_broken_connection_and_silence_each_cost_an_attempt() {
    let (_site, sidecar, mut agent) = start("timeout = '3s'").await;
    let id = sidecar.submit(job(1, 3)).await;
    drop(agent.next().await);
    agent.next().await.write("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n12").await;
    agent.next().await.aborted().await;
    let task = sidecar.wait(&id).await;
    for (n, part) in ["broke", "broke", "did not answer within 3s"].into_iter().enumerate() {
        assert_has(task["history"][n]["reason"].as_str().unwrap(), &[part]);
    }
}

#[tokio::test]
async fn a_cancellation_or_the_attempts_timeout_aborts_the_request() {
    let (_site, sidecar, mut agent) = start("").await;
    let id = sidecar.submit(job(1, 1)).await;
    let request = agent.next().await;
    sidecar.post(&format!("/v1/tasks/{id}/cancel"), json!({})).await.ok();
    request.aborted().await;
    let id = sidecar.submit(json!({"payload": 2, "attempts": 1, "attempt_timeout": "3s"})).await;
    agent.next().await.aborted().await;
    assert_has(sidecar.wait(&id).await["error"].as_str().unwrap(), &["timed out", "was aborted"]);
}

#[tokio::test]
async fn a_request_is_aborted_once_its_task_has_moved_on() {
    let ((site, _port), mut sidecar, mut agent) = start("lease = '1s'").await;
    let id = sidecar.submit(job(1, 5)).await;
    let request = agent.next().await;
    sidecar.running.process.freeze().await;
    let _successor = site.worker(&[], "echo 7").await;
    assert_eq!(site.wait(&id).await["result"], 7);
    sidecar.running.process.thaw().await;
    request.aborted().await;
}

#[tokio::test]
async fn a_drain_waits_for_answers_and_a_second_signal_hands_back_the_rest() {
    let ((site, _port), mut sidecar, mut agent) = start("concurrency = 2\nlease = '1h'").await;
    for n in 0..2 {
        sidecar.submit(job(n, 1)).await;
    }
    let (mut quick, slow) = (agent.next().await, agent.next().await);
    let [quick_id, slow_id] = [&quick, &slow].map(|request| request.task["id"].clone());
    sidecar.running.process.signal(Signal::TERM);
    sidecar.running.says("Draining").await;
    quick.answer("200 OK", "7").await;
    assert_eq!(site.wait(quick_id.as_str().unwrap()).await["result"], 7);
    sidecar.running.process.signal(Signal::TERM);
    slow.aborted().await;
    sidecar.running.exits(0).await;
    let task = site.show(slow_id.as_str().unwrap()).await;
    assert_eq!(json!([task["state"], task["attempts"]]), json!(["queued", 0]));
}

#[tokio::test]
async fn a_subscriber_group_is_pushed_its_events() {
    let ((site, _port), _sidecar, mut agent) = start("group = { name = 'mail' }").await;
    let event = site.run(&["--json", "topic", "publish", "job", "7"]).await.ok().json();
    let task = agent.next().await.task;
    assert_eq!(json!([task["subject"], task["payload"]]), json!(["job", 7]));
    assert_eq!(task["event"], json!({"id": event["id"], "group": "mail"}));
}

#[tokio::test]
async fn an_untrusted_certificate_costs_no_attempt() {
    let (site, port) = (Site::new().await, Port::reserve());
    let [own, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["127.0.0.1".into()]));
    let (own, other) = (own.unwrap(), other.unwrap());
    let key = PrivateKeyDer::try_from(own.signing_key.serialize_der()).unwrap();
    #[allow(deprecated, reason = "ring is the workspace's only TLS provider")]
    let tls = ServerConfig::builder().with_no_client_auth();
    let tls = tls.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let mut agent = Agent::listen(&port, Some(Arc::new(tls).into())).await;
    let (url, id) =
        (format!("https://{}", port.address()), site.submit(&["1", "--attempts=1"]).await);

    site.write("ca.pem", other.cert.pem());
    let mut wary = push_to(&site, &url, "ca_file = 'ca.pem'").await;
    wary.running.says("certificate").await;
    wary.running.process.terminate().await;
    site.write("ca.pem", own.cert.pem());
    let sidecar = push_to(&site, &url, "ca_file = 'ca.pem'").await;
    agent.next().await.answer("200 OK", "7").await;
    assert_eq!(sidecar.wait(&id).await["result"], 7);
}

#[tokio::test]
async fn the_urls_credentials_reach_only_the_agent() {
    let (site, port) = (Site::new().await, Port::reserve());
    let mut agent = Agent::listen(&port, None).await;
    let url = format!("http://user:hush%211@{}/hush2?code=hush3", port.address());
    let sidecar = push_to(&site, &url, "").await;
    let id = sidecar.submit(job(1, 1)).await;
    let mut request = agent.next().await;
    let basic = BASE64.encode(b"user:hush!1");
    assert_eq!(request.line, "POST /hush2?code=hush3 HTTP/1.1");
    assert_eq!(request.headers["authorization"], format!("Basic {basic}"));
    assert_eq!(request.headers["host"], port.address().to_string());
    request.answer("404 No", format!("cannot {} as {basic} hush!1 {SECRET}", request.line)).await;
    let told = sidecar.wait(&id).await.to_string() + &sidecar.running.stderr();
    assert_has(&told, &["cannot POST", "pausing"]);
    for private in ["hush", &basic, &SECRET[6..30]] {
        assert!(!told.contains(private), "{told}");
    }
}

#[tokio::test]
async fn a_bad_target_stops_the_start_and_is_not_quoted() {
    let (site, port) = (Site::new().await, Port::reserve());
    let good = format!("http://{}/hush", port.address());
    let refuses = async |cause: &str| {
        let ran = site.run(&["sidecar", "--listen=127.0.0.1:0", "--config=sidecar.toml"]).await;
        assert!(!ran.refused(1, &["push[0]", cause]).stderr.contains("hush"));
    };
    for (url, more, cause) in [
        ("ftp://a:hush@127.0.0.1/", "", "url: write it as"),
        ("http://127.0.0.1:hush/", "", "url: "),
        (&good, "concurency = 2", "did you mean `concurrency`"),
        (&good, "concurrency = 0", "concurrency must be"),
        (&good, "secret_env = 'hush'", "one of secret_file and secret_env"),
        (&good, "ca_file = 'secret'", "needs an https"),
    ] {
        configure(&site, url, more);
        refuses(cause).await;
    }
    configure(&site, &good, "");
    site.write("secret", "whsec_hush");
    refuses("at least 24 bytes").await;
}
