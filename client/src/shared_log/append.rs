//! Appending: a race to create the key of the next version.

use std::fmt;
use std::sync::atomic::Ordering;

use tokio::time::timeout_at;

use super::{Absence, SharedLog};
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec;
use crate::protocol::payload::IntoPayload;
use crate::protocol::shared_log::{Draft, Head};
use crate::protocol::task::record::Nonce;
use crate::store::Contention;
use crate::store::{Swap, nonce};

/// Why [`SharedLog::append_if`] did not return a version. `?` turns it into an [`Error`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum AppendError {
    /// The log is at another version, so nothing was stored. As an [`Error`], it is a `Conflict`.
    #[non_exhaustive]
    WrongVersion {
        /// The version that the caller named.
        expected: u64,
        /// The version that the log is at.
        current: u64,
    },
    /// Any other cause.
    Failed(Error),
}

impl SharedLog {
    /// Adds an entry at the end, and returns its version.
    ///
    /// A reply that is lost on the way never stores the entry twice. But after an `Unavailable`
    /// error, or if the future is dropped, the entry may still be stored, and calling this again
    /// would add a second one. [`append_if`](Self::append_if) and
    /// [`append_once`](Self::append_once) are safe to repeat.
    pub async fn append(&self, value: impl IntoPayload) -> Result<u64> {
        let draft = self.draft(value)?;
        let mut contention = Contention::new(&self.shared.store);
        let turn = timeout_at(contention.deadline, self.shared.turn.lock()).await;
        let _turn = turn.map_err(|_| self.outrun())?;
        let mut head = self.last_seen().await?;
        loop {
            let winner = match self.create(&draft, &head, None).await? {
                Ok(version) => return Ok(version),
                Err(winner) => winner,
            };
            if !contention.pause().await {
                return Err(self.outrun());
            }
            head = self.search(winner, Absence::Likely).await?;
        }
    }

    /// Adds an entry only if the log is at `version` (zero: empty), and returns `version + 1`.
    pub async fn append_if(
        &self,
        version: u64,
        value: impl IntoPayload,
    ) -> Result<u64, AppendError> {
        self.append_at(version, &self.draft(value)?, None).await
    }

    pub(super) async fn append_at(
        &self,
        version: u64,
        draft: &Draft,
        call: Option<Nonce>,
    ) -> Result<u64, AppendError> {
        loop {
            let current = match self.at(version, Absence::Proved).await? {
                Some(head) => match self.create(draft, &head, call).await? {
                    Ok(version) => return Ok(version),
                    Err(winner) => self.search(winner, Absence::Likely).await?.version,
                },
                None => self.head().await?,
            };
            // They are equal only if the log has just reached the version, which happens once.
            if current != version {
                return Err(AppendError::WrongVersion { expected: version, current });
            }
        }
    }

    pub(super) fn outrun(&self) -> Error {
        let name = quote(&self.shared.name);
        let message = format!("other appends to the log {name} kept this one from its turn");
        Error::new(ErrorKind::Held, format!("{message}; nothing was stored, so try again"))
    }

    pub(super) fn draft(&self, value: impl IntoPayload) -> Result<Draft> {
        Draft::new(&self.author, &value.into_payload()?, self.max_entry_bytes())
    }

    /// Creates the version after `head`. If another call did first, its entry is the inner error.
    pub(super) async fn create(
        &self,
        draft: &Draft,
        head: &Head,
        call: Option<Nonce>,
    ) -> Result<Result<u64, Head>> {
        let store = &self.shared.store;
        let record = draft.after(head, store.now(), call.unwrap_or_else(nonce));
        let record = record.map_err(|cause| self.unreadable(head.version, &cause))?;
        let version = record.version;
        match store.lasting.swap(&self.key(version)?, 0, None, &codec::encode(&record)).await {
            Ok(Swap::Won(_)) => {
                self.shared.seen.store(version, Ordering::Relaxed);
                Ok(Ok(version))
            }
            Ok(Swap::Lost(entry)) => match (Head { version, entry }, call) {
                (winner, Some(call)) if draft.is_stored_as(&winner, call)? => Ok(Ok(version)),
                (winner, _) => Ok(Err(winner)),
            },
            Err(cause) if cause.is_refusal() || call.is_some() => Err(cause),
            Err(cause) => Err(Error::new(
                cause.kind(),
                format!(
                    "{cause}; the entry may yet be stored, as version {version} and no other, so \
                     repeat it only on condition that the log is at version {}",
                    head.version
                ),
            )),
        }
    }
}

impl fmt::Display for AppendError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WrongVersion { expected, current } => {
                write!(f, "the log is at version {current}, not {expected}; nothing was appended")
            }
            Self::Failed(cause) => cause.fmt(f),
        }
    }
}

impl std::error::Error for AppendError {}

impl From<Error> for AppendError {
    fn from(cause: Error) -> Self {
        Self::Failed(cause)
    }
}

impl From<AppendError> for Error {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::Failed(cause) => cause,
            wrong_version => Self::new(ErrorKind::Conflict, wrong_version.to_string()),
        }
    }
}
