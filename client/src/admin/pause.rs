//! Pausing and resuming subjects.

use std::time::SystemTime;

use serde::Serialize;

use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::json::rfc3339;
use crate::protocol::admin::pause::Pauses;
use crate::protocol::subject::{self, Pattern};

/// A subject or pattern whose tasks no worker starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Pause {
    /// It may have wildcards.
    pub subject: String,
    /// Why it was paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// When it was paused, by the broker's clock.
    #[serde(serialize_with = "rfc3339")]
    pub since: SystemTime,
    /// The agent that paused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
}

impl Pause {
    /// Whether it holds the tasks on this subject, or the handling of the events on this topic.
    pub fn holds(&self, subject: &str) -> bool {
        subject::covers(&self.subject, subject)
    }

    /// Whether it holds any subject that this pattern matches.
    #[doc(hidden)]
    pub fn touches(&self, pattern: &str) -> bool {
        subject::overlap(&self.subject, pattern)
    }
}

/// What [`Client::resume`] did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Resumed {
    /// The subject or pattern that was given.
    pub subject: String,
    /// Whether exactly that was paused until now.
    pub resumed: bool,
    /// The other pauses that still hold some or all of it.
    pub still_paused: Vec<Pause>,
}

fn listed(pauses: Pauses) -> impl Iterator<Item = Pause> {
    pauses.patterns.into_iter().map(|(subject, paused)| Pause {
        subject,
        reason: paused.reason,
        since: paused.since.into(),
        by: paused.by,
    })
}

impl Client {
    /// Stops every worker from starting the tasks on a subject, which may have wildcards.
    ///
    /// Running attempts finish, submissions are accepted and no attempt is charged, but
    /// **deadlines go on**. Pausing again changes only the reason, if one is given.
    pub async fn pause(&self, subject: impl AsRef<str>, reason: Option<&str>) -> Result<Pause> {
        let (store, pattern) = (&self.store, Pattern::parse_unreserved(subject.as_ref())?);
        let pause = |all: &mut Pauses| all.pause(&pattern, reason, store.agent(), store.now());
        let (_, after) = Box::pin(store.amend_pauses(pause)).await?;
        let made = listed(after).find(|pause| pause.subject == pattern.as_str());
        made.ok_or_else(|| Error::new(ErrorKind::Other, "the pause was not recorded"))
    }

    /// Lifts the pause of exactly this subject or pattern. It is no error if there is none.
    pub async fn resume(&self, subject: impl AsRef<str>) -> Result<Resumed> {
        let subject = Pattern::parse_unreserved(subject.as_ref())?.as_str().to_owned();
        let lift = |all: &mut Pauses| {
            all.patterns.remove(&subject);
            Ok(())
        };
        let (before, after) = Box::pin(self.store.amend_pauses(lift)).await?;
        let others = listed(after).filter(|pause| pause.touches(&subject));
        let still_paused = others.collect();
        Ok(Resumed { resumed: before.patterns.contains_key(&subject), still_paused, subject })
    }

    /// Every pause, by its subject.
    pub async fn paused(&self) -> Result<Vec<Pause>> {
        Ok(listed(Box::pin(self.store.read_pauses()).await?).collect())
    }
}
