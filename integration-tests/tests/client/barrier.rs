//! Barriers.

use fencepost_client::barrier::BarrierState;
use fencepost_client::{ErrorKind, NamespaceOptions, Payload};
use fencepost_testkit::{Cluster, DEADLINE, eventually};
use futures::StreamExt;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::support::{HOUR, Site, ms, refused};

#[tokio::test]
async fn parties_that_arrive_at_once_all_see_one_complete_barrier() {
    let options = NamespaceOptions::new().replicas(3).partitions(2);
    let site = Site::on(Cluster::three().await, options).await;
    let barrier = site.client.barrier("a/b.* é").parties(20).deadline(HOUR);
    let onlooker = site.connect().await.barrier("a/b.* é");
    let parties = (0..20).map(async |n| {
        barrier.arrive_with(n.to_string(), n).await.unwrap();
        barrier.arrive_with(n.to_string(), n).await.unwrap();
        barrier.wait().await.unwrap()
    });
    let (seen, outcome) =
        tokio::join!(onlooker.wait_timeout(DEADLINE), timeout(DEADLINE, join_all(parties)));
    let seen = seen.unwrap();
    assert!(seen.is_complete() && outcome.unwrap().iter().all(|status| *status == seen));
    assert_eq!(seen.arrivals.len(), 20);
    for arrival in &seen.arrivals {
        assert_eq!(arrival.value.as_ref().unwrap().as_json(), Some(&*arrival.party));
    }
    refused(barrier.arrive("extra").await, ErrorKind::WrongState, "complete");
}

#[tokio::test]
async fn an_expired_barrier_names_who_was_missing_and_is_removed_by_the_retention() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().retention(ms(6000))).await;
    let barrier = site.client.barrier("b").party_names(["c", "a", "b"]).deadline(ms(300));
    barrier.arrive("b").await.unwrap();
    let outcome = barrier.wait().await.unwrap();
    assert_eq!((outcome.state, outcome.missing.join(" ")), (BarrierState::Expired, "a c".into()));
    refused(barrier.arrive("a").await, ErrorKind::WrongState, "expired");
    assert_eq!(barrier.arrive("b").await, Ok(outcome));
    eventually("the record to go", || async {
        barrier.status().await.is_err_and(|cause| cause.kind() == ErrorKind::NotFound)
    })
    .await;
}

#[tokio::test]
async fn other_terms_and_bad_input_are_refused_and_change_nothing() {
    let site = Site::single().await;
    let bare = site.client.barrier("b");
    let barrier = bare.clone().party_names(["a", "b"]).deadline(HOUR);
    let invalid = ErrorKind::InvalidInput;
    refused(bare.arrive("a").await, ErrorKind::NotFound, "parties and the deadline");
    refused(barrier.clone().parties(0).open().await, invalid, "1 to 256");
    refused(barrier.clone().deadline(HOUR * 200).open().await, invalid, "half the retention");
    refused(barrier.arrive("z").await, invalid, "not among");
    let large = Payload::from_bytes(vec![0; 4097]);
    refused(barrier.arrive_with("a", large).await, ErrorKind::TooLarge, "4096");
    refused(barrier.wait().await, ErrorKind::NotFound, "not been opened");

    let json = |text| Payload::from_json(text).unwrap();
    let before = barrier.arrive_with("a", json(r#"{"x":1,"y":2}"#)).await.unwrap();
    refused(barrier.clone().parties(2).arrive("b").await, ErrorKind::Conflict, "any 2");
    refused(barrier.clone().deadline(ms(5)).arrive("b").await, ErrorKind::Conflict, "1h, not 5ms");
    refused(barrier.arrive_with("a", 2).await, ErrorKind::Conflict, "another value");
    refused(barrier.wait_timeout(ms(50)).await, ErrorKind::Timeout, "1 of 2");
    assert_eq!(barrier.arrive_with("a", json(r#"{"y":2,"x":1}"#)).await, Ok(before));
    assert!(bare.arrive("b").await.unwrap().is_complete());
}

#[tokio::test]
async fn an_arrival_that_is_overtaken_by_the_deadline_does_not_change_the_outcome() {
    let site = Site::single().await;
    let (slow, link) = site.connect_through_proxy().await;
    // It decides after one second, in time, and its write lands half a second later, too late.
    link.delay(ms(500));
    let barrier = site.client.barrier("b").parties(1).deadline(ms(1250));
    barrier.open().await.unwrap();
    let slow = slow.barrier("b");
    let (arrived, outcome) = tokio::join!(slow.arrive("a"), barrier.wait());
    let outcome = outcome.unwrap();
    assert_eq!(arrived.is_ok(), outcome.is_complete());
    assert_eq!(barrier.status().await, Ok(outcome));
}

#[tokio::test]
async fn last_arrivals_that_race_the_deadline_on_three_nodes_leave_one_outcome() {
    let site = Site::three().await;
    let other = site.connect().await;
    let races = (0..30).map(async |n| {
        let barrier = site.client.barrier(n.to_string()).parties(2).deadline(ms(300));
        barrier.arrive("first").await.unwrap();
        let last = other.barrier(n.to_string());
        let arriving = async {
            sleep(ms(200 + 4 * n)).await;
            last.arrive("last").await
        };
        let (arrived, here, there) = tokio::join!(arriving, barrier.wait(), last.wait());
        assert_eq!(here, there);
        match here.unwrap() {
            outcome if outcome.is_complete() => assert_eq!(arrived, Ok(outcome)),
            _ => refused(arrived, ErrorKind::WrongState, "expired"),
        }
    });
    join_all(races).await;
}

#[tokio::test]
async fn the_outcome_is_announced_and_reaches_a_waiter_that_was_cut_off() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    let barrier = site.client.barrier("b").parties(1).deadline(HOUR);
    barrier.open().await.unwrap();
    let nats = async_nats::connect(site.urls()).await.unwrap();
    let mut notices = nats.subscribe("fencepost.default.barrier.b").await.unwrap();
    nats.request("$JS.API.INFO", "".into()).await.unwrap();
    let cut_off = client.barrier("b");
    let mut waiting = Box::pin(cut_off.wait());
    assert!(timeout(ms(300), &mut waiting).await.is_err());
    link.cut();
    let complete = barrier.arrive("a").await;
    assert!(timeout(DEADLINE, notices.next()).await.is_ok());
    link.heal();
    assert_eq!(timeout(DEADLINE, waiting).await.unwrap(), complete);
}
