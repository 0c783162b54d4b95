//! Handlers that run in a process which gets killed, and then in the test's own.

use fencepost_client::checkpoint::Checkpoint;
use fencepost_client::run::{Ask, Child, Joined, Need};
use fencepost_client::{Attempt, Client, Failure, Key, Worker};
use serde_json::{Value, json};

use super::team::{Ending, Notes};
use crate::support::{HOUR, ms};

/// Serves `<number>.*` with one slot. Each effect is noted with its idempotency key.
pub async fn serve(client: &Client, number: usize, doomed: bool) -> (Worker, Notes) {
    let notes = Notes::default();
    let shared = notes.clone();
    let worker = client.worker(format!("{number}.*")).stop_grace(ms(100));
    let worker = if doomed { worker.lease(ms(1000)) } else { worker };
    let worker = worker.start(move |payload, attempt| {
        Crew { number, doomed, attempt, notes: shared.clone() }.handle(payload)
    });
    (worker.await.unwrap(), notes)
}

struct Crew {
    number: usize,
    doomed: bool,
    attempt: Attempt,
    notes: Notes,
}

impl Crew {
    fn subject(&self, role: &str) -> String {
        format!("{}.{role}", self.number)
    }

    fn child(&self, role: &str, payload: Value) -> Child {
        Child::new(self.subject(role), payload)
    }

    /// A step. In the doomed process, the effect named `hang` never returns.
    async fn act(&self, name: &str, undo: Option<&str>, hang: &str) -> Result<(), Failure> {
        let mut step = self.attempt.step(name);
        if let Some(role) = undo {
            step = step.undo(self.child(role, json!(name)).deadline(HOUR));
        }
        step.run(|effect| async move {
            self.notes.add(format!("{name} @{}", effect.idempotency_key()));
            if self.doomed && name == hang {
                std::future::pending::<()>().await;
            }
            Ok(())
        })
        .await
    }

    async fn handle(self, payload: Value) -> Ending {
        let attempt = &self.attempt;
        attempt.charge("call", "tokens", 10).await?;
        let undoing = format!("undo {}", payload["step"].as_str().unwrap_or_default());
        match attempt.subject().split_once('.').unwrap().1 {
            "spawn" => {
                let parts = (1..=3).map(|n| self.child("part", json!(n)));
                let results: Vec<Value> = attempt.spawn("parts", parts).await?.all().await?;
                self.act("gather", None, "").await?;
                Ok(json!(results))
            }
            "join" => {
                let shared = Child::shared(self.subject("part"), 1, Key::new());
                let both = attempt.spawn("both", [shared, self.child("ask", json!(0))]).await?;
                while let Joined::Asked(question) = both.next(Need::All).await? {
                    attempt.answer(&question.id, 2).await?;
                }
                self.act("gather", None, "").await?;
                Ok(json!(both.all::<Value>().await?))
            }
            "handoff" => Ok(attempt.call("draft", self.child("give", json!(0))).await?),
            "saga" => {
                self.act("book", Some("undo"), "").await?;
                attempt.spawn("late", [Child::new("no.worker", 0)]).await?;
                self.act("pay", Some("undo"), "").await?;
                Err(Failure::give_up("sold out"))
            }
            "trip" => {
                self.act("book", Some("refund"), "").await?;
                self.act("pay", Some("refund"), "pay").await.map(|()| Value::Null)
            }
            "part" => self.act("part", None, "").await.map(|()| payload),
            "ask" => Ok(attempt.ask("n", Ask::question("Which?")).await?.answer().await?.value),
            "give" => {
                self.act("draft", None, "").await?;
                let drafted = Checkpoint::new("drafted").output("words", 7)?;
                attempt.hand_off(self.child("take", payload), "to edit", Some(&drafted)).await
            }
            "take" => {
                self.act("edit", None, "").await?;
                Ok(attempt.checkpoint().await?.expect("the giver's checkpoint").value("words")?)
            }
            "refund" if !self.doomed && self.notes.add("refund tried") == 1 => {
                Err(Failure::give_up("the airline is closed"))
            }
            "refund" => self.act(&undoing, None, "undo book").await.map(|()| Value::Null),
            _ => self.act(&undoing, None, "").await.map(|()| Value::Null),
        }
    }
}
