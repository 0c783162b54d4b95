//! Turns "must wait" into parking, for a handler in this process.

use crate::error::{Error, Result};
use crate::step::Owner;
use crate::step::run::IN_EFFECT;

impl Owner {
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
        // Dropping a step that is under way would be like a crash.
        while let Some(running) = self.running_step() {
            drop(running.lock().await);
        }
        _ = attempt.parked.set(wait);
        std::future::pending().await
    }
}
