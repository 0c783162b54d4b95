//! Creating and replacing a schedule.

use std::future::IntoFuture;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;

use super::{Missed, Schedule, ScheduleStatus, fire, write};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec;
use crate::protocol::payload::Body;
use crate::protocol::schedule::missed::GRACE_DEFAULT;
use crate::protocol::schedule::record::Stored;
use crate::protocol::schedule::schedule_key;
use crate::protocol::schedule::terms::{Mandate, PAYLOAD_BYTES_MAX, Template, Terms};
use crate::protocol::trust::said;
use crate::store::Contention;
use crate::store::Swap;
use crate::task::submit::Submit;

impl Schedule {
    /// Prepares to create or replace it. Setting the same again changes nothing, and a paused
    /// schedule stays paused.
    ///
    /// `cron` has five fields, or six with seconds first, or is a name such as `@daily`. `task` is a
    /// [submission](crate::Client::submit) that has not been awaited: each tick's task gets its
    /// subject, its payload of up to 16 KiB, and its options. It can have no key, scope, delay,
    /// instructions, inputs, vote or check of its own.
    pub fn set(&self, cron: impl Into<String>, task: Submit) -> Set {
        Set {
            schedule: self.clone(),
            cron: cron.into(),
            task,
            time_zone: "UTC".to_owned(),
            missed: Missed::default(),
            grace: GRACE_DEFAULT,
            skip_overlap: false,
        }
    }
}

/// A schedule that is yet to be set.
#[derive(Clone, Debug)]
#[must_use = "a schedule is set only when this is awaited"]
pub struct Set {
    schedule: Schedule,
    cron: String,
    task: Submit,
    time_zone: String,
    missed: Missed,
    grace: Duration,
    skip_overlap: bool,
}

impl Set {
    /// The IANA time zone that the expression is read in. Default: `UTC`.
    pub fn time_zone(self, name: impl Into<String>) -> Self {
        Self { time_zone: name.into(), ..self }
    }

    /// What happens to the ticks that no keeper met within the grace. Default: the latest fires.
    pub fn missed(self, missed: Missed) -> Self {
        Self { missed, ..self }
    }

    /// How late a tick may be without counting as missed: 1 second to 10 minutes. Default: 1 minute.
    pub fn grace(self, grace: Duration) -> Self {
        Self { grace, ..self }
    }

    /// Skips a tick while the task of the last one that fired has not ended.
    pub fn skip_overlap(self) -> Self {
        Self { skip_overlap: true, ..self }
    }

    async fn check(self) -> Result<(Schedule, Terms, Body)> {
        let Self { schedule, cron, task, time_zone, missed, grace, skip_overlap } = self;
        let (store, (subject, payload, key, wishes)) = (&schedule.store, task.into_parts()?);
        let unfit = [
            ("key", key.explicit.is_some() || !key.fields.is_empty()),
            ("scope", key.scope.is_some()),
            ("delay", !wishes.delay.is_zero()),
            ("instructions or inputs", !wishes.brief.is_empty()),
            ("vote", wishes.vote.is_some()),
            ("check but its subject's", wishes.check.is_some()),
        ];
        if let Some((option, _)) = unfit.into_iter().find(|(_, is_given)| *is_given) {
            return Err(Error::invalid(format!("a scheduled task can have no {option}")));
        }
        let limit = PAYLOAD_BYTES_MAX.min(store.config().max_payload_bytes);
        payload.check_size("schedule's payload", limit).map_err(|cause| cause.about("payload"))?;
        let (body, policy) = (Body::inline(&payload), store.settle(&wishes)?);
        let (content, since) = (Bytes::copy_from_slice(&said::content(&body)), store.now());
        let grace_ms = grace.into();
        let terms = Terms {
            cron,
            time_zone,
            subject,
            content,
            policy,
            missed,
            grace_ms,
            skip_overlap,
            since,
        };
        let terms = terms.settled(since)?;
        store.check_submission(&terms.subject, &payload, None).await?;
        Ok((schedule, terms, body))
    }

    async fn store(self) -> Result<ScheduleStatus> {
        let key = schedule_key(&self.schedule.name)?;
        let (schedule, mut terms, payload) = self.check().await?;
        let store = &schedule.store;
        let (mut entry, mut contention) =
            (store.lasting.get_surely(&key).await?, Contention::new(store));
        loop {
            let found = match Stored::decode(&key, &entry) {
                Err(cause) if cause.kind() == ErrorKind::Corrupt => None,
                found => found?,
            };
            if entry.value.is_some() {
                schedule.permit(found.as_ref()).await?;
            }
            // Terms that would not fire are signed afresh, even if they are the same.
            let is_same =
                |old: &&Stored| old.terms.asks_the_same(&terms) && schedule.verify(old).is_ok();
            if let Some(old) = found.as_ref().filter(is_same) {
                return Ok(schedule.show(old));
            }
            let now = store.now();
            terms.since = found.as_ref().map_or(now, |old| old.handover(&terms, now));
            let mut mandate = Mandate { terms: codec::encode(&terms), proof: None };
            mandate.proof = store.sign(&key, mandate.said(), &[]).await?;
            let template = Template { mandate, payload: payload.clone() };
            let mut stored = match found {
                Some(mut old) => {
                    let is_blocked = fire::is_blocked(store, &old).await?;
                    old.replace(template, now, is_blocked)?;
                    old
                }
                None => Stored::new(template)?,
            };
            match write(store, &key, entry.revision, &mut stored).await? {
                Swap::Won(_) => return Ok(schedule.show(&stored)),
                Swap::Lost(found) => entry = schedule.again(found, &mut contention).await?,
            }
        }
    }
}

impl IntoFuture for Set {
    type Output = Result<ScheduleStatus>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.store())
    }
}
