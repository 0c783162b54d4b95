//! The worker's part. It never looks whether it should stop, so only the fence can stop it.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::step::Step;
use fencepost_client::{Attempt, Claim, Failure};
use tokio::time::sleep;

use super::workload::{CLAIM_TTL, CLAIMED, SERVED, SLOTS};
use super::{Agent, Answer, Job, Kind, PAUSE, TTL};
use crate::history::{Call, Note, Reply};
use crate::wait::until;

const CLAIM_WAIT: Duration = Duration::from_secs(10);

impl Agent {
    pub(super) async fn serve(self: &Arc<Self>) {
        let start = async || {
            let (worker, agent) = (self.client.worker(SERVED), self.clone());
            let worker = worker.name(&self.orders.name).lease(TTL).concurrency(SLOTS);
            worker.start(move |job, attempt| agent.clone().handle(job, attempt)).await.ok()
        };
        let _worker = until("the worker to start", start).await;
        std::future::pending().await
    }

    async fn handle(self: Arc<Self>, job: Job, attempt: Attempt) -> Result<Answer, Failure> {
        let (id, fence, number) = (attempt.id().to_string(), attempt.fence(), attempt.number());
        self.history.note(Note::Began { id: id.clone(), fence, number });
        match job.kind {
            Kind::Plain | Kind::Claimed => {}
            Kind::Flaky if number > 1 => {}
            Kind::Flaky => return Err(Failure::retry("a first attempt")),
            Kind::Long => self.linger(3200..4500).await,
            Kind::Stepped => {
                self.step(attempt.step("step"), id, fence).await?;
                if number == 1 {
                    return Err(Failure::retry("a first attempt"));
                }
            }
            Kind::Doomed => return Err(Failure::give_up("doomed")),
            Kind::Cancelled => self.linger(200..600).await,
            Kind::Expiring => self.linger(2700..3500).await,
        }
        Ok(Answer { name: job.name, fence })
    }

    pub(super) async fn claim(self: &Arc<Self>) {
        loop {
            let worker = self.client.worker(CLAIMED).name(&self.orders.name).lease(CLAIM_TTL);
            match worker.claim(CLAIM_WAIT).await {
                Ok(Some(claim)) => _ = tokio::spawn(self.clone().work_by_hand(claim)),
                Ok(None) => {}
                Err(error) => {
                    self.history.call(Call::Claim, async { Err(error) }, |()| Reply::Done).await;
                    sleep(PAUSE).await;
                }
            }
        }
    }

    async fn work_by_hand(self: Arc<Self>, claim: Claim) {
        let (id, fence, number) = (claim.id.to_string(), claim.fence, claim.attempt);
        self.history.note(Note::Began { id: id.clone(), fence, number });
        self.linger(if number == 1 && self.chance(50) { 1800..4000 } else { 0..1000 }).await;
        let owner = self.client.task(&id).unwrap().under(fence);
        if self.chance(50) {
            _ = self.step(owner.step("step"), id.clone(), fence).await;
        }
        let job: Job = claim.payload.decode().unwrap();
        let finish = owner.complete(Answer { name: job.name, fence });
        self.history.call(Call::Finish { id, fence }, finish, |()| Reply::Done).await;
    }

    async fn step(&self, step: Step, id: String, fence: u64) -> Result<(), Failure> {
        let number = self.history.invoke(Call::Step { id: id.clone(), fence });
        let effect = async |_| {
            self.linger(0..400).await;
            self.history.note(Note::Effect { id, fence });
            Ok(fence)
        };
        match step.run(effect).await {
            Ok(recorded) => {
                self.history.succeed(number, Reply::Fence(recorded));
                Ok(())
            }
            Err(failure) => {
                // A handler's failure has no kind.
                self.history.fail(number, "StepFailed".to_owned());
                Err(failure)
            }
        }
    }
}
