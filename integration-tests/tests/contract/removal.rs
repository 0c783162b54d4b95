//! How records go: by a purge, a rollup or their age.

use serde_json::json;

use crate::rig::*;

contract!(
    a_purge_removes_what_matches,
    a_purge_of_everything_keeps_the_count_of_revisions,
    a_rollup_is_refused_unless_allowed,
    a_rollup_replaces_a_key_or_everything,
    each_key_expires_by_its_own_last_write,
    an_expired_key_is_absent_to_writes_and_queues,
);

async fn a_purge_removes_what_matches(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["t.a", "s.a", "t.b"]).await;
    for purged in [2, 0] {
        let answer = broker.stream_api("PURGE", json!({ "filter": subject("t.*") })).await;
        assert_eq!((&answer["success"], &answer["purged"]), (&json!(true), &json!(purged)));
    }
    assert_eq!(broker.get("t.a").await, None);
    assert!(broker.get("s.a").await.is_some());
    assert_lost(&broker.ask(swap("t.a", 1, "")).await, 0);
    assert_eq!(broker.store(swap("t.a", 0, "")).await, 4);
}

async fn a_purge_of_everything_keeps_the_count_of_revisions(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b"]).await;
    assert_eq!(broker.stream_api("PURGE", json!({})).await["purged"], 2);
    let state = broker.state().await;
    assert_eq!(["messages", "first_seq", "last_seq"].map(|it| state[it].clone()), [0, 3, 2]);
    assert_eq!(broker.store(swap("a", 0, "")).await, 3);
}

async fn a_rollup_is_refused_unless_allowed(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("a", "kept")).await;
    let answer = broker.ask(put("b", "").with("Nats-Rollup", "all")).await;
    assert_refused(&answer, 500, 10111, "rollup not permitted");
    assert_eq!(broker.value("a").await.unwrap(), "kept");
}

async fn a_rollup_replaces_a_key_or_everything(broker: &mut impl Broker) {
    broker
        .create_bucket_with(json!({ "max_msgs_per_subject": -1, "allow_rollup_hdrs": true }))
        .await;
    broker.store_keys(&["a", "a", "b", "b"]).await;
    for (scope, left) in [("sub", 3), ("all", 1)] {
        broker.store(put("a", scope).with("Nats-Rollup", scope)).await;
        // The server may acknowledge the write before it has removed the rest.
        while broker.state().await["messages"] != left {
            broker.pause("the rollup").await;
        }
        assert_eq!(broker.value("a").await.unwrap(), scope);
    }
}

async fn each_key_expires_by_its_own_last_write(broker: &mut impl Broker) {
    let max_age = 4 * MOMENT;
    broker.create_bucket_with(json!({ "max_age": nanos(max_age) })).await;
    // A round shows nothing if this process stalls until both keys have gone.
    loop {
        let began = broker.elapsed();
        broker.store_keys(&["state", "task"]).await;
        while broker.get("task").await.is_some() {
            broker.pause("the task to expire").await;
            broker.store(put("state", "renewed")).await;
        }
        assert!(broker.elapsed() >= began + max_age);
        if broker.get("state").await.is_some() {
            return;
        }
        broker.pause("the state to outlive the task").await;
    }
}

async fn an_expired_key_is_absent_to_writes_and_queues(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    broker.store_keys(&["delivered", "waiting"]).await;
    let [delivery] = broker.take().await;
    broker.stream_api("UPDATE", broker.bucket_config(json!({ "max_age": nanos(MOMENT) }))).await;
    while broker.state().await["messages"] != 0 {
        broker.pause("the keys to expire").await;
    }
    broker.answer(&delivery.ack, "-NAK").await;
    broker.assert_nothing_due().await;
    assert_lost(&broker.ask(swap("delivered", 1, "")).await, 0);
    assert_eq!(broker.store(swap("delivered", 0, "")).await, 3);
}
