//! The broker's limits and habits that a client must allow for.

use std::collections::HashSet;

use fencepost_client::admin::BackupOptions;
use fencepost_client::run::Child;
use fencepost_client::{Client, ErrorKind, Failure, NamespaceOptions, Payload, State};
use fencepost_testkit::{Cluster, DEADLINE, Port, eventually};
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::support::{HOUR, Site, WORK, echo, ended, ms, refused};

#[tokio::test]
async fn a_small_max_request_batch_stops_no_worker_listing_or_backup() {
    let cluster = Cluster::single_with("jetstream { limits { max_request_batch: 3 } }").await;
    let site = Site::on(cluster, NamespaceOptions::new()).await;
    let _worker = echo(&site.client, "job").await;
    for n in 0..20 {
        let task = site.client.submit("job", n).await.unwrap();
        assert_eq!(ended(&task).await.state, State::Succeeded);
    }
    let listed: Vec<_> = site.connect().await.tasks().stream().try_collect().await.unwrap();
    assert_eq!(listed.len(), 20);
    let folder = tempfile::tempdir().unwrap();
    let (client, file) = (site.connect().await, folder.path().join("backup"));
    assert!(client.backup(&file, BackupOptions::new()).await.unwrap().records >= 40);
}

#[tokio::test]
async fn tasks_are_listed_when_the_account_allows_no_more_consumers() {
    let limited = "accounts { A { jetstream { max_consumers: 1 }, users: [{ user: a, password: a }] } }\n\
                   no_auth_user: a";
    let site = Site::on(Cluster::single_with(limited).await, NamespaceOptions::new()).await;
    let _worker = echo(&site.client, "job").await;
    ended(&site.client.submit("job", 1).await.unwrap()).await;
    let listed: Vec<_> = site.client.tasks().stream().try_collect().await.unwrap();
    assert_eq!(listed.len(), 1);
}

#[tokio::test]
async fn more_leases_than_fit_in_a_message_are_listed_through_a_leaf_node() {
    let (port, small) = (Port::reserve(), "max_payload: 65536");
    let at = port.address();
    let hub = format!("{small}\njetstream {{ domain: hub }}\nleafnodes {{ listen: \"{at}\" }}");
    let site = Site::on(Cluster::single_with(&hub).await, NamespaceOptions::new()).await;
    let names: Vec<_> = (0..500).map(|n| format!("{n:0>120}")).collect();
    let take =
        async |name| site.client.lease(name).ttl(HOUR).try_acquire().await.map(|it| it.detach());
    try_join_all(names.iter().map(take)).await.unwrap();

    let remotes = format!("remotes: [{{ url: \"nats://{at}\" }}]");
    let leaf = format!("{small}\njetstream {{ domain: edge }}\nleafnodes {{ {remotes} }}");
    let leaf = Cluster::single_with(&leaf).await;
    let connect = || Client::builder().servers(leaf.url(0)).jetstream_domain("hub").connect();
    let client = eventually("the leaf to link up", || async { connect().await.ok() }).await;
    let listed: Vec<_> = client.leases().map_ok(|lease| lease.name).try_collect().await.unwrap();
    assert_eq!(listed, names);
}

#[tokio::test]
async fn the_refusal_of_a_repeat_does_not_say_that_the_write_was_not_stored() {
    let site = Site::unpartitioned().await;
    let (client, link) = site.connect_through_proxy().await;
    client.submit("warm", ()).await.unwrap();
    link.drop_replies();
    let submitting = tokio::spawn(async move { client.submit("job", 1).await });
    let jobs = || site.client.tasks().subject("job").stream().count();
    eventually("the write to land", || async { jobs().await == 1 }).await;

    // Like a limit of the account, a seal is checked before the write's own condition.
    let mut config = site.stream(WORK).await.cached_info().config.clone();
    config.sealed = true;
    site.jetstream().await.update_stream(config).await.unwrap();
    link.heal();
    refused(submitting.await.unwrap(), ErrorKind::Unavailable, "may have been stored");
}

#[tokio::test]
async fn on_a_cluster_each_pull_has_a_reply_subject_of_its_own() {
    let site = Site::three().await;
    let spy = async_nats::connect(site.cluster.url(0)).await.unwrap();
    let pulls = spy.subscribe("$JS.API.CONSUMER.MSG.NEXT.>").await.unwrap();
    let _worker = echo(&site.client, "job").await;
    let replies =
        pulls.take(3).map(|pull| pull.reply.unwrap().into_string()).collect::<HashSet<_>>();
    assert_eq!(timeout(DEADLINE, replies).await.unwrap().len(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_steady_flow_of_parked_tasks_holds_up_no_redelivery() {
    let site = Site::unpartitioned().await;
    let worker = site.client.worker("job").concurrency(256).start(async |n: Payload, _| Ok(n));
    let _worker = worker.await.unwrap();
    let client = &site.client;
    let flow = join_all((0..8).map(async |lane| {
        for n in 0.. {
            client.submit("job", (lane, n)).delay(HOUR / 10).await.unwrap();
        }
    }));
    let due = async { ended(&client.submit("job", "due").delay(ms(500)).await.unwrap()).await };
    tokio::select! {
        _ = flow => unreachable!(),
        task = due => assert_eq!(task.state, State::Succeeded),
    }
}

/// The walks of a task's steps and spawns end in a write that is conditional on a wildcard.
#[tokio::test]
async fn on_a_cluster_a_failed_task_undoes_its_steps_and_cancels_its_children() {
    let site = Site::three().await;
    let (_undoer, undone) = echo(&site.client, "undo").await;
    let worker = site.client.worker("job").start(async |(), attempt| {
        for name in ["one", "two"] {
            attempt.step(name).undo(Child::new("undo", name)).run(async |_| Ok(1)).await?;
        }
        attempt.spawn("idle", [Child::new("idle", ())]).await?;
        Err::<(), _>(Failure::give_up("as planned"))
    });
    let _worker = worker.await.unwrap();
    site.client.submit("job", ()).await.unwrap();
    undone.reach(2).await;
    let cancelled = || site.client.tasks().subject("idle").state(State::Cancelled).stream().count();
    eventually("the child to be cancelled", || async { cancelled().await == 1 }).await;
}
