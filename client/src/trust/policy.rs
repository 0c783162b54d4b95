//! Setting and reading the policies of subjects.

use std::collections::BTreeSet;

use serde::ser::{Serialize, SerializeMap, Serializer};

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::json::{content, optional};
use crate::protocol::payload::{IntoPayload, Payload};
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::subject::{Pattern, check_subject, check_unreserved};
use crate::protocol::trust::rule::Rule;
use crate::store::Store;

/// What holds for the subjects and topics that match a pattern. For each setting, the most specific
/// pattern that has it decides; where none does, there is no restriction.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Policy {
    /// The pattern.
    pub subject: String,
    /// The only agents that may submit or publish.
    pub submit: Option<Vec<String>>,
    /// The only agents that may serve or subscribe.
    pub serve: Option<Vec<String>>,
    /// The JSON Schema of the payloads.
    pub payload_schema: Option<Payload>,
    /// The JSON Schema of the results.
    pub result_schema: Option<Payload>,
    /// The subject whose agents must accept each result.
    pub verifier: Option<String>,
}

impl Client {
    /// Prepares a change to the policy for a subject or topic, which may have wildcards. Settings
    /// that are not given stay. Who may serve `_run.question` is who may answer for people.
    pub fn policy(&self, subject: impl Into<String>) -> PolicyBuilder {
        let (submit, serve, payload_schema, result_schema, verifier) = Default::default();
        PolicyBuilder {
            client: self.clone(),
            subject: subject.into(),
            submit,
            serve,
            payload_schema,
            result_schema,
            verifier,
        }
    }

    /// Every policy, by its pattern.
    pub async fn policies(&self) -> Result<Vec<Policy>> {
        self.store.refresh_charter().await?;
        let (charter, mut policies) = (self.store.charter(), Vec::new());
        for (subject, rule) in &charter.rules.current {
            policies.push(Policy::load(&self.store, subject, rule).await?);
        }
        Ok(policies)
    }

    /// Removes the policy with exactly this pattern.
    pub async fn remove_policy(&self, subject: &str) -> Result<()> {
        let missing = || {
            Error::new(ErrorKind::NotFound, format!("there is no policy for {}", quote(subject)))
        };
        self.store
            .amend_charter(None, |charter, _| {
                charter.rules.current.remove(subject).map(drop).ok_or_else(missing)
            })
            .await
            .map(drop)
    }
}

/// A change to a policy that is yet to be [set](Self::set).
#[derive(Clone, Debug)]
#[must_use]
pub struct PolicyBuilder {
    client: Client,
    subject: String,
    submit: Option<BTreeSet<String>>,
    serve: Option<BTreeSet<String>>,
    payload_schema: Option<Result<Payload>>,
    result_schema: Option<Result<Payload>>,
    verifier: Option<String>,
}

impl PolicyBuilder {
    /// Only these agents may submit, delegate or publish here. It needs required signatures.
    pub fn submit(mut self, agents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.submit = Some(agents.into_iter().map(Into::into).collect());
        self
    }

    /// Only these agents may serve or subscribe here. It needs required signatures.
    pub fn serve(mut self, agents: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.serve = Some(agents.into_iter().map(Into::into).collect());
        self
    }

    /// Refuses a payload that doesn't match this JSON Schema, which can refer only to itself.
    pub fn payload_schema(mut self, schema: impl IntoPayload) -> Self {
        self.payload_schema = Some(schema.into_payload());
        self
    }

    /// Rejects a result that doesn't match this JSON Schema. The next attempt is told why.
    pub fn result_schema(mut self, schema: impl IntoPayload) -> Self {
        self.result_schema = Some(schema.into_payload());
        self
    }

    /// Gives this [verifier](crate::Submit::verifier) to each task that is submitted from now on
    /// with no check of its own.
    pub fn verifier(mut self, subject: impl Into<String>) -> Self {
        self.verifier = Some(subject.into());
        self
    }

    /// Applies the change, and returns the whole policy.
    pub async fn set(self) -> Result<Policy> {
        let (store, subject) = (&self.client.store, &self.subject);
        if subject != QUESTION_SUBJECT {
            Pattern::parse_unreserved(subject)?;
        } else if self.submit.is_some()
            || self.payload_schema.is_some()
            || self.result_schema.is_some()
            || self.verifier.is_some()
        {
            return Err(Error::invalid(format!(
                "a policy for {QUESTION_SUBJECT} can only say who may serve it"
            )));
        }
        if let Some(verifier) = &self.verifier {
            check_subject(verifier)
                .and(check_unreserved(verifier))
                .map_err(|cause| cause.about("verifier"))?;
        }
        let mut names = [None, None];
        let schemas =
            [(&self.payload_schema, "payload_schema"), (&self.result_schema, "result_schema")];
        for (name, (schema, field)) in names.iter_mut().zip(schemas) {
            if let Some(schema) = schema.clone() {
                let stored = async { store.put_schema(&schema?).await };
                *name = Some(stored.await.map_err(|cause| cause.about(field))?);
            }
        }
        let amended = store.amend_charter(None, |charter, _| { if (self.submit.is_some() || self.serve.is_some()) && !charter.requires_signatures() {
                let message = "only a namespace that requires signatures can say who may submit or serve; run `fencepost init --require-signatures` first";
                return Err(Error::new(ErrorKind::WrongState, message));
            }
            self.submit.iter().chain(&self.serve).flatten().try_for_each(|agent| charter.named(agent).map(drop))?;
            let rule = charter.rules.current.entry(subject.clone()).or_default();
            rule.submit = self.submit.clone().or(rule.submit.take());
rule.serve = self.serve.clone().or(rule.serve.take());
rule.payload_schema = names[0].clone().or(rule.payload_schema.take());
rule.result_schema = names[1].clone().or(rule.result_schema.take());
rule.verifier = self.verifier.clone().or(rule.verifier.take());
(*rule != Rule::default()).then_some(()).ok_or_else(|| Error::invalid("a policy needs at least one setting"))
        });
        let rule = amended.await?.rules.current.get(subject).cloned().unwrap_or_default();
        Policy::load(store, subject, &rule).await
    }
}

impl Policy {
    async fn load(store: &Store, subject: &str, rule: &Rule) -> Result<Self> {
        let names = |setting: &Option<BTreeSet<String>>| {
            setting.as_ref().map(|agents| agents.iter().cloned().collect())
        };
        let mut schemas = [None, None];
        for (schema, name) in schemas.iter_mut().zip([&rule.payload_schema, &rule.result_schema]) {
            if let Some(name) = name {
                *schema = Some(store.read_schema(name).await?);
            }
        }
        let [payload_schema, result_schema] = schemas;
        let verifier = rule.verifier.clone();
        Ok(Self {
            subject: subject.to_owned(),
            submit: names(&rule.submit),
            serve: names(&rule.serve),
            payload_schema,
            result_schema,
            verifier,
        })
    }
}

impl Serialize for Policy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("subject", &self.subject)?;
        optional(&mut map, "submit", self.submit.as_ref())?;
        optional(&mut map, "serve", self.serve.as_ref())?;
        content(&mut map, "payload_schema", self.payload_schema.as_ref())?;
        content(&mut map, "result_schema", self.result_schema.as_ref())?;
        optional(&mut map, "verifier", self.verifier.as_ref())?;
        map.end()
    }
}
