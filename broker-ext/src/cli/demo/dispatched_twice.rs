//! Scene 1: a submitter dies after its dispatch, and its replacement dispatches again.

use anyhow::Result;

use super::part::{Queue, Role};
use super::report::{Report, Scene};
use super::stage::Stage;

const SCENE: Scene = Scene {
    name: "dispatched_twice",
    title: "A task is dispatched twice",
    story: "A submitter dispatches a task and is killed (SIGKILL). Its replacement\n\
            starts after the duplicate window, and dispatches the same task again.",
    moral: "Nats-Msg-Id drops a repeat only within its window (2 minutes by default).\n\
            On Fencepost, a repeat joins the first task, and its result, for 14 days.",
    promise: |counts| counts.handler_runs == 1 && counts.results == 1,
};

pub async fn play(stage: &Stage, report: &mut Report) -> Result<()> {
    let trial = async |queue| {
        let mut trial = stage.trial(queue).await?;
        let worker = trial.worker(Role::Worker, "A").await?;
        trial.submitter().await?.kill().await?;
        stage.outlast_duplicate_window().await?;
        trial.submitter().await?.finish().await?;
        trial.settle().await?;
        trial.counts(worker.finish().await?).await
    };
    report.scene(&SCENE, &[Queue::Bare, Queue::Fencepost], trial).await
}
