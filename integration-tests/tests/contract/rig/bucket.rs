//! A bucket with the client's settings, and the client's reads and writes.

use data_encoding::BASE64;
use serde_json::{Value, json};

use super::{Broker, Message, Requests, assert_refused, call, merged, message};

pub const STREAM: &str = "KV_b";
pub const EXPECTED: &str = "Nats-Expected-Last-Subject-Sequence";
pub const GUARD: &str = "Nats-Expected-Last-Subject-Sequence-Subject";

pub fn subject(key: &str) -> String {
    format!("$KV.b.{key}")
}

pub fn put(key: &str, value: &str) -> Message {
    message(&subject(key), value)
}

/// A write that needs its key to be at `revision`.
pub fn swap(key: &str, revision: u64, value: &str) -> Message {
    put(key, value).with(EXPECTED, revision)
}

/// A write that needs another key to be at a revision.
pub fn fenced(key: &str, (guard, revision): (&str, u64), value: &str) -> Message {
    swap(key, revision, value).with(GUARD, subject(guard))
}

/// The write as a member of a batch. Places count from 1.
pub fn member(write: Message, batch: &str, place: usize) -> Message {
    write.with("Nats-Batch-Id", batch).with("Nats-Batch-Sequence", place)
}

pub fn last_member(write: Message, batch: &str, place: usize) -> Message {
    member(write, batch, place).with("Nats-Batch-Commit", 1)
}

pub fn read(query: Value) -> Message {
    call(&format!("STREAM.MSG.GET.{STREAM}"), query)
}

/// A stored message's `hdrs` or `data`.
pub fn decoded(field: &Value) -> String {
    String::from_utf8(BASE64.decode(field.as_str().unwrap().as_bytes()).unwrap()).unwrap()
}

/// A lost compare-and-swap, on a key that is at `actual`.
#[track_caller]
pub fn assert_lost(answer: &Value, actual: u64) {
    assert_refused(answer, 400, 10071, &format!("wrong last sequence: {actual}"));
}

pub trait Bucket: Broker + Sized {
    fn bucket_config(&self, changes: Value) -> Value {
        let config = json!({
            "name": STREAM,
            "subjects": [subject(">")],
            "num_replicas": self.replicas(),
            "storage": "file",
            "retention": "limits",
            "discard": "new",
            "max_age": 0,
            "max_msgs_per_subject": 1,
            "discard_new_per_subject": false,
            "deny_delete": true,
            "allow_atomic": true,
            "allow_direct": false,
            "allow_msg_ttl": false,
            "allow_rollup_hdrs": false,
            "no_ack": false,
            "sealed": false,
            "subject_transform": null,
        });
        merged(config, changes)
    }

    async fn stream_api(&mut self, verb: &str, body: Value) -> Value {
        self.api(&format!("STREAM.{verb}.{STREAM}"), body).await
    }

    async fn create_bucket(&mut self) {
        self.create_bucket_with(json!({})).await;
    }

    async fn create_bucket_with(&mut self, changes: Value) {
        let answer = self.stream_api("CREATE", self.bucket_config(changes)).await;
        assert!(answer["error"].is_null(), "{answer}");
        self.await_bucket().await;
    }

    /// Waits until a leader takes writes, by one that it must refuse.
    async fn await_bucket(&mut self) {
        self.insist(swap("absent", 1, ""), |answer| answer.status.is_none()).await;
    }

    async fn state(&mut self) -> Value {
        self.stream_api("INFO", json!({})).await["state"].take()
    }

    /// Returns the revision of a write that must be stored.
    async fn store(&mut self, write: Message) -> u64 {
        let answer = self.ask(write).await;
        assert!(answer["error"].is_null(), "{answer}");
        answer["seq"].as_u64().unwrap()
    }

    async fn store_keys(&mut self, keys: &[&str]) {
        for key in keys {
            self.store(put(key, "value")).await;
        }
    }

    async fn find(&mut self, query: Value) -> Option<Value> {
        let mut answer = self.ask(read(query)).await;
        if answer["message"].is_null() {
            assert_refused(&answer, 404, 10037, "no message found");
            return None;
        }
        Some(answer["message"].take())
    }

    async fn get(&mut self, key: &str) -> Option<Value> {
        self.find(json!({ "last_by_subj": subject(key) })).await
    }

    async fn value(&mut self, key: &str) -> Option<String> {
        self.get(key).await.map(|stored| decoded(&stored["data"]))
    }
}

impl<B: Broker> Bucket for B {}
