//! Scene 4: a writer and a reviewer repeat themselves.

use anyhow::Result;

use super::part::{Queue, Role};
use super::report::{Report, Scene};
use super::stage::Stage;

const SCENE: Scene = Scene {
    name: "loop",
    title: "A writer and a reviewer repeat themselves",
    story: "The writer passes its draft to the reviewer, who sends it back. The\n\
            writer changes nothing, and passes it on again.",
    moral: "To a bare queue every hop is a new message, so both agents stay busy until\n\
            someone kills them. Fencepost refuses the first hop that brings nothing\n\
            new, fails the task with the chain, and tells a person.",
    promise: |counts| counts.ended == Some(true) && counts.questions == 1,
};

pub async fn play(stage: &Stage, report: &mut Report) -> Result<()> {
    let trial = async |queue| {
        let trial = stage.trial_of_two(queue).await?;
        let writer = trial.worker(Role::Writer, "writer").await?;
        let reviewer = trial.worker(Role::Reviewer, "reviewer").await?;
        trial.submitter().await?.finish().await?;
        trial.watch([writer, reviewer]).await
    };
    report.scene(&SCENE, &[Queue::Bare, Queue::Fencepost], trial).await
}
