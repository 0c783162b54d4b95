//! Broken links, lost replies and broker outages.

use fencepost_client::{Client, ErrorKind, Failure, State, StopReason, Worker};
use fencepost_testkit::{Proxy, eventually};
use futures::{FutureExt, StreamExt};
use tokio_util::sync::CancellationToken;

use crate::support::{Site, Starts, WORK, echo, ended, ms, reaches, refused, result, stop_reason};

/// A worker whose handlers wait for the gate, and then do what their payload says.
async fn gated(
    client: &Client,
    name: &'static str,
    lease_ms: u64,
) -> (Worker, Starts, CancellationToken) {
    let (starts, gate) = (Starts::default(), CancellationToken::new());
    let (seen, opened) = (starts.clone(), gate.clone());
    let worker =
        client.worker("job").name(name).lease(ms(lease_ms)).concurrency(4).stop_grace(ms(0));
    let worker = worker.start(move |order: String, attempt| {
        seen.note(&attempt);
        let opened = opened.clone();
        async move {
            opened.cancelled().await;
            match order.as_str() {
                "failure" => Err(Failure::give_up(name)),
                "heartbeat" => std::future::pending().await,
                _ => Ok(name),
            }
        }
    });
    (worker.await.unwrap(), starts, gate)
}

#[tokio::test]
async fn d4_late_writes_from_a_cut_off_owner_are_refused_and_spare_the_delivery() {
    let site = Site::single().await;
    let (client, link_a) = site.connect_through_proxy().await;
    let (a, starts_a, gate_a) = gated(&client, "a", 1000).await;
    let mut tasks = Vec::new();
    for order in ["heartbeat", "result", "failure"] {
        tasks.push(site.client.submit("job", order).await.unwrap());
    }
    starts_a.reach(3).await;
    link_a.stall();
    gate_a.cancel();
    let (client, link_b) = site.connect_through_proxy().await;
    let (_b, starts_b, _closed) = gated(&client, "b", 3000).await;
    starts_b.reach(3).await;

    link_a.heal();
    let beating = starts_a.all().into_iter().find(|attempt| attempt.id() == tasks[0].id()).unwrap();
    assert_eq!(stop_reason(&beating).await, StopReason::LeaseLost);
    a.shutdown().await;
    for task in &tasks {
        let task = task.status().await.unwrap();
        assert_eq!((task.state, task.holder.as_deref()), (State::Running, Some("b")));
    }

    link_b.cut();
    let (_c, _) = echo(&site.client, "job").await;
    for task in &tasks {
        let task = ended(task).await;
        assert_eq!((task.state, task.attempts), (State::Succeeded, 3));
    }
}

#[tokio::test]
async fn a_holder_that_returns_before_any_takeover_carries_on() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    let worker = client.worker("job").lease(ms(500));
    let gate = CancellationToken::new();
    let opened = gate.clone();
    let _worker =
        worker.start(move |(), _| opened.clone().cancelled_owned().map(Ok)).await.unwrap();
    let task = site.client.submit("job", ()).await.unwrap();
    reaches(&task, State::Running).await;
    link.cut();
    // A task that expires is a timer on the broker's clock.
    ended(&site.client.submit("timer", ()).deadline(ms(1500)).await.unwrap()).await;
    link.heal();
    gate.cancel();

    let task = ended(&task).await;
    assert_eq!((task.state, task.attempts), (State::Succeeded, 1));
}

#[tokio::test]
async fn a_submission_whose_ack_is_lost_is_still_reported_as_new() {
    for site in [Site::single().await, Site::three().await] {
        let (client, link) = site.connect_through_proxy().await;
        link.drop_replies();
        let submitting = tokio::spawn(client.submit("job", 1).into_future());
        eventually("the task to be stored", || async {
            site.client.tasks().stream().count().await == 1
        })
        .await;
        link.cut();
        link.heal();
        assert!(!submitting.await.unwrap().unwrap().is_duplicate());
    }
}

#[tokio::test]
async fn a_claim_or_result_whose_ack_is_lost_costs_no_attempt() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    let (_worker, starts, gate) = gated(&client, "a", 5000).await;
    link.delay(ms(300));
    let task = site.client.submit("job", "result").await.unwrap();
    reaches(&task, State::Running).await;
    link.cut();
    link.heal();
    starts.reach(1).await;

    link.drop_replies();
    gate.cancel();
    let task = ended(&task).await;
    link.cut();
    link.heal();
    site.drained().await;
    assert_eq!((task.attempts, task.history.len(), starts.count()), (1, 0, 1));
}

#[tokio::test]
async fn a_waiter_that_misses_the_notice_still_gets_the_result() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    let task = client.submit("job", 7).await.unwrap();
    let mut updates = task.follow();
    assert_eq!(updates.next().await.unwrap().unwrap().state, State::Queued);
    link.cut();
    refused(task.wait_timeout(ms(1)).await, ErrorKind::Timeout, "after 1ms");
    let (_worker, _) = echo(&site.client, "job").await;
    site.drained().await;
    link.heal();
    let update = tokio::time::timeout(fencepost_testkit::DEADLINE, updates.next()).await;
    assert_eq!(result::<u32>(&update.unwrap().unwrap().unwrap()), 7);
}

#[tokio::test]
async fn a_call_fails_by_its_timeout_while_the_broker_is_away() {
    let site = Site::single().await;
    let link = Proxy::start(site.cluster.url(0)).await;
    let client =
        Client::builder().servers(link.url()).request_timeout(ms(1000)).connect().await.unwrap();
    link.stall();
    refused(
        client.submit("job", 1).await,
        ErrorKind::Unavailable,
        "no answer from the broker within 1s",
    );
    link.heal();
    eventually("the broker to answer again", || async { client.submit("job", 1).await.is_ok() })
        .await;
    assert_eq!(site.client.tasks().stream().count().await, 1);
}

async fn d7(mut site: Site) {
    let (_worker, starts) = echo(&site.connect().await, "job").await;
    ended(&site.client.submit("job", 1).await.unwrap()).await;

    for node in 0..site.cluster.size() {
        site.cluster.kill(node).await;
    }
    for node in 0..site.cluster.size() {
        site.cluster.restart(node).await;
    }
    site.cluster.settle().await;
    assert_eq!(result::<u32>(&ended(&site.client.submit("job", 2).await.unwrap()).await), 2);

    let queue = site.queues().await.remove(0).name;
    site.stream(WORK).await.delete_consumer(&queue).await.unwrap();
    assert_eq!(result::<u32>(&ended(&site.client.submit("job", 3).await.unwrap()).await), 3);
    site.drained().await;
    assert_eq!(starts.count(), 3);
}

#[tokio::test]
async fn d7_work_resumes_after_a_restart_and_a_deleted_consumer() {
    d7(Site::single().await).await;
}

#[tokio::test]
async fn d7_on_three_nodes() {
    d7(Site::three().await).await;
}

async fn d8(mut site: Site, freeze: bool) {
    const LEASE_MS: u64 = 2000;
    let (client, link) = site.connect_through_proxy().await;
    let (_holder, starts, gate) = gated(&client, "holder", LEASE_MS).await;
    let mut tasks = Vec::new();
    for order in ["one", "two", "three", "four"] {
        tasks.push(site.client.submit("job", order).await.unwrap());
    }
    starts.reach(4).await;
    let (client, rival_link) = site.connect_through_proxy().await;
    let (_rival, stolen) = echo(&client, "job").await;

    let nodes = 0..site.cluster.size();
    if freeze {
        // No connection drops, so only the silence tells the rival of the outage.
        link.stall();
        site.cluster.freeze(0).await;
    } else {
        link.cut();
        rival_link.cut();
        for node in nodes.clone() {
            site.cluster.kill(node).await;
        }
    }
    // The outage itself: nothing can be waited for while the brokers are away.
    tokio::time::sleep(ms(2 * LEASE_MS)).await;
    for node in nodes {
        if freeze { site.cluster.thaw(node).await } else { site.cluster.restart(node).await }
    }
    site.cluster.settle().await;

    // The rival sees the ended leases before the holder can renew them.
    let delivered = async || {
        let queues = site.queues().await;
        let is_whole = queues.len() == site.client.namespace().partitions as usize;
        is_whole.then(|| queues.iter().map(|queue| queue.delivered.consumer_sequence).sum::<u64>())
    };
    let before = if freeze { 4 } else { eventually("the queue to return", &delivered).await };
    rival_link.heal();
    eventually("the tasks to reach the rival", || async {
        stolen.count() > 0 || delivered().await >= Some(before + 4)
    })
    .await;
    for task in &tasks {
        assert_eq!(task.status().await.unwrap().holder.as_deref(), Some("holder"));
    }
    link.heal();
    gate.cancel();

    for task in &tasks {
        let task = ended(task).await;
        assert_eq!((task.attempts, result::<String>(&task).as_str()), (1, "holder"));
    }
    assert_eq!((starts.count(), stolen.count()), (4, 0));
}

#[tokio::test]
async fn d8_tasks_outlast_a_broker_that_is_down_for_two_leases() {
    d8(Site::single().await, false).await;
}

#[tokio::test]
async fn d8_with_a_frozen_broker() {
    d8(Site::single().await, true).await;
}

#[tokio::test]
async fn d8_on_three_nodes() {
    d8(Site::three().await, false).await;
}
