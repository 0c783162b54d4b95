//! What the tests of runs share.

use std::sync::{Arc, Mutex};

use fencepost_client::run::{Question, Run, Trouble};
use fencepost_client::{
    Attempt, Client, Failure, FencedTask, IntoPayload, State, Task, TaskHandle, Worker,
};
use fencepost_testkit::{DEADLINE, eventually};
use futures::TryStreamExt;
use serde_json::Value;

use crate::support::{HOUR, Site, ended};

pub type Ending = Result<Value, Failure>;

/// What handlers have done, in order. It is printed too, for those in another process.
#[derive(Clone, Default)]
pub struct Notes(Arc<Mutex<Vec<String>>>);

impl Notes {
    /// Returns how often this has now been noted.
    pub fn add(&self, note: impl ToString) -> usize {
        let note = note.to_string();
        println!("note {note}");
        self.0.lock().unwrap().push(note.clone());
        self.count(&note)
    }

    pub fn all(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }

    pub fn count(&self, note: &str) -> usize {
        self.0.lock().unwrap().iter().filter(|noted| *noted == note).count()
    }

    pub async fn reach(&self, note: &str, count: usize) {
        eventually(note, || async { self.count(note) >= count }).await;
    }
}

/// Serves every subject of one token. So nobody serves `no.worker`.
pub async fn serve<F: Future<Output = Ending> + Send + 'static>(
    client: &Client,
    handler: impl Fn(Value, Attempt, Notes) -> F + Send + Sync + 'static,
) -> (Worker, Notes) {
    let notes = Notes::default();
    let shared = notes.clone();
    let worker = client.worker("*").concurrency(16);
    let worker = worker.start(move |payload, attempt| handler(payload, attempt, shared.clone()));
    (worker.await.unwrap(), notes)
}

/// Claims the subject's next task, for the test to act on by its fence.
pub async fn hold(client: &Client, subject: &str) -> (TaskHandle, FencedTask) {
    let claim = client.worker(subject).lease(HOUR).claim(DEADLINE).await.unwrap().expect("a task");
    let task = client.task(&claim.id).unwrap();
    let owner = task.under(claim.fence);
    (task, owner)
}

/// Parks the task on the wait that a call by fence was refused with.
pub async fn park<T: std::fmt::Debug>(owner: &FencedTask, call: fencepost_client::Result<T>) {
    let wait = call.unwrap_err().wait().expect("a wait").clone();
    owner.fail(Failure::park(wait)).await.unwrap();
}

/// Waits for the task to end, which must be in this state and with these words in its error.
pub async fn ends(task: &TaskHandle, state: State, words: &str) -> Task {
    let task = ended(task).await;
    let error = task.error.as_deref().unwrap_or_default();
    assert!(task.state == state && error.contains(words), "{task:#?}");
    task
}

/// Waits until the run's tasks are in these states, from the root down.
pub async fn stands(task: &TaskHandle, states: &[State]) -> Run {
    eventually(&format!("the run to be {states:?}"), || async {
        let run = task.run().await.unwrap();
        Some(run).filter(|run| run.nodes.iter().map(|node| &node.state).eq(states))
    })
    .await
}

impl Site {
    /// Waits for a question with these words to reach people.
    pub async fn asked(&self, words: &str) -> Question {
        eventually(words, || async {
            let inbox: Vec<_> = self.client.inbox().try_collect().await.unwrap();
            inbox.into_iter().find(|question| question.prompt.contains(words))
        })
        .await
    }

    pub async fn answer(&self, question: &Question, answer: impl IntoPayload) {
        self.client.question(&question.id).unwrap().answer(answer, "operator").await.unwrap();
    }

    /// Every escalation. There must be `count`, all of this kind, and each published once.
    pub async fn escalated(&self, trouble: Trouble, count: usize) -> Vec<Question> {
        let pages = Notes::default();
        let paged = pages.clone();
        let pager = self.client.group("fencepost.escalation.>", "pager").subscriber();
        let pager = pager.start(move |page: Value, attempt: Attempt| {
            paged.add(format!("{} {}", attempt.subject(), page["id"].as_str().unwrap()));
            async { Ok(()) }
        });
        let pager = pager.await.unwrap();
        eventually("the pages", || async { pages.all().len() >= count }).await;
        let mut raised: Vec<_> = self.client.questions().try_collect().await.unwrap();
        raised.retain(|question| question.kind == "escalation");
        for question in &raised {
            pages.reach(&format!("fencepost.escalation.{trouble} {}", question.id), 1).await;
        }
        pager.shutdown().await;
        assert_eq!((raised.len(), pages.all().len()), (count, count), "{raised:#?}");
        raised
    }
}

pub fn evidence(question: &Question) -> Value {
    question.details.as_ref().unwrap().decode().unwrap()
}
