//! What a handler returns in place of a result.

use std::fmt::{self, Write};
use std::time::Duration;

use crate::error::{Error, ErrorKind};
use crate::machine;
use crate::protocol::run::ties::Wait;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle::Verdict;

const HELD_PAUSE: Duration = Duration::from_secs(1);

/// How a handler ends without a result.
///
/// `?` turns any error into [`Failure::retry`], except that a lease or limit which is
/// [held](ErrorKind::Held) postpones the task for about a second, and that a failed child, a
/// loop, a spent budget, a failed check or vote, or a retraction gives up, since another attempt
/// would meet the same.
#[derive(Clone, Debug)]
pub struct Failure(pub(crate) Verdict);

impl Failure {
    /// Fails this attempt. The task runs again after its backoff, if it has attempts left.
    pub fn retry(reason: impl fmt::Display) -> Self {
        Self(Verdict::Failed(Cause::Error, reason.to_string()))
    }

    /// Fails the task now, whatever attempts it has left.
    pub fn give_up(reason: impl fmt::Display) -> Self {
        Self(Verdict::Failed(Cause::GaveUp, reason.to_string()))
    }

    /// Runs the task again after `delay`, and charges no attempt. Its deadline still holds.
    pub fn postpone(delay: Duration) -> Self {
        Self(Verdict::Postponed(delay))
    }

    /// Says that the process which ran the attempt is gone. Like a lost lease, that costs an
    /// attempt, and the task runs again with no backoff. That process may only be cut off, so no
    /// step is undone before its lease would have run out.
    pub fn abandon(reason: impl fmt::Display) -> Self {
        Self(Verdict::Failed(Cause::LeaseLost, reason.to_string()))
    }

    /// Parks the task until `wait` is over, with no attempt charged. Only code that acts
    /// [under a fence](crate::TaskHandle::under) needs this; see [`ErrorKind::MustWait`].
    pub fn park(wait: Wait) -> Self {
        Self(Verdict::Parked(wait))
    }

    pub(crate) fn reason(&self) -> &str {
        match &self.0 {
            Verdict::Failed(_, reason) => reason,
            _ => "it was postponed",
        }
    }

    pub(crate) fn rejected(cause: &Error) -> Self {
        Self(Verdict::Failed(Cause::Rejected, cause.to_string()))
    }

    pub(crate) fn bad_content(what: &str, cause: &Error) -> Self {
        Self(Verdict::Failed(Cause::BadContent, format!("bad {what}: {cause}")))
    }
}

impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error = error.into();
        if let Some(error) = error.downcast_ref::<Error>() {
            match (error.kind(), error.wait()) {
                (_, Some(wait)) => return Self::park(wait.clone()),
                (ErrorKind::Held, _) => {
                    return Self::postpone(HELD_PAUSE.mul_f64(0.5 + machine::random::<f64>()));
                }
                (
                    ErrorKind::ChildFailed
                    | ErrorKind::Loop
                    | ErrorKind::BudgetSpent
                    | ErrorKind::Rejected
                    | ErrorKind::NoQuorum
                    | ErrorKind::Retracted,
                    _,
                ) => {
                    return Self::give_up(error);
                }
                _ => {}
            }
        }
        let mut reason = error.to_string();
        for source in std::iter::successors(error.source(), |error| error.source()).take(16) {
            _ = write!(reason, ": {source}");
        }
        Self::retry(reason)
    }
}
