//! Which trials are run, and which of their differences count.

use std::time::Duration;

use super::diff::diff;
use super::kill::{Kill, Length};
use super::report::{Obstacle, Outcome, Report, Scenario};
use super::trial::{Ending, Plan, Trial};
use super::{BoxError, Idempotency, TestAttempt};
use crate::{Key, Payload, TaskId};

/// How often two runs start together when every difference counts.
const STRICT_ROUNDS: usize = 5;
/// A difference repeats if it comes back this often before it has stayed away this often.
const REPEATS: u32 = 3;

struct Baseline {
    id: TaskId,
    /// The state after a reset.
    before: String,
    /// The state after one run.
    after: String,
}

impl Baseline {
    fn matches(&self, trial: &Trial) -> bool {
        trial.failure.is_none() && trial.state == self.after
    }

    fn finding(&self, name: &'static str, outcome: Outcome, trial: Trial) -> Scenario {
        let why = trial.failure.map(|why| format!(": {why}")).unwrap_or_default();
        let detail = format!("{}{why}", trial.plan);
        Scenario { name, outcome, detail, diff: diff(&self.after, &trial.state) }
    }
}

impl<R, H, O> Idempotency<R, H, O>
where
    R: AsyncFn() -> Result<(), BoxError>,
    H: AsyncFn(TestAttempt) -> Result<(), BoxError>,
    O: AsyncFn() -> Result<String, BoxError>,
{
    pub(super) async fn run_scenarios(&self, report: &mut Report) -> Result<(), Obstacle> {
        let (baseline, length) = self.baseline(report).await?;
        let mut gaps = match self.narrowest {
            Duration::ZERO => vec![Duration::ZERO; STRICT_ROUNDS],
            narrowest => vec![Duration::ZERO, narrowest],
        };
        gaps.extend(Some(length.time / 2).filter(|half| *half > self.narrowest));
        for (name, plans) in [
            ("twice", vec![Plan::Twice]),
            ("concurrent", gaps.into_iter().map(Plan::Overlap).collect()),
            ("killed", self.kills.across(length).into_iter().map(Plan::Killed).collect()),
        ] {
            report.scenarios.push(self.scenario(&baseline, name, &plans).await?);
        }
        Ok(())
    }

    /// Runs the handler once, two times over, to learn whether states can be compared at all.
    async fn baseline(&self, report: &mut Report) -> Result<(Baseline, Length), Obstacle> {
        let fixed =
            || TaskId::derive("check.idempotent", &Payload::from_json("null")?, &Key::new());
        let id = self.id.clone().map_or_else(fixed, Ok);
        let id = id.map_err(|error| Obstacle::new(error.to_string()))?;
        let before = self.start_over().await?;
        let first = self.once(&id).await?;
        let after = report.baseline.insert(self.look().await?).clone();
        if after == before {
            return Err(Obstacle::new(
                "the observer saw no effect: the state is the same before and after the handler; \
                 observe what the handler changes, and reset it",
            ));
        }
        let baseline = Baseline { id, before, after };
        self.restore(&baseline).await?;
        let second = self.once(&baseline.id).await?;
        Obstacle::unless_same(
            &baseline.after,
            &self.look().await?,
            "two single runs left different states; keep times and random values out of what is \
             observed, and reset all that the handler reads",
        )?;
        // The shorter time is the one without cold caches.
        let (time, awaits) = (first.time.min(second.time), first.awaits.max(second.awaits));
        Ok((baseline, Length { time, awaits }))
    }

    async fn once(&self, id: &TaskId) -> Result<Length, Obstacle> {
        match self.attempt(id, 1, None).await {
            Ending::Done(length) => Ok(length),
            other => {
                let why = self.complaint(&other).unwrap_or_default();
                Err(Obstacle::new(format!("run once from a reset state, the handler {why}")))
            }
        }
    }

    async fn restore(&self, baseline: &Baseline) -> Result<(), Obstacle> {
        let why = "the reset did not bring the state back; it must undo all that the handler does";
        Obstacle::unless_same(&baseline.before, &self.start_over().await?, why)
    }

    async fn fresh_trial(&self, baseline: &Baseline, plan: Plan) -> Result<Trial, Obstacle> {
        self.restore(baseline).await?;
        self.trial(&baseline.id, plan).await
    }

    /// Tries the plans until one shows a difference that counts.
    async fn scenario(
        &self,
        baseline: &Baseline,
        name: &'static str,
        plans: &[Plan],
    ) -> Result<Scenario, Obstacle> {
        let (mut warning, mut setback, mut kills) = (None, None, 0);
        for &plan in plans {
            let trial = self.fresh_trial(baseline, plan).await?;
            kills += usize::from(trial.killed);
            if baseline.matches(&trial) {
                setback = setback.or(trial.setback);
            } else if trial.hung || self.counts(baseline, plan).await? {
                let failed = trial.failure.is_some();
                let outcome = if failed { Outcome::Failed } else { Outcome::Differs };
                return Ok(baseline.finding(name, outcome, trial));
            } else {
                warning.get_or_insert(trial);
            }
        }
        if let Some(trial) = warning {
            return Ok(baseline.finding(name, Outcome::Warning, trial));
        }
        let (outcome, mut detail) = match plans.first() {
            Some(Plan::Twice) => (Outcome::Same, Plan::Twice.to_string()),
            Some(Plan::Overlap(_)) => (Outcome::Same, format!("{} pairs of runs", plans.len())),
            _ if kills == 0 => (Outcome::Skipped, "it ended before it could be killed".to_owned()),
            _ => (Outcome::Same, format!("cut short in {kills} of {} trials", plans.len())),
        };
        detail.extend(setback.map(|why| format!("; another attempt made good that {why}")));
        Ok(Scenario { name, outcome, detail, diff: Vec::new() })
    }

    /// Whether a difference that the plan has just shown is wide enough, and repeats.
    async fn counts(&self, baseline: &Baseline, plan: Plan) -> Result<bool, Obstacle> {
        let checks = match plan {
            _ if self.narrowest.is_zero() => return Ok(true),
            Plan::Twice | Plan::Killed(Kill::AtAwait(_)) => return Ok(true),
            Plan::Overlap(Duration::ZERO) => return Ok(false),
            Plan::Overlap(_) => vec![plan],
            // A window that is wide enough holds one of these moments too.
            Plan::Killed(Kill::After(time)) => {
                let half = self.narrowest / 2;
                let moments = [time.checked_add(half), time.checked_sub(half)];
                moments.into_iter().flatten().map(Kill::After).map(Plan::Killed).collect()
            }
        };
        for plan in checks {
            let (mut same, mut different) = (0, 0);
            while same < REPEATS {
                let trial = self.fresh_trial(baseline, plan).await?;
                *(if baseline.matches(&trial) { &mut same } else { &mut different }) += 1;
                if different == REPEATS {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }
}
