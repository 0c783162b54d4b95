//! Requests, their answers, and waiting.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use fencepost_testkit::DEADLINE;
use serde_json::{Value, json};

use super::{Broker, Message, Subscription};

pub const NO_RESPONDERS: Option<(u16, &str)> = Some((503, ""));

pub fn message(subject: &str, body: &str) -> Message {
    Message { subject: subject.into(), payload: body.to_owned().into(), ..Message::default() }
}

/// A request to JetStream's API.
pub fn call(endpoint: &str, body: Value) -> Message {
    message(&format!("$JS.API.{endpoint}"), &body.to_string())
}

pub fn body(answer: &Message) -> Value {
    serde_json::from_slice(&answer.payload).unwrap_or_else(|_| panic!("not JSON: {answer:?}"))
}

/// `base`, with the fields of `changes` in place of its own.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let Value::Object(changes) = changes else { panic!("not an object: {changes}") };
    base.as_object_mut().unwrap().extend(changes);
    base
}

pub fn nanos(span: Duration) -> u64 {
    span.as_nanos() as u64
}

/// Nanoseconds since 1970, of a time in RFC 3339.
pub fn time(text: &Value) -> u64 {
    text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_nanosecond() as u64
}

#[track_caller]
pub fn assert_refused(answer: &Value, code: u16, err_code: u32, description: &str) {
    let error = json!({ "code": code, "err_code": err_code, "description": description });
    assert_eq!(answer["error"], error, "{answer}");
}

pub trait Requests: Broker {
    async fn publish(&mut self, message: Message) {
        assert!(self.try_publish(message).await, "the message is too large");
    }

    async fn next(&mut self, from: Subscription) -> Message {
        self.next_within(from, DEADLINE).await.expect("a message")
    }

    /// Gives the message an inbox of its own.
    async fn addressed(&mut self, message: Message) -> (Message, Subscription) {
        static INBOXES: AtomicU64 = AtomicU64::new(0);
        let inbox = format!("_INBOX.{}", INBOXES.fetch_add(1, Ordering::Relaxed));
        let answers = self.subscribe(&inbox, None).await;
        (Message { reply: Some(inbox), ..message }, answers)
    }

    /// Returns where the answers will come.
    async fn send(&mut self, message: Message) -> Subscription {
        let (message, answers) = self.addressed(message).await;
        self.publish(message).await;
        answers
    }

    async fn request(&mut self, message: Message) -> Message {
        let answers = self.send(message).await;
        self.next(answers).await
    }

    /// For a request that a cluster may drop, and that is safe to repeat.
    async fn try_request(&mut self, message: Message) -> Option<Message> {
        let answers = self.send(message).await;
        let answer = self.next_within(answers, Duration::from_secs(1)).await;
        self.unsubscribe(answers).await;
        answer
    }

    /// Repeats a request until its answer is the `wanted` one.
    async fn insist(&mut self, message: Message, wanted: fn(&Message) -> bool) -> Message {
        loop {
            match self.try_request(message.clone()).await {
                Some(answer) if wanted(&answer) => return answer,
                other => self.pause(&format!("another answer than {other:?}")).await,
            }
        }
    }

    async fn ask(&mut self, message: Message) -> Value {
        body(&self.request(message).await)
    }

    async fn api(&mut self, endpoint: &str, body: Value) -> Value {
        self.ask(call(endpoint, body)).await
    }

    /// The pause of a loop that waits for something. It panics once the case is past its deadline.
    async fn pause(&mut self, awaited: &str) {
        assert!(self.elapsed() < DEADLINE, "waited in vain for {awaited}");
        self.pass(Duration::from_millis(20)).await;
    }
}

impl<B: Broker> Requests for B {}
