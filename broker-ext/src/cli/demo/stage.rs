//! What a scene can do, in the same words for either queue.

use std::cell::Cell;

use anyhow::Result;
use async_nats::jetstream::Context;
use fencepost_client::Client;

use super::actor::Actor;
use super::part::{self, DISPATCHED, Part, Queue, READY, Role};
use super::report::Counts;
use super::{WATCHED, bare, durable, until};

/// A stream that serves only to tell when a duplicate window has passed.
const CLOCK: &str = "clock";

pub struct Stage {
    url: String,
    client: Client,
    jetstream: Context,
    trials: Cell<u32>,
}

/// One scene on one queue, with a subject of its own.
pub struct Trial<'a> {
    stage: &'a Stage,
    queue: Queue,
    subject: String,
    /// Every result that a reader could have seen, after where it was stored.
    seen: Vec<(String, String)>,
}

impl Stage {
    pub async fn new(url: &str, client: Client) -> Result<Self> {
        let jetstream = bare::connect(url).await?;
        bare::create(&jetstream, CLOCK).await?;
        Ok(Self { url: url.to_owned(), client, jetstream, trials: Cell::new(0) })
    }

    pub async fn trial(&self, queue: Queue) -> Result<Trial<'_>> {
        self.trials.update(|trials| trials + 1);
        let subject = format!("trial-{}", self.trials.get());
        if queue != Queue::Fencepost {
            bare::create(&self.jetstream, &subject).await?;
        }
        Ok(Trial { stage: self, queue, subject, seen: Vec::new() })
    }

    /// A trial with a second subject, for a second agent.
    pub async fn trial_of_two(&self, queue: Queue) -> Result<Trial<'_>> {
        let trial = self.trial(queue).await?;
        if queue != Queue::Fencepost {
            bare::create(&self.jetstream, &part::peer(&trial.subject)).await?;
        }
        Ok(trial)
    }

    pub async fn outlast_duplicate_window(&self) -> Result<()> {
        bare::outlast_duplicate_window(&self.jetstream, CLOCK).await
    }
}

impl Trial<'_> {
    /// Starts a submitter, and waits until the broker has confirmed its dispatch.
    pub async fn submitter(&self) -> Result<Actor> {
        self.start(Role::Submitter, "submitter", DISPATCHED).await
    }

    pub async fn worker(&self, role: Role, name: &str) -> Result<Actor> {
        self.start(role, name, READY).await
    }

    /// Waits until the queue has no work left, and reads the results.
    pub async fn settle(&mut self) -> Result<()> {
        let (Stage { client, jetstream, .. }, subject) = (self.stage, &self.subject);
        let results = if self.queue == Queue::Fencepost {
            until("the task to end", async || durable::is_idle(client, subject).await).await?;
            durable::results(client, subject).await?
        } else {
            until("the queue to empty", async || bare::is_idle(jetstream, subject).await).await?;
            bare::results(jetstream, subject).await?
        };
        for result in results {
            if !self.seen.contains(&result) {
                self.seen.push(result);
            }
        }
        Ok(())
    }

    /// Reads the results a last time. One that was overwritten since an earlier reading counts too.
    pub async fn counts(mut self, handler_runs: usize) -> Result<Counts> {
        self.settle().await?;
        let results_from: Vec<_> = self.seen.into_iter().map(|(_, worker)| worker).collect();
        Ok(Counts::new(self.queue, handler_runs, results_from))
    }

    /// Lets two agents work until they are done, or on a bare queue for a while, and kills them.
    pub async fn watch(mut self, [first, second]: [Actor; 2]) -> Result<Counts> {
        let (Stage { client, jetstream, .. }, subject) = (self.stage, self.subject.clone());
        if self.queue == Queue::Fencepost {
            self.settle().await?;
            let runs = first.kill().await? + second.kill().await?;
            let questions = durable::questions(client, &subject).await?;
            return Ok(Counts { ended: Some(true), questions, ..self.counts(runs).await? });
        }
        let peer = part::peer(&subject);
        until("the first hop", async || Ok(bare::published(jetstream, &peer).await? > 0)).await?;
        tokio::time::sleep(WATCHED).await;
        let runs = first.kill().await? + second.kill().await?;
        let ended =
            bare::is_idle(jetstream, &subject).await? && bare::is_idle(jetstream, &peer).await?;
        let results = bare::results(jetstream, &subject).await?.into_iter();
        let results_from = results.map(|(_, worker)| worker).collect();
        Ok(Counts { ended: Some(ended), ..Counts::new(self.queue, runs, results_from) })
    }

    async fn start(&self, role: Role, name: &str, event: &str) -> Result<Actor> {
        let (url, subject) = (self.stage.url.clone(), self.subject.clone());
        let subject = if role.is_second() { part::peer(&subject) } else { subject };
        let part = Part { url, subject, queue: self.queue, role, name: name.to_owned() };
        let mut actor = Actor::start(part)?;
        actor.reaches(event).await?;
        Ok(actor)
    }
}
