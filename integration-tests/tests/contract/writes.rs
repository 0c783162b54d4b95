//! Single writes: their conditions, their answers, and their republished copies.

use serde_json::json;

use crate::rig::*;

contract!(
    only_an_acknowledgement_begins_with_the_stream,
    a_swap_needs_the_keys_revision,
    a_swap_that_won_is_refused_when_repeated,
    an_empty_expectation_turns_the_check_off,
    a_fenced_write_needs_the_guards_revision,
    a_guard_replaces_the_check_on_the_key,
    a_guard_without_a_revision_is_refused,
    a_write_with_no_inbox_is_stored,
    a_stored_write_is_republished,
    the_last_sequence_header_of_a_copy_is_the_brokers,
);
contract!(replicated: an_empty_write_guarded_on_a_wildcard_needs_the_last_match);

async fn only_an_acknowledgement_begins_with_the_stream(broker: &mut impl Broker) {
    broker.create_bucket().await;
    assert_eq!(broker.request(swap("a", 0, "")).await.payload, r#"{"stream":"KV_b","seq":1}"#);
    let error = r#"{"code":400,"err_code":10071,"description":"wrong last sequence: 1"}"#;
    let refusal = format!(r#"{{"error":{error},"stream":"KV_b","seq":0}}"#);
    assert_eq!(broker.request(swap("a", 0, "")).await.payload, refusal);
}

async fn a_swap_needs_the_keys_revision(broker: &mut impl Broker) {
    broker.create_bucket().await;
    assert_lost(&broker.ask(swap("a", 1, "early")).await, 0);
    assert_eq!(broker.store(swap("a", 0, "first")).await, 1);
    assert_eq!(broker.store(swap("b", 0, "other")).await, 2);
    for wrong in [0, 2, 3] {
        assert_lost(&broker.ask(swap("a", wrong, "lost")).await, 1);
    }
    assert_eq!(broker.value("a").await.unwrap(), "first");
    assert_eq!(broker.store(swap("a", 1, "second")).await, 3, "a refusal takes no revision");
    assert_eq!(broker.value("a").await.unwrap(), "second");
}

async fn a_swap_that_won_is_refused_when_repeated(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("a", "first")).await;
    let won = broker.store(swap("a", 1, "second")).await;
    assert_lost(&broker.ask(swap("a", 1, "second")).await, won);
}

async fn an_empty_expectation_turns_the_check_off(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("a", "first")).await;
    assert_eq!(broker.store(put("a", "second").with(EXPECTED, "")).await, 2);
}

async fn a_fenced_write_needs_the_guards_revision(broker: &mut impl Broker) {
    broker.create_bucket().await;
    let old = broker.store(put("lease", "old")).await;
    broker.store(fenced("step", ("lease", old), "first")).await;
    broker.store(fenced("step", ("lease", old), "second")).await;
    let new = broker.store(swap("lease", old, "new")).await;
    assert_lost(&broker.ask(fenced("step", ("lease", old), "stale")).await, new);
    assert_eq!(broker.value("step").await.unwrap(), "second");
}

async fn a_guard_replaces_the_check_on_the_key(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store(put("probe", "")).await;
    let probe = broker.store(fenced("probe", ("a", 0), "")).await;
    assert_lost(&broker.ask(fenced("probe", ("a", probe), "")).await, 0);
    let revision = broker.store(put("a", "")).await;
    assert_lost(&broker.ask(fenced("probe", ("a", 0), "")).await, revision);
}

/// This is how a client proves that it has walked to the last of a task's steps.
async fn an_empty_write_guarded_on_a_wildcard_needs_the_last_match(broker: &mut impl Broker) {
    let proof = |revision| fenced("probe", ("step.*", revision), "");
    broker.create_bucket().await;
    assert_lost(&broker.ask(proof(1)).await, 0);
    assert_eq!(broker.store(proof(0)).await, 1);

    broker.store_keys(&["step.b", "step.a", "step.a.x", "other"]).await;
    for wrong in [0, 2, 4, 5] {
        assert_lost(&broker.ask(proof(wrong)).await, 3);
    }
    broker.store(proof(3)).await;
    broker.store(proof(3)).await;

    broker.stream_api("PURGE", json!({ "filter": subject("step.a") })).await;
    assert_lost(&broker.ask(proof(3)).await, 2);
    broker.store(proof(2)).await;
    broker.stream_api("PURGE", json!({ "filter": subject("step.b") })).await;
    broker.store(proof(0)).await;
}

async fn a_guard_without_a_revision_is_refused(broker: &mut impl Broker) {
    broker.create_bucket().await;
    for write in [put("a", ""), put("a", "").with(EXPECTED, "")] {
        let answer = broker.ask(write.with(GUARD, subject("lease"))).await;
        assert_refused(
            &answer,
            400,
            10193,
            "missing sequence for expected last sequence per subject",
        );
    }
}

async fn a_write_with_no_inbox_is_stored(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.publish(put("a", "unanswered")).await;
    assert_eq!(broker.store(put("b", "")).await, 2);
    assert_eq!(broker.value("a").await.unwrap(), "unanswered");
}

async fn republishing_bucket(broker: &mut impl Broker) -> Subscription {
    let route = json!({ "src": subject(">"), "dest": "notices.>" });
    broker.create_bucket_with(json!({ "republish": route })).await;
    broker.subscribe("notices.>", None).await
}

async fn a_stored_write_is_republished(broker: &mut impl Broker) {
    let notices = republishing_bucket(broker).await;
    broker.store(put("a.b", "first")).await;
    assert_eq!(broker.next(notices).await.header("Nats-Last-Sequence"), Some("0"));

    assert_lost(&broker.ask(swap("a.b", 0, "lost")).await, 1);
    broker.store(swap("a.b", 1, "second").with("Own", "kept")).await;
    let stored = broker.get("a.b").await.unwrap();
    let mut copy = broker.next(notices).await;
    copy.headers.sort();
    let expected = message("notices.a.b", "second")
        .with(EXPECTED, 1)
        .with("Nats-Last-Sequence", 1)
        .with("Nats-Sequence", 2)
        .with("Nats-Stream", STREAM)
        .with("Nats-Subject", subject("a.b"))
        .with("Nats-Time-Stamp", stored["time"].as_str().unwrap())
        .with("Own", "kept");
    assert_eq!(copy, expected);
}

async fn the_last_sequence_header_of_a_copy_is_the_brokers(broker: &mut impl Broker) {
    let notices = republishing_bucket(broker).await;
    broker.store(put("a", "").with("Nats-Sequence", 99)).await;
    let copy = broker.next(notices).await;
    let sequences = copy.headers.iter().filter(|(name, _)| name == "Nats-Sequence");
    assert_eq!(sequences.map(|(_, value)| value).collect::<Vec<_>>(), ["99", "1"]);
}
