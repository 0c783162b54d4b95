//! Prints what the scenes observed.

use anyhow::Result;
use serde::Serialize;

use super::WATCHED;
use super::part::Queue;
use crate::cli::duration;
use crate::cli::output::{self, table};

const OPENING: &str = "\
Five failures, with real processes and signals on a throwaway broker.

The bare queue is an ordinary JetStream work queue: publishes carry a
Nats-Msg-Id, and a worker sends in-progress acks, stores its result in a
stream, then acks. Ack wait, duplicate window and lease are all cut to 1 s.";

const CLOSING: &str = "
Every task ended, and no result counted twice. But on either queue a handler
runs at least once, not exactly once: guard outside effects with the task's id
or its fence.

Next: `fencepost dev` starts a broker of your own.";

pub struct Scene {
    pub name: &'static str,
    pub title: &'static str,
    pub story: &'static str,
    /// Why the counts differ. Shown only if Fencepost kept its promise.
    pub moral: &'static str,
    /// What Fencepost's counts must satisfy.
    pub promise: fn(&Counts) -> bool,
}

/// What one scene did to one queue.
#[derive(Serialize)]
pub struct Counts {
    pub queue: Queue,
    pub handler_runs: usize,
    pub results: usize,
    /// The worker behind each result.
    pub results_from: Vec<String>,
    /// In a scene that may never end: whether it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ended: Option<bool>,
    /// How many questions it left in the inbox.
    pub questions: usize,
}

impl Counts {
    pub fn new(queue: Queue, handler_runs: usize, results_from: Vec<String>) -> Self {
        let results = results_from.len();
        Self { queue, handler_runs, results, results_from, ended: None, questions: 0 }
    }
}

#[derive(Serialize)]
struct Played {
    scene: &'static str,
    trials: Vec<Counts>,
    promise_kept: bool,
}

#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    json: bool,
    scenes: Vec<Played>,
    promises_kept: bool,
}

impl Report {
    pub fn open(json: bool) -> Result<Self> {
        let report = Self { json, scenes: Vec::new(), promises_kept: true };
        report.tell(OPENING)?;
        Ok(report)
    }

    /// Tells the story, runs `trial` on each queue in turn, and shows the counts.
    pub async fn scene(
        &mut self,
        scene: &Scene,
        queues: &[Queue],
        trial: impl AsyncFn(Queue) -> Result<Counts>,
    ) -> Result<()> {
        self.tell(&format!("\n{}. {}\n", self.scenes.len() + 1, scene.title))?;
        self.tell_indented(scene.story)?;
        let mut trials = Vec::new();
        for queue in queues {
            trials.push(trial(*queue).await?);
        }
        let promise_kept =
            trials.iter().filter(|counts| counts.queue == Queue::Fencepost).all(scene.promise);
        let header = ["", "handler runs", "results"].map(String::from);
        let table = table::render([header].into_iter().chain(trials.iter().map(row)));
        let moral = if promise_kept { scene.moral } else { "Fencepost BROKE its promise here." };
        self.tell_indented(&format!("\n{table}\n\n{moral}"))?;
        self.promises_kept &= promise_kept;
        self.scenes.push(Played { scene: scene.name, trials, promise_kept });
        Ok(())
    }

    /// Returns whether Fencepost kept every promise.
    pub fn close(self) -> Result<bool> {
        if self.json {
            output::print_json(&self)?;
        } else if self.promises_kept {
            self.tell(CLOSING)?;
        }
        Ok(self.promises_kept)
    }

    fn tell_indented(&self, text: &str) -> Result<()> {
        text.lines().try_for_each(|line| self.tell(format!("   {line}").trim_end()))
    }

    fn tell(&self, text: &str) -> Result<()> {
        if self.json { Ok(()) } else { output::print(text) }
    }
}

fn row(counts: &Counts) -> [String; 3] {
    let queue = match counts.queue {
        Queue::Bare => "bare queue",
        Queue::BareAckFirst => "bare queue, ack first",
        Queue::Fencepost => "Fencepost",
    };
    let results = match counts.results {
        0 if counts.ended == Some(false) => {
            format!("0 (not done after {})", duration::exact(WATCHED))
        }
        0 if counts.questions > 0 => "0 (stopped, and in the inbox)".to_owned(),
        0 => "0 (lost)".to_owned(),
        count => format!("{count} (from {})", counts.results_from.join(" and ")),
    };
    [format!("{queue:22}"), counts.handler_runs.to_string(), results]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_fenceposts_counts_can_break_a_promise() {
        let promise = |counts: &Counts| counts.results == 1;
        let scene = Scene { name: "", title: "", story: "", moral: "", promise };
        let twice = async |queue| Ok(Counts::new(queue, 2, vec![String::new(); 2]));
        let mut report = Report::open(true).unwrap();
        for (queue, kept) in [(Queue::Bare, true), (Queue::Fencepost, false), (Queue::Bare, false)]
        {
            report.scene(&scene, &[queue], twice).await.unwrap();
            assert_eq!(report.promises_kept, kept);
        }
    }
}
