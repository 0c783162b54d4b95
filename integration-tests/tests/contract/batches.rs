//! Atomic batches.

use serde_json::{Value, json};

use crate::rig::*;

contract!(
    a_batch_is_stored_at_its_commit,
    one_refused_member_refuses_all,
    conditions_are_judged_at_the_commit,
    a_condition_on_a_key_that_the_batch_wrote_is_10164,
    a_gap_abandons_the_batch,
    a_batch_has_at_most_1000_members,
    at_most_50_batches_are_open,
    a_batch_is_refused_unless_allowed,
);

/// A member before the last gets an empty answer, whatever its conditions.
pub async fn stage(broker: &mut impl Broker, write: Message, batch: &str, place: usize) {
    let answer = broker.request(member(write, batch, place)).await;
    assert_eq!((answer.status, answer.payload.len()), (None, 0), "{answer:?}");
}

#[track_caller]
pub fn assert_incomplete(answer: &Value) {
    assert_refused(answer, 400, 10176, "atomic publish batch is incomplete");
}

async fn a_batch_is_stored_at_its_commit(broker: &mut impl Broker) {
    broker.create_bucket().await;
    stage(broker, swap("a", 0, "first"), "batch", 1).await;
    assert_eq!(broker.get("a").await, None);
    assert_eq!(broker.store(put("other", "")).await, 1);
    let answer = broker.request(last_member(swap("b", 0, "second"), "batch", 2)).await;
    assert_eq!(answer.payload, r#"{"stream":"KV_b","seq":3,"batch":"batch","count":2}"#);
    assert_eq!(broker.get("a").await.unwrap()["seq"], 2);
    assert_eq!(broker.value("b").await.unwrap(), "second");
}

async fn one_refused_member_refuses_all(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("taken", "")).await;
    stage(broker, swap("a", 0, ""), "batch", 1).await;
    stage(broker, swap("taken", 0, ""), "batch", 2).await;
    assert_lost(&broker.ask(last_member(swap("b", 0, ""), "batch", 3)).await, 1);
    assert_eq!(broker.state().await["last_seq"], 1);
}

async fn conditions_are_judged_at_the_commit(broker: &mut impl Broker) {
    broker.create_bucket().await;
    let old = broker.store(put("lease", "old")).await;
    stage(broker, fenced("step", ("lease", old), ""), "batch", 1).await;
    let new = broker.store(put("lease", "new")).await;
    assert_lost(&broker.ask(last_member(put("a", ""), "batch", 2)).await, new);
    assert_eq!(broker.get("step").await, None);
}

async fn a_condition_on_a_key_that_the_batch_wrote_is_10164(broker: &mut impl Broker) {
    broker.create_bucket().await;
    stage(broker, put("lease", ""), "batch", 1).await;
    let answer = broker.ask(last_member(fenced("step", ("lease", 1), ""), "batch", 2)).await;
    assert_refused(&answer, 400, 10164, "wrong last sequence");
    assert_eq!(broker.state().await["last_seq"], 0);
}

async fn a_gap_abandons_the_batch(broker: &mut impl Broker) {
    broker.create_bucket().await;
    stage(broker, put("a", ""), "batch", 1).await;
    assert_incomplete(&broker.ask(member(put("c", ""), "batch", 3)).await);
    assert_incomplete(&broker.ask(last_member(put("b", ""), "batch", 2)).await);
    assert_eq!(broker.state().await["last_seq"], 0);
}

async fn a_batch_has_at_most_1000_members(broker: &mut impl Broker) {
    broker.create_bucket().await;
    for place in 1..1000 {
        broker.publish(member(put("a", ""), "batch", place)).await;
    }
    stage(broker, put("a", ""), "batch", 1000).await;
    let answer = broker.ask(last_member(put("a", ""), "batch", 1001)).await;
    assert_refused(&answer, 400, 10199, "atomic publish batch is too large: 1000");
    assert_eq!(broker.state().await["last_seq"], 0);
}

async fn at_most_50_batches_are_open(broker: &mut impl Broker) {
    broker.create_bucket().await;
    for batch in 0..50 {
        stage(broker, put("a", ""), &batch.to_string(), 1).await;
    }
    let answer = broker.ask(member(put("a", ""), "extra", 1)).await;
    assert_refused(&answer, 429, 10210, "atomic publish too many inflight");
    broker.store(last_member(put("b", ""), "49", 2)).await;
    stage(broker, put("a", ""), "extra", 1).await;
}

async fn a_batch_is_refused_unless_allowed(broker: &mut impl Broker) {
    broker.create_bucket_with(json!({ "allow_atomic": false })).await;
    let answer = broker.ask(member(put("a", ""), "batch", 1)).await;
    assert_refused(&answer, 400, 10174, "atomic publish is disabled");
}
