//! Waiting for conditions instead of sleeping.

use std::panic::Location;
use std::time::Duration;

/// How long the harness waits for anything. Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// What a check returns: `bool`, or an `Option` of a value to hand back.
pub trait Condition {
    /// What the wait yields.
    type Value;

    /// The value, if the condition holds.
    fn met(self) -> Option<Self::Value>;
}

impl Condition for bool {
    type Value = ();

    fn met(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Condition for Option<T> {
    type Value = T;

    fn met(self) -> Option<T> {
        self
    }
}

/// Repeats `check` until it holds. After [`DEADLINE`] it panics, naming `what`.
#[track_caller]
pub fn eventually<C: Condition, F: Future<Output = C>>(
    what: &str,
    check: impl FnMut() -> F,
) -> impl Future<Output = C::Value> {
    eventually_within(DEADLINE, what, check)
}

/// [`eventually`] with another deadline, which also cuts short a check that hangs.
#[track_caller]
pub fn eventually_within<C: Condition, F: Future<Output = C>>(
    deadline: Duration,
    what: &str,
    mut check: impl FnMut() -> F,
) -> impl Future<Output = C::Value> {
    let caller = Location::caller();
    let poll = async move {
        let mut pause = Duration::from_millis(2);
        loop {
            if let Some(value) = check().await.met() {
                return value;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    };
    async move {
        let outcome = tokio::time::timeout(deadline, poll).await;
        outcome.unwrap_or_else(|_| panic!("{caller}: waited {deadline:?} in vain for: {what}"))
    }
}
