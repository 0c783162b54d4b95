//! Scene 3: a frozen worker wakes after another has taken over.

use anyhow::Result;

use super::part::{HOLDING, Queue, Role};
use super::report::{Report, Scene};
use super::stage::Stage;

const SCENE: Scene = Scene {
    name: "frozen_worker",
    title: "A frozen worker wakes after a takeover",
    story: "Worker A freezes (SIGSTOP) in the handler. Worker B takes over and\n\
            finishes. Then A wakes (SIGCONT), and tries to deliver its own result.",
    moral: "Both queues run the handler twice. On Fencepost, A's fence is stale by\n\
            the time it wakes, so its result does not count.",
    promise: |counts| counts.results_from == ["B"],
};

pub async fn play(stage: &Stage, report: &mut Report) -> Result<()> {
    let trial = async |queue| {
        let mut trial = stage.trial(queue).await?;
        let mut first = trial.worker(Role::SlowWorker, "A").await?;
        trial.submitter().await?.finish().await?;
        first.reaches(HOLDING).await?;
        first.freeze().await?;
        let second = trial.worker(Role::Worker, "B").await?;
        trial.settle().await?;
        let runs = second.finish().await? + first.finish().await?;
        trial.counts(runs).await
    };
    report.scene(&SCENE, &[Queue::Bare, Queue::Fencepost], trial).await
}
