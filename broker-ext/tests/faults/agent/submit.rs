//! The submitter's part: submit, perhaps read or cancel, and wait.

use std::sync::Arc;
use std::time::Duration;

use fencepost_client::Task;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep, sleep_until};

use super::workload::{BURST, CLAIMED, DEADLINE, IN_FLIGHT, MIX, SERVED, SHARED_EVERY};
use super::{Agent, Job, Kind, PAUSE, SHORT_DEADLINE};
use crate::history::{Call, Reply, nanos, now};

/// No run of faults uses these up.
const ATTEMPTS: u32 = 1000;
const BACKOFF: Duration = Duration::from_millis(200);
const WAIT: Duration = Duration::from_secs(20);

impl Agent {
    /// After an outage it catches up, at twice its rate.
    pub(super) async fn submit_own(self: &Arc<Self>) {
        let room = Arc::new(Semaphore::new(IN_FLIGHT));
        let period = Duration::from_secs_f64(BURST as f64 / self.orders.rate);
        let mut due = Instant::now();
        while !self.is_draining() {
            for _ in 0..BURST {
                let place = room.clone().acquire_owned().await.unwrap();
                let job = Job { name: self.unique_name(), kind: self.draw_kind() };
                let agent = self.clone();
                tokio::spawn(async move {
                    agent.see_through(job).await;
                    drop(place);
                });
            }
            due += period;
            sleep_until(due.max(Instant::now() + period / 2)).await;
        }
        _ = room.acquire_many(IN_FLIGHT as u32).await;
    }

    pub(super) async fn submit_shared(&self) {
        let span = nanos(SHARED_EVERY);
        while !self.is_draining() {
            sleep(Duration::from_nanos(span - now() % span)).await;
            let name = format!("shared/{}", now() / span);
            self.see_through(Job { name, kind: Kind::Plain }).await;
        }
    }

    fn draw_kind(&self) -> Kind {
        let mut kinds = MIX.iter().flat_map(|&(kind, share)| (0..share).map(move |_| kind));
        kinds.nth(self.draw(0..100) as usize).expect("the shares add up to 100")
    }

    async fn see_through(&self, job: Job) {
        let id = self.submit(&job).await;
        let task = self.client.task(&id).unwrap();
        let view = |task: &Task| Reply::Task(task.into());
        if self.chance(10) {
            self.history.call(Call::Read { id: id.clone() }, task.status(), view).await;
        }
        if job.kind == Kind::Cancelled {
            self.linger(0..600).await;
            self.history.call(Call::Cancel { id: id.clone() }, task.cancel(), view).await;
        }
        self.history.call(Call::Wait { id: id.clone() }, task.wait_timeout(WAIT), view).await;
        if self.chance(5) {
            self.submit(&job).await;
            self.history.call(Call::Read { id }, task.status(), view).await;
        }
    }

    /// Submits until the task is accepted, and returns its id.
    async fn submit(&self, job: &Job) -> String {
        let subject = if job.kind == Kind::Claimed { CLAIMED } else { SERVED };
        let deadline = if job.kind == Kind::Expiring { SHORT_DEADLINE } else { DEADLINE };
        loop {
            let submit = self.client.submit(subject, job).deadline(deadline);
            let submit = submit.attempts(ATTEMPTS).backoff(BACKOFF, BACKOFF);
            let accepted = self.history.call(Call::Submit(job.clone()), submit, |task| {
                Reply::Accepted { id: task.id().to_string(), duplicate: task.is_duplicate() }
            });
            match accepted.await {
                Some(task) => return task.id().to_string(),
                None => sleep(PAUSE).await,
            }
        }
    }
}
