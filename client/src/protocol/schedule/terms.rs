//! What the one who sets a schedule says, and the tasks that this warrants.
//!
//! A tick's task carries the signed terms, so a keeper needs no right to submit, and every reader
//! can tell that the task is one that the setter asked for.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use super::missed::Missed;
use super::schedule_key;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::protocol::codec;
use crate::protocol::config::Config;
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::limits::KIB;
use crate::protocol::payload::Body;
use crate::protocol::run::link::Kin;
use crate::protocol::subject::{check_subject, check_unreserved};
use crate::protocol::task::policy::Policy;
use crate::protocol::task::record::{Nonce, StoredTask, Submission};
use crate::protocol::time::{Millis, Time};
use crate::protocol::trust::judge::Judge;
use crate::protocol::trust::rights::{NOW, When};
use crate::protocol::trust::seal::Proof;
use crate::protocol::trust::{Digest, said, untrusted};

/// A blob would expire, and a record with two of these fits the smallest broker's messages.
pub const PAYLOAD_BYTES_MAX: usize = 16 * KIB;
/// How far a reader's idea of the broker's time may be behind a keeper's.
const SKEW_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub cron: String,
    pub time_zone: String,
    pub subject: String,
    /// The payload's [content](said::content).
    pub content: Bytes,
    pub policy: Policy,
    pub missed: Missed,
    pub grace_ms: Millis,
    pub skip_overlap: bool,
    /// Only later ticks are warranted.
    pub since: Time,
}

impl Terms {
    /// Checks them, and gives their calendar.
    pub fn calendar(&self) -> Result<Calendar> {
        let subject = check_subject(&self.subject).and(check_unreserved(&self.subject));
        subject.map_err(|cause| cause.about("subject"))?;
        self.missed.check(self.grace_ms.get())?;
        if self.skip_overlap && matches!(self.missed, Missed::All(_)) {
            let message = "missed ticks cannot all be fired if overlapping ticks are skipped; to \
                           run them one at a time, use a concurrency key";
            return Err(Error::invalid(message).about("skip_overlap"));
        }
        Calendar::parse(&self.cron, &self.time_zone)
    }

    /// The terms in the one spelling that is stored. Refuses those that would never fire.
    pub fn settled(self, now: Time) -> Result<Self> {
        let calendar = self.calendar()?;
        if calendar.after(now).is_none() {
            let message = format!(
                "the cron expression {} never fires: no date matches it",
                quote(&self.cron)
            );
            return Err(Error::invalid(message).about("cron"));
        }
        let cron = self.cron.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Self { cron, time_zone: calendar.zone_name().to_owned(), ..self })
    }

    pub fn asks_the_same(&self, other: &Self) -> bool {
        *self == Self { since: self.since, ..other.clone() }
    }

    pub fn ticks_alike(&self, other: &Self) -> bool {
        self.cron == other.cron && self.time_zone == other.time_zone
    }

    pub fn task_id(&self, name: &str, tick: Time) -> TaskId {
        let mut hash = Frames::default();
        hash.push("fencepost.tick.1").push(&self.subject).push(name).push(tick.0.to_be_bytes());
        TaskId::of_hash(&self.subject, &hash.finish())
    }
}

/// Encoded [`Terms`], and their setter's proof. No rewrite changes these bytes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mandate {
    pub terms: Bytes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proof: Option<Proof>,
}

impl Mandate {
    pub fn said(&self) -> Digest {
        let mut hash = Frames::default();
        hash.push("schedule").push(&self.terms);
        hash.digest()
    }

    /// A tick has one incarnation, so that nobody can have its handler run anew by writing it again.
    fn salt(&self, tick: Time) -> Nonce {
        let mut hash = Frames::default();
        hash.push("tick").push(&self.terms).push(tick.0.to_be_bytes());
        Nonce(hash.digest().first_chunk().map_or(0, |head| u64::from_be_bytes(*head)))
    }

    /// Says nothing about who stands behind them.
    pub fn open(&self) -> Result<(Terms, Calendar)> {
        let terms: Terms = codec::decode_part(&self.terms)?;
        let calendar = terms.calendar().map_err(|cause| cause.as_kind(ErrorKind::Corrupt))?;
        Ok((terms, calendar))
    }
}

/// All that a tick's task is made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub mandate: Mandate,
    pub payload: Body,
}

/// On the submission of a tick's task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scheduled {
    pub name: String,
    pub at: Time,
    pub mandate: Mandate,
}

impl Template {
    /// The task for one tick, if the setter still may ask for it.
    pub fn task(
        &self,
        judge: Judge<'_>,
        config: &Config,
        (name, at): (&str, Time),
    ) -> Result<StoredTask> {
        let terms = judge.mandate(name, &self.mandate, &self.payload, NOW)?.0;
        let policy = Policy {
            deadline_ms: terms.policy.deadline_ms.get().min(config.longest_deadline()).into(),
            check: judge.charter.verifier(&terms.subject, NOW),
            ..terms.policy.clone()
        };
        let salt = self.mandate.salt(at);
        let kin = Kin { id: terms.task_id(name, at), incarnation: salt };
        let tick = Scheduled { name: name.to_owned(), at, mandate: self.mandate.clone() };
        let mut submission = Submission::new(kin, judge.now, self.payload.clone(), policy);
        (submission.tick, submission.salt) = (Some(Box::new(tick)), Some(salt));
        submission.incarnation = submission.bound_incarnation().unwrap_or(salt);
        let task = StoredTask::new(submission, Duration::ZERO, None);
        judge.tick(&task, NOW, NOW).map(|()| task)
    }
}

impl StoredTask {
    /// The proof of the one who asked for it: for a tick's task, the schedule's setter.
    pub fn submitter(&self) -> Option<&Proof> {
        match &self.submission.tick {
            Some(tick) => tick.mandate.proof.as_ref(),
            None => self.record.author.as_ref(),
        }
    }
}

impl Judge<'_> {
    /// The terms, if they are for this name and payload, and from one who may submit their tasks.
    pub fn mandate(
        &self,
        name: &str,
        mandate: &Mandate,
        payload: &Body,
        when: When,
    ) -> Result<(Terms, Calendar)> {
        let refuse = |cause: Error| untrusted(cause.to_string());
        let key = schedule_key(name).map_err(refuse)?;
        let setter = self.author(mandate.proof.as_ref(), &key, &mandate.said())?;
        let (terms, calendar) = mandate.open().map_err(refuse)?;
        if payload.blob.is_some() || terms.content != said::content(payload)[..] {
            return Err(untrusted("its payload is not the one that the schedule was set with"));
        }
        self.charter.may_submit(setter, &terms.subject, when).map(|()| (terms, calendar))
    }

    /// Checks that a task which claims to be a tick's is just what its schedule asks for.
    pub fn tick(&self, task: &StoredTask, stored: When, when: When) -> Result<()> {
        let said = &task.submission;
        let Some(Scheduled { name, at, mandate }) = said.tick.as_deref() else { return Ok(()) };
        let (terms, calendar) = self.mandate(name, mandate, &said.payload, when)?;
        let (own, asked) = (&said.policy, &terms.policy);
        let is_subjects = |when| own.check == self.charter.verifier(&terms.subject, when);
        let fits = said.id == terms.task_id(name, *at)
            && said.brief.is_none()
            && said.salt == Some(mandate.salt(*at))
            && own.deadline_ms.get() <= asked.deadline_ms.get()
            && (own.check.is_none() || is_subjects(stored) || is_subjects(NOW))
            && *asked == Policy { deadline_ms: asked.deadline_ms, check: None, ..own.clone() };
        if !fits {
            return Err(untrusted("it is not the task that its schedule asks for"));
        }
        if *at <= terms.since || *at > self.now + SKEW_MAX || !calendar.has(*at) {
            return Err(untrusted("its time is not a tick of its schedule that has come"));
        }
        Ok(())
    }
}
