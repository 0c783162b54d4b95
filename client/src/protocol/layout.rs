//! The names of a namespace's buckets, keys, notices and queues.

use std::fmt::Write;

use data_encoding::HEXLOWER;
use sha2::{Digest, Sha256};

use super::id::TaskId;
use super::limits::NAMESPACE_BYTES_MAX;
use super::name::token;
use super::subject::{Pattern, is_groups, is_internal, is_plain};
use super::task::record::{Nonce, StoredTask};
use crate::error::{Error, Result, quote};

pub const CONFIG_KEY: &str = "config";
/// Written to prove that another key is absent. Its value means nothing.
pub const PROBE_KEY: &str = "probe";
pub const OBJECT_PROBE_KEY: &str = "C.probe";
/// Written, empty, to time the stream's writes.
pub const TIMING_KEYS: [&str; 4] = ["probe.0", "probe.1", "probe.2", "probe.3"];
pub const EVENT_PREFIX: &str = "event.";
pub const GROUP_PREFIX: &str = "group.";
/// On a state record and on a task record; see [`super::task::header`].
pub const STATE_HEADER: &str = "Fencepost-State";
pub const TASK_HEADER: &str = "Fencepost-Task";
/// The lease of the keeper that is active.
pub const KEEPER_KEY: &str = "keeper";

/// What the task keys and the state keys begin with: for users' tasks, for subscriber groups', and
/// for questions and joins. They differ so that no worker's wildcard reaches the last two.
pub const PREFIXES: [(&str, &str); 3] =
    [("task.", "state."), ("group-task.", "group-state."), ("run-task.", "run-state.")];

fn prefixes(subject: &str) -> (&'static str, &'static str) {
    PREFIXES[usize::from(is_groups(subject)) + 2 * usize::from(is_internal(subject))]
}

/// For a subject, pattern or id.
pub fn task_prefix(subject: &str) -> &'static str {
    prefixes(subject).0
}

pub fn state_prefix(subject: &str) -> &'static str {
    prefixes(subject).1
}

pub fn task_key(id: &TaskId) -> String {
    [task_prefix(id.as_str()), id.as_str()].concat()
}

pub fn state_key(id: &TaskId) -> String {
    [state_prefix(id.as_str()), id.as_str()].concat()
}

pub const LEASE_PREFIX: &str = "lease.";
pub const SEMAPHORE_PREFIX: &str = "semaphore.";
pub const RATE_PREFIX: &str = "rate.";

pub fn value_key(lease: &str, key: &str) -> Result<String> {
    let key = token("value's key", key).map_err(|cause| cause.about("key"));
    Ok(format!("value.{}.{}", token("lease name", lease)?, key?))
}

pub fn semaphore_key(name: &str) -> Result<String> {
    Ok(format!("{SEMAPHORE_PREFIX}{}", token("semaphore name", name)?))
}

pub fn rate_key(name: &str) -> Result<String> {
    Ok(format!("{RATE_PREFIX}{}", token("rate limit name", name)?))
}

pub fn concurrency_key(name: &str) -> Result<String> {
    Ok(format!("busy.{}", token("concurrency key", name)?))
}

/// A shared call's lease, and its answer. Both are in the lease's partition.
pub fn call_keys(name: &str) -> Result<(String, String)> {
    let token = token("call name", name)?;
    Ok((format!("call.{token}"), format!("answer.{token}")))
}

/// The partition of a key that has no id: its SHA-256's first four bytes, modulo the count.
pub fn partition_of_key(key: &str, partitions: usize) -> usize {
    let [a, b, c, d, ..]: [u8; 32] = Sha256::digest(key).into();
    u32::from_be_bytes([a, b, c, d]) as usize % partitions.max(1)
}

/// The durable consumer that the workers on one pattern share: readable, then a hash to keep
/// apart the patterns that read alike.
pub fn queue_name(pattern: &Pattern) -> String {
    let text = pattern.as_str();
    let readable = text.replace('.', "_").replace('*', "any").replace('>', "all");
    let hash = HEXLOWER.encode(&Sha256::digest(text)[..8]);
    format!("work_{readable:.64}_{hash}")
}

pub fn check_domain(name: &str) -> Result<()> {
    let odd = |c: char| c.is_whitespace() || c.is_control() || matches!(c, '.' | '*' | '>');
    if name.is_empty() || name.len() > 255 || name.contains(odd) {
        let message = format!("invalid JetStream domain {}: it must be one word", quote(name));
        return Err(Error::invalid(message));
    }
    Ok(())
}

/// A checked namespace name. Bucket names end in a token with no `_`, so two namespaces never
/// share one.
#[derive(Clone, Debug)]
pub struct Namespace(String);

impl Namespace {
    pub fn parse(name: &str) -> Result<Self> {
        if (1..=NAMESPACE_BYTES_MAX).contains(&name.len()) && name.chars().all(is_plain) {
            return Ok(Self(name.to_owned()));
        }
        Err(Error::invalid(format!(
            "invalid namespace {}: use 1 to {NAMESPACE_BYTES_MAX} ASCII letters, digits, '-' or '_'",
            quote(name)
        )))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn lasting_bucket(&self) -> String {
        format!("fp_{}_lasting", self.0)
    }

    pub fn work_bucket(&self, partition: usize) -> String {
        format!("fp_{}_work{partition}", self.0)
    }

    pub fn blob_bucket(&self) -> String {
        format!("fp_{}_blobs", self.0)
    }

    /// An empty stream that a restore or a balancing makes and deletes before it touches the others.
    pub fn trial_stream(&self) -> String {
        format!("fp_{}_trial", self.0)
    }

    /// Where the broker republishes each write to a key of the lasting bucket.
    pub fn lasting_notices(&self, key: &str) -> String {
        format!("fencepost.{}.lasting.{key}", self.0)
    }

    /// Where the writer of a lease record in a work bucket sends a copy.
    pub fn passing_notices(&self, key: &str) -> String {
        format!("fencepost.{}.work.{key}", self.0)
    }

    /// Where a monitor is asked for its counts. It answers one token below.
    pub fn status_subject(&self) -> String {
        format!("fencepost.{}.status", self.0)
    }

    /// What the notices for one listener, or for none, begin with.
    pub fn notice_prefix(&self, listener: Option<Nonce>) -> String {
        let mut prefix = String::with_capacity(160);
        _ = write!(prefix, "fencepost.{}.state.{}.", self.0, listener.unwrap_or_default());
        prefix
    }

    /// Where copies of a task's state are sent. The id comes last, so that the right to publish
    /// and subscribe can be limited by the task's subject.
    pub fn notices_of(&self, task: &StoredTask) -> String {
        let mut subject = self.notice_prefix(task.record.listener);
        _ = write!(subject, "{}.{}", task.submission.incarnation, task.id().as_str());
        subject
    }

    /// The command that creates or repairs this namespace, for error messages.
    pub fn init_command(&self) -> String {
        self.command("init")
    }

    /// A command of the CLI, aimed at this namespace.
    pub fn command(&self, words: &str) -> String {
        self.command_with(words, "")
    }

    /// The same, with a `tail` that must follow every flag.
    pub fn command_with(&self, words: &str, tail: &str) -> String {
        match self.as_str() {
            "default" => format!("`fencepost {words}{tail}`"),
            name => format!("`fencepost {words} --namespace {name}{tail}`"),
        }
    }
}
