//! When a task may run, for how long and how often.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::priority::Priority;
use crate::error::{Error, Result};
use crate::protocol::config::Config;
use crate::protocol::limits::{
    ATTEMPTS_DEFAULT, ATTEMPTS_MAX, BACKOFF_FIRST_DEFAULT, BACKOFF_LONGEST_DEFAULT,
    DEADLINE_DEFAULT,
};
use crate::protocol::room::Work;
use crate::protocol::run::link::RunTerms;
use crate::protocol::subject::{check_subject, check_unreserved};
use crate::protocol::telemetry::context::TraceContext;
use crate::protocol::time::{Millis, spell};
use crate::protocol::trust::brief::Brief;
use crate::protocol::trust::check::Check;
use crate::protocol::trust::vote::VoteTerms;

/// What the submitter asked for.
#[derive(Clone, Debug, Default)]
pub struct Wishes {
    pub delay: Duration,
    pub deadline: Option<Duration>,
    pub attempts: Option<u32>,
    pub attempt_timeout: Option<Duration>,
    /// The first and the longest pause between attempts.
    pub backoff: Option<(Duration, Duration)>,
    pub concurrency: Option<(String, u32)>,
    pub priority: Option<Priority>,
    pub escalate: bool,
    pub run: Option<Box<RunTerms>>,
    pub check: Option<Check>,
    pub vote: Option<VoteTerms>,
    /// No part of the policy, but stored beside it.
    pub brief: Brief,
    /// Likewise.
    pub trace: Option<TraceContext>,
    /// Not stored at all.
    pub work: Work,
}

/// The wishes, checked and with the defaults filled in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub deadline_ms: Millis,
    pub attempts: u32,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attempt_timeout_ms: Option<Millis>,
    pub backoff_ms: (Millis, Millis),
    /// A key, and how many tasks with that key may run at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<(String, u32)>,
    /// A [rank](Priority::rank), if one was asked for or inherited.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub priority: Option<i8>,
    /// Whether a person is asked once its attempts are used up.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub escalate: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub run: Option<Box<RunTerms>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub check: Option<Check>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vote: Option<Box<VoteTerms>>,
}

impl Wishes {
    /// Those that would give this policy again.
    pub fn like(policy: &Policy) -> Self {
        Self {
            deadline: Some(policy.deadline_ms.get()).filter(|span| !span.is_zero()),
            attempts: Some(policy.attempts),
            attempt_timeout: policy.attempt_timeout_ms.map(Millis::get),
            backoff: Some((policy.backoff_ms.0.get(), policy.backoff_ms.1.get())),
            concurrency: policy.concurrency.clone(),
            priority: policy.priority.map(Priority::of_rank),
            escalate: policy.escalate,
            check: policy.check.clone(),
            ..Self::default()
        }
    }

    /// A copy for settling, which is cheap however large the inputs are.
    pub fn without_brief(&self) -> Self {
        let Self { concurrency, run, check, vote, .. } = self;
        let (concurrency, run, check) = (concurrency.clone(), run.clone(), check.clone());
        Self {
            concurrency,
            run,
            check,
            vote: vote.clone(),
            brief: Brief::default(),
            trace: None,
            ..*self
        }
    }

    pub fn settle(&self, config: &Config) -> Result<Policy> {
        self.run.as_deref().map(RunTerms::check).transpose()?;
        self.vote.as_ref().map(VoteTerms::check).transpose()?;
        if let Some(Check::Verifier(subject)) = &self.check {
            check_subject(subject)
                .and(check_unreserved(subject))
                .map_err(|cause| cause.about("verifier"))?;
        }
        let longest = config.longest_deadline();
        let default = self.delay.saturating_add(DEADLINE_DEFAULT).min(longest);
        let deadline = self.deadline.unwrap_or(default);
        let attempts = self.attempts.unwrap_or(ATTEMPTS_DEFAULT);
        let (first, most) =
            self.backoff.unwrap_or((BACKOFF_FIRST_DEFAULT, BACKOFF_LONGEST_DEFAULT));
        let (field, why) = if deadline > longest {
            let why = format!(
                "the deadline {} is beyond the limit of {}, half the namespace's retention; \
                 shorten it, or raise the retention with `fencepost init --retention`",
                spell(deadline),
                spell(longest)
            );
            ("deadline", why)
        } else if deadline.is_zero() {
            ("deadline", "the deadline must be longer than zero".to_owned())
        } else if self.delay >= deadline {
            let why = format!(
                "the delay {} is not shorter than the deadline {}, so the task could never run",
                spell(self.delay),
                spell(deadline)
            );
            ("delay", why)
        } else if !(1..=ATTEMPTS_MAX).contains(&attempts) {
            ("attempts", format!("attempts must be 1 to {ATTEMPTS_MAX}, not {attempts}"))
        } else if self.attempt_timeout.is_some_and(|timeout| timeout.is_zero()) {
            ("attempt_timeout", "the attempt timeout must be longer than zero".to_owned())
        } else if self.vote.is_some() && !self.delay.is_zero() {
            ("delay", "a vote cannot be delayed".to_owned())
        } else if self.vote.is_some() && self.check.is_some() {
            ("vote", "a vote is for what cannot be checked; ask for one or the other".to_owned())
        } else if first > most {
            let [first, most] = [first, most].map(spell);
            ("backoff", format!("the first backoff {first} is over the longest, {most}"))
        } else {
            return Ok(Policy {
                deadline_ms: deadline.into(),
                attempts,
                attempt_timeout_ms: self.attempt_timeout.map(Millis::from),
                backoff_ms: (first.into(), most.into()),
                concurrency: self.concurrency.clone(),
                priority: self.priority.map(Priority::rank),
                escalate: self.escalate,
                run: self.run.clone(),
                check: self.check.clone(),
                vote: self.vote.clone().map(Box::new),
            });
        };
        Err(Error::invalid(why).about(field))
    }
}

impl Policy {
    /// The pause after this many attempts: doubling up to the longest, plus up to a quarter more.
    /// Jitter only lengthens it, so the first pause is a promise.
    pub fn backoff(&self, attempts: u32, jitter: u16) -> Duration {
        let (first, longest) = self.backoff_ms;
        let factor = 2_u32.saturating_pow(attempts.saturating_sub(1));
        let step = first.get().saturating_mul(factor).min(longest.get());
        step.saturating_add((step / (4 << 16)).saturating_mul(jitter.into()))
    }
}
