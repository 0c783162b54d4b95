//! Turns "must wait" into parking, for a handler in this process.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::error::{Error, Result};
use crate::step::owner::FencedTask;
use crate::step::run::IN_EFFECT;

const UNPOLLED_AFTER: Duration = Duration::from_secs(5);

impl FencedTask {
    /// Makes a call that is safe to repeat. In a handler, it rides out an outage, and if it must
    /// wait it never returns: the worker parks the task and drops the handler.
    pub(super) async fn parking<T, F: Future<Output = Result<T>>>(
        &self,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let Some(attempt) = self.0.parking.get() else { return Box::pin(call()).await };
        let ended = self.patiently(call).await;
        let wait = ended.as_ref().err().and_then(Error::wait).cloned();
        let Some((wait, attempt)) = wait.zip(attempt.upgrade()) else { return ended };
        drop(ended);
        if IN_EFFECT.try_with(|()| ()).is_ok() {
            return Err(Error::invalid(
                "a task cannot wait inside a step's effect; wait before or after the step",
            ));
        }
        self.let_steps_finish().await;
        _ = attempt.parked.set(wait);
        std::future::pending().await
    }

    /// Dropping a step that is under way is like a crash. But one that nobody polls, such as a
    /// sibling in a buffered stream, would never finish.
    async fn let_steps_finish(&self) {
        let (mut pulse, mut since) = (self.0.pulse.load(Ordering::Relaxed), Instant::now());
        while self.0.calls.iter().any(|call| call.try_lock().is_err())
            && since.elapsed() < UNPOLLED_AFTER
        {
            sleep(Duration::from_millis(5)).await;
            let latest = self.0.pulse.load(Ordering::Relaxed);
            if std::mem::replace(&mut pulse, latest) != latest {
                since = Instant::now();
            }
        }
    }
}
