//! Scene 2: a worker dies with a result in its hands.

use anyhow::Result;

use super::part::{HOLDING, Queue, Role};
use super::report::{Report, Scene};
use super::stage::Stage;

const SCENE: Scene = Scene {
    name: "dead_worker",
    title: "A worker dies holding a result",
    story: "Worker A runs the handler, and is killed (SIGKILL) just before the write\n\
            that would finish its job. Worker B is there to take over.",
    moral: "A bare worker has two writes, the result and the ack. Dying before both\n\
            is harmless, but between them it doubles or loses the result. Fencepost\n\
            has no such gap: one write stores the result and ends the task.",
    promise: |counts| counts.results_from == ["B"],
};

pub async fn play(stage: &Stage, report: &mut Report) -> Result<()> {
    let trial = async |queue| {
        let mut trial = stage.trial(queue).await?;
        let mut first = trial.worker(Role::DoomedWorker, "A").await?;
        trial.submitter().await?.finish().await?;
        first.reaches(HOLDING).await?;
        let first_runs = first.kill().await?;
        let second = trial.worker(Role::Worker, "B").await?;
        trial.settle().await?;
        trial.counts(first_runs + second.finish().await?).await
    };
    report.scene(&SCENE, &[Queue::Bare, Queue::BareAckFirst, Queue::Fencepost], trial).await
}
