//! Pauses a target while its agent is down or busy, and brings it back by steps.

use std::time::Duration;

use fencepost_client::Worker;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::link::Link;
use crate::duration;

const PAUSE_MIN: Duration = Duration::from_millis(250);
const BACKOFF_MAX: Duration = Duration::from_secs(30);
/// A probe costs no task anything, so it backs off less.
const PROBE_PAUSE_MAX: Duration = Duration::from_secs(5);
const RETRY_AFTER_MAX: Duration = Duration::from_secs(600);
/// After a pause the slots double this often, from one.
const RAMP_STEP: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Pace(watch::Sender<State>);

#[derive(Default)]
struct State {
    /// The pause's earliest end, and a line for the log.
    pause: Option<(Instant, String)>,
    /// The pauses since the agent last dealt with a task.
    in_a_row: u32,
}

fn backoff(earlier: u32, longest: Duration) -> Duration {
    PAUSE_MIN.saturating_mul(2_u32.saturating_pow(earlier)).min(longest)
}

impl Pace {
    pub fn is_paused(&self) -> bool {
        self.0.borrow().pause.is_some()
    }

    pub fn answered(&self) {
        self.0.send_if_modified(|state| std::mem::take(&mut state.in_a_row) > 0);
    }

    /// Pauses for as long as the agent asked, or else by backoff, and says how long that is.
    pub fn pause(&self, asked: Option<Duration>, why: &str) -> Duration {
        let mut span = PAUSE_MIN;
        self.0.send_modify(|state| {
            // Requests that were out together count as one setback.
            state.in_a_row = state.in_a_row.saturating_add(state.pause.is_none().into());
            let own = backoff(state.in_a_row.saturating_sub(1), BACKOFF_MAX);
            span = asked.unwrap_or(own).clamp(PAUSE_MIN, RETRY_AFTER_MAX);
            let end = Instant::now() + span;
            let notice = format!("pausing for {}: {why}", duration::exact(span));
            let (until, _) = state.pause.get_or_insert((end, notice));
            *until = end.max(*until);
        });
        span
    }

    /// Sets the worker's slots for as long as this is polled. `label` names the target in logs.
    pub async fn steer(&self, worker: &Worker, concurrency: usize, link: &Link, label: &str) -> ! {
        let mut changes = self.0.subscribe();
        let mut slots = concurrency;
        loop {
            let step = if slots < concurrency { RAMP_STEP } else { Duration::MAX };
            if timeout(step, changes.wait_for(|state| state.pause.is_some())).await.is_ok() {
                worker.set_concurrency(0);
                self.sit_out(link, label).await;
                slots = 1;
            } else {
                slots = concurrency.min(slots * 2);
            }
            worker.set_concurrency(slots);
        }
    }

    /// Returns once the pause is over and the agent takes connections.
    async fn sit_out(&self, link: &Link, label: &str) {
        let pause = || self.0.borrow().pause.clone();
        let Some((_, notice)) = pause() else { return };
        tracing::warn!("{label}: {notice}");
        let mut probes = 0_u32;
        // A request that was still out may lengthen the pause.
        while let Some((until, _)) = pause() {
            sleep_until(until).await;
            if let Err(cause) = link.probe().await {
                if probes == 0 {
                    tracing::warn!("{label}: taking no tasks until the agent is back: {cause:#}");
                }
                probes = probes.saturating_add(1);
                sleep(backoff(probes, PROBE_PAUSE_MAX)).await;
                continue;
            }
            self.0.send_modify(|state| _ = state.pause.take_if(|pause| pause.0 == until));
        }
        if probes > 0 {
            tracing::warn!("{label}: the agent is back");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_until_the_agent_answers_and_retry_after_is_bounded() {
        let pace = Pace::default();
        let alone = |asked| {
            pace.0.send_modify(|state| state.pause = None);
            pace.pause(asked, "").as_millis()
        };
        let spans: Vec<_> = (0..9).map(|_| alone(None)).collect();
        assert_eq!(spans, [250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000]);
        pace.answered();
        assert_eq!([alone(None), pace.pause(None, "").as_millis()], [250, 250]);
        assert_eq!([Duration::ZERO, Duration::MAX].map(Some).map(alone), [250, 600_000]);
    }
}
