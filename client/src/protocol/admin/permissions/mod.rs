//! The NATS permissions that each role needs.

mod grants;

use std::fmt;
use std::str::FromStr;

use serde::Serialize;

use self::grants::Grants;
use crate::error::{Error, Result, quote};
use crate::protocol::layout::{Namespace, check_domain};
use crate::protocol::limits::PARTITIONS_MAX;
use crate::protocol::subject::{Pattern, check_inbox_prefix};
use crate::protocol::topic::group::group_key;

/// What a NATS user does in a namespace. Every role can read all of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Role {
    /// Submits, awaits, cancels and retries the tasks on its subjects.
    Submitter,
    /// Runs the tasks on its subjects, with their steps, children and questions.
    Worker,
    /// Writes nothing.
    Observer,
    /// Acts on the deadlines and follow-ups of every task.
    Keeper,
    /// Does anything in the namespace, and alone changes its settings, agents and policies.
    Operator,
}

impl FromStr for Role {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Ok(match name {
            "submitter" => Self::Submitter,
            "worker" => Self::Worker,
            "observer" => Self::Observer,
            "keeper" => Self::Keeper,
            "operator" => Self::Operator,
            _ => {
                return Err(Error::invalid(format!(
                    "there is no role {}: use submitter, worker, observer, keeper or operator",
                    quote(name)
                )));
            }
        })
    }
}

/// What one NATS user must be able to do. It needs no broker.
///
/// ```
/// use fencepost_client::admin::{Needs, Role};
///
/// let needs = Needs::new([Role::Worker]).subject("report.>").inbox_prefix("_INBOX_writer");
/// println!("{}", needs.permissions()?);
/// # Ok::<_, fencepost_client::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Needs {
    roles: Vec<Role>,
    namespace: String,
    partitions: u32,
    domain: Option<String>,
    inbox_prefix: String,
    subjects: Vec<String>,
    related: Vec<String>,
    topics: Vec<String>,
    groups: Vec<String>,
    shared: bool,
}

impl Needs {
    /// For these roles together, in the namespace `default` with one partition.
    pub fn new(roles: impl IntoIterator<Item = Role>) -> Self {
        Self {
            roles: roles.into_iter().collect(),
            namespace: "default".to_owned(),
            partitions: 1,
            domain: None,
            inbox_prefix: "_INBOX".to_owned(),
            subjects: Vec::new(),
            related: Vec::new(),
            topics: Vec::new(),
            groups: Vec::new(),
            shared: false,
        }
    }

    /// The namespace.
    pub fn namespace(self, name: impl Into<String>) -> Self {
        Self { namespace: name.into(), ..self }
    }

    /// How many partitions the namespace has.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// The JetStream domain that the user's clients name.
    pub fn jetstream_domain(self, domain: impl Into<String>) -> Self {
        Self { domain: Some(domain.into()), ..self }
    }

    /// The [inbox prefix](crate::ClientBuilder::inbox_prefix) that the user's clients set.
    pub fn inbox_prefix(self, prefix: impl Into<String>) -> Self {
        Self { inbox_prefix: prefix.into(), ..self }
    }

    /// Adds a pattern to submit to, or one to serve, spelled as the worker spells it.
    pub fn subject(mut self, pattern: impl Into<String>) -> Self {
        self.subjects.push(pattern.into());
        self
    }

    /// Adds a pattern of other tasks in the same runs: children, parents, roots and verifiers. The
    /// user may write their records, but not take them from a queue.
    pub fn related(mut self, pattern: impl Into<String>) -> Self {
        self.related.push(pattern.into());
        self
    }

    /// Adds a pattern of topics to publish to.
    pub fn topic(mut self, pattern: impl Into<String>) -> Self {
        self.topics.push(pattern.into());
        self
    }

    /// Adds a subscriber group for a worker to join. A group's consumers have random names, so
    /// this grants the use of every consumer in the namespace.
    pub fn group(mut self, name: impl Into<String>) -> Self {
        self.groups.push(name.into());
        self
    }

    /// Whether it uses named leases, semaphores, rate limits, shared calls, shared logs or barriers.
    pub fn shared(self, shared: bool) -> Self {
        Self { shared, ..self }
    }

    /// The least that lets the user do all this.
    pub fn permissions(&self) -> Result<Permissions> {
        self.check()?;
        let parse = |patterns: &[String]| -> Result<Vec<_>> {
            patterns.iter().map(|pattern| Pattern::parse_unreserved(pattern)).collect()
        };
        let (subjects, related) = (parse(&self.subjects)?, parse(&self.related)?);
        let namespace = Namespace::parse(&self.namespace)?;
        let mut grants = Grants::new(&namespace, self.partitions, self.domain.as_deref());
        grants.read();
        for role in &self.roles {
            match role {
                Role::Submitter => grants.submit(&subjects, &related),
                Role::Worker => grants.work(&subjects, &related),
                Role::Observer => grants.observe(),
                Role::Keeper => grants.keep(),
                Role::Operator => grants.operate(),
            }
        }
        for topics in parse(&self.topics)? {
            grants.publish_events(&topics);
        }
        for name in &self.groups {
            grants.join_group(&group_key(name)?);
        }
        if self.shared {
            grants.share();
        }
        let subscribe = [&self.inbox_prefix, &format!("fencepost.{}", self.namespace)];
        Ok(Permissions {
            publish: Allowed { allow: grants.into_subjects() },
            subscribe: Allowed { allow: subscribe.map(|prefix| format!("{prefix}.>")).into() },
        })
    }

    fn check(&self) -> Result<()> {
        check_inbox_prefix(&self.inbox_prefix)?;
        self.domain.as_deref().map(check_domain).transpose()?;
        let works = self.roles.contains(&Role::Worker);
        let acts = works || self.roles.contains(&Role::Submitter);
        let has_job = self.shared
            || [&self.subjects, &self.topics, &self.groups].iter().any(|list| !list.is_empty());
        let why = if self.roles.is_empty() {
            "name a role: submitter, worker, observer, keeper or operator".to_owned()
        } else if !(1..=PARTITIONS_MAX).contains(&self.partitions) {
            format!("partitions must be 1 to {PARTITIONS_MAX}, not {}", self.partitions)
        } else if !works && !self.groups.is_empty() {
            "only a worker can join a group".to_owned()
        } else if acts && !has_job {
            "a submitter or a worker needs a subject; give '>' for every subject".to_owned()
        } else if !acts && (has_job || !self.related.is_empty()) {
            "subjects, topics and shared records are for a submitter or a worker; an observer, a \
             keeper or an operator cannot be limited to part of a namespace"
                .to_owned()
        } else {
            return Ok(());
        };
        Err(Error::invalid(why))
    }
}

/// A NATS user's permissions. It displays as a block for a server's configuration, and serializes
/// as that block's content.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Permissions {
    /// Where it may publish.
    pub publish: Allowed,
    /// Where it may subscribe.
    pub subscribe: Allowed,
}

/// The subjects that are allowed. All others are denied.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Allowed {
    /// NATS subjects, which may have wildcards.
    pub allow: Vec<String>,
}

impl fmt::Display for Permissions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "permissions: {{")?;
        for (verb, allowed) in [("publish", &self.publish), ("subscribe", &self.subscribe)] {
            writeln!(f, "  {verb}: {{\n    allow: [")?;
            for subject in &allowed.allow {
                writeln!(f, "      \"{}\"", subject.replace('\\', "\\\\").replace('"', "\\\""))?;
            }
            writeln!(f, "    ]\n  }}")?;
        }
        write!(f, "}}")
    }
}
