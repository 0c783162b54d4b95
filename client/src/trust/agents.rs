//! Registering, rotating and revoking agents.

use std::time::{Duration, SystemTime};

use serde::{Serialize, Serializer};

use super::Identity;
use crate::client::Client;
use crate::error::Result;
use crate::json::{Rfc3339, rfc3339};
use crate::protocol::time::Time;
use crate::protocol::trust::charter::{Charter, HANDOVER, KeyRecord};
use crate::protocol::trust::key::PublicKey;
use crate::protocol::trust::rule::Moment;

/// Whom a namespace trusts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Trust {
    /// Whether only what a registered agent has signed counts.
    pub signatures_required: bool,
    /// The key that signs changes to agents and policies, once signatures are required.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub administrator: Option<PublicKey>,
    /// Rises with each such change. It is below 2^53.
    pub serial: u64,
    /// This client's own key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<PublicKey>,
    /// This client's agent, if its key is registered and counts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub agent: Option<String>,
}

/// A registered agent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Agent {
    /// Its name.
    pub name: String,
    /// Its declared model family, in lower case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// Whether it is the namespace's administrator.
    pub administrator: bool,
    /// Whether it has a key that can sign now.
    pub active: bool,
    /// Every key that it has had, the newest last.
    pub keys: Vec<AgentKey>,
}

/// One of an agent's keys.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct AgentKey {
    /// The key.
    pub key: PublicKey,
    /// When it was registered.
    #[serde(serialize_with = "rfc3339")]
    pub added_at: SystemTime,
    /// From when what it signs no longer counts.
    #[serde(serialize_with = "optional_time", skip_serializing_if = "Option::is_none")]
    pub until: Option<SystemTime>,
    /// Whether what it signed earlier is void too.
    pub revoked: bool,
}

fn optional_time<S: Serializer>(
    time: &Option<SystemTime>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    time.map(Rfc3339).serialize(serializer)
}

impl Agent {
    fn of(charter: &Charter, name: &str, now: Time) -> Result<Self> {
        let record = charter.named(name)?;
        let key = |KeyRecord { key, added_at, until, revoked }: &KeyRecord| AgentKey {
            key: *key,
            added_at: (*added_at).into(),
            until: until.map(Into::into),
            revoked: revoked.is_some(),
        };
        Ok(Self {
            name: name.to_owned(),
            family: record.family.clone(),
            administrator: charter.is_administrator(name),
            active: record.keys.iter().any(|record| charter.agent(Some(record.key), now).is_ok()),
            keys: record.keys.iter().map(key).collect(),
        })
    }
}

impl Client {
    /// Whom the namespace trusts, as last read. A change arrives within moments, or 30 seconds if
    /// its notice is lost.
    pub fn trust(&self) -> Trust {
        let charter = self.store.charter();
        Trust {
            signatures_required: charter.requires_signatures(),
            administrator: charter.administrator(),
            serial: charter.serial,
            key: self.store.signer.as_ref().map(|signer| signer.key),
            agent: self.store.agent(),
        }
    }

    /// Every registered agent, by name.
    pub async fn agents(&self) -> Result<Vec<Agent>> {
        self.store.refresh_charter().await?;
        let charter = self.store.charter();
        charter.agents.keys().map(|name| Agent::of(&charter, name, self.store.now())).collect()
    }

    /// A handle on the agent with this name: up to 64 ASCII letters, digits, `-` and `_`.
    pub fn agent(&self, name: impl Into<String>) -> AgentHandle {
        AgentHandle { client: self.clone(), name: name.into() }
    }
}

/// Names one agent. Once signatures are required, only the administrator can change it; others are
/// refused as [`Forbidden`](crate::ErrorKind::Forbidden). Every change is safe to repeat.
#[derive(Clone, Debug)]
pub struct AgentHandle {
    client: Client,
    name: String,
}

impl AgentHandle {
    /// Registers it with this key. In a vote that asks for distinct families, all agents of one
    /// `family` count once, and so do all that have none.
    pub async fn register(&self, key: PublicKey, family: Option<&str>) -> Result<Agent> {
        self.amend(None, |charter, now| charter.add(&self.name, key, family, now.at)).await
    }

    /// Gives it a new key. Its old keys can sign for `overlap` longer, and all that they signed
    /// stays good; [`revoke_key`](Self::revoke_key) one that was stolen. Rotating the administrator
    /// hands the namespace to the new key at once.
    pub async fn rotate(&self, new: &Identity, overlap: Duration) -> Result<Agent> {
        let key = new.public_key();
        let (store, mut handover) = (&self.client.store, None);
        store.refresh_charter().await?;
        if store.charter().is_administrator(&self.name) {
            handover = store.sign(HANDOVER, key.0, &[]).await?;
        }
        self.amend(Some(new), |charter, now| {
            charter.rotate(&self.name, key, handover.clone(), overlap, now.at)
        })
        .await
    }

    /// Voids its keys and all that they ever signed. Its queued tasks are set aside, and a task
    /// whose result it gave fails when it is next read, until it is retried.
    pub async fn revoke(&self) -> Result<Agent> {
        self.amend(None, |charter, now| charter.revoke(&self.name, None, false, now)).await
    }

    /// Like [`revoke`](Self::revoke), for one of its keys.
    pub async fn revoke_key(&self, key: PublicKey) -> Result<Agent> {
        self.amend(None, |charter, now| charter.revoke(&self.name, Some(key), false, now)).await
    }

    /// Stops it from signing any more, and keeps what it has signed. A signer states its own time,
    /// so this does not stop a thief.
    pub async fn retire(&self) -> Result<Agent> {
        self.amend(None, |charter, now| charter.revoke(&self.name, None, true, now)).await
    }

    async fn amend(
        &self,
        new: Option<&Identity>,
        change: impl Fn(&mut Charter, &Moment) -> Result<()>,
    ) -> Result<Agent> {
        let store = &self.client.store;
        let charter = store.amend_charter(new.map(Identity::secret), change).await?;
        Agent::of(&charter, &self.name, store.now())
    }
}
