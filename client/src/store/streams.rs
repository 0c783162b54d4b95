//! The streams behind a namespace's buckets, and the settings that the guarantees rest on.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};

use super::api::{Api, NOT_CLUSTERED, STREAM_EXISTS, StreamInfo};
use super::backup::check_whole;
use super::bucket::Bucket;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::config::Config;
use crate::protocol::layout::Namespace;

/// A blob is written before the record that names it, and must not be removed before it.
const BLOB_MARGIN: Duration = Duration::from_secs(600);

pub struct Stream {
    pub name: String,
    pub bucket: String,
    replicas: u32,
    /// The settings that must hold. Others, such as size limits and placement, are the operator's.
    required: Value,
    /// A size limit to set, or to remove.
    resize: Option<Option<u64>>,
}

pub fn lasting(namespace: &Namespace, replicas: u32) -> Stream {
    let mut stream = key_value(namespace.lasting_bucket(), replicas, Duration::ZERO);
    let keys = format!("$KV.{}.>", stream.bucket);
    stream.required["republish"] = json!({ "src": keys, "dest": namespace.lasting_notices(">") });
    stream
}

pub fn work(namespace: &Namespace, config: &Config, partition: usize) -> Stream {
    key_value(namespace.work_bucket(partition), config.replicas, config.retention_ms.get())
}

fn key_value(bucket: String, replicas: u32, max_age: Duration) -> Stream {
    let required = json!({
        "subjects": [format!("$KV.{bucket}.>")],
        "max_age": max_age.as_nanos() as u64,
        "max_msgs_per_subject": 1,
        "discard_new_per_subject": false,
        "allow_rollup_hdrs": false,
        "allow_atomic": true,
    });
    Stream::new(format!("KV_{bucket}"), bucket, replicas, required)
}

pub fn blobs(namespace: &Namespace, config: &Config) -> Stream {
    let bucket = namespace.blob_bucket();
    let required = json!({
        "subjects": [format!("$O.{bucket}.C.>"), format!("$O.{bucket}.M.>")],
        "max_age": (config.retention_ms.get() + BLOB_MARGIN).as_nanos() as u64,
        "max_msgs_per_subject": -1,
        "allow_rollup_hdrs": true,
    });
    Stream::new(format!("OBJ_{bucket}"), bucket, config.replicas, required)
}

/// The object store, and then the work buckets.
pub fn expiring(namespace: &Namespace, config: &Config) -> Vec<Stream> {
    let work = (0..config.partitions as usize).map(|n| work(namespace, config, n));
    [blobs(namespace, config)].into_iter().chain(work).collect()
}

pub fn missing(namespace: &Namespace, part: &str) -> Error {
    let message = format!(
        "the namespace {:?} does not exist on this broker ({part} is missing); create it with {}",
        namespace.as_str(),
        namespace.init_command()
    );
    Error::new(ErrorKind::NamespaceMissing, message)
}

fn merge(into: &mut Value, settings: &Value) {
    if let (Some(into), Some(settings)) = (into.as_object_mut(), settings.as_object()) {
        into.extend(settings.clone());
    }
}

impl Stream {
    fn new(name: String, bucket: String, replicas: u32, mut required: Value) -> Self {
        let common = json!({
            "storage": "file",
            "retention": "limits",
            "discard": "new",
            "allow_direct": false,
            "allow_msg_ttl": false,
            "no_ack": false,
            "sealed": false,
            "subject_transform": null,
        });
        merge(&mut required, &common);
        Self { name, bucket, replicas, required, resize: None }
    }

    pub fn resized(self, resize: Option<Option<u64>>) -> Self {
        Self { resize, ..self }
    }

    /// The ways in which a stream's settings differ from the required ones.
    pub fn drift(&self, actual: &Value) -> Vec<String> {
        let required = self.required.as_object().into_iter().flat_map(Map::iter);
        let differing = required.filter_map(|(setting, wanted)| {
            // The broker leaves out a flag that is off.
            let found = match (&actual[setting], wanted) {
                (Value::Null, Value::Bool(_)) => &Value::Bool(false),
                (found, _) => found,
            };
            (found != wanted).then(|| format!("{setting} is {found} but must be {wanted}"))
        });
        let mut drift: Vec<String> = differing.collect();
        if replicas(actual) < self.replicas.into() {
            drift.push(format!(
                "num_replicas is {} but must be {}",
                replicas(actual),
                self.replicas
            ));
        }
        drift
    }

    /// Checks the stream's settings first.
    pub async fn open(
        &self,
        api: &Arc<Api>,
        namespace: &Namespace,
    ) -> Result<(Arc<Bucket>, StreamInfo)> {
        let info = api.stream_info(&self.name).await?;
        let info =
            info.ok_or_else(|| missing(namespace, &format!("the bucket {}", self.bucket)))?;
        check_whole(&info.config)?;
        let drift = self.drift(&info.config);
        if drift.is_empty() {
            return Ok((Bucket::new(api, &self.name, info.replicas() > 1), info));
        }
        let message = format!(
            "the bucket {} has wrong settings: {}; repair it with {}",
            self.bucket,
            drift.join(", "),
            namespace.init_command()
        );
        Err(Error::new(ErrorKind::WrongSettings, message))
    }

    /// Puts what must hold into a stream's settings.
    pub fn settle(&self, settings: &mut Value) {
        merge(settings, &self.required);
        if let Some(limit) = self.resize {
            settings["max_bytes"] = limit.map_or(json!(-1), Value::from);
        }
        // Fencepost sets no message ids, and the window may not be longer than `max_age`.
        merge(
            settings,
            &json!({ "num_replicas": self.replicas, "duplicate_window": 1_000_000_000 }),
        );
    }

    /// Creates the stream, or brings its settings into line.
    ///
    /// A new stream numbers its revisions from the broker's time in microseconds, so that it never
    /// repeats one of a deleted stream of the same name.
    pub async fn ensure(&self, api: &Api) -> Result<()> {
        for _ in 0..5 {
            let (verb, mut settings) = match api.stream_info(&self.name).await? {
                Some(info)
                    if self.drift(&info.config).is_empty()
                        && replicas(&info.config) == u64::from(self.replicas)
                        && self.resize.is_none_or(|wanted| wanted == info.max_bytes()) =>
                {
                    return Ok(());
                }
                Some(info) => ("UPDATE", check_whole(&info.config).map(|()| info.config)?),
                None => {
                    let first_seq = api.link.clock.now().0;
                    (
                        "CREATE",
                        json!({ "name": self.name, "deny_delete": true, "first_seq": first_seq }),
                    )
                }
            };
            self.settle(&mut settings);
            let refusal =
                match api.stream_call(&format!("STREAM.{verb}.{}", self.name), &settings).await? {
                    Ok(_) => return Ok(()),
                    // Another `init` has just created it.
                    Err(refusal) if refusal.err_code == STREAM_EXISTS => continue,
                    Err(refusal) => refusal,
                };
            let code = refusal.err_code;
            let error =
                refusal.into_error(&format!("{} the bucket {}", verb.to_lowercase(), self.bucket));
            let advice = match error.kind() {
                _ if code == NOT_CLUSTERED => "more than one replica needs a cluster of brokers",
                ErrorKind::Other => "check the cluster's size and limits, or use a new namespace",
                _ => return Err(error),
            };
            return Err(Error::new(ErrorKind::WrongSettings, format!("{error}; {advice}")));
        }
        let message =
            format!("the bucket {} keeps being created and deleted; try again", self.bucket);
        Err(Error::new(ErrorKind::Unavailable, message))
    }
}

fn replicas(settings: &Value) -> u64 {
    settings["num_replicas"].as_u64().unwrap_or(1)
}
