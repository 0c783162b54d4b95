//! The streams of a namespace that is being restored.
//!
//! Until they are whole they listen on other subjects, so no client can write to them, and they carry
//! a mark that makes clients and `init` refuse them. The lasting bucket is made first and opened last.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value, json};

use super::refill::Refill;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::backup::format::{BLOBS, LASTING};
use crate::protocol::config::Config;
use crate::protocol::layout::Namespace;
use crate::protocol::time::Time;
use crate::store::api::{Api, NOT_CLUSTERED};
use crate::store::streams::{self, Stream};
use crate::store::{Broker, Bucket, Target, nonce};

/// In a stream's metadata. Its value tells one restore from another.
const MARK: &str = "fencepost.restoring";

/// Refuses a stream that a restore has not finished.
pub fn check_whole(settings: &Value) -> Result<()> {
    if settings["metadata"][MARK].is_null() {
        return Ok(());
    }
    let message = "a restore of this namespace is under way, or was cut short; let it end, or run \
                   `fencepost restore FILE --replace`";
    Err(Error::new(ErrorKind::WrongState, message))
}

pub struct Staging {
    api: Arc<Api>,
    namespace: Namespace,
    mark: String,
    buckets: Vec<(Stream, Refill)>,
    broker: Broker,
}

impl Staging {
    pub async fn connect(target: Target) -> Result<Self> {
        let (namespace, mark) = (target.namespace.clone(), nonce().to_string());
        let broker = Broker::reach(target).await?;
        Ok(Self { api: broker.api.clone(), broker, namespace, mark, buckets: Vec::new() })
    }

    /// The broker's time, once a stream has told it.
    pub fn now(&self) -> Time {
        self.api.link.clock.now()
    }

    pub fn message_limit(&self) -> usize {
        self.api.link.nats.max_payload()
    }

    /// The namespace's streams that are there, each with its last revision. Fails if there are any,
    /// unless they are to be replaced.
    pub async fn existing(&self, replace: bool) -> Result<Vec<(String, u64)>> {
        let name = self.namespace.as_str();
        let mut found = Vec::new();
        for stream in self.broker.namespaces().await?.remove(name).unwrap_or_default() {
            let Some(info) = self.api.stream_info(&stream).await? else { continue };
            if !replace {
                check_whole(&info.config)?;
                let message = format!(
                    "the namespace {name:?} exists; restore under another name, or pass --replace \
                     to delete all that it holds"
                );
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            found.push((stream, info.state.last_seq));
        }
        Ok(found)
    }

    /// Makes and deletes an empty stream, to learn the time and that the replicas can be placed.
    /// Also fails if this user's permissions are for fewer partitions.
    pub async fn rehearse(&self, config: &Config) -> Result<()> {
        for stream in streams::expiring(&self.namespace, config) {
            self.api.stream_info(&stream.name).await?;
        }
        let name = self.namespace.trial_stream();
        let subjects = [format!("{}trial", self.prefix())];
        self.broker.delete(&name).await?;
        let settings =
            json!({ "name": name, "subjects": subjects, "num_replicas": config.replicas });
        self.apply("CREATE", &name, &settings).await?;
        self.broker.delete(&name).await
    }

    /// Replaces the `old` streams by empty ones, whose revisions follow `base`.
    pub async fn create(
        &mut self,
        config: &Config,
        base: u64,
        old: &[(String, u64)],
    ) -> Result<()> {
        let lasting = streams::lasting(&self.namespace, config.replicas);
        if old.iter().any(|(name, _)| *name == lasting.name) {
            self.broker.delete(&lasting.name).await?;
        }
        self.stage(lasting, base).await?;
        for (name, _) in old.iter().filter(|(name, _)| *name != self.buckets[LASTING].0.name) {
            self.broker.delete(name).await?;
        }
        self.stage(streams::blobs(&self.namespace, config), base).await?;
        for partition in 0..config.partitions as usize {
            self.stage(streams::work(&self.namespace, config, partition), base).await?;
        }
        Ok(())
    }

    fn prefix(&self) -> String {
        format!("fencepost.{}.restore.{}.", self.namespace.as_str(), self.mark)
    }

    async fn stage(&mut self, stream: Stream, base: u64) -> Result<()> {
        let prefix = format!("{}{}.", self.prefix(), self.buckets.len());
        let bucket = Bucket::new(&self.api, &stream.name, false);
        let (from, to) = (format!("{prefix}>"), format!("{}>", bucket.key_prefix));
        let mut settings =
            json!({ "name": stream.name, "deny_delete": true, "first_seq": base + 1 });
        stream.settle(&mut settings);
        settings["subjects"] = json!([from]);
        settings["subject_transform"] = json!({ "src": from, "dest": to });
        settings["republish"] = Value::Null;
        settings["metadata"] = json!({ MARK: self.mark });
        self.apply("CREATE", &stream.name, &settings).await?;
        self.buckets.push((stream, Refill::new(bucket, prefix, base)));
        Ok(())
    }

    /// Adds a write to a bucket. It may be held back until [`flush`](Self::flush).
    pub async fn put(
        &mut self,
        bucket: usize,
        key: &str,
        headers: impl IntoIterator<Item = (String, String)>,
        value: Bytes,
    ) -> Result<()> {
        let replaces = bucket == BLOBS && key.starts_with("M.");
        let rollup = replaces.then(|| ("Nats-Rollup".to_owned(), "sub".to_owned()));
        self.buckets[bucket].1.push(key, headers.into_iter().chain(rollup), value);
        if Refill::are_full(self.buckets.iter().map(|(_, refill)| refill)) {
            self.flush().await?;
        }
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<()> {
        let flushes = self.buckets.iter_mut().map(|(_, refill)| refill.flush());
        futures::future::try_join_all(flushes).await.map(drop)
    }

    /// Opens the streams to clients.
    pub async fn open(mut self) -> Result<()> {
        self.flush().await?;
        for (stream, _) in self.buckets.iter().rev() {
            let info = self.api.stream_info(&stream.name).await?;
            let settings = info.map(|info| info.config);
            let Some(mut settings) = settings.filter(|its| its["metadata"][MARK] == self.mark)
            else {
                let message = "the namespace was deleted, or another restore has taken it over";
                return Err(Error::new(ErrorKind::Conflict, message));
            };
            stream.settle(&mut settings);
            settings["metadata"].as_object_mut().map(|metadata| metadata.remove(MARK));
            self.apply("UPDATE", &stream.name, &settings).await?;
        }
        Ok(())
    }

    async fn apply(&self, verb: &str, name: &str, settings: &Value) -> Result<()> {
        let said = self.api.stream_call(&format!("STREAM.{verb}.{name}"), settings).await?;
        said.map(drop).map_err(|refusal| match refusal.err_code {
            NOT_CLUSTERED => {
                let message = "more than one replica needs a cluster of brokers; pass --replicas 1";
                Error::new(ErrorKind::WrongSettings, message)
            }
            _ => refusal.into_error(&format!("{} {name}", verb.to_lowercase())),
        })
    }
}
