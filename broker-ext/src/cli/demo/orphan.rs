//! Scene 5: a child never returns.

use anyhow::Result;

use super::part::{Queue, Role};
use super::report::{Report, Scene};
use super::stage::Stage;

const SCENE: Scene = Scene {
    name: "orphan",
    title: "A child never returns",
    story: "A parent delegates to a child, and waits for its result. The child hangs\n\
            in its handler, while its process stays alive and keeps the task.",
    moral: "On a bare queue both look healthy, and the parent waits for good. On\n\
            Fencepost it parks, and each delegation has a deadline (here 1 s) and an\n\
            action for it. This parent chose to go on without the child.",
    promise: |counts| counts.ended == Some(true) && counts.results_from == ["the parent"],
};

pub async fn play(stage: &Stage, report: &mut Report) -> Result<()> {
    let trial = async |queue| {
        let trial = stage.trial_of_two(queue).await?;
        let parent = trial.worker(Role::Parent, "the parent").await?;
        let child = trial.worker(Role::HungChild, "the child").await?;
        trial.submitter().await?.finish().await?;
        trial.watch([parent, child]).await
    };
    report.scene(&SCENE, &[Queue::Bare, Queue::Fencepost], trial).await
}
