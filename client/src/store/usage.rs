//! What a bucket and its account store, against their limits.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use serde::Deserialize;
use tokio::time::Instant;

use super::api::{Api, StreamInfo};
use super::bucket::Bucket;
use super::link::Request;
use crate::error::Result;
use crate::protocol::layout::PREFIXES;
use crate::protocol::room::{Room, STATE_BYTES};

/// The account's limits are not worth a long wait: this user may not be allowed to see them.
const ACCOUNT_PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Account {
    storage: u64,
    limits: AccountLimits,
    tiers: BTreeMap<String, Account>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct AccountLimits {
    max_storage: i64,
    max_consumers: i64,
}

/// A broker writes "no limit" as -1 or 0.
pub fn limit(setting: i64) -> Option<u64> {
    u64::try_from(setting).ok().filter(|limit| *limit > 0)
}

impl Account {
    /// In bytes of one copy. Usage counts every replica, and so does a limit, unless it is a tier's.
    pub fn room(&self, replicas: u64) -> Option<Room> {
        let replicas = replicas.max(1);
        let (account, copies) = self.tier(replicas).map_or((self, replicas), |tier| (tier, 1));
        let limit = limit(account.limits.max_storage)? / copies;
        Some(Room { limit, stored: account.storage / replicas, owed: 0 })
    }

    pub fn max_consumers(&self, replicas: u64) -> Option<u64> {
        limit(self.tier(replicas).unwrap_or(self).limits.max_consumers)
    }

    fn tier(&self, replicas: u64) -> Option<&Self> {
        self.tiers.get(&format!("R{replicas}"))
    }
}

impl Api {
    pub async fn account(&self) -> Result<Account> {
        let (subject, body) = (self.subject("INFO"), Bytes::new());
        let request = Request { subject: &subject, headers: &[], body: &body, bulky: false };
        let answer = self.ask(&request, Instant::now() + ACCOUNT_PATIENCE).await?;
        answer.said.map_err(|refusal| refusal.into_error("describe the account"))
    }
}

impl StreamInfo {
    pub fn max_bytes(&self) -> Option<u64> {
        self.config["max_bytes"].as_i64().and_then(limit)
    }

    pub fn replicas(&self) -> u64 {
        self.config["num_replicas"].as_u64().unwrap_or(1)
    }

    /// The bucket under `limit`, if `settled` of its records are known to need no state.
    pub fn room(&self, limit: u64, settled: u64) -> Room {
        let owed = self.state.messages.saturating_sub(settled).saturating_mul(STATE_BYTES);
        Room { limit, stored: self.state.bytes, owed }
    }
}

impl Bucket {
    /// How many of its records are not tasks that have yet to start. The broker walks its keys
    /// for this, so ask seldom.
    pub(super) async fn count_settled(&self, info: &StreamInfo) -> Result<u64> {
        let count = async |prefix| self.count_keys(&format!("{prefix}>")).await;
        let (tasks, states) = PREFIXES[0];
        let (tasks, states) = futures::try_join!(count(tasks), count(states))?;
        Ok(info.state.messages.saturating_sub(tasks.saturating_sub(states) as u64))
    }
}
