//! A worker's process is killed after each of its writes in turn. No keeper helps the next worker.

use std::future::ready;

use async_nats::jetstream::stream::Stream;
use fencepost_client::{State, TaskHandle};
use fencepost_testkit::{Fuse, eventually};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::crew;
use crate::agent::{self, Role};
use crate::support::{Site, WORK, ended};

/// More than any story takes.
const WRITES_MAX: usize = 1000;

/// A run that one of the crew's handlers leads, and how it must end.
struct Story {
    lead: &'static str,
    /// Without one, it must fail.
    result: Option<Value>,
    effects: &'static [&'static str],
    nodes: usize,
    tasks: u64,
    tokens: u64,
}

/// A story whose first worker has been killed.
struct Trial {
    number: usize,
    task: TaskHandle,
    /// What that worker did.
    effects: Vec<String>,
}

/// Brokers, and their stream of work.
struct Stage(Site, Stream);

impl Stage {
    /// Waits until the task has ended, and every delivery to its crew has been acked.
    async fn finished(&self, number: usize, task: &TaskHandle) {
        ended(task).await;
        let names: Vec<_> = self.1.consumer_names().try_collect().await.unwrap();
        let name = names.iter().find(|name| name.starts_with(&format!("work_{number}_"))).unwrap();
        eventually(&format!("{name} to be empty"), || async {
            let queue = self.1.consumer_info(name).await.unwrap();
            (queue.num_pending, queue.num_ack_pending) == (0, 0)
        })
        .await;
    }
}

impl Story {
    /// `None` if the run needed no more writes than these.
    async fn cut_after(&self, stage: &Stage, writes: usize, number: usize) -> Option<Trial> {
        let fuse = Fuse::start(stage.0.cluster.url(0)).await;
        let mut doomed = agent::spawn_at(fuse.url(), Role::Crew(number)).await;
        fuse.arm(writes);
        let task = stage.0.client.submit(format!("{number}.{}", self.lead), 0).await.unwrap();
        tokio::select! {
            biased;
            () = fuse.blown() => doomed.kill().await,
            () = stage.finished(number, &task) => return None,
        };
        let lines = doomed.remaining_lines().await;
        let effects = lines.iter().filter_map(|line| line.strip_prefix("note ")).map(Into::into);
        Some(Trial { number, task: (*task).clone(), effects: effects.collect() })
    }

    /// Allows one more write each time, until a run gets through. Each heir works on meanwhile.
    async fn cut_everywhere(&self, stage: &Stage, first_number: usize) {
        let kills = stream::iter(0..WRITES_MAX)
            .then(|writes| self.cut_after(stage, writes, first_number + writes))
            .scan((), |(), trial| ready(trial))
            .map(|trial| self.take_over(stage, trial))
            .buffer_unordered(WRITES_MAX);
        let kills = kills.count().await;
        println!("{}: killed at {kills} points", self.lead);
        assert!((20..WRITES_MAX).contains(&kills));
    }

    async fn take_over(&self, stage: &Stage, trial: Trial) {
        let (heir, notes) = crew::serve(&stage.0.client, trial.number, false).await;
        stage.finished(trial.number, &trial.task).await;
        heir.shutdown().await;

        let (task, run) = (trial.task.status().await.unwrap(), trial.task.run().await.unwrap());
        let case =
            format!("{} killed after {} writes: {run:#?}", self.lead, trial.number % WRITES_MAX);
        let state = if self.result.is_some() { State::Succeeded } else { State::Failed };
        let result = task.result.map(|result| result.decode::<Value>().unwrap());
        assert_eq!((task.state, &result), (state, &self.result), "{case}");
        let over =
            run.nodes.iter().filter(|node| node.state.is_final() && node.waits_for.is_none());
        assert_eq!((over.count(), run.nodes.len()), (self.nodes, self.nodes), "{case}");
        let spent = (run.budget["tasks"].spent, run.budget["tokens"].spent);
        assert_eq!(spent, (self.tasks, self.tokens), "{case}");

        // Only the effect that the kill cut off from its record may repeat, under the same key.
        let mut later = notes.all();
        if let Some(repeat) = later.iter().position(|next| Some(next) == trial.effects.last()) {
            later.remove(repeat);
        }
        let effects = trial.effects.iter().chain(&later);
        let effects: Vec<_> = effects.map(|effect| effect.split_once(" @").unwrap().0).collect();
        assert_eq!(effects, self.effects, "{case}");
    }
}

#[tokio::test]
async fn a_kill_after_any_write_of_a_spawn_a_join_a_handoff_or_a_saga_changes_no_outcome() {
    let story = |lead, result, effects, (nodes, tasks, tokens)| Story {
        lead,
        result,
        effects,
        nodes,
        tasks,
        tokens,
    };
    let stories = [
        story("spawn", Some(json!([1, 2, 3])), &["part", "part", "part", "gather"], (4, 3, 40)),
        story("join", Some(json!([1, 2])), &["part", "gather"], (4, 2, 30)),
        story("handoff", Some(json!(7)), &["draft", "edit"], (3, 2, 30)),
        story("saga", None, &["book", "pay", "undo pay", "undo book"], (4, 1, 30)),
    ];
    let site = Site::unpartitioned().await;
    let work = site.stream(WORK).await;
    let stage = Stage(site, work);
    let all =
        stories.iter().zip(0..).map(|(story, n)| story.cut_everywhere(&stage, n * WRITES_MAX));
    futures::future::join_all(all).await;
}
