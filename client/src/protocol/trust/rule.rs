//! Policies: who may submit to and serve a subject, and what its payloads and results must pass.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::protocol::codec::Unknown;
use crate::protocol::subject::{self, is_internal};
use crate::protocol::time::Time;

/// By the pattern of subjects that each is for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Rules(pub BTreeMap<String, Rule>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Rule {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub submit: Option<Setting<BTreeSet<String>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serve: Option<Setting<BTreeSet<String>>>,
    /// The SHA-256 of the schema's text, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload_schema: Option<Setting<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result_schema: Option<Setting<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verifier: Option<Setting<String>>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setting<T> {
    pub value: T,
    /// What was over before this time stays readable, whatever the value.
    pub since: Time,
}

impl<T: Clone + PartialEq> Setting<T> {
    /// Changes the setting if a new value is given.
    pub fn apply(setting: &mut Option<Self>, value: Option<&T>, since: Time) {
        if let Some(value) =
            value.filter(|value| setting.as_ref().is_none_or(|old| old.value != **value))
        {
            *setting = Some(Self { value: value.clone(), since });
        }
    }
}

impl Rules {
    /// One setting for a subject, from the most specific pattern that has it. From the left, a
    /// word is more specific than `*`, and `*` than `>`. No wildcard reaches questions.
    pub fn find<T>(
        &self,
        subject: &str,
        pick: fn(&Rule) -> &Option<Setting<T>>,
    ) -> Option<&Setting<T>> {
        let reaches = |pattern: &str| {
            subject::matches(pattern, subject) && is_internal(pattern) == is_internal(subject)
        };
        let vagueness = |pattern: &str| {
            let rank = |token| ["*", ">"].iter().position(|wildcard| *wildcard == token);
            pattern.split('.').map(rank).collect::<Vec<_>>()
        };
        let having =
            self.0.iter().filter_map(|(pattern, rule)| Some((pattern, pick(rule).as_ref()?)));
        let matching = having.filter(|(pattern, _)| reaches(pattern));
        matching.min_by_key(|(pattern, _)| vagueness(pattern)).map(|(_, setting)| setting)
    }
}
