//! What the broker's permissions have refused.
//!
//! The broker drops such a message, and says so only by an `-ERR` on the connection that names the
//! subject. This hands that to the requests that wait on the subject.

use std::collections::VecDeque;
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use async_nats::{Message, Subject};
use dashmap::DashMap;
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::error::{Error, ErrorKind};

/// For how long a write that may be left out is not tried again. Permissions can be reloaded.
const REMEMBERED_FOR: Duration = Duration::from_secs(10);
const REMEMBERED_MAX: usize = 256;

/// A subject that this user may not use, as the broker named it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    Publish(String),
    Subscribe(String),
}

impl Denial {
    fn parse(complaint: &str) -> Option<Self> {
        let (what, rest) = complaint.strip_prefix("Permissions Violation for ")?.split_once('"')?;
        let subject = rest.split_once('"')?.0.to_owned();
        match what {
            "Publish to " => Some(Self::Publish(subject)),
            "Subscription to " => Some(Self::Subscribe(subject)),
            _ => None,
        }
    }

    fn stops(&self, published: &str) -> bool {
        matches!(self, Self::Publish(denied) if unprefixed(denied) == unprefixed(published))
    }

    pub fn to_error(&self) -> Error {
        let (verb, subject, advice) = match self {
            Self::Publish(subject) => ("publish", subject, ""),
            Self::Subscribe(subject) => {
                ("subscribe", subject, "check the inbox prefix, if that is an inbox; ")
            }
        };
        let message = format!(
            "permission denied: the broker does not let this NATS user {verb} to {}; {advice}\
             `fencepost permissions` prints what each role needs",
            subject.escape_debug()
        );
        Error::new(ErrorKind::Unauthorized, message)
    }
}

/// A server takes its own domain's prefix off a subject before it checks the permissions.
fn unprefixed(subject: &str) -> &str {
    let api = subject.strip_prefix("$JS").and_then(|rest| rest.split_once(".API."));
    api.map_or(subject, |(_, endpoint)| endpoint)
}

pub type Waiter = (Subject, oneshot::Sender<Result<Message, Denial>>);

/// The requests that await a reply or a denial.
#[derive(Default)]
pub struct Pending {
    // async-nats' own table keeps an entry for good when a request is never answered.
    pub waiting: DashMap<u64, Waiter, foldhash::fast::RandomState>,
    /// The subscription that brings the replies.
    pub replies: OnceLock<String>,
    recent: Mutex<VecDeque<(Denial, Instant)>>,
}

impl Pending {
    /// Takes the text of an `-ERR`. False if it is not about permissions.
    pub fn hear(&self, complaint: &str) -> bool {
        let Some(denial) = Denial::parse(complaint) else { return false };
        let mut recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|(_, at)| at.elapsed() < REMEMBERED_FOR);
        let is_news = recent.iter().all(|(known, _)| *known != denial);
        if is_news {
            recent.truncate(REMEMBERED_MAX - 1);
            recent.push_front((denial.clone(), Instant::now()));
        }
        drop(recent);

        let deafens = self.deafens(&denial);
        let stopped = self.waiting.iter().filter(|entry| deafens || denial.stops(&entry.0));
        let tokens: Vec<_> = stopped.map(|entry| *entry.key()).collect();
        for (_, (_, sender)) in tokens.iter().filter_map(|token| self.waiting.remove(token)) {
            _ = sender.send(Err(denial.clone()));
        }
        // Nobody waits on a notice, an ack or a pull, so only the log can tell of it.
        if is_news && tokens.is_empty() && !deafens {
            tracing::warn!("{}", denial.to_error());
        }
        true
    }

    fn deafens(&self, denial: &Denial) -> bool {
        matches!(denial, Denial::Subscribe(subject) if Some(subject) == self.replies.get())
    }

    /// The denial, if one has lately stopped a message to this subject or would stop its reply.
    pub fn lately(&self, subject: &str) -> Option<Denial> {
        self.find(|denial| denial.stops(subject) || self.deafens(denial))
    }

    /// The denial of the subscription to replies, if there has lately been one.
    pub fn deafness(&self) -> Option<Denial> {
        self.find(|denial| self.deafens(denial))
    }

    fn find(&self, wanted: impl Fn(&Denial) -> bool) -> Option<Denial> {
        let recent = self.recent.lock().unwrap_or_else(PoisonError::into_inner);
        let found =
            recent.iter().find(|(denial, at)| wanted(denial) && at.elapsed() < REMEMBERED_FOR);
        found.map(|(denial, _)| denial.clone())
    }
}
