//! Creating, updating and deleting a stream.

use serde_json::{Value, json};

use crate::rig::*;

contract!(
    a_missing_stream_is_10059,
    the_settings_are_given_back,
    creating_again_needs_the_same_settings,
    an_update_keeps_the_records,
    a_recreated_stream_lets_an_old_fence_pass,
    a_high_first_revision_shuts_an_old_fence_out,
    the_account_has_no_limits,
);

async fn a_missing_stream_is_10059(broker: &mut impl Broker) {
    let answers = [
        broker.stream_api("INFO", json!({})).await,
        broker.stream_api("PURGE", json!({})).await,
        broker.stream_api("DELETE", json!({})).await,
        broker.stream_api("UPDATE", broker.bucket_config(json!({}))).await,
        broker.ask(read(json!({ "last_by_subj": subject("a") }))).await,
        broker.configure_queue("create", queue_config(json!({}))).await,
        broker.queue_info().await,
    ];
    for answer in &answers {
        assert_refused(answer, 404, 10059, "stream not found");
    }
}

async fn the_settings_are_given_back(broker: &mut impl Broker) {
    let route = json!({ "src": subject(">"), "dest": "notices.>" });
    let config = broker.bucket_config(json!({ "max_age": nanos(HOUR), "republish": route }));
    let created = broker.stream_api("CREATE", config.clone()).await;
    let described = broker.stream_api("INFO", json!({})).await;
    assert!(time(&created["ts"]) <= time(&described["ts"]));
    for (setting, wanted) in config.as_object().unwrap() {
        for found in [&created, &described].map(|info| &info["config"][setting]) {
            // A flag that is off may be left out.
            let is_off = *wanted == Value::Bool(false) && found.is_null();
            assert!(found == wanted || is_off, "{setting} is {found}");
        }
    }
}

async fn creating_again_needs_the_same_settings(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("a", "kept")).await;
    broker.create_bucket().await;
    let answer = broker.stream_api("CREATE", broker.bucket_config(json!({ "first_seq": 7 }))).await;
    let description = "stream name already in use with a different configuration";
    assert_refused(&answer, 400, 10058, description);
    assert_eq!(broker.value("a").await.unwrap(), "kept");
}

async fn an_update_keeps_the_records(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("a", "kept")).await;
    let config = broker.bucket_config(json!({ "max_age": nanos(HOUR) }));
    assert_eq!(broker.stream_api("UPDATE", config).await["config"]["max_age"], nanos(HOUR));
    assert_eq!(broker.store(swap("a", 1, "next")).await, 2);
}

/// Returns the revision of a lease in the bucket that was deleted.
async fn recreate(broker: &mut impl Broker, changes: Value) -> u64 {
    broker.create_bucket().await;
    broker.create_queue().await;
    let fence = broker.store(put("lease", "old owner")).await;
    assert_eq!(broker.stream_api("DELETE", json!({})).await["success"], true);
    broker.create_bucket_with(changes).await;
    assert_eq!(broker.get("lease").await, None);
    assert_refused(&broker.queue_info().await, 404, 10014, "consumer not found");
    fence
}

async fn a_recreated_stream_lets_an_old_fence_pass(broker: &mut impl Broker) {
    let fence = recreate(broker, json!({})).await;
    assert_eq!(broker.store(put("lease", "new owner")).await, fence);
    assert_eq!(broker.store(fenced("step", ("lease", fence), "stale")).await, 2);
}

async fn a_high_first_revision_shuts_an_old_fence_out(broker: &mut impl Broker) {
    let first = 1_800_000_000_000_000_u64;
    let fence = recreate(broker, json!({ "first_seq": first })).await;
    let state = broker.state().await;
    assert_eq!((&state["first_seq"], &state["last_seq"]), (&json!(first), &json!(first - 1)));
    assert_eq!(broker.store(swap("lease", 0, "new owner")).await, first);
    assert_lost(&broker.ask(fenced("step", ("lease", fence), "stale")).await, first);
}

async fn the_account_has_no_limits(broker: &mut impl Broker) {
    let account = broker.ask(message("$JS.API.INFO", "")).await;
    assert_eq!(account["limits"]["max_storage"], -1);
    assert_eq!(account["limits"]["max_consumers"], -1);
}
