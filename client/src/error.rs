//! The one error type.

use std::fmt;
use std::sync::Arc;

use crate::protocol::run::ties::Wait;
use crate::protocol::task::lifecycle::StopReason;

/// The result of a Fencepost call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, as a kind to match on and a sentence for people.
#[derive(Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    message: Arc<str>,
    field: Option<&'static str>,
    stop: Option<StopReason>,
    wait: Option<Arc<Wait>>,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A subject, id, payload or option is not valid. Nothing was stored.
    InvalidInput,
    /// A payload or result is over its limit. Nothing was stored.
    TooLarge,
    /// The explicit key already names a task with other content, or the step had other input.
    Conflict,
    /// No task has this id.
    NotFound,
    /// The task's state forbids the call, such as a retry of a running task.
    WrongState,
    /// The task ended as `failed`.
    TaskFailed,
    /// The task ended as `cancelled`.
    TaskCancelled,
    /// The task ended as `expired`.
    TaskExpired,
    /// A payload or result does not fit the type that it was read into.
    Decode,
    /// Someone else holds the lease, or a limit is used up for now.
    Held,
    /// The lease is no longer this fence's, so the write was refused.
    Stale,
    /// A step that is unsafe to repeat may have taken effect. Its task has failed until it is settled.
    OutcomeUnknown,
    /// The children that a join needed have not succeeded, or a question got no answer.
    ChildFailed,
    /// The delegation, wait or handoff would go in a circle, or too deep. The message has the chain.
    Loop,
    /// The run's budget has no room for the charge.
    BudgetSpent,
    /// The call cannot end yet: [park](crate::Failure::park) the task on the error's
    /// [`wait`](Error::wait). Inside a handler that happens by itself, and this is never seen.
    MustWait,
    /// A stored record is unsigned, forged, or from an agent that may not write it.
    Untrusted,
    /// This client has no identity, or its agent may not do this. Nothing was stored.
    Forbidden,
    /// A result did not pass its check.
    Rejected,
    /// A vote ended without enough voters agreeing.
    NoQuorum,
    /// The result has been retracted.
    Retracted,
    /// The wait ended first. The task itself goes on.
    Timeout,
    /// The broker did not answer in time. A write may still take effect; repeating it is safe.
    Unavailable,
    /// The broker refused the credentials, the TLS handshake failed, or the NATS user may not use
    /// a subject, which the message names.
    Unauthorized,
    /// The broker has no room for the write, or keeps what is left for accepted tasks.
    Full,
    /// The broker is older than 2.12.
    ServerTooOld,
    /// JetStream is off for this server, account or domain.
    JetStreamDisabled,
    /// The namespace has not been created.
    NamespaceMissing,
    /// A bucket, queue or broker setting would break a guarantee.
    WrongSettings,
    /// A stored record cannot be read.
    Corrupt,
    /// A stored record needs a newer Fencepost.
    Unsupported,
    /// The broker refused a request for another reason, or the system refused a resource.
    Other,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into().into(), field: None, stop: None, wait: None }
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// The kind, for matching.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The option or argument that was refused, such as `deadline`, if it was one in particular.
    pub fn field(&self) -> Option<&'static str> {
        self.field
    }

    pub(crate) fn about(self, field: &'static str) -> Self {
        Self { field: Some(field), ..self }
    }

    /// The same words, as an error of another kind.
    pub(crate) fn as_kind(&self, kind: ErrorKind) -> Self {
        Self { kind, ..self.clone() }
    }

    /// The same error in other words.
    pub(crate) fn reworded(&self, message: String) -> Self {
        Self { message: message.into(), ..self.clone() }
    }

    /// For a task's stale fence: why its attempt is over.
    pub fn stop_reason(&self) -> Option<StopReason> {
        self.stop
    }

    /// With [`ErrorKind::MustWait`]: what to wait for.
    pub fn wait(&self) -> Option<&Wait> {
        self.wait.as_deref()
    }

    pub(crate) fn must_wait(wait: Wait) -> Self {
        let message = "the task must wait: park it, and repeat this call when it runs again";
        Self { wait: Some(Arc::new(wait)), ..Self::new(ErrorKind::MustWait, message) }
    }

    pub(crate) fn stopped_by(self, reason: StopReason) -> Self {
        Self { stop: Some(reason), ..self }
    }

    /// Whether a write that ended this way is sure never to land.
    pub(crate) fn is_refusal(&self) -> bool {
        self.kind != ErrorKind::Unavailable
    }

    /// Whether it says nothing about the records: a later try, or another NATS user's, could succeed.
    pub(crate) fn is_circumstantial(&self) -> bool {
        self.is_passing() || self.kind == ErrorKind::Unauthorized
    }

    /// Whether trying again later could succeed with nobody's help.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.kind, ErrorKind::Unavailable | ErrorKind::Full)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// `main` and `unwrap` print this form, so it reads as a sentence too.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.kind, self.message)
    }
}

impl std::error::Error for Error {}

/// Quotes a user's text for a message: escaped, and shortened if it is long.
pub(crate) fn quote(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}
