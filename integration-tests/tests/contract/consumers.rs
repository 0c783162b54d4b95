//! Creating a consumer, and which records it delivers.

use serde_json::{Value, json};

use crate::rig::*;

contract!(
    creating_again_changes_nothing,
    other_settings_are_10148_or_an_update,
    a_filter_selects_the_keys,
    a_consumer_starts_at_a_revision,
    a_new_consumer_replays_all_that_is_held,
    a_replaced_record_is_not_delivered,
    a_purged_record_is_not_delivered,
    the_marks_follow_deliveries_and_acks,
    a_scan_brings_headers_and_no_values,
    a_scan_can_take_the_last_of_each_key,
    an_idle_scan_is_deleted,
);

async fn creating_again_changes_nothing(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b"]).await;
    let config = queue_config(json!({}));
    for revision in [1, 2] {
        let info = broker.configure_queue("create", config.clone()).await;
        for (setting, wanted) in config.as_object().unwrap() {
            assert_eq!(&info["config"][setting], wanted, "{setting}");
        }
        assert_eq!(revisions(&broker.take::<1>().await), [revision]);
    }
}

async fn other_settings_are_10148_or_an_update(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    let other = queue_config(json!({ "ack_wait": nanos(MOMENT) }));
    let answer = broker.configure_queue("create", other.clone()).await;
    assert_refused(&answer, 400, 10148, "consumer already exists");
    assert_eq!(broker.queue_info().await["config"]["ack_wait"], nanos(HOUR));

    broker.configure_queue("", other).await;
    assert_eq!(broker.queue_info().await["config"]["ack_wait"], nanos(MOMENT));
    let answer = broker.configure_queue("", queue_config(json!({ "max_waiting": 1 }))).await;
    assert_refused(&answer, 500, 10012, "max waiting can not be updated");
}

async fn a_filter_selects_the_keys(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["t.a", "s.a", "t.a.x"]).await;
    broker.create_queue_with(json!({ "filter_subject": subject("t.*") })).await;
    broker.store_keys(&["s.b", "t.b"]).await;
    assert_eq!(revisions(&broker.take::<2>().await), [1, 5]);
    broker.assert_nothing_due().await;
}

fn starting_at(revision: u64) -> Value {
    json!({ "deliver_policy": "by_start_sequence", "opt_start_seq": revision })
}

async fn a_consumer_starts_at_a_revision(broker: &mut impl Broker) {
    broker.create_bucket_with(json!({ "first_seq": 101 })).await;
    broker.store_keys(&["a", "b"]).await;
    for (start, first) in [(1, 101), (102, 102)] {
        broker.create_queue_with(starting_at(start)).await;
        assert_eq!(revisions(&broker.take::<1>().await), [first]);
        broker.queue_api("DELETE", json!({})).await;
    }
    broker.create_queue_with(starting_at(104)).await;
    broker.store_keys(&["c", "d"]).await;
    assert_eq!(revisions(&broker.take::<1>().await), [104]);
}

async fn a_new_consumer_replays_all_that_is_held(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    broker.store_keys(&["acked", "parked"]).await;
    let [acked, parked] = broker.take().await;
    broker.answer(&acked.ack, "").await;
    broker.answer(&parked.ack, &nak_for(HOUR)).await;
    assert_eq!(broker.queue_api("DELETE", json!({})).await["success"], true);
    assert_refused(&broker.queue_api("DELETE", json!({})).await, 404, 10014, "consumer not found");
    broker.create_queue().await;
    assert_eq!(broker.take().await.map(|it| (it.revision, it.count)), [(1, 1), (2, 1)]);
}

async fn a_replaced_record_is_not_delivered(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    broker.store_keys(&["delivered", "waiting"]).await;
    let [old] = broker.take().await;
    broker.store_keys(&["delivered", "waiting"]).await;
    while broker.queue_info().await["num_ack_pending"] != 0 {
        broker.pause("the old delivery to be dropped").await;
    }
    broker.answer(&old.ack, "-NAK").await;
    assert_eq!(broker.take().await.map(|it| (it.revision, it.count)), [(3, 1), (4, 1)]);
    broker.assert_nothing_due().await;
}

async fn a_purged_record_is_not_delivered(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    broker.store_keys(&["gone.delivered", "gone.waiting", "kept"]).await;
    let [old] = broker.take().await;
    broker.answer(&old.ack, "-NAK").await;
    broker.stream_api("PURGE", json!({ "filter": subject("gone.*") })).await;
    assert_eq!(revisions(&broker.take::<1>().await), [3]);
    broker.assert_nothing_due().await;
}

async fn the_marks_follow_deliveries_and_acks(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b", "c", "d"]).await;
    broker.create_queue().await;
    let [first, second, third] = broker.take().await;
    for (acked, floor, unacked) in [(second, 0, 2), (first, 2, 1), (third, 3, 0)] {
        broker.answer(&acked.ack, "").await;
        let info = broker.queue_info().await;
        assert_eq!(info["ack_floor"]["stream_seq"], floor);
        assert_eq!(info["num_ack_pending"], unacked);
        assert_eq!(info["delivered"]["stream_seq"], 3);
        assert_eq!(info["num_pending"], 1);
    }
}

async fn create_scan(broker: &mut impl Broker, changes: Value) {
    let config = json!({
        "name": QUEUE,
        "filter_subject": subject(">"),
        "ack_policy": "none",
        "headers_only": true,
        "mem_storage": true,
        "num_replicas": 1,
        "inactive_threshold": nanos(HOUR),
    });
    let answer = broker.configure_queue("", merged(config, changes)).await;
    assert!(answer["error"].is_null(), "{answer}");
}

async fn a_scan_brings_headers_and_no_values(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["before"]).await;
    broker.store(put("a", "12345").with("Own", "kept")).await;
    broker.store(put("b", "")).await;
    create_scan(broker, starting_at(2)).await;
    let (page, _) = broker.exhaust(fetch(512)).await;
    let [a, b] = page.try_into().unwrap();
    assert_eq!([&a, &b].map(|it| (it.revision, it.number)), [(2, 1), (3, 2)]);
    assert_eq!([&a, &b].map(|it| it.message.header("Nats-Msg-Size")), [Some("5"), Some("0")]);
    assert_eq!((a.message.header("Own"), a.message.payload.len()), (Some("kept"), 0));
    assert_eq!(broker.queue_info().await["num_ack_pending"], 0);
}

async fn a_scan_can_take_the_last_of_each_key(broker: &mut impl Broker) {
    broker.create_bucket_with(json!({ "max_msgs_per_subject": -1 })).await;
    broker.store_keys(&["a", "b", "a", "c", "b"]).await;
    create_scan(broker, json!({ "deliver_policy": "last_per_subject" })).await;
    assert_eq!(revisions(&broker.take::<3>().await), [3, 4, 5]);
    broker.store_keys(&["a", "a"]).await;
    assert_eq!(revisions(&broker.take::<2>().await), [6, 7]);
}

async fn an_idle_scan_is_deleted(broker: &mut impl Broker) {
    broker.create_bucket().await;
    let began = broker.elapsed();
    create_scan(broker, json!({ "inactive_threshold": nanos(MOMENT) })).await;
    while broker.state().await["consumer_count"] != 0 {
        broker.pause("the scan to be deleted").await;
    }
    assert!(broker.elapsed() >= began + MOMENT);
}
