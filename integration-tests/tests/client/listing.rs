//! Listing tasks.

use std::collections::HashSet;

use fencepost_client::{ErrorKind, Failure, List, NamespaceOptions, State, Task};
use fencepost_testkit::{Cluster, eventually};
use futures::{StreamExt, TryStreamExt, stream};

use crate::support::{Site, WORK, ended, ms, reaches, refused};

async fn all(list: List) -> Vec<Task> {
    list.stream().try_collect().await.unwrap()
}

#[tokio::test]
async fn filters_pick_each_state_and_subject() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().partitions(3)).await;
    assert!(all(site.client.tasks()).await.is_empty());
    let worker =
        site.client.worker("a.*").concurrency(4).start(async |state: String, _| {
            match state.as_str() {
                "succeeded" => Ok(1),
                "failed" => Err(Failure::give_up("no")),
                _ => std::future::pending().await,
            }
        });
    let _worker = worker.await.unwrap();
    let submit = |subject, state: State| site.client.submit(subject, state.as_str());
    submit("b", State::Expired).deadline(ms(1)).await.unwrap();
    submit("b", State::Cancelled).await.unwrap().cancel().await.unwrap();
    let retried = submit("b", State::Queued).await.unwrap();
    retried.cancel().await.unwrap();
    retried.retry().await.unwrap();
    ended(&submit("a.x", State::Succeeded).await.unwrap()).await;
    ended(&submit("a.x", State::Failed).await.unwrap()).await;
    reaches(&submit("a.y", State::Running).await.unwrap(), State::Running).await;

    for state in ["expired", "queued", "running", "succeeded", "failed", "cancelled"] {
        let tasks = all(site.client.tasks().state(state.parse().unwrap())).await;
        let payloads: Vec<String> =
            tasks.iter().map(|task| task.payload.as_ref().unwrap().decode().unwrap()).collect();
        assert_eq!(payloads, [state]);
    }
    for (subject, count) in [(">", 6), ("a.x", 2), ("a.>", 3), ("*", 3), ("a", 0)] {
        let tasks = all(site.client.tasks().subject(subject).without_content()).await;
        assert!(
            tasks.len() == count && tasks.iter().all(|task| task.payload.is_none()),
            "{subject}"
        );
    }
    refused(
        site.client.tasks().subject("a b").stream().try_next().await,
        ErrorKind::InvalidInput,
        "invalid subject",
    );
}

#[tokio::test]
async fn a_long_listing_is_whole_and_in_order_across_a_broker_restart() {
    let mut site = Site::unpartitioned().await;
    let tasks = stream::iter((0..2500).map(|n| site.client.submit("job", n)));
    let ids: Vec<_> =
        site.client.submit_all(tasks).map_ok(|task| task.id().clone()).try_collect().await.unwrap();

    let mut listing = site.client.tasks().stream().map_ok(|task| task.id);
    let mut listed: Vec<_> = listing.by_ref().take(700).try_collect().await.unwrap();
    site.cluster.restart(0).await;
    site.client.submit("job", "too late").await.unwrap();
    listed.extend(listing.try_collect::<Vec<_>>().await.unwrap());
    assert!(listed == ids);
    eventually("the listing's consumer to go", || async {
        site.stream(WORK).await.cached_info().state.consumer_count == 0
    })
    .await;
}

#[tokio::test]
async fn a_listing_on_three_nodes_has_every_accepted_task() {
    let site = Site::three().await;
    let mut accepted = HashSet::new();
    for n in 0..20 {
        accepted.insert(site.client.submit("job", n).await.unwrap().id().clone());
        assert_eq!(
            all(site.client.tasks()).await.into_iter().map(|task| task.id).collect::<HashSet<_>>(),
            accepted
        );
    }
}
