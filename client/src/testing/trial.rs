//! One trial: a reset, some attempts, and a look at the state.

use std::any::Any;
use std::fmt;
use std::future::{pending, poll_fn};
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use futures::FutureExt;
use tokio::time::{Instant, sleep, timeout};

use super::kill::{Kill, Length};
use super::report::Obstacle;
use super::{BoxError, Idempotency, TestAttempt};
use crate::TaskId;

/// Stands for the backoff before a retry, in which a killed process lets go of its locks.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub(super) enum Plan {
    Twice,
    /// The second attempt starts this long after the first.
    Overlap(Duration),
    Killed(Kill),
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Twice => write!(f, "run again after it had finished"),
            Self::Overlap(Duration::ZERO) => write!(f, "two runs started together"),
            Self::Overlap(gap) => write!(f, "two runs started {gap:.0?} apart"),
            Self::Killed(Kill::After(time)) => write!(f, "killed after {time:.0?}, then run again"),
            Self::Killed(Kill::AtAwait(nth)) => write!(f, "dropped at await {nth}, then run again"),
        }
    }
}

pub(super) enum Ending {
    Done(Length),
    Killed,
    Failed(String),
    Hung,
}

pub(super) struct Trial {
    pub plan: Plan,
    pub state: String,
    /// Why the task would not have succeeded.
    pub failure: Option<String>,
    /// A failure that another attempt made good.
    pub setback: Option<String>,
    pub hung: bool,
    pub killed: bool,
}

impl<R, H, O> Idempotency<R, H, O>
where
    R: AsyncFn() -> Result<(), BoxError>,
    H: AsyncFn(TestAttempt) -> Result<(), BoxError>,
    O: AsyncFn() -> Result<String, BoxError>,
{
    /// Carries out the plan on a state that has just been reset.
    pub(super) async fn trial(&self, id: &TaskId, plan: Plan) -> Result<Trial, Obstacle> {
        let attempt = |number| self.attempt(id, number, None);
        let (first, second) = match plan {
            Plan::Twice => (attempt(1).await, attempt(2).await),
            Plan::Killed(kill) => (self.attempt(id, 1, Some(kill)).await, attempt(2).await),
            Plan::Overlap(Duration::ZERO) => futures::join!(attempt(1), attempt(2)),
            Plan::Overlap(gap) => {
                futures::join!(attempt(1), async { sleep(gap).then(|()| attempt(2)).await })
            }
        };
        let mut endings = vec![first, second];
        // A lock may rightly turn an attempt away, and a worker would then try again.
        if matches!(endings[1], Ending::Failed(_)) && !matches!(plan, Plan::Twice) {
            sleep(RETRY_PAUSE).await;
            endings.push(attempt(3).await);
        }

        let why = |index: usize| {
            self.complaint(&endings[index]).map(|why| format!("attempt {} {why}", index + 1))
        };
        let hung = endings.iter().position(|ending| matches!(ending, Ending::Hung));
        Ok(Trial {
            plan,
            state: self.look().await?,
            failure: why(hung.unwrap_or(endings.len() - 1)),
            setback: (0..endings.len() - 1).find_map(why),
            hung: hung.is_some(),
            killed: matches!(endings[0], Ending::Killed),
        })
    }

    pub(super) async fn attempt(&self, id: &TaskId, number: u32, kill: Option<Kill>) -> Ending {
        let attempt = TestAttempt { id: id.clone(), number, fence: number.into() };
        let handler = AssertUnwindSafe(async { (self.handler)(attempt).await });
        let mut handler = pin!(handler.catch_unwind());
        let (start, mut awaits) = (Instant::now(), 0);
        let counted = poll_fn(|context| {
            if matches!(kill, Some(Kill::AtAwait(nth)) if nth == awaits) {
                return Poll::Ready(Ending::Killed);
            }
            let polled = handler.as_mut().poll(context);
            awaits += u64::from(polled.is_pending());
            polled.map(|ended| match ended {
                Ok(Ok(())) => Ending::Done(Length { time: start.elapsed(), awaits }),
                Ok(Err(error)) => Ending::Failed(format!("failed: {error}")),
                Err(panic) => Ending::Failed(format!("panicked: {}", message(&*panic))),
            })
        });
        let axe = async {
            match kill {
                Some(Kill::After(time)) => sleep(time.saturating_sub(start.elapsed())).await,
                _ => pending().await,
            }
        };
        tokio::select! {
            biased;
            ending = counted => ending,
            () = axe => Ending::Killed,
            () = sleep(self.timeout) => Ending::Hung,
        }
    }

    pub(super) fn complaint(&self, ending: &Ending) -> Option<String> {
        match ending {
            Ending::Done(_) | Ending::Killed => None,
            Ending::Failed(why) => Some(why.clone()),
            Ending::Hung => Some(self.overdue()),
        }
    }

    /// Resets the state, and returns what the observer then sees.
    pub(super) async fn start_over(&self) -> Result<String, Obstacle> {
        self.bounded("the reset", (self.reset)()).await?;
        self.look().await
    }

    pub(super) async fn look(&self) -> Result<String, Obstacle> {
        self.bounded("the observer", (self.observe)()).await
    }

    async fn bounded<T>(
        &self,
        who: &str,
        call: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, Obstacle> {
        match timeout(self.timeout, call).await {
            Ok(ended) => ended.map_err(|error| Obstacle::new(format!("{who} failed: {error}"))),
            Err(_) => Err(Obstacle::new(format!("{who} {}", self.overdue()))),
        }
    }

    fn overdue(&self) -> String {
        format!("did not end within the timeout of {:?}", self.timeout)
    }
}

fn message(panic: &(dyn Any + Send)) -> &str {
    let owned = panic.downcast_ref::<String>().map(String::as_str);
    owned.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
