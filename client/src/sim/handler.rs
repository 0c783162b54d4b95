//! The workers' handler. It acts a [`Job`] out, and tells the oracle all that it is given.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::oracle;
use super::plan::{Act, End, Job, Join, LARGE, UNIT};
use crate::checkpoint::Checkpoint;
use crate::run::{Ask, Child, Undo};
use crate::{Attempt, Failure, Key, Payload};

pub const SUBJECTS: &str = "sim.>";
pub const JOBS: &str = "sim.job";
const UNDOS: &str = "sim.undo";

/// A job as it is submitted.
#[derive(Serialize, Deserialize)]
pub struct Parcel {
    pub job: Job,
    padding: String,
}

/// What a handler or a step gives. It says which job, and which attempt, it comes from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Done {
    pub tag: u32,
    pub fence: u64,
    padding: String,
}

fn padding(job: &Job) -> String {
    " ".repeat(if job.is_large { LARGE } else { 0 })
}

impl From<&Job> for Parcel {
    fn from(job: &Job) -> Self {
        Self { job: job.clone(), padding: padding(job) }
    }
}

fn child(job: &Job) -> Child {
    let pause = Duration::from_millis(100);
    Child::new(JOBS, Parcel::from(job)).attempts(6).backoff(pause, pause * 4)
}

pub async fn handle(payload: Payload, attempt: Attempt) -> Result<Done, Failure> {
    let (id, fence) = (attempt.id().as_str(), attempt.fence());
    oracle::with(|oracle| oracle.started(id, fence));
    if attempt.subject() == UNDOS {
        let undo: Undo<u32, Done> = payload.decode()?;
        oracle::with(|oracle| oracle.undone(undo.task.as_str(), &undo.idempotency_key));
        return Ok(Done { tag: undo.input, fence, padding: String::new() });
    }
    let Parcel { job, .. } = payload.decode()?;
    let done = Done { tag: job.tag, fence, padding: padding(&job) };
    // Like many a real handler, it doesn't listen for its stop signal.
    for (place, act) in job.acts.iter().enumerate() {
        perform(&attempt, act, &place.to_string(), &done).await?;
    }
    match &job.end {
        End::Succeed(failures) if attempt.number() > *failures => Ok(done),
        End::Succeed(_) => Err(Failure::retry("as planned")),
        End::GiveUp => Err(Failure::give_up("as planned")),
        End::HandOff(next) => attempt.hand_off(child(next), &format!("{}", job.tag), None).await,
    }
}

async fn perform(attempt: &Attempt, act: &Act, name: &str, done: &Done) -> Result<(), Failure> {
    let (id, fence, millis) = (attempt.id().as_str(), attempt.fence(), Duration::from_millis);
    match act {
        Act::Work(span) => sleep(millis(*span)).await,
        Act::Report => attempt.progress(fence)?,
        Act::Checkpoint => attempt.save_checkpoint(&Checkpoint::new(fence.to_string())).await?,
        Act::Step { millis: span, is_risky, has_undo } => {
            let mut step = attempt.step(name);
            step = if *is_risky { step.unsafe_to_repeat() } else { step };
            step =
                if *has_undo { step.undo(Child::new(UNDOS, done.tag).attempts(100)) } else { step };
            let result = step.run(async |effect| {
                oracle::with(|oracle| oracle.effect(id, fence, name, effect.idempotency_key()));
                sleep(millis(*span)).await;
                Ok(done.clone())
            });
            let result = result.await?;
            oracle::with(|oracle| oracle.step_gave(id, fence, name, result.fence));
        }
        Act::Charge(amount) => {
            attempt.charge(name, UNIT, *amount).await?;
            oracle::with(|oracle| oracle.charged(id, fence, name));
        }
        Act::Sleep(span) => attempt.sleep(name, millis(*span)).await?,
        Act::Ask => {
            let question = Ask::question("Go on?").options([true]).for_person();
            attempt.ask(name, question).await?.answer::<bool>().await?;
        }
        Act::Share(job) => {
            let shared = Child::shared(JOBS, Parcel::from(&**job), Key::default());
            attempt.call::<Done>(name, shared).await?;
        }
        Act::Spawn { children, join, expiry } => {
            let children = children.iter().map(|job| match expiry {
                Some((span, action)) => child(job).deadline(millis(*span)).on_expiry(*action),
                None => child(job),
            });
            let children = attempt.spawn(name, children).await?;
            let results: Vec<Done> = match join {
                Join::All => children.all().await?,
                Join::Any => vec![children.any().await?],
                Join::Not => return Ok(()),
            };
            let (ids, is_whole) = (children.ids(), *join == Join::All && expiry.is_none());
            oracle::with(|oracle| oracle.joined(id, fence, name, &ids, &results, is_whole));
        }
    }
    Ok(())
}
