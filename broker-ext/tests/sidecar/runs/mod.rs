//! Runs over HTTP.

mod access;
mod children;
mod people;
mod push;
mod record;
mod sagas;

use serde_json::{Value, json};

use crate::support::Http;

/// An attempt that its agent holds.
struct Held<'a> {
    http: &'a Http,
    claim: Value,
}

fn id(of: &Value) -> &str {
    of["id"].as_str().unwrap()
}

fn child(subject: &str) -> Value {
    json!({"subject": subject, "payload": 1})
}

impl<'a> Held<'a> {
    /// The next task on the subject, under a lease that outlasts the test.
    async fn next(http: &'a Http, subject: &str) -> Self {
        Self { http, claim: http.claim(json!({"subject": subject, "lease": "1h"})).await }
    }

    async fn root(http: &'a Http, submission: Value) -> Self {
        http.submit(submission.clone()).await;
        Self::next(http, submission["subject"].as_str().unwrap()).await
    }

    fn id(&self) -> &str {
        id(&self.claim)
    }

    async fn say(&self, verb: &str, body: Value) -> crate::support::Reply {
        self.http.say(&self.claim, verb, body).await
    }

    /// Returns the children's ids.
    async fn spawn(&self, name: &str, children: Value) -> Value {
        self.say(&format!("children/{name}"), json!({"children": children})).await.ok()["ids"]
            .take()
    }

    /// Makes a call that must wait, and parks.
    async fn park_on(&self, verb: &str, body: Value) {
        let problem = self.say(verb, body).await.refused(409, "must_wait", &[]);
        self.say("park", json!({"wait": problem["wait"]})).await.ok();
    }

    async fn complete(&self, result: Value) {
        self.say("complete", json!({"result": result})).await.ok();
    }
}

async fn run_of(http: &Http, id: &str) -> Value {
    http.get(&format!("/v1/tasks/{id}/run")).await.ok()
}
