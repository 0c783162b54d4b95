//! What the first release stored opens whole. The files are in `released/format-1`.

use std::fs;
use std::path::{Path, PathBuf};

use async_nats::{HeaderMap, jetstream};
use data_encoding::BASE64;
use serde_json::{Value, json};

use crate::support::{Site, parse};

fn file(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("released/format-1").join(name)
}

fn lines(name: &str) -> Vec<Value> {
    fs::read_to_string(file(name)).unwrap().lines().map(parse).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

/// Puts each message back under its own revision. Only the broker's times are new, so that the
/// retention does not remove them.
async fn load(url: &str) {
    let jetstream = jetstream::new(async_nats::connect(url).await.unwrap());
    let create = async |endpoint: String, body: &Value| {
        let reply: Value = jetstream.request(endpoint, body).await.unwrap();
        assert_eq!(reply["error"], Value::Null);
    };
    let store = async |subject: &str, headers, value: Vec<u8>| {
        let sent = jetstream.publish_with_headers(subject.to_owned(), headers, value.into());
        sent.await.unwrap().await.unwrap().sequence
    };
    let (mut filler, mut last) = (String::new(), 0);
    for line in lines("streams.jsonl") {
        if let Some(stream) = line.get("stream") {
            let name = text(&stream["name"]);
            create(format!("STREAM.CREATE.{name}"), stream).await;
            for queue in line["queues"].as_array().unwrap() {
                let body = json!({ "stream_name": name, "config": queue });
                create(format!("CONSUMER.CREATE.{name}.{}", text(&queue["name"])), &body).await;
            }
            filler = text(&stream["subjects"][0]).replace('>', "probe");
            last = stream["first_seq"].as_u64().unwrap_or(1) - 1;
            continue;
        }
        let revision = line["seq"].as_u64().unwrap();
        while last + 1 < revision {
            last = store(&filler, HeaderMap::new(), Vec::new()).await;
        }
        let mut headers = HeaderMap::new();
        for header in line["hdrs"].as_array().unwrap().iter().map(text) {
            let (name, value) = header.split_once(": ").unwrap();
            if !name.starts_with("Nats-") {
                headers.insert(name, value);
            }
        }
        let value = BASE64.decode(line["data"].as_str().unwrap_or_default().as_bytes()).unwrap();
        last = store(text(&line["subject"]), headers, value).await;
        assert_eq!(last, revision);
    }
}

/// A later release may print more fields.
fn includes(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(name, then)| now.get(name).is_some_and(|now| includes(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => now == then,
    }
}

async fn prints_the_same(site: &Site, commands: impl IntoIterator<Item = Value>) {
    let mut count = 0;
    for command in commands {
        let args = command["args"].as_array().unwrap().iter().map(text).chain(["--json"]);
        let now = Value::from(site.run(&args.collect::<Vec<_>>()).await.ok().json_lines());
        assert!(includes(&now, &command["lines"]), "it was {command:#}\nand is {now:#}");
        count += 1;
    }
    assert!(count > 0);
}

async fn goes_on(site: &Site) {
    let json = async |args: &[&str]| site.run(&[&["--json"], args].concat()).await.ok().json();
    let only = async |subject| site.list(&["--subject", subject]).await.remove(0);

    let again = json(&["submit", "echo", r#"{ "n": 1.0 }"#, "--wait"]).await;
    assert_eq!((&again["duplicate"], &again["result"]), (&json!(true), &json!({ "n": 1 })));
    site.run(&["submit", "echo", "3", "--key", "order 17"]).await.refused(1, &["conflict"]);
    assert_eq!(only("size").await["payload"], "x".repeat(40_000));

    let failed = only("failing").await;
    let _worker = site.agent("failing", "fp step run pay -- false").await;
    json(&["task", "retry", text(&failed["id"])]).await;
    let retried = site.wait(text(&failed["id"])).await;
    assert_eq!(retried["result"], "receipt 7", "{retried}");
    assert!(retried["fence"].as_u64() > failed["history"][0]["fence"].as_u64());

    let before = json(&["lease", "show", "a/b"]).await["fence"].as_u64().unwrap();
    let held = site.run(&["lease", "run", "a/b", "--", "printenv", "FENCEPOST_FENCE"]).await.ok();
    assert!(held.stdout.trim().parse::<u64>().unwrap() > before);
    assert_eq!(json(&["shared-log", "append", "notes", "2"]).await["version"], 2);

    // The tasks that were unfinished had the longest deadline there is, five years.
    let asker = only("asker").await;
    let deadline: jiff::Timestamp = text(&asker["deadline"]).parse().unwrap();
    if jiff::Timestamp::now() + jiff::SignedDuration::from_hours(30 * 24) < deadline {
        let _worker = site.agent("later", "echo 8").await;
        assert_eq!(json(&["submit", "later", "1", "--wait"]).await["result"], 8);
        let ask = "fp run ask go 'Go on?' --option yes --option no --deadline 1800d";
        let _worker = site.agent("asker", ask).await;
        json(&["answer", &site.question().await, "yes"]).await;
        assert_eq!(site.wait(text(&asker["id"])).await["result"], "yes\n");
    }
}

#[tokio::test]
async fn the_same_content_has_the_same_id() {
    prints_the_same(&Site::offline(), lines("ids.jsonl")).await;
}

#[tokio::test]
async fn a_namespace_reads_the_same_and_its_work_goes_on() {
    let site = Site::bare("").await;
    load(&site.url).await;
    prints_the_same(&site, lines("printed.jsonl")).await;
    goes_on(&site).await;
}

#[tokio::test]
async fn its_backup_is_restored() {
    let site = Site::bare("").await;
    site.run(&["restore", file("default.fpb").to_str().unwrap()]).await.ok();
    let is_unsigned = |command: &Value| !command["args"].to_string().contains("--namespace");
    prints_the_same(&site, lines("printed.jsonl").into_iter().filter(is_unsigned)).await;
    goes_on(&site).await;
}
