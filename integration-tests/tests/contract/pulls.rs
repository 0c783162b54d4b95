//! What a pull brings, and the statuses that end it.

use serde_json::json;

use crate::rig::*;

contract!(
    a_delivery_is_the_record_with_an_ack_subject,
    a_pull_that_does_not_wait_ends_with_404,
    a_pull_that_expires_ends_with_408_and_what_it_lacks,
    a_filled_pull_ends_with_no_status,
    open_pulls_take_turns,
    a_pull_whose_inbox_is_gone_costs_no_delivery,
    a_pull_that_is_never_read_costs_a_delivery,
    parked_deliveries_count_against_max_ack_pending,
    a_pull_beyond_max_waiting_gets_409,
    deleting_the_queue_or_its_bucket_ends_a_pull_with_409,
);

async fn a_delivery_is_the_record_with_an_ack_subject(broker: &mut impl Broker) {
    broker.create_bucket_with(json!({ "first_seq": 101 })).await;
    let write = put("t.a", "value").with("Own", "kept");
    broker.store(write.clone()).await;
    broker.store_keys(&["s.a", "t.b"]).await;
    broker.create_queue_with(json!({ "filter_subject": subject("t.*") })).await;
    let [first, second] = broker.take().await;
    let numbers = [&first, &second].map(|it| [it.count, it.revision, it.number, it.left]);
    assert_eq!(numbers, [[1, 101, 1, 1], [1, 103, 2, 0]]);
    assert_eq!(first.stored_at_ns, time(&broker.get("t.a").await.unwrap()["time"]));
    assert_eq!(first.message, Message { reply: Some(first.ack), ..write });
}

async fn a_pull_that_does_not_wait_ends_with_404(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a"]).await;
    broker.create_queue().await;
    for brought in [1, 0] {
        let (deliveries, end) = broker.exhaust(fetch(3)).await;
        assert_eq!((deliveries.len(), end.status), (brought, NO_MESSAGES));
        assert_eq!((end.headers.len(), end.reply), (0, None));
    }
}

async fn a_pull_that_expires_ends_with_408_and_what_it_lacks(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a"]).await;
    broker.create_queue().await;
    // On a slow machine, a pull can expire before it is served.
    loop {
        let began = broker.elapsed();
        let (deliveries, end) =
            broker.exhaust(pull(json!({ "batch": 3, "expires": nanos(MOMENT) }))).await;
        assert!(broker.elapsed() >= began + MOMENT);
        assert_eq!(end.status, Some((408, "Request Timeout")));
        assert_eq!(
            end.header("Nats-Pending-Messages").unwrap(),
            (3 - deliveries.len()).to_string()
        );
        if !deliveries.is_empty() {
            return;
        }
        broker.pause("a delivery").await;
    }
}

async fn a_filled_pull_ends_with_no_status(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b"]).await;
    broker.create_queue().await;
    let answers = broker.send(fetch(1)).await;
    assert_eq!(broker.delivery(answers).await.revision, 1);
    assert_eq!(broker.next_within(answers, MOMENT).await, None);
}

async fn open_pulls_take_turns(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    let (first, second) = (broker.open_pull(2).await, broker.open_pull(2).await);
    broker.assert_nothing_due().await;
    broker.store_keys(&["a", "b", "c", "d"]).await;
    for (answers, revision) in [(first, 1), (second, 2), (first, 3), (second, 4)] {
        assert_eq!(broker.delivery(answers).await.revision, revision);
    }
}

async fn a_pull_whose_inbox_is_gone_costs_no_delivery(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    let gone = broker.open_pull(1).await;
    broker.unsubscribe(gone).await;
    broker.store_keys(&["a"]).await;
    let [delivery] = broker.take().await;
    assert_eq!((delivery.count, delivery.number), (1, 1));
}

async fn a_pull_that_is_never_read_costs_a_delivery(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue_with(json!({ "ack_wait": nanos(MOMENT) })).await;
    broker.open_pull(1).await;
    broker.store_keys(&["a"]).await;
    let [delivery] = broker.take().await;
    assert_eq!(delivery.count, 2);
}

async fn parked_deliveries_count_against_max_ack_pending(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b"]).await;
    broker.create_queue_with(json!({ "max_ack_pending": 1 })).await;
    let [parked] = broker.take().await;
    broker.answer(&parked.ack, &nak_for(HOUR)).await;
    let blocked = broker.open_pull(2).await;
    assert_eq!(broker.request(fetch(1)).await.status, Some((408, "Requests Pending")));
    broker.answer(&parked.ack, "").await;
    assert_eq!(broker.delivery(blocked).await.revision, 2);
}

async fn a_pull_beyond_max_waiting_gets_409(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue_with(json!({ "max_waiting": null })).await;
    let (waiting, _) = broker.addressed(long_pull(1)).await;
    for _ in 0..512 {
        broker.publish(waiting.clone()).await;
    }
    assert_eq!(broker.request(long_pull(1)).await.status, Some((409, "Exceeded MaxWaiting")));
    assert_eq!(broker.queue_info().await["num_waiting"], 512);
}

async fn deleting_the_queue_or_its_bucket_ends_a_pull_with_409(broker: &mut impl Broker) {
    broker.create_bucket().await;
    for endpoint in [format!("CONSUMER.DELETE.{STREAM}.{QUEUE}"), format!("STREAM.DELETE.{STREAM}")]
    {
        broker.create_queue().await;
        let answers = broker.open_pull(1).await;
        broker.api(&endpoint, json!({})).await;
        assert_eq!(
            broker.next(answers).await.status,
            Some((409, "Consumer Deleted")),
            "{endpoint}"
        );
    }
}
