//! Core NATS: who gets a message, and what is said when nobody does.

use serde_json::json;

use crate::rig::*;

contract!(
    wildcards_match_whole_tokens,
    a_message_arrives_as_it_was_sent,
    one_member_of_a_group_gets_a_message,
    a_request_that_nobody_hears_gets_503,
    nobody_hears_a_missing_bucket_or_queue,
);

async fn wildcards_match_whole_tokens(broker: &mut impl Broker) {
    let subjects = ["a", "a.b", "a.bc", "ab.c", "a.b.c", "a.x.c", "a.b.c.d"];
    let cases: [(&str, &[&str]); 4] = [
        ("a.b", &["a.b"]),
        ("a.*", &["a.b", "a.bc"]),
        ("a.*.c", &["a.b.c", "a.x.c"]),
        ("a.b.>", &["a.b.c", "a.b.c.d"]),
    ];
    for (filter, matching) in cases {
        let subscription = broker.subscribe(filter, None).await;
        for subject in subjects {
            broker.publish(message(subject, "")).await;
        }
        broker.publish(message(matching[0], "end")).await;
        for subject in matching {
            assert_eq!(broker.next(subscription).await, message(subject, ""), "{filter}");
        }
        assert_eq!(broker.next(subscription).await.payload, "end", "{filter}");
    }
}

async fn a_message_arrives_as_it_was_sent(broker: &mut impl Broker) {
    let subscription = broker.subscribe("a", None).await;
    let sent = Message { reply: Some("b".into()), ..message("a", "body").with("Name", "value") };
    broker.publish(sent.clone()).await;
    assert_eq!(broker.next(subscription).await, sent);
}

async fn one_member_of_a_group_gets_a_message(broker: &mut impl Broker) {
    let first = broker.subscribe("a.1", Some("group")).await;
    let second = broker.subscribe("a.1", Some("group")).await;
    let outsider = broker.subscribe("a.*", None).await;
    broker.publish(message("a.1", "")).await;
    broker.publish(message("a.2", "")).await;
    assert_eq!(broker.next(outsider).await.subject, "a.1");
    assert_eq!(broker.next(outsider).await.subject, "a.2");
    let first = broker.next_within(first, MOMENT).await;
    let second = broker.next_within(second, MOMENT).await;
    assert_ne!(first.is_some(), second.is_some());
}

async fn a_request_that_nobody_hears_gets_503(broker: &mut impl Broker) {
    let subscription = broker.subscribe("a", None).await;
    broker.unsubscribe(subscription).await;
    let answer = broker.request(message("a", "")).await;
    assert_eq!((answer.status, answer.payload.len()), (NO_RESPONDERS, 0));
    assert_eq!(answer.header("Nats-Subject"), Some("a"));
}

async fn nobody_hears_a_missing_bucket_or_queue(broker: &mut impl Broker) {
    assert_eq!(broker.request(put("a", "")).await.status, NO_RESPONDERS);
    broker.create_bucket().await;
    assert_eq!(broker.request(fetch(1)).await.status, NO_RESPONDERS);
    assert_eq!(broker.request(message(&made_up_ack(1, 1), "")).await.status, NO_RESPONDERS);
    assert_refused(&broker.queue_api("INFO", json!({})).await, 404, 10014, "consumer not found");
}
