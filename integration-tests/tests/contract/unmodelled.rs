//! Features that are unsafe to build on. The model has no answer to them, so a client that begins
//! to use one fails in the simulator.

use serde_json::json;

use crate::rig::*;

async fn write(write: Message) {
    let mut model = Model::new(3);
    model.create_bucket().await;
    model.publish(write).await;
}

#[tokio::test]
#[should_panic = "no header Nats-Msg-Id"]
async fn message_ids() {
    write(put("a", "").with("Nats-Msg-Id", "id")).await;
}

#[tokio::test]
#[should_panic = "no header Nats-TTL"]
async fn a_time_to_live_for_one_message() {
    write(put("a", "").with("Nats-TTL", "1s")).await;
}

#[tokio::test]
#[should_panic = "wildcard is not atomic"]
async fn a_value_guarded_on_a_wildcard() {
    write(fenced("a", ("lease.*", 0), "value")).await;
}

#[tokio::test]
#[should_panic = "no direct gets"]
async fn direct_gets() {
    Model::new(3).create_bucket_with(json!({ "allow_direct": true })).await;
}

#[tokio::test]
#[should_panic = "no history"]
async fn a_history_of_revisions() {
    Model::new(3).create_bucket_with(json!({ "max_msgs_per_subject": 2 })).await;
}

#[tokio::test]
#[should_panic = "evicts nothing"]
async fn discarding_old_records() {
    Model::new(3).create_bucket_with(json!({ "discard": "old" })).await;
}

#[tokio::test]
#[should_panic = "no consumer with backoff"]
async fn a_consumers_backoff() {
    let mut model = Model::new(3);
    model.create_bucket().await;
    model.create_queue_with(json!({ "backoff": [nanos(MOMENT)] })).await;
}
