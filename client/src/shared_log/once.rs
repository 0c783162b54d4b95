//! An append that any process can repeat.

use super::{Absence, AppendError, SharedLog};
use crate::error::Result;
use crate::protocol::codec;
use crate::protocol::payload::IntoPayload;
use crate::protocol::shared_log::call::CallRecord;
use crate::protocol::shared_log::{Draft, Head};
use crate::protocol::task::record::Nonce;
use crate::store::Contention;
use crate::store::{Cell, Swap};

impl SharedLog {
    /// Like [`append`](Self::append), or given a `version`, [`append_if`](Self::append_if). But all
    /// that is appended under one `call_id` within the retention is one entry, and each try returns
    /// its version. Pick the id at random; using it for another value is a `Conflict`.
    pub async fn append_once(
        &self,
        call_id: u64,
        version: Option<u64>,
        value: impl IntoPayload,
    ) -> Result<u64, AppendError> {
        let (draft, call) = (self.draft(value)?, Nonce(call_id));
        match version {
            Some(version) => self.append_at(version, &draft, Some(call)).await,
            None => Ok(self.append_for(call, &draft).await?),
        }
    }

    async fn append_for(&self, call: Nonce, draft: &Draft) -> Result<u64> {
        let mut contention = Contention::new(&self.shared.store);
        let mut head = self.before(call).await?;
        loop {
            head = match self.create(draft, &head, Some(call)).await? {
                Ok(version) => return Ok(version),
                Err(winner) => winner,
            };
            if !contention.pause().await {
                return Err(self.outrun());
            }
            // No version may be skipped, since it could be another try's.
            while let Some(next) = self.at(head.version.saturating_add(1), Absence::Likely).await? {
                if draft.is_stored_as(&next, call)? {
                    return Ok(next.version);
                }
                head = next;
            }
        }
    }

    /// The log as it stood before this call's first try, which notes that for the others.
    async fn before(&self, call: Nonce) -> Result<Head> {
        let Cell { bucket, key, .. } =
            Cell::passing(&self.shared.store, self.keys()?.of_call(call));
        let head = self.search(self.last_seen().await?, Absence::Likely).await?;
        match bucket.swap(&key, 0, None, &codec::encode(&CallRecord::new(head.version))).await? {
            Swap::Won(_) => Ok(head),
            Swap::Lost(noted) => {
                Ok(self.at(CallRecord::after(&noted), Absence::Proved).await?.unwrap_or_default())
            }
        }
    }
}
