//! Writes records straight into the bucket. It follows docs/signatures.md, and shares no code with
//! the client.

use std::time::SystemTime;

use async_nats::jetstream::kv;
use fencepost_client::TaskId;
use nkeys::KeyPair;
use rmpv::Value;
use sha2::{Digest, Sha256};

pub fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64
}

pub fn frames(parts: &[&[u8]]) -> Vec<u8> {
    let framed = parts.iter().map(|part| [&(part.len() as u64).to_be_bytes(), *part].concat());
    Sha256::digest(framed.collect::<Vec<_>>().concat()).to_vec()
}

/// Leaves out any seal.
pub fn decode(mut bytes: &[u8]) -> Value {
    rmpv::decode::read_value(&mut bytes).unwrap()
}

pub fn encode(value: &Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    rmpv::encode::write_value(&mut bytes, value).unwrap();
    bytes
}

pub fn map<const N: usize>(fields: [(&str, Value); N]) -> Value {
    Value::Map(fields.map(|(name, value)| (name.into(), value)).into())
}

pub fn with(record: &Value, name: &str, value: impl Into<Value>) -> Value {
    let others = record.as_map().unwrap().iter().filter(|(key, _)| key.as_str() != Some(name));
    Value::Map(others.cloned().chain([(name.into(), value.into())]).collect())
}

pub fn replace(bytes: &[u8], from: &str, to: &str) -> Vec<u8> {
    let at = bytes.windows(from.len()).position(|window| window == from.as_bytes()).unwrap();
    [&bytes[..at], to.as_bytes(), &bytes[at + from.len()..]].concat()
}

pub fn json(text: &str) -> Value {
    map([("encoding", "json".into()), ("data", text.as_bytes().into())])
}

fn content(body: &Value) -> Vec<u8> {
    frames(&[b"json", &Sha256::digest(body["data"].as_slice().unwrap())])
}

/// A record that is yet to be signed.
#[derive(Clone)]
pub struct Draft {
    pub key: String,
    pub said: Vec<u8>,
    pub record: Value,
    /// The time to state in its seal, if not the true one.
    pub at: Option<u64>,
}

impl Draft {
    pub fn unsigned(&self) -> Vec<u8> {
        encode(&self.record)
    }

    pub fn signed(&self, by: &KeyPair) -> Vec<u8> {
        self.signed_in("default", by)
    }

    pub fn signed_in(&self, namespace: &str, by: &KeyPair) -> Vec<u8> {
        let (record, at) = (self.unsigned(), self.at.unwrap_or_else(now).to_be_bytes());
        let digest = Sha256::digest(&record);
        let root = frames(&[
            b"fencepost.leaf.1",
            namespace.as_bytes(),
            self.key.as_bytes(),
            &self.said,
            &digest,
        ]);
        let signature = by.sign(&[b"fencepost.seal.1".as_slice(), &at, &root].concat()).unwrap();
        let key = nkeys::from_public_key(&by.public_key()).unwrap().1;
        let seal = [&self.said[..], &digest, &key, &at, &signature, &[0], b"fps1"].concat();
        [&record[..], &[0xc5], &(seal.len() as u16).to_be_bytes(), &seal].concat()
    }

    pub fn task(id: &TaskId, payload: &str) -> Self {
        let backoff = Value::Array(vec![1.into(), 1.into()]);
        let policy =
            map([("deadline_ms", 60_000.into()), ("attempts", 1.into()), ("backoff_ms", backoff)]);
        let submission = map([
            ("id", id.as_str().into()),
            ("at", now().into()),
            ("payload", json(payload)),
            ("policy", policy),
        ]);
        Self::submitting(id, &bound(&submission))
    }

    pub fn submitting(id: &TaskId, submission: &Value) -> Self {
        let bytes = encode(submission);
        let said =
            frames(&[b"submission", &Sha256::digest(&bytes), &content(&submission["payload"])]);
        let record = map([
            ("v", 1.into()),
            ("writer", 1.into()),
            ("generation", 1.into()),
            ("queued_at", now().into()),
            ("deadline", (now() + 60_000_000).into()),
            ("submission", bytes.into()),
        ]);
        Self { key: format!("task.{id}"), said, record, at: None }
    }

    /// The state in which a stored task has succeeded.
    pub async fn success(bucket: &kv::Store, id: &TaskId, result: &str) -> Self {
        let prefix = if id.subject().starts_with("_run") { "run-" } else { "" };
        let task = bucket.entry(format!("{prefix}task.{id}")).await.unwrap().unwrap();
        let incarnation = submission(&task.value)["incarnation"].clone();
        let outcome = map([
            ("id", id.as_str().into()),
            ("incarnation", incarnation.clone()),
            ("generation", 1.into()),
            ("state", "succeeded".into()),
            ("result", json(result)),
        ]);
        let said = frames(&[
            b"result",
            &incarnation.as_u64().unwrap().to_be_bytes(),
            &content(&json(result)),
        ]);
        let record = map([
            ("v", 1.into()),
            ("writer", 1.into()),
            ("incarnation", incarnation),
            ("generation", 1.into()),
            ("task_revision", task.revision.into()),
            ("state", "succeeded".into()),
            ("at", now().into()),
            ("attempts", 1.into()),
            ("fence", 1.into()),
            ("outcome", encode(&outcome).into()),
        ]);
        Self { key: format!("{prefix}state.{id}"), said, record, at: None }
    }

    pub fn backdated(self) -> Self {
        Self { at: Some(0), ..self }
    }

    pub fn with(self, name: &str, value: impl Into<Value>) -> Self {
        Self { record: with(&self.record, name, value), ..self }
    }
}

/// The id with the hash of these parts, and the incarnation that a made task has with it.
pub fn id_of(subject: &str, parts: &[&[u8]]) -> (TaskId, u64) {
    let hash = frames(parts);
    let id =
        format!("{subject}.{}", data_encoding::BASE32_NOPAD.encode(&hash[..20]).to_lowercase());
    (id.parse().unwrap(), u64::from_be_bytes(hash[24..].try_into().unwrap()))
}

/// The id and a submission of the task that `parent` would make with the number 0.
pub async fn derive(
    bucket: &kv::Store,
    parent: &TaskId,
    [subject, purpose, name]: [&str; 3],
    role: Value,
) -> (TaskId, Value) {
    let above =
        submission(&get(bucket, &format!("task.{parent}")).await)["incarnation"].as_u64().unwrap();
    let (id, incarnation) = id_of(
        subject,
        &[
            b"fencepost.child.1",
            parent.as_str().as_bytes(),
            &above.to_be_bytes(),
            subject.as_bytes(),
            purpose.as_bytes(),
            name.as_bytes(),
            &[0; 8],
        ],
    );
    let parent = map([("id", parent.as_str().into()), ("incarnation", above.into())]);
    let made =
        with(&submission(&Draft::task(&id, "1000000").unsigned()), "incarnation", incarnation);
    (id, with(&made, "link", map([("parent", parent), ("role", role)])))
}

/// The submission with a fresh incarnation that fits its content.
pub fn bound(submission: &Value) -> Value {
    let brief = submission["brief"]["data"]
        .as_slice()
        .map_or(vec![0; 32], |data| frames(&[b"bytes", &Sha256::digest(data)]));
    let (salt, asks) = (now(), frames(&[&content(&submission["payload"]), &brief, b"", b""]));
    let hash = frames(&[b"fencepost.incarnation.1", &salt.to_be_bytes(), &asks]);
    with(
        &with(submission, "salt", salt),
        "incarnation",
        u64::from_be_bytes(hash[..8].try_into().unwrap()),
    )
}

pub fn submission(task_record: &[u8]) -> Value {
    decode(decode(task_record)["submission"].as_slice().unwrap())
}

pub async fn put(bucket: &kv::Store, key: &str, value: Vec<u8>) -> u64 {
    bucket.put(key, value.into()).await.unwrap()
}

pub async fn get(bucket: &kv::Store, key: &str) -> Vec<u8> {
    bucket.entry(key).await.unwrap().unwrap().value.into()
}
