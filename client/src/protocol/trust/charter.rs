//! `trust`: a namespace's agents and policies, in one record. Once it has an administrator,
//! signatures are required, and only that key can change it.

use std::collections::{BTreeMap, HashMap};
use std::str::FromStr;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::key::PublicKey;
use super::rule::{Moment, Rules, When};
use super::seal::{self, Proof};
use super::{forbidden, untrusted};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec::{self, FORMAT_VERSION, Record, Unknown};
use crate::protocol::limits::HOLDER_BYTES_MAX;
use crate::protocol::run::is_zero;
use crate::protocol::subject::is_plain;
use crate::protocol::time::Time;

pub const CHARTER_KEY: &str = "trust";
/// The place of the statement by which one administrator names the next.
pub const HANDOVER: &str = "trust.handover";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    v: u32,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    requires: Vec<String>,
    /// Rises with each change, as a fence does, and so is also the time of the last.
    pub serial: u64,
    /// The first administrator, and each successor.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    administrators: Vec<Administrator>,
    /// When the first was named.
    #[serde(default, skip_serializing_if = "is_zero")]
    required_at: Time,
    pub agents: BTreeMap<String, AgentRecord>,
    pub rules: Rules,
    #[serde(flatten)]
    unknown: Unknown,
    #[serde(skip)]
    owners: HashMap<PublicKey, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Administrator {
    key: PublicKey,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    named_by: Option<Proof>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentRecord {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub family: Option<String>,
    /// Oldest first.
    pub keys: Vec<KeyRecord>,
    #[serde(flatten)]
    unknown: Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyRecord {
    pub key: PublicKey,
    pub added_at: Time,
    /// What it signs from then on doesn't count.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// From then on, nothing that it ever vouched for counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub revoked: Option<Moment>,
}

/// The administrator that a client insists on, and the oldest serial that it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pin {
    key: PublicKey,
    serial: u64,
}

impl FromStr for Pin {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (key, serial) = text.split_once(':').unwrap_or((text, "0"));
        let odd = |_| Error::invalid("after a pinned key and a colon, give a serial in digits");
        let pin =
            key.parse().and_then(|key| Ok(Self { key, serial: serial.parse().map_err(odd)? }));
        pin.map_err(|cause| cause.about("administrator"))
    }
}

impl Record for Charter {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &self.requires)
    }
}

impl Default for Charter {
    fn default() -> Self {
        let (requires, serial, administrators, required_at, agents, rules, unknown, owners) =
            Default::default();
        Self {
            v: FORMAT_VERSION,
            requires,
            serial,
            administrators,
            required_at,
            agents,
            rules,
            unknown,
            owners,
        }
    }
}

impl Charter {
    /// Decodes the record, and checks that its own administrator signed it.
    pub fn open(namespace: &str, value: Option<&Bytes>, known: Option<Pin>) -> Result<Self> {
        let Some(value) = value else { return Ok(Self::default()) };
        let sealer = seal::open(namespace, CHARTER_KEY, value)?.map(|seal| seal.key());
        let charter = codec::decode::<Self>(value)
            .map_err(|cause| match cause.kind() {
                // Only an administrator's word that it needs a newer release is worth anything.
                ErrorKind::Unsupported
                    if sealer.is_none() || known.is_some_and(|known| sealer != Some(known.key)) =>
                {
                    untrusted(cause.to_string())
                }
                _ => cause,
            })?
            .indexed();
        if charter.requires_signatures() && sealer != charter.administrator() {
            return Err(untrusted("its administrator did not sign it"));
        }
        for [from, to] in charter.administrators.array_windows() {
            let named = |proof: &&Proof| proof.key() == from.key && proof.said() == to.key.0;
            let unnamed = || untrusted("an administrator was not named by the one before");
            to.named_by.as_ref().filter(named).ok_or_else(unnamed)?.verify(namespace, HANDOVER)?;
        }
        Ok(charter)
    }

    fn indexed(mut self) -> Self {
        let owned = self.agents.iter().flat_map(|(name, agent)| {
            agent.keys.iter().map(move |record| (record.key, name.clone()))
        });
        self.owners = owned.collect();
        self
    }

    pub fn administrator(&self) -> Option<PublicKey> {
        self.administrators.last().map(|last| last.key)
    }

    pub fn requires_signatures(&self) -> bool {
        !self.administrators.is_empty()
    }

    /// What a later charter must meet to take this one's place.
    pub fn pin(&self) -> Option<Pin> {
        self.administrator().map(|key| Pin { key, serial: self.serial })
    }

    pub fn meets(&self, pin: Option<Pin>) -> Result<()> {
        let Some(Pin { key, serial }) = pin else { return Ok(()) };
        match self.administrator() {
            None => Err(untrusted(format!("it requires no signatures, but {key} is pinned"))),
            Some(other) if self.administrators.iter().all(|known| known.key != key) => {
                Err(untrusted(format!("its administrator is {other}, not the pinned {key}")))
            }
            Some(_) if self.serial < serial => {
                Err(untrusted(format!("it is an old copy: serial {}, not {serial}", self.serial)))
            }
            Some(_) => Ok(()),
        }
    }

    /// Each change of policy, and each revocation.
    pub fn moments(&self) -> impl Iterator<Item = &Moment> {
        let keys = self.agents.values().flat_map(|agent| &agent.keys);
        self.rules.moments().chain(keys.filter_map(|key| key.revoked.as_ref()))
    }

    /// The charter for records that are restored `now`, with other revisions. Their retention begins
    /// anew, so the changes of policy are remembered for as long again.
    pub fn restored(&self, now: Time, translate: impl Fn(&mut [u64])) -> Self {
        let mut next = Self { serial: now.next_fence(self.serial), ..self.clone() };
        for moment in next.rules.moments_mut() {
            translate(&mut moment.ends);
            moment.at = now;
        }
        let keys = next.agents.values_mut().flat_map(|agent| &mut agent.keys);
        keys.filter_map(|key| key.revoked.as_mut()).for_each(|moment| translate(&mut moment.ends));
        next
    }

    /// The agent that has or had this key.
    pub fn owner(&self, key: &PublicKey) -> Option<(&str, &AgentRecord)> {
        let name = self.owners.get(key)?;
        Some((name, self.agents.get(name)?))
    }

    /// The agent for whom a signature at `at` counts. `None` if it counts for nobody, where that
    /// is allowed.
    pub fn agent(&self, key: Option<PublicKey>, at: Time) -> Result<Option<&str>> {
        let Some((name, agent)) = key.and_then(|key| self.owner(&key)) else {
            return match key {
                _ if !self.requires_signatures() => Ok(None),
                None => Err(untrusted("it is unsigned, and the namespace requires signatures")),
                Some(key) => Err(untrusted(format!("the key {key} is not a registered agent's"))),
            };
        };
        match agent.keys.iter().find(|record| Some(record.key) == key) {
            Some(KeyRecord { revoked: Some(_), key, .. }) => {
                Err(untrusted(format!("the key {key} of the agent {name} is revoked")))
            }
            Some(KeyRecord { until: Some(until), key, .. }) if at >= *until => {
                Err(untrusted(format!("the key {key} of the agent {name} is retired")))
            }
            _ => Ok(Some(name)),
        }
    }

    /// Whether a record that was stored then is from before its key was revoked.
    pub fn was_unrevoked(&self, key: &PublicKey, when: When) -> bool {
        let mut keys = self.owner(key).into_iter().flat_map(|(_, agent)| &agent.keys);
        keys.any(|record| {
            record.key == *key
                && record.revoked.as_ref().is_some_and(|moment| when.is_before(moment))
        })
    }

    /// What a task that was submitted at that time was once judged by: no key is void from before its
    /// revocation, and signatures are not required if they were not then.
    pub fn as_it_was(&self, submitted: Time) -> Self {
        let mut earlier = self.clone();
        earlier
            .agents
            .values_mut()
            .flat_map(|agent| &mut agent.keys)
            .for_each(|key| key.revoked = None);
        earlier.administrators.retain(|_| submitted >= self.required_at);
        earlier
    }

    /// The charter after `change`, which `writer` makes. `None` if nothing changes,
    /// unless the write `repairs` the stored record.
    pub fn amended(
        &self,
        writer: Option<PublicKey>,
        (now, retention): (&Moment, Duration),
        repairs: bool,
        change: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<Option<Self>> {
        if let Some(key) = self.administrator().filter(|key| writer != Some(*key)) {
            let name = self.owner(&key).map_or("", |(name, _)| name);
            return Err(forbidden(format!(
                "only the administrator {name} ({key}) can change agents and policies; use its identity"
            )));
        }
        let mut next = self.clone();
        change(&mut next)?;
        let changed = repairs || next != *self;
        let oldest = Time(now.at.0.saturating_sub((Time(0) + retention).0));
        next.rules.note_changes(&self.rules, now, oldest);
        next.serial = now.at.next_fence(self.serial);
        Ok(changed.then(|| next.indexed()))
    }

    /// Makes `key` the first administrator, and an agent if it is none.
    pub fn found(&mut self, key: PublicKey, now: Time) -> Result<()> {
        if self.agent(Some(key), now).map_err(|cause| forbidden(cause.to_string()))?.is_none() {
            self.add("administrator", key, None, now)?;
        }
        if self.administrators.is_empty() {
            self.administrators.push(Administrator { key, named_by: None });
            self.required_at = now;
        }
        Ok(())
    }

    pub fn add(
        &mut self,
        name: &str,
        key: PublicKey,
        family: Option<&str>,
        now: Time,
    ) -> Result<()> {
        check_name("agent's name", name, is_plain).map_err(|cause| cause.about("name"))?;
        if let Some(family) = family {
            let fits = check_name("family", family, |c| is_plain(c) || matches!(c, '.' | '/'));
            fits.map_err(|cause| cause.about("family"))?;
        }
        // One family must not count twice under two spellings.
        let family = family.map(str::to_ascii_lowercase);
        match self.agents.get_mut(name) {
            Some(agent)
                if agent
                    .keys
                    .last()
                    .is_some_and(|last| last.key == key && last.until.is_none()) =>
            {
                agent.family = family.or(agent.family.take());
            }
            Some(_) => {
                let message = format!("the agent {name} exists; rotate it to give it a new key");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            None => {
                let keys = vec![self.fresh(key, now)?];
                self.agents
                    .insert(name.to_owned(), AgentRecord { family, keys, unknown: Unknown::new() });
            }
        }
        Ok(())
    }

    fn fresh(&self, key: PublicKey, added_at: Time) -> Result<KeyRecord> {
        if let Some((owner, _)) = self.owner(&key) {
            let message = format!("the key {key} is or was the agent {owner}'s; make a new one");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
        Ok(KeyRecord { key, added_at, until: None, revoked: None })
    }

    pub fn named(&self, name: &str) -> Result<&AgentRecord> {
        let missing =
            || Error::new(ErrorKind::NotFound, format!("no agent is named {}", quote(name)));
        self.agents.get(name).ok_or_else(missing)
    }

    pub fn is_administrator(&self, name: &str) -> bool {
        self.administrator()
            .and_then(|key| self.owner(&key))
            .is_some_and(|(owner, _)| owner == name)
    }

    /// Gives the agent a new key. `handover` is the administrator's word for it, which counts if
    /// the agent is the administrator.
    pub fn rotate(
        &mut self,
        name: &str,
        key: PublicKey,
        handover: Option<Proof>,
        overlap: Duration,
        now: Time,
    ) -> Result<()> {
        if self.named(name)?.keys.last().is_some_and(|last| last.key == key && last.until.is_none())
        {
            return Ok(());
        }
        let fresh = self.fresh(key, now)?;
        if self.is_administrator(name) {
            self.administrators.push(Administrator { key, named_by: handover });
        }
        self.keys_of(name).for_each(|old| old.retire(now + overlap));
        self.agents.entry(name.to_owned()).and_modify(|agent| agent.keys.push(fresh));
        Ok(())
    }

    /// Ends one of the agent's keys, or all. With `keep_earlier`, what they have signed stands.
    pub fn revoke(
        &mut self,
        name: &str,
        only: Option<PublicKey>,
        keep_earlier: bool,
        now: &Moment,
    ) -> Result<()> {
        let chosen = |key: PublicKey| only.is_none_or(|only| only == key);
        if !self.named(name)?.keys.iter().any(|record| chosen(record.key)) {
            return Err(Error::new(
                ErrorKind::NotFound,
                format!("the agent {name} has no such key"),
            ));
        }
        if self.is_administrator(name) && self.administrator().is_some_and(chosen) {
            let message = format!(
                "{name} is the administrator, so nobody could change the namespace again; rotate \
                 it, then revoke its old key"
            );
            return Err(Error::new(ErrorKind::WrongState, message));
        }
        for record in self.keys_of(name).filter(|record| chosen(record.key)) {
            record.retire(now.at);
            if !keep_earlier {
                record.revoked.get_or_insert_with(|| now.clone());
            }
        }
        Ok(())
    }

    fn keys_of(&mut self, name: &str) -> impl Iterator<Item = &mut KeyRecord> {
        self.agents.get_mut(name).into_iter().flat_map(|agent| &mut agent.keys)
    }
}

impl KeyRecord {
    fn retire(&mut self, time: Time) {
        self.until = Some(self.until.map_or(time, |until| until.min(time)));
    }
}

fn check_name(what: &str, name: &str, allowed: fn(char) -> bool) -> Result<()> {
    if (1..=HOLDER_BYTES_MAX).contains(&name.len()) && name.chars().all(allowed) {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "invalid {what} {}: use 1 to {HOLDER_BYTES_MAX} ASCII letters, digits, '-' or '_'",
        quote(name)
    )))
}
