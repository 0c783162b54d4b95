//! A consumer with the client's settings, its pulls and its acks.

use std::time::Duration;

use serde_json::{Value, json};

use super::{
    Broker, HOUR, Message, Requests, STREAM, Subscription, call, merged, message, nanos, subject,
};

pub const QUEUE: &str = "queue";
pub const NO_MESSAGES: Option<(u16, &str)> = Some((404, "No Messages"));

/// A delivered message, and the numbers in its ack subject.
#[derive(Debug)]
pub struct Delivery {
    pub message: Message,
    pub ack: String,
    pub count: u64,
    pub revision: u64,
    /// The consumer's own number for the delivery.
    pub number: u64,
    pub stored_at_ns: u64,
    /// How many messages wait behind it.
    pub left: u64,
}

impl Delivery {
    pub fn new(message: Message) -> Self {
        let ack = message.reply.clone().unwrap_or_else(|| panic!("no delivery: {message:?}"));
        let numbers = ack.strip_prefix(&format!("$JS.ACK.{STREAM}.{QUEUE}.")).expect(&ack);
        let numbers: Vec<u64> = numbers.split('.').map(|it| it.parse().unwrap()).collect();
        let [count, revision, number, stored_at_ns, left] = numbers.try_into().expect(&ack);
        Self { message, ack, count, revision, number, stored_at_ns, left }
    }
}

pub fn revisions(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().map(|delivery| delivery.revision).collect()
}

/// An ack subject that no delivery brought.
pub fn made_up_ack(revision: u64, number: u64) -> String {
    format!("$JS.ACK.{STREAM}.{QUEUE}.1.{revision}.{number}.0.0")
}

pub fn pull(request: Value) -> Message {
    call(&format!("CONSUMER.MSG.NEXT.{STREAM}.{QUEUE}"), request)
}

/// A pull that takes only what is there.
pub fn fetch(count: usize) -> Message {
    pull(json!({ "batch": count, "no_wait": true }))
}

pub fn long_pull(count: usize) -> Message {
    pull(json!({ "batch": count, "expires": nanos(HOUR) }))
}

pub fn nak_for(delay: Duration) -> String {
    format!(r#"-NAK {{"delay":{}}}"#, nanos(delay))
}

/// Unlike the client's, its `ack_wait` never runs out in a test.
pub fn queue_config(changes: Value) -> Value {
    let config = json!({
        "durable_name": QUEUE,
        "filter_subject": subject(">"),
        "deliver_policy": "all",
        "opt_start_seq": null,
        "ack_policy": "explicit",
        "ack_wait": nanos(HOUR),
        "max_deliver": -1,
        "max_ack_pending": -1,
        "max_waiting": 131_072,
        "backoff": null,
        "headers_only": null,
    });
    merged(config, changes)
}

pub trait Queue: Broker + Sized {
    async fn queue_api(&mut self, verb: &str, body: Value) -> Value {
        self.api(&format!("CONSUMER.{verb}.{STREAM}.{QUEUE}"), body).await
    }

    /// An empty `action` creates or updates.
    async fn configure_queue(&mut self, action: &str, config: Value) -> Value {
        let body = json!({ "stream_name": STREAM, "config": config, "action": action });
        self.queue_api("CREATE", body).await
    }

    async fn create_queue(&mut self) {
        self.create_queue_with(json!({})).await;
    }

    async fn create_queue_with(&mut self, changes: Value) {
        let answer = self.configure_queue("create", queue_config(changes)).await;
        assert!(answer["error"].is_null(), "{answer}");
    }

    async fn queue_info(&mut self) -> Value {
        self.queue_api("INFO", json!({})).await
    }

    /// Opens a pull that will have to wait, and returns once the broker has it.
    async fn open_pull(&mut self, count: usize) -> Subscription {
        let before = self.queue_info().await["num_waiting"].take();
        let answers = self.send(long_pull(count)).await;
        while self.queue_info().await["num_waiting"] == before {
            self.pause("the pull to be open").await;
        }
        answers
    }

    async fn delivery(&mut self, from: Subscription) -> Delivery {
        Delivery::new(self.next(from).await)
    }

    /// Waits for so many deliveries.
    async fn take<const N: usize>(&mut self) -> [Delivery; N] {
        let (answers, mut deliveries) = (self.send(long_pull(N)).await, Vec::new());
        for _ in 0..N {
            deliveries.push(self.delivery(answers).await);
        }
        deliveries.try_into().unwrap()
    }

    /// The deliveries of a pull that is not filled, and the status that ends it.
    async fn exhaust(&mut self, pull: Message) -> (Vec<Delivery>, Message) {
        let (answers, mut deliveries) = (self.send(pull).await, Vec::new());
        loop {
            match self.next(answers).await {
                end @ Message { status: Some(_), .. } => return (deliveries, end),
                message => deliveries.push(Delivery::new(message)),
            }
        }
    }

    async fn assert_nothing_due(&mut self) {
        let answer = self.request(fetch(1)).await;
        assert_eq!(answer.status, NO_MESSAGES, "{answer:?}");
    }

    /// Sends an ack or a NAK, and waits until the broker has applied it.
    async fn answer(&mut self, ack: &str, body: &str) {
        let confirmation = self.request(message(ack, body)).await;
        assert_eq!((confirmation.status, confirmation.payload.len()), (None, 0));
    }
}

impl<B: Broker> Queue for B {}
