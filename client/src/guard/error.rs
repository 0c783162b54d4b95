//! Why a guard said no.

use std::fmt;
use std::time::Duration;

use crate::error::{Error, ErrorKind, quote};

type Cause = Box<dyn std::error::Error + Send + Sync>;

/// Why a guard did not let a write through. It converts into [`Error`].
#[derive(Debug)]
#[non_exhaustive]
pub enum GuardError {
    /// The resource has seen a newer owner. Stop: this fence will never pass again.
    #[non_exhaustive]
    Stale {
        /// The resource's name, or the file's path.
        resource: String,
        /// The fence that was refused.
        fence: u64,
        /// The highest fence that the resource has seen.
        newest: u64,
    },
    /// Another writer, perhaps a frozen one, kept the resource locked. Trying again is safe.
    #[non_exhaustive]
    Busy {
        /// The resource's name, or the file's path.
        resource: String,
        /// How long the guard waited.
        waited: Duration,
    },
    /// A name, fence or path is not valid. Nothing changed.
    Invalid(String),
    /// The store of fences has no room for another resource.
    #[non_exhaustive]
    Full {
        /// How many resources it holds.
        capacity: usize,
    },
    /// The database, file system or store failed.
    #[non_exhaustive]
    Failed {
        /// What could not be done.
        what: String,
        /// The driver's or the system's own error, which can be downcast.
        cause: Cause,
    },
}

impl GuardError {
    /// A failure of the resource itself. `what` reads like "cannot reach the database".
    pub fn failed(what: impl Into<String>, cause: impl Into<Cause>) -> Self {
        Self::Failed { what: what.into(), cause: cause.into() }
    }

    pub(super) fn invalid(error: Error) -> Self {
        Self::Invalid(error.to_string())
    }

    pub(super) fn busy(resource: &str, waited: Duration) -> Self {
        Self::Busy { resource: resource.to_owned(), waited }
    }

    /// The kind that it has as an [`Error`].
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::Stale { .. } => ErrorKind::Stale,
            Self::Busy { .. } => ErrorKind::Held,
            Self::Invalid(_) => ErrorKind::InvalidInput,
            Self::Full { .. } => ErrorKind::Full,
            Self::Failed { .. } => ErrorKind::Other,
        }
    }
}

impl fmt::Display for GuardError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stale { resource, fence, newest } => {
                let resource = quote(resource);
                write!(f, "the fence {fence} is stale: {resource} has seen the fence {newest}")
            }
            Self::Busy { resource, waited } => write!(
                f,
                "{} stayed locked for {waited:?} by another writer, which may be frozen: \
                 try again, or end that process",
                quote(resource)
            ),
            Self::Invalid(message) => f.write_str(message),
            Self::Full { capacity } => {
                write!(f, "the store of fences is full at {capacity} resources: raise its capacity")
            }
            Self::Failed { what, cause } => {
                write!(f, "{what}: {cause}")?;
                std::iter::successors(cause.source(), |cause| cause.source())
                    .try_for_each(|cause| write!(f, ": {cause}"))
            }
        }
    }
}

impl std::error::Error for GuardError {}

impl From<GuardError> for Error {
    fn from(error: GuardError) -> Self {
        Self::new(error.kind(), error.to_string())
    }
}
