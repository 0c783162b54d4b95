//! A namespace's settings, and the record that holds them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::codec::{FORMAT_VERSION, Record, Unknown};
use super::limits::{
    KIB, PARTITIONS_MAX, PAYLOAD_BYTES_DEFAULT, PAYLOAD_BYTES_MAX, REPLICAS_MAX, RETENTION_DEFAULT,
    RETENTION_MAX, RETENTION_MIN,
};
use super::room::MAX_BYTES_MIN;
use super::time::{Millis, spell};
use crate::error::{Error, Result};

/// Settings to create a namespace with, or to apply to one that exists.
///
/// A setting that is not given keeps its current value, or takes its default in a new namespace.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct NamespaceOptions {
    replicas: Option<u32>,
    partitions: Option<u32>,
    retention: Option<Duration>,
    max_payload_bytes: Option<usize>,
    /// `Some(None)` removes the limit.
    pub(crate) max_bytes: Option<Option<u64>>,
    pub(crate) require_signatures: bool,
}

impl NamespaceOptions {
    /// Changes nothing.
    pub fn new() -> Self {
        Self::default()
    }

    /// How many brokers keep each record: 1 (the default) to 5. Three survive the loss of one.
    pub fn replicas(mut self, replicas: u32) -> Self {
        self.replicas = Some(replicas);
        self
    }

    /// How many buckets the tasks are spread over: 1 (the default) to 256. Fixed at creation.
    pub fn partitions(mut self, partitions: u32) -> Self {
        self.partitions = Some(partitions);
        self
    }

    /// How long tasks are kept, and so how long a repeat counts as a duplicate. Default: 14 days.
    pub fn retention(mut self, retention: Duration) -> Self {
        self.retention = Some(retention);
        self
    }

    /// The largest payload or result. Default: 64 MiB.
    pub fn max_payload_bytes(mut self, bytes: usize) -> Self {
        self.max_payload_bytes = Some(bytes);
        self
    }

    /// The size limit of each work bucket and of the object store: at least 1 MiB, or `None` (the
    /// default) for no limit. New tasks and events are refused as [`Full`](crate::ErrorKind::Full)
    /// at four fifths of it. A limit that what is stored has already reached so is refused.
    pub fn max_bytes(mut self, bytes: impl Into<Option<u64>>) -> Self {
        self.max_bytes = Some(bytes.into());
        self
    }

    /// From now on only what a registered agent has signed counts. The client's
    /// [identity](crate::ClientBuilder::identity) becomes the administrator. This cannot be undone.
    pub fn require_signatures(mut self) -> Self {
        self.require_signatures = true;
        self
    }

    /// The settings that result from applying these options to `current`.
    pub(crate) fn apply(&self, current: Option<&Config>) -> Result<Config> {
        let allowed = MAX_BYTES_MIN..=1 << 60;
        if let Some(bytes) = self.max_bytes.flatten().filter(|bytes| !allowed.contains(bytes)) {
            let why = format!("the size limit must be 1 MiB to 1 EiB, not {bytes} bytes");
            return Err(Error::invalid(why).about("max_bytes"));
        }
        let base = current.cloned().unwrap_or_default();
        let config = Config {
            replicas: self.replicas.unwrap_or(base.replicas),
            partitions: self.partitions.unwrap_or(base.partitions),
            retention_ms: self.retention.map_or(base.retention_ms, Millis::from),
            max_payload_bytes: self.max_payload_bytes.unwrap_or(base.max_payload_bytes),
            ..base
        };
        config.check()?;
        match current {
            Some(current) if current.partitions != config.partitions => {
                Err(Error::invalid(format!(
                    "the namespace has {} partition(s), and that cannot change, because an id picks \
                 its partition; create another namespace with {}",
                    current.partitions, config.partitions
                )))
            }
            _ => Ok(config),
        }
    }
}

/// A namespace's current settings. [`NamespaceOptions`] describes each.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NamespaceInfo {
    /// The namespace's name.
    pub name: String,
    /// How many brokers keep each record.
    pub replicas: u32,
    /// How many buckets the tasks are spread over.
    pub partitions: u32,
    /// How long tasks are kept.
    pub retention: Duration,
    /// The largest payload or result.
    pub max_payload_bytes: usize,
    /// The size limit of each bucket of tasks or content.
    pub max_bytes: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Config {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    pub replicas: u32,
    pub partitions: u32,
    pub retention_ms: Millis,
    pub max_payload_bytes: usize,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            v: FORMAT_VERSION,
            requires: Vec::new(),
            replicas: 1,
            partitions: 1,
            retention_ms: RETENTION_DEFAULT.into(),
            max_payload_bytes: PAYLOAD_BYTES_DEFAULT,
            unknown: Unknown::new(),
        }
    }
}

impl Record for Config {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl Config {
    pub fn check(&self) -> Result<()> {
        let Self { replicas, partitions, max_payload_bytes, .. } = self;
        let retention = self.retention_ms.get();
        let why = if !(1..=REPLICAS_MAX).contains(replicas) {
            format!("replicas must be 1 to {REPLICAS_MAX}, not {replicas}")
        } else if !(1..=PARTITIONS_MAX).contains(partitions) {
            format!("partitions must be 1 to {PARTITIONS_MAX}, not {partitions}")
        } else if !(RETENTION_MIN..=RETENTION_MAX).contains(&retention) {
            let [least, most, given] = [RETENTION_MIN, RETENTION_MAX, retention].map(spell);
            format!("the retention must be {least} to {most}, not {given}")
        } else if !(KIB..=PAYLOAD_BYTES_MAX).contains(max_payload_bytes) {
            format!("the payload limit must be 1 KiB to 1 GiB, not {max_payload_bytes} bytes")
        } else {
            return Ok(());
        };
        Err(Error::invalid(why))
    }

    /// Listing the feature keeps out a client that would not check, and tells one that would to
    /// refuse a namespace whose charter is gone.
    pub fn requiring_signatures(&self) -> Option<Self> {
        let mut next = (!self.requires_signatures()).then(|| self.clone())?;
        next.requires.push(super::trust::FEATURE.to_owned());
        Some(next)
    }

    pub fn requires_signatures(&self) -> bool {
        self.requires.iter().any(|feature| feature == super::trust::FEATURE)
    }

    /// Half the retention, so that a task's records outlive its deadline by as long again.
    pub fn longest_deadline(&self) -> Duration {
        self.retention_ms.get() / 2
    }

    pub fn info(&self, name: &str, max_bytes: Option<u64>) -> NamespaceInfo {
        NamespaceInfo {
            name: name.to_owned(),
            replicas: self.replicas,
            partitions: self.partitions,
            retention: self.retention_ms.get(),
            max_payload_bytes: self.max_payload_bytes,
            max_bytes,
        }
    }
}
