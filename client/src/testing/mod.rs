//! Checks, with no broker, that a handler can safely run more than once.
//!
//! See [`Idempotency`]. `fencepost check idempotent` is the same check for commands.

mod diff;
mod kill;
mod report;
mod scenarios;
mod trial;

use std::time::Duration;

use self::kill::Kills;
pub use self::report::{Outcome, Report, Scenario, Verdict};
use crate::TaskId;

/// What the closures fail with. `?` turns any error into it.
pub type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// What a handler under test is told of its attempt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TestAttempt {
    /// The same in every run.
    pub id: TaskId,
    /// Which attempt this is, from 1 after each reset.
    pub number: u32,
    /// Rises with each attempt.
    pub fence: u64,
}

/// Runs a handler once, twice, concurrently, and killed part-way then again, each from a reset
/// state, and compares what an observer sees.
///
/// To kill the handler is to drop its future at an await point. Destructors still run, and tasks
/// that it spawned go on. `examples/idempotency.rs` shows it in use.
#[must_use]
pub struct Idempotency<R, H, O> {
    reset: R,
    handler: H,
    observe: O,
    id: Option<TaskId>,
    timeout: Duration,
    narrowest: Duration,
    kills: Kills,
}

impl<R, H, O> Idempotency<R, H, O>
where
    R: AsyncFn() -> Result<(), BoxError>,
    H: AsyncFn(TestAttempt) -> Result<(), BoxError>,
    O: AsyncFn() -> Result<String, BoxError>,
{
    /// `reset` restores the starting state, and `observe` describes the state as lines of text.
    pub fn new(reset: R, handler: H, observe: O) -> Self {
        Self {
            reset,
            handler,
            observe,
            id: None,
            timeout: Duration::from_secs(30),
            narrowest: Duration::ZERO,
            kills: Kills::AtAwaits,
        }
    }

    /// The task's id, instead of a fixed one under the subject `check.idempotent`.
    pub fn id(mut self, id: TaskId) -> Self {
        self.id = Some(id);
        self
    }

    /// How long each call of a closure may take. The default is 30 seconds.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    /// Makes a difference only a warning if it needs timing finer than this, or doesn't repeat.
    ///
    /// That steadies the verdict on work that the operating system schedules. The default is zero:
    /// every difference counts.
    pub fn ignore_races_under(mut self, narrowest: Duration) -> Self {
        self.narrowest = narrowest;
        self
    }

    /// Kills at this many moments across the run time, instead of at await points. It suits a
    /// handler that awaits a process, and kills that process when dropped.
    pub fn timed_kills(mut self, count: u16) -> Self {
        self.kills = Kills::Timed(count);
        self
    }

    /// Runs the scenarios.
    pub async fn check(&self) -> Report {
        let mut report = Report::default();
        let ended = self.run_scenarios(&mut report).await;
        report.conclude(ended.err())
    }

    /// Runs the scenarios, for a test.
    ///
    /// # Panics
    ///
    /// With the report, unless the verdict is [`Verdict::Idempotent`].
    pub async fn assert_holds(&self) -> Report {
        let report = self.check().await;
        assert!(report.passed(), "\n{report}");
        report
    }
}
