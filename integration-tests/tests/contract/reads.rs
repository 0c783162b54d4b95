//! `STREAM.MSG.GET` and `STREAM.INFO`.

use serde_json::{Value, json};

use crate::rig::*;

contract!(
    a_read_gives_the_last_write_with_its_headers,
    a_read_leaves_out_what_is_empty,
    a_read_by_revision_finds_only_what_is_held,
    a_read_finds_the_next_match_from_a_revision,
    a_read_with_a_wildcard_gives_the_last_match,
    a_timestamp_lies_between_the_brokers_times,
    the_state_counts_what_is_held,
    the_keys_are_listed_by_filter_and_offset,
);

async fn a_read_gives_the_last_write_with_its_headers(broker: &mut impl Broker) {
    broker.create_bucket().await;
    assert_eq!(broker.get("a").await, None);
    broker.store(put("a", "first")).await;
    broker.store(swap("a", 1, "second").with("KV-Operation", "DEL")).await;
    let stored = broker.get("a").await.unwrap();
    assert_eq!((&stored["subject"], &stored["seq"]), (&json!(subject("a")), &json!(2)));
    assert_eq!(decoded(&stored["data"]), "second");
    let headers = decoded(&stored["hdrs"]);
    let fields = headers.strip_prefix("NATS/1.0\r\n").unwrap().strip_suffix("\r\n\r\n").unwrap();
    let mut fields: Vec<_> = fields.split("\r\n").collect();
    fields.sort_unstable();
    assert_eq!(fields, ["KV-Operation: DEL", &format!("{EXPECTED}: 1")]);
}

async fn a_read_leaves_out_what_is_empty(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("a", "")).await;
    let stored = broker.get("a").await.unwrap();
    assert_eq!(stored, json!({ "subject": subject("a"), "seq": 1, "time": stored["time"] }));
}

async fn revision(broker: &mut impl Broker, query: Value) -> Option<u64> {
    broker.find(query).await.map(|stored| stored["seq"].as_u64().unwrap())
}

async fn a_read_by_revision_finds_only_what_is_held(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b", "a"]).await;
    for (asked, found) in [(1, None), (2, Some(2)), (3, Some(3)), (4, None)] {
        assert_eq!(revision(broker, json!({ "seq": asked })).await, found);
    }
}

async fn a_read_finds_the_next_match_from_a_revision(broker: &mut impl Broker) {
    broker.create_bucket_with(json!({ "first_seq": 101 })).await;
    broker.store_keys(&["t.a", "s.a", "t.b", "t.a", "t.a.x"]).await;
    for (from, keys, found) in [
        (1, "t.*", Some(103)),
        (103, "t.*", Some(103)),
        (104, "t.*", Some(104)),
        (105, "t.*", None),
        (105, "t.>", Some(105)),
        (1, "t.a", Some(104)),
        (999, ">", None),
    ] {
        let query = json!({ "seq": from, "next_by_subj": subject(keys) });
        assert_eq!(revision(broker, query).await, found, "{keys} from {from}");
    }
}

async fn a_read_with_a_wildcard_gives_the_last_match(broker: &mut impl Broker) {
    broker.create_bucket().await;
    assert_eq!(broker.get("t.*").await, None);
    broker.store_keys(&["t.a", "t.c", "t.b", "t.a.x", "s.a"]).await;
    let last = broker.get("t.*").await.unwrap();
    assert_eq!((&last["subject"], &last["seq"]), (&json!(subject("t.b")), &json!(3)));
    assert_eq!(broker.get("t.>").await.unwrap()["seq"], 4);
    assert_eq!(broker.get("x.*").await, None);
    broker.stream_api("PURGE", json!({ "filter": subject("t.b") })).await;
    assert_eq!(broker.get("t.*").await.unwrap()["seq"], 2);
    broker.store_keys(&["t.a"]).await;
    assert_eq!(broker.get("t.*").await.unwrap()["seq"], 6);
}

async fn a_timestamp_lies_between_the_brokers_times(broker: &mut impl Broker) {
    broker.create_bucket().await;
    let before = time(&broker.stream_api("INFO", json!({})).await["ts"]);
    broker.pass(MOMENT).await;
    broker.store(put("a", "")).await;
    broker.pass(MOMENT).await;
    let stored = time(&broker.get("a").await.unwrap()["time"]);
    let after = time(&broker.stream_api("INFO", json!({})).await["ts"]);
    assert!(before + nanos(MOMENT) <= stored, "{before} and {stored}");
    assert!(stored + nanos(MOMENT) <= after, "{stored} and {after}");
}

async fn the_state_counts_what_is_held(broker: &mut impl Broker) {
    let counts = |state: Value| {
        ["first_seq", "last_seq", "messages", "bytes", "consumer_count"]
            .map(|field| state[field].as_u64().unwrap())
    };
    broker.create_bucket().await;
    assert_eq!(counts(broker.state().await), [0; 5]);
    broker.store(put("a", "12345")).await;
    assert_eq!(counts(broker.state().await), [1, 1, 1, 42, 0]);
    broker.store(put("b", "").with("Name", "value")).await;
    broker.store(put("a", "1")).await;
    broker.create_queue().await;
    assert_eq!(counts(broker.state().await), [2, 3, 2, 66 + 38, 1]);
}

async fn the_keys_are_listed_by_filter_and_offset(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["t.c", "t.a", "t.b", "t.a", "t.a.x", "s.a"]).await;
    for (keys, offset, total, listed) in [
        ("t.*", 0, 3, json!({ "$KV.b.t.a": 1, "$KV.b.t.b": 1, "$KV.b.t.c": 1 })),
        ("t.*", 2, 3, json!({ "$KV.b.t.c": 1 })),
        ("t.>", i32::MAX, 4, Value::Null),
        ("x.*", 0, 0, Value::Null),
    ] {
        let query = json!({ "subjects_filter": subject(keys), "offset": offset });
        let info = broker.stream_api("INFO", query).await;
        assert_eq!((&info["total"], &info["state"]["subjects"]), (&json!(total), &listed));
    }
}
