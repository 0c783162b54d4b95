//! Policies: who may submit to and serve a subject, and what its payloads and results must pass.
//!
//! A record is judged by the policies under which it was stored. A signer can state any time, so
//! that goes by the broker's revisions.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::protocol::codec::Unknown;
use crate::protocol::id::TaskId;
use crate::protocol::subject::{self, is_internal};
use crate::protocol::time::Time;

/// Beyond so many changes within the retention, the oldest are forgotten.
const CHANGES_MAX: usize = 256;

/// When a record was stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct When {
    /// What picks its partition.
    hash: usize,
    revision: u64,
}

/// For what is yet to be stored, and for what comes with no revision that can be believed.
pub const NOW: When = When { hash: 0, revision: u64::MAX };

impl When {
    pub fn stored(id: &TaskId, revision: u64) -> Self {
        Self { hash: id.partition(usize::MAX), revision }
    }

    pub fn is_before(self, moment: &Moment) -> bool {
        moment
            .ends
            .get(self.hash % moment.ends.len().max(1))
            .is_some_and(|end| self.revision <= *end)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    pub at: Time,
    /// Each work bucket's last revision.
    pub ends: Vec<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rules {
    /// By the pattern of subjects that each is for.
    pub current: BTreeMap<String, Rule>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    changes: Vec<Change>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Change {
    moment: Moment,
    pattern: String,
    was: Rule,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submit: Option<BTreeSet<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serve: Option<BTreeSet<String>>,
    /// The SHA-256 of the schema's text, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_schema: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verifier: Option<String>,
    #[serde(flatten)]
    unknown: Unknown,
}

impl Rules {
    /// One setting for a subject, from the most specific pattern that had it. From the left, a
    /// word is more specific than `*`, and `*` than `>`. No wildcard reaches questions.
    pub fn find<T>(&self, subject: &str, when: When, pick: fn(&Rule) -> &Option<T>) -> Option<&T> {
        let since =
            &self.changes[self.changes.partition_point(|change| !when.is_before(&change.moment))..];
        let first_of = |pattern: &str| since.iter().find(|change| change.pattern == pattern);
        let unchanged = self.current.iter().filter(|(pattern, _)| first_of(pattern).is_none());
        let changed = since
            .iter()
            .filter_map(|change| first_of(&change.pattern))
            .map(|change| (&change.pattern, &change.was));
        let reaches = |pattern: &str| {
            subject::matches(pattern, subject) && is_internal(pattern) == is_internal(subject)
        };
        let vagueness = |pattern: &str| {
            let rank = |token| ["*", ">"].iter().position(|wildcard| *wildcard == token);
            pattern.split('.').map(rank).collect::<Vec<_>>()
        };
        let matching = unchanged.chain(changed).filter(|(pattern, _)| reaches(pattern));
        let having = matching.filter_map(|(pattern, rule)| Some((pattern, pick(rule).as_ref()?)));
        having.min_by_key(|(pattern, _)| vagueness(pattern)).map(|(_, setting)| setting)
    }

    pub fn moments(&self) -> impl Iterator<Item = &Moment> {
        self.changes.iter().map(|change| &change.moment)
    }

    pub fn moments_mut(&mut self) -> impl Iterator<Item = &mut Moment> {
        self.changes.iter_mut().map(|change| &mut change.moment)
    }

    /// Notes how these differ from the ones `before`, and forgets what no record is as old as.
    pub fn note_changes(&mut self, before: &Self, moment: &Moment, oldest: Time) {
        let patterns: BTreeSet<_> = before.current.keys().chain(self.current.keys()).collect();
        for pattern in patterns
            .into_iter()
            .filter(|pattern| before.current.get(*pattern) != self.current.get(*pattern))
        {
            let was = before.current.get(pattern).cloned().unwrap_or_default();
            self.changes.push(Change { moment: moment.clone(), pattern: pattern.clone(), was });
        }
        self.changes.retain(|change| change.moment.at >= oldest);
        self.changes.drain(..self.changes.len().saturating_sub(CHANGES_MAX));
    }
}
