//! The model's faults, against a real broker that is put through their causes.
//!
//! A leader that was cut off is not here: it answers only in a window of a few seconds.

use serde_json::json;

use crate::batches::{assert_incomplete, stage};
use crate::rig::*;

contract!(a_confirmed_ack_can_be_forgotten_in_a_crash);
contract!(
    replicated: only_a_conditional_write_is_refused_while_another_is_in_flight,
    a_new_leader_keeps_records_and_delays_but_no_batch_or_pull,
    with_no_leader_a_read_is_10008_and_nobody_hears_a_write,
);

async fn a_confirmed_ack_can_be_forgotten_in_a_crash(broker: &mut impl Troubled) {
    broker.create_bucket().await;
    broker.store_keys(&["acked", "parked"]).await;
    broker.create_queue().await;
    let [acked, parked] = broker.take().await;
    broker.answer(&acked.ack, "").await;
    broker.answer(&parked.ack, &nak_for(HOUR)).await;
    broker.crash().await;
    broker.await_bucket().await;
    let again = broker.take().await;
    assert_eq!(
        again.map(|it| (it.revision, it.stored_at_ns)),
        [acked, parked].map(|it| (it.revision, it.stored_at_ns))
    );
}

async fn only_a_conditional_write_is_refused_while_another_is_in_flight(
    broker: &mut impl Troubled,
) {
    broker.create_bucket().await;
    let (write, answers) = broker.addressed(put("lease", "")).await;
    broker.race(put("lease", ""), write).await;
    assert_eq!(body(&broker.next(answers).await)["seq"], 2);

    // Both are right, and neither changes the lease, so the second is stored if it comes late.
    let step = fenced("step", ("lease", 2), "");
    loop {
        let (write, answers) = broker.addressed(step.clone()).await;
        broker.race(step.clone(), write).await;
        let answer = body(&broker.next(answers).await);
        if answer["error"].is_object() {
            assert_refused(&answer, 400, 10164, "wrong last sequence");
            break;
        }
        broker.pause("two writes to collide").await;
    }
    broker.insist(step, |answer| body(answer)["error"].is_null()).await;
}

async fn a_new_leader_keeps_records_and_delays_but_no_batch_or_pull(broker: &mut impl Troubled) {
    broker.create_bucket().await;
    broker.create_queue().await;
    broker.insist(fetch(1), |answer| answer.status == NO_MESSAGES).await;
    let answers = broker.send(long_pull(3)).await;
    broker.store_keys(&["parked"]).await;
    let parked = broker.delivery(answers).await;
    broker.answer(&parked.ack, &nak_for(HOUR)).await;
    // A delivery is replicated before it is sent, and so then are the pull and the NAK.
    broker.store_keys(&["later"]).await;
    broker.delivery(answers).await;

    broker.change_queue_leader().await;
    assert_eq!(broker.next(answers).await.status, Some((409, "Leadership Change")));
    let answer = broker.insist(fetch(1), |answer| answer.status != NO_RESPONDERS).await;
    assert_eq!(answer.status, NO_MESSAGES);
    broker.insist(message(&parked.ack, "-NAK"), |answer| answer.status.is_none()).await;
    assert_eq!(broker.take().await.map(|it| (it.revision, it.count)), [(1, 2)]);

    stage(broker, put("a", ""), "batch", 1).await;
    broker.change_bucket_leader().await;
    broker.await_bucket().await;
    let commit = last_member(put("b", ""), "batch", 2);
    assert_incomplete(&body(&broker.insist(commit, |answer| answer.status.is_none()).await));
    assert_eq!(broker.store(swap("parked", 1, "")).await, 3);
}

async fn with_no_leader_a_read_is_10008_and_nobody_hears_a_write(broker: &mut impl Troubled) {
    broker.create_bucket().await;
    broker.store_keys(&["a"]).await;
    broker.lose_quorum().await;
    let is_refusal =
        |answer: &Message| answer.status.is_none() && body(answer)["error"].is_object();
    let answer = broker.insist(read(json!({ "last_by_subj": subject("a") })), is_refusal).await;
    assert_refused(&body(&answer), 503, 10008, "JetStream system temporarily unavailable");
    broker.insist(swap("a", 1, ""), |answer| answer.status == NO_RESPONDERS).await;
}
