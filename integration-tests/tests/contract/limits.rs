//! The size of a message, and of a bucket.

use fencepost_model::MAX_PAYLOAD;
use serde_json::{Value, json};

use crate::rig::*;

contract!(
    headers_count_towards_the_largest_message,
    the_largest_message_can_be_read_and_delivered,
    headers_must_be_under_64_kib,
    a_full_bucket_takes_only_a_replacement_that_is_no_larger,
);
contract!(replicated: a_full_replicated_bucket_refuses_every_write);

/// What a header named `H` takes besides its value, if it is the only one.
const HEADER_FRAME: usize = "NATS/1.0\r\nH: \r\n\r\n".len();

async fn headers_count_towards_the_largest_message(broker: &mut impl Broker) {
    broker.create_bucket().await;
    let bare = |size| put("a", &"x".repeat(size));
    let headed = |size| bare(size - HEADER_FRAME - 1).with("H", "v");
    assert!(!broker.try_publish(bare(MAX_PAYLOAD + 1)).await);
    assert!(!broker.try_publish(headed(MAX_PAYLOAD + 1)).await);
    assert_eq!(broker.store(bare(MAX_PAYLOAD)).await, 1);
    assert_eq!(broker.store(headed(MAX_PAYLOAD)).await, 2);
}

async fn the_largest_message_can_be_read_and_delivered(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    let value = "x".repeat(MAX_PAYLOAD);
    broker.store(put("a", &value)).await;
    assert!(broker.value("a").await.unwrap() == value);
    let [delivery] = broker.take().await;
    assert!(delivery.message.payload == value);
}

async fn headers_must_be_under_64_kib(broker: &mut impl Broker) {
    broker.create_bucket().await;
    let write = |size| put("a", "").with("H", "x".repeat(size - HEADER_FRAME));
    let answer = broker.ask(write(65_536)).await;
    assert_refused(&answer, 400, 10097, "header size exceeds maximum allowed of 64k");
    assert_eq!(broker.store(write(65_535)).await, 1);
}

/// Makes a bucket that the keys `a` and `b` fill to the byte.
async fn fill(broker: &mut impl Broker) {
    broker.create_bucket_with(json!({ "max_bytes": 2000 })).await;
    for key in ["a", "b"] {
        broker.store(put(key, &"x".repeat(963))).await;
    }
    assert_eq!(broker.state().await["bytes"], 2000);
}

#[track_caller]
fn assert_full(answer: &Value) {
    assert_refused(answer, 503, 10077, "maximum bytes exceeded");
}

async fn a_full_bucket_takes_only_a_replacement_that_is_no_larger(broker: &mut impl Broker) {
    fill(broker).await;
    assert_full(&broker.ask(put("c", "")).await);
    assert_full(&broker.ask(put("a", &"y".repeat(964))).await);
    assert_full(&broker.ask(last_member(put("a", ""), "batch", 1)).await);
    assert_lost(&broker.ask(swap("c", 1, "")).await, 0);
    assert_eq!(broker.store(put("a", &"y".repeat(963))).await, 3);
    assert_eq!(broker.store(swap("a", 3, "done")).await, 4);
    assert_eq!(broker.store(put("c", "")).await, 5);
}

async fn a_full_replicated_bucket_refuses_every_write(broker: &mut impl Broker) {
    fill(broker).await;
    assert_full(&broker.ask(put("c", "")).await);
    assert_full(&broker.ask(swap("a", 1, "done")).await);
    assert_lost(&broker.ask(swap("c", 1, "")).await, 0);
    broker.stream_api("PURGE", json!({ "filter": subject("b") })).await;
    assert_eq!(broker.store(swap("a", 1, "done")).await, 3);
}
