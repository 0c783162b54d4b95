//! Signs what this client writes. Writes that come together share one signature.

use std::fmt;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::task::Poll;

use bytes::Bytes;
use ed25519_dalek::SigningKey;

use super::Store;
use crate::error::{ErrorKind, Result};
use crate::protocol::trust::charter::Charter;
use crate::protocol::trust::key::PublicKey;
use crate::protocol::trust::seal::{self, BATCH_MAX, Leaf, Proof};
use crate::protocol::trust::{Digest, forbidden};

pub struct Signer {
    pub secret: SigningKey,
    pub key: PublicKey,
    waiting: Mutex<Vec<(Leaf, Arc<OnceLock<Proof>>)>>,
}

impl Signer {
    pub fn new(secret: &SigningKey) -> Self {
        Self { secret: secret.clone(), key: PublicKey::of(secret), waiting: Mutex::default() }
    }
}

impl fmt::Debug for Signer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Signer").field(&self.key).finish()
    }
}

/// Lets what is ready run first. Unlike Tokio's own, this keeps the order of those that yield.
async fn let_others_join() {
    let mut yielded = false;
    std::future::poll_fn(|context| match std::mem::replace(&mut yielded, true) {
        true => Poll::Ready(()),
        false => {
            context.waker().wake_by_ref();
            Poll::Pending
        }
    })
    .await;
}

impl Store {
    /// Refuses as `Forbidden` unless this client's agent is in good standing and passes `check`,
    /// by the charter as last read.
    pub fn permit_now(&self, check: impl Fn(&Charter, Option<&str>) -> Result<()>) -> Result<()> {
        let (charter, key) = (self.charter(), self.signer.as_ref().map(|signer| signer.key));
        if key.is_none() && charter.requires_signatures() {
            return Err(forbidden(
                "the namespace requires signatures, and this client has no identity; give it one \
                 with --identity FILE or FENCEPOST_IDENTITY",
            ));
        }
        let permitted = charter.agent(key, self.now()).and_then(|me| check(&charter, me));
        permitted.map_err(|cause| cause.as_kind(ErrorKind::Forbidden))
    }

    /// Like [`permit_now`](Self::permit_now), but reads the charter again before it refuses.
    pub async fn permit(&self, check: impl Fn(&Charter, Option<&str>) -> Result<()>) -> Result<()> {
        if self.permit_now(&check).is_ok() {
            return Ok(());
        }
        Box::pin(self.refresh_charter()).await?;
        self.permit_now(check)
    }

    /// This client's agent, if it is a registered one in good standing.
    pub fn agent(&self) -> Option<String> {
        let key = self.signer.as_ref()?.key;
        self.charter().agent(Some(key), self.now()).ok()?.map(str::to_owned)
    }

    /// `None` if this client has no identity, and needs none.
    pub async fn sign(&self, place: &str, said: Digest, record: &[u8]) -> Result<Option<Proof>> {
        self.permit(|_, _| Ok(())).await?;
        let Some(signer) = &self.signer else { return Ok(None) };
        let waiting = || signer.waiting.lock().unwrap_or_else(PoisonError::into_inner);
        let (leaf, mine) =
            (Leaf::new(self.namespace.as_str(), place, said, record), Arc::new(OnceLock::new()));
        waiting().push((leaf, mine.clone()));
        let_others_join().await;
        let mut waiting = waiting();
        while mine.get().is_none() && !waiting.is_empty() {
            let count = waiting.len().min(BATCH_MAX);
            let (leaves, slots): (Vec<_>, Vec<_>) = waiting.drain(..count).unzip();
            for (slot, proof) in slots.iter().zip(seal::sign(&signer.secret, self.now(), &leaves)) {
                _ = slot.set(proof);
            }
        }
        Ok(mine.get().cloned())
    }

    /// The value to store for a record, and its seal.
    pub async fn seal(
        &self,
        key: &str,
        said: Digest,
        record: Bytes,
    ) -> Result<(Bytes, Option<Proof>)> {
        if self.signer.is_none() && !self.requires_signatures() {
            return Ok((record, None));
        }
        let proof = Box::pin(self.sign(key, said, &record)).await?;
        Ok((proof.as_ref().map_or(record.clone(), |proof| proof.seal(&record)), proof))
    }
}
