//! Acks, NAKs and redeliveries.

use std::time::Duration;

use serde_json::json;

use crate::rig::*;

contract!(
    an_unanswered_delivery_comes_back_after_ack_wait,
    an_ack_or_a_term_is_for_good,
    a_nak_brings_a_delivery_back_before_new_ones,
    a_delayed_nak_brings_it_back_after_the_delay,
    repeated_delayed_naks_are_a_lease,
    progress_puts_ack_wait_in_place_of_a_delay,
    a_nak_works_from_another_connection,
    a_stale_owners_ack_removes_the_new_delivery,
    a_stale_owners_nak_moves_the_new_delivery,
    an_ack_needs_only_the_revision,
    an_ack_before_the_delivery_does_nothing,
    a_nak_needs_the_number_of_an_open_delivery,
);

/// The first delivery of the only record, in a queue with this `ack_wait`.
async fn delivered(broker: &mut impl Broker, ack_wait: Duration) -> Delivery {
    broker.create_bucket().await;
    broker.store_keys(&["a"]).await;
    broker.create_queue_with(json!({ "ack_wait": nanos(ack_wait) })).await;
    let [delivery] = broker.take().await;
    delivery
}

async fn an_unanswered_delivery_comes_back_after_ack_wait(broker: &mut impl Broker) {
    let first = delivered(broker, MOMENT).await;
    let [second] = broker.take().await;
    assert_eq!([second.count, second.revision, second.number], [2, 1, 2]);
    assert_eq!(second.stored_at_ns, first.stored_at_ns);
    let now = time(&broker.stream_api("INFO", json!({})).await["ts"]);
    assert!(now >= first.stored_at_ns + nanos(MOMENT));
}

async fn an_ack_or_a_term_is_for_good(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.create_queue().await;
    for body in ["", "+ACK", "+TERM"] {
        broker.store_keys(&["a"]).await;
        let [delivery] = broker.take().await;
        broker.answer(&delivery.ack, body).await;
        broker.answer(&delivery.ack, "-NAK").await;
        broker.assert_nothing_due().await;
        assert!(broker.get("a").await.is_some(), "the record stays in the bucket");
    }
}

async fn a_nak_brings_a_delivery_back_before_new_ones(broker: &mut impl Broker) {
    let first = delivered(broker, HOUR).await;
    broker.store_keys(&["b"]).await;
    broker.answer(&first.ack, "-NAK").await;
    assert_eq!(broker.take().await.map(|it| (it.revision, it.count)), [(1, 2), (2, 1)]);
}

async fn a_delayed_nak_brings_it_back_after_the_delay(broker: &mut impl Broker) {
    let first = delivered(broker, HOUR).await;
    let began = broker.elapsed();
    broker.answer(&first.ack, &nak_for(MOMENT)).await;
    let [second] = broker.take().await;
    assert!(broker.elapsed() >= began + MOMENT);
    assert_eq!(second.count, 2);
}

async fn repeated_delayed_naks_are_a_lease(broker: &mut impl Broker) {
    let first = delivered(broker, MOMENT).await;
    broker.answer(&first.ack, &nak_for(MOMENT)).await;
    // With no pull open, even a lease that has run out can be renewed.
    broker.pass(2 * MOMENT).await;
    broker.answer(&first.ack, &nak_for(HOUR)).await;
    broker.pass(2 * MOMENT).await;
    broker.assert_nothing_due().await;
    broker.answer(&first.ack, &nak_for(MOMENT)).await;
    let [second] = broker.take().await;
    assert_eq!(second.count, 2, "a renewal is no delivery");
}

async fn progress_puts_ack_wait_in_place_of_a_delay(broker: &mut impl Broker) {
    let first = delivered(broker, MOMENT).await;
    broker.answer(&first.ack, &nak_for(HOUR)).await;
    let began = broker.elapsed();
    broker.answer(&first.ack, "+WPI").await;
    let [second] = broker.take().await;
    assert!(broker.elapsed() >= began + MOMENT);
    assert_eq!(second.count, 2);
}

async fn a_nak_works_from_another_connection(broker: &mut impl Broker) {
    let first = delivered(broker, HOUR).await;
    broker.answer(&first.ack, &nak_for(HOUR)).await;
    let answers = broker.open_pull(1).await;
    broker.connect_anew().await;
    broker.publish(message(&first.ack, "-NAK")).await;
    assert_eq!(broker.delivery(answers).await.count, 2);
}

/// A delivery, and the next one of the same record, which another connection has.
async fn stale_and_new(broker: &mut impl Broker) -> (Delivery, Delivery) {
    let stale = delivered(broker, MOMENT).await;
    broker.connect_anew().await;
    let [new] = broker.take().await;
    broker.connect_anew().await;
    (stale, new)
}

async fn a_stale_owners_ack_removes_the_new_delivery(broker: &mut impl Broker) {
    let (stale, new) = stale_and_new(broker).await;
    broker.answer(&stale.ack, "").await;
    broker.answer(&new.ack, "-NAK").await;
    broker.pass(2 * MOMENT).await;
    broker.assert_nothing_due().await;
}

async fn a_stale_owners_nak_moves_the_new_delivery(broker: &mut impl Broker) {
    let (stale, new) = stale_and_new(broker).await;
    broker.answer(&new.ack, &nak_for(MOMENT)).await;
    broker.answer(&stale.ack, &nak_for(HOUR)).await;
    broker.pass(2 * MOMENT).await;
    broker.assert_nothing_due().await;
    broker.answer(&stale.ack, "-NAK").await;
    let [third] = broker.take().await;
    assert_eq!(third.count, 3);
}

async fn an_ack_needs_only_the_revision(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b"]).await;
    broker.create_queue().await;
    let [first, second] = broker.take().await;
    broker.answer(&first.ack, "").await;
    broker.answer(&made_up_ack(second.revision, 1), "").await;
    assert_eq!(broker.queue_info().await["num_ack_pending"], 0);
}

async fn an_ack_before_the_delivery_does_nothing(broker: &mut impl Broker) {
    let first = delivered(broker, HOUR).await;
    broker.store_keys(&["b"]).await;
    broker.publish(message(&made_up_ack(2, 1), "")).await;
    // Acks are applied in order.
    broker.answer(&first.ack, "").await;
    assert_eq!(revisions(&broker.take::<1>().await), [2]);
}

/// So the ack subjects of a deleted consumer may not work on its successor.
async fn a_nak_needs_the_number_of_an_open_delivery(broker: &mut impl Broker) {
    broker.create_bucket().await;
    broker.store_keys(&["a", "b", "c"]).await;
    broker.create_queue().await;
    let [first, _, _] = broker.take().await;
    broker.answer(&first.ack, "").await;
    for ignored in [1, 5] {
        broker.answer(&made_up_ack(3, ignored), "-NAK").await;
        broker.assert_nothing_due().await;
    }
    for heeded in [4, 2] {
        broker.answer(&made_up_ack(3, heeded), "-NAK").await;
        assert_eq!(revisions(&broker.take::<1>().await), [3]);
    }
}
