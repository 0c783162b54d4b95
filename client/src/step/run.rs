//! Runs a step's effect between its two writes.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::Step;
use crate::error::{ErrorKind, Result};
use crate::protocol::payload::{FromPayload, IntoPayload, Payload};
use crate::worker::failure::Failure;

const PULSE: std::time::Duration = std::time::Duration::from_millis(500);

tokio::task_local! {
    /// Set while a step's effect is being polled.
    pub(crate) static IN_EFFECT: ();
}

/// What a step's effect is given.
#[derive(Clone, Debug)]
pub struct Effect {
    key: String,
    not_done: Arc<AtomicBool>,
}

impl Effect {
    /// 32 hex digits to pass to the outside service. They are the same in every attempt and retry
    /// of this task, and differ for every other step and task.
    pub fn idempotency_key(&self) -> &str {
        &self.key
    }

    /// Vouches that the error about to be returned left the outside world unchanged, as a refused
    /// connection does and a timeout does not. A step that is unsafe to repeat may then run again.
    pub fn not_done(&self) {
        self.not_done.store(true, Ordering::Relaxed);
    }
}

impl Step {
    /// Returns the recorded result, or else runs `effect` and records what it returns. Of
    /// concurrent calls, one runs the effect and the others wait for it.
    ///
    /// An error is not replayed: the next call runs the effect again. In a step that is unsafe to
    /// repeat, an error leaves the outcome unknown, unless [`Effect::not_done`] was called.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future is like a crash at that point.
    pub async fn run<T, F>(self, effect: impl FnOnce(Effect) -> F) -> Result<T, Failure>
    where
        T: IntoPayload + FromPayload,
        F: Future<Output = Result<T, Failure>>,
    {
        let owner = self.owner.clone();
        let pulse = async {
            loop {
                owner.0.pulse.fetch_add(1, Ordering::Relaxed);
                tokio::time::sleep(PULSE).await;
            }
        };
        tokio::select! {
            biased;
            ended = self.run_once(effect) => ended,
            never = pulse => never,
        }
    }

    async fn run_once<T, F>(mut self, effect: impl FnOnce(Effect) -> F) -> Result<T, Failure>
    where
        T: IntoPayload + FromPayload,
        F: Future<Output = Result<T, Failure>>,
    {
        let calls = self.owner.0.calls.entry(self.name.clone()).or_default().clone();
        let mut latest = calls.lock().await;
        self.abandoned = latest.clone();
        latest.push(self.nonce());
        let begun = self.owner.patiently(|| self.begin()).await?;
        *latest = vec![self.nonce()];
        let result = match begun.recorded {
            Some(result) => result,
            None => {
                let given = Effect { key: begun.idempotency_key, not_done: Arc::default() };
                let ended = IN_EFFECT.scope((), effect(given.clone())).await;
                let ended = ended.and_then(|value| Ok(value.into_payload()?));
                self.record(ended, &given).await?
            }
        };
        self.owner.0.calls.remove(&self.name);
        // The first run reads the record too, so that it sees what a replay would.
        T::from_payload(result).map_err(|cause| Failure::bad_content("step result", &cause))
    }

    async fn record(
        &self,
        ended: Result<Payload, Failure>,
        effect: &Effect,
    ) -> Result<Payload, Failure> {
        let (failure, not_done) = match ended {
            Ok(result) => match self.owner.patiently(|| self.complete(result.clone())).await {
                Err(cause) if cause.kind() == ErrorKind::TooLarge => {
                    (Failure::bad_content("step result", &cause), false)
                }
                recorded => return Ok(recorded?),
            },
            Err(failure) => (failure, effect.not_done.load(Ordering::Relaxed)),
        };
        if not_done {
            self.owner.patiently(|| self.not_done(failure.reason())).await?;
        } else {
            self.owner.patiently(|| self.fail(failure.reason())).await?;
        }
        Err(failure)
    }
}
