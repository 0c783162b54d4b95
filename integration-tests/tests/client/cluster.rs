//! Three nodes, with leaders that change.

use std::collections::HashSet;

use fencepost_client::{Client, ErrorKind, NamespaceOptions, State};
use fencepost_testkit::{Cluster, eventually};
use futures::future::{join_all, try_join_all};
use tokio_util::sync::CancellationToken;

use crate::support::{Site, WORK, echo, ended, ms, refused, result};

async fn one_client_per_node(site: &Site) -> Vec<Client> {
    try_join_all(site.cluster.urls().into_iter().map(Client::connect)).await.unwrap()
}

#[tokio::test]
async fn l5_an_accepted_task_is_found_through_any_node_across_leader_changes() {
    let site = Site::three().await;
    let clients = one_client_per_node(&site).await;
    let done = CancellationToken::new();
    let churn = async {
        for _ in 0..4 {
            site.cluster.step_down(WORK).await;
        }
        done.cancel();
    };
    let check = async {
        let mut n = 0;
        while !done.is_cancelled() || n < 300 {
            let task = clients[n % 3].submit("job", n).await.unwrap();
            let found = clients[(n + 1) % 3].task(task.id()).unwrap().status().await;
            assert_eq!(found.unwrap().state, State::Queued);
            n += 1;
        }
    };
    tokio::join!(churn, check);
}

#[tokio::test]
async fn l5_an_isolated_ex_leader_never_says_not_found() {
    let mut site = Site::three().await;
    let old = site.cluster.stream_leader(WORK).await;
    let connect = |node| {
        Client::builder().servers(site.cluster.url(node)).request_timeout(ms(1500)).connect()
    };
    let (stranded, majority) = (connect(old).await.unwrap(), connect((old + 1) % 3).await.unwrap());
    let id = fencepost_client::TaskId::derive(
        "job",
        &fencepost_client::Payload::from_json("1").unwrap(),
        &Default::default(),
    )
    .unwrap();
    refused(stranded.task(&id).unwrap().status().await, ErrorKind::NotFound, "not found");

    site.cluster.isolate(old).await;
    // It still believes that it leads, but the others may have accepted the task by now.
    refused(stranded.task(&id).unwrap().status().await, ErrorKind::Unavailable, "");
    eventually("the majority to accept the task", || async {
        majority.submit("job", 1).await.is_ok()
    })
    .await;
    refused(stranded.task(&id).unwrap().status().await, ErrorKind::Unavailable, "");

    site.cluster.heal(old);
    eventually("the node to rejoin", || async {
        let found = stranded.task(&id).unwrap().status().await;
        assert!(!found.as_ref().is_err_and(|error| error.kind() == ErrorKind::NotFound));
        found.is_ok()
    })
    .await;
}

#[tokio::test]
async fn racing_submitters_on_every_node_make_one_task_and_one_is_told_it_is_new() {
    let site = Site::three().await;
    let clients = one_client_per_node(&site).await;
    for round in 0..30 {
        let replies = join_all(
            clients.iter().cycle().take(12).map(|client| client.submit("job", round).into_future()),
        );
        let new = replies.await.into_iter().filter(|reply| !reply.as_ref().unwrap().is_duplicate());
        assert_eq!(new.count(), 1);
    }
}

#[tokio::test]
async fn nothing_is_lost_or_run_twice_when_the_leader_is_killed_under_load() {
    const TASKS: u32 = 1500;
    let mut site =
        Site::on(Cluster::three().await, NamespaceOptions::new().replicas(3).partitions(2)).await;
    let (_a, starts_a) = echo(&site.connect().await, "job").await;
    let (_b, starts_b) = echo(&site.connect().await, "job").await;
    let leader = site.cluster.stream_leader(WORK).await;
    let client =
        Client::builder().servers(site.urls()).request_timeout(ms(60_000)).connect().await.unwrap();
    let submitters = join_all((0..30).map(async |lane| {
        for n in (lane..TASKS).step_by(30) {
            let task = client.submit("job", n).await.unwrap();
            assert_eq!(result::<u32>(&ended(&task).await), n);
        }
    }));
    let killer = async {
        starts_a.reach(100).await;
        site.cluster.kill(leader).await;
    };
    tokio::join!(submitters, killer);

    let starts = [starts_a.all(), starts_b.all()].concat();
    let distinct: HashSet<_> = starts.iter().map(|attempt| attempt.id()).collect();
    assert_eq!((starts.len(), distinct.len()), (TASKS as usize, TASKS as usize));
}
