//! Partitions over three brokers.

use std::collections::BTreeSet;

use fencepost_client::admin::{Level, RestoreOptions};
use fencepost_client::run::{Ask, Child};
use fencepost_client::trust::{Identity, Vote};
use fencepost_client::{Client, ClientBuilder, Failure, NamespaceOptions, State, Task};
use fencepost_testkit::{Cluster, DEADLINE, eventually};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt};
use serde_json::json;

use crate::runs::team::serve;
use crate::support::{Site, echo, ended, ms, result, work};
use crate::trust::team::Team;

const PARTITIONS: u32 = 4;

/// How many partitions each broker leads, the fewest first.
async fn shares(cluster: &Cluster) -> [usize; 3] {
    let mut shares = [0; 3];
    for partition in 0..PARTITIONS {
        shares[cluster.stream_leader(&work(partition)).await] += 1;
    }
    shares.sort_unstable();
    shares
}

fn builder(site: &Site) -> ClientBuilder {
    Client::builder().servers(site.urls())
}

async fn doctor(site: &Site) -> Level {
    let findings = builder(site).doctor().run().await.unwrap();
    findings.into_iter().find(|found| found.check == "partitions").unwrap().level
}

async fn all(client: &Client, subject: &str) -> Vec<Task> {
    client.tasks().subject(subject).stream().try_collect().await.unwrap()
}

#[tokio::test]
async fn single_replicas_are_spread_although_one_broker_has_the_most_room() {
    let room = ["1GB", "1GB", "2GB"].map(|size| format!("jetstream {{ max_file_store: {size} }}"));
    let cluster = Cluster::three_unlike(room.each_ref().map(String::as_str)).await;
    let site = Site::on(cluster, NamespaceOptions::new().partitions(PARTITIONS)).await;
    assert_eq!((shares(&site.cluster).await, doctor(&site).await), ([1, 1, 2], Level::Ok));

    // A bucket that `init` makes again goes where the brokers put it.
    for partition in 0..PARTITIONS {
        site.jetstream().await.delete_stream(work(partition)).await.unwrap();
    }
    let client = builder(&site).init(NamespaceOptions::new()).await.unwrap();
    assert_eq!((shares(&site.cluster).await, doctor(&site).await), ([0, 0, 4], Level::Warning));

    let submit = |n: u32| client.submit("job", n).into_future();
    try_join_all((0..40).map(submit)).await.unwrap();
    let led = builder(&site).balance().await.unwrap();
    assert!(led.iter().all(|it| it.moved_from.is_none()), "one with records stays: {led:?}");

    let (file, _folder) = crate::backup::take(&client).await;
    let restored = builder(&site).restore(&file, RestoreOptions::new().replace()).await.unwrap();
    assert_eq!((shares(&site.cluster).await, all(&restored, "job").await.len()), ([1, 1, 2], 40));
    for partition in 0..PARTITIONS {
        assert_eq!(site.stream(&work(partition)).await.cached_info().config.num_replicas, 1);
    }
}

#[tokio::test]
async fn replicated_partitions_are_led_evenly_and_again_after_a_restart() {
    let options = NamespaceOptions::new().replicas(3).partitions(PARTITIONS);
    let mut site = Site::on(Cluster::three().await, options).await;
    assert_eq!(shares(&site.cluster).await, [1, 1, 2]);
    site.cluster.stop(0).await;
    assert_eq!(shares(&site.cluster).await[0], 0);
    site.cluster.restart(0).await;
    site.cluster.settle().await;
    eventually("a warning", || async { doctor(&site).await == Level::Warning }).await;
    eventually("an even spread", || async {
        builder(&site).balance().await.is_ok() && shares(&site.cluster).await == [1, 1, 2]
    })
    .await;
    assert_eq!(doctor(&site).await, Level::Ok);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_feature_works_across_partitions() {
    const EACH: u32 = 8;
    let (cluster, administrator) = (Cluster::three().await, Identity::generate());
    let options = NamespaceOptions::new().replicas(3).partitions(PARTITIONS).require_signatures();
    let admin = Client::builder().servers(cluster.urls().join(",")).identity(administrator.clone());
    let client = admin.init(options).await.unwrap();
    let team = Team { site: Site { cluster, client }, administrator };
    let client = team.admin();

    let (_worker, notes) = serve(client, async |payload, attempt, notes| match attempt.subject() {
        "parent" => {
            let children = (0..EACH).map(|n| Child::new("child", n).concurrency_key("one", 1));
            let sum: u32 = attempt.spawn("all", children).await?.all::<u32>().await?.iter().sum();
            let asked = attempt.ask("more", Ask::question("How many more?")).await?;
            Ok(json!(sum + asked.answer::<u32>().await?.value))
        }
        "child" => {
            let begun = notes.add("begun");
            let value = attempt.step("copy").run(async |_| Ok(payload)).await?;
            assert_eq!(notes.add("ended"), begun, "two ran under one key");
            Ok(value)
        }
        "trip" => {
            attempt.step("book").undo(Child::new("undo", 0)).run(async |_| Ok(())).await?;
            Err(Failure::give_up("sold out"))
        }
        subject => Ok(json!(notes.add(subject))),
    })
    .await;
    let parent = client.submit("parent", 0).await.unwrap();
    let question =
        eventually("a question", || async { client.inbox().next().await }).await.unwrap();
    client.question(&question.id).unwrap().answer(100, "operator").await.unwrap();
    assert_eq!(result::<u32>(&ended(&parent).await), 128);
    assert_eq!(notes.count("ended"), EACH as usize);

    try_join_all((0..EACH).map(|n| client.submit("trip", n).wait())).await.unwrap();
    notes.reach("undo", EACH as usize).await;

    let subscriber = client.group("news", "mail").subscriber().semaphore("post", 2);
    let _subscriber =
        subscriber.rate_limit("rate", 100, ms(100)).start(async |n: u32, _| Ok(n)).await.unwrap();
    for n in 0..EACH {
        assert!(
            client
                .publish("news", n)
                .await
                .unwrap()
                .wait_up_to(DEADLINE)
                .await
                .unwrap()
                .acknowledged
        );
    }

    let mut voters = Vec::new();
    for name in ["a", "b", "c"] {
        voters.push(echo(&team.agent(name).await.client, "judge.it").await);
    }
    assert_eq!(client.submit("judge.it", 7).vote(Vote::of(3)).result::<u32>().await.unwrap(), 7);

    client.pause("held", None).await.unwrap();
    let held = try_join_all((0..40).map(|n| client.submit("held", n).into_future())).await.unwrap();
    client.submit("free", 0).wait().await.unwrap();
    let (file, _folder) = crate::backup::take(client).await;
    assert_eq!(notes.count("held"), 0);
    client.resume("held").await.unwrap();
    notes.reach("held", held.len()).await;
    let listed: BTreeSet<_> = all(client, "held").await.into_iter().map(|task| task.id).collect();
    assert_eq!(listed, held.iter().map(|task| task.id().clone()).collect());
    for partition in 0..PARTITIONS {
        let stream = team.site.stream(&work(partition)).await;
        let keys = format!("$KV.fp_default_work{partition}.task.held.*");
        assert!(stream.get_last_raw_message_by_subject(&keys).await.is_ok(), "none in {partition}");
    }

    let cluster = Cluster::single().await;
    let admin = Client::builder().servers(cluster.url(0)).identity(team.administrator.clone());
    let restored = admin.restore(&file, RestoreOptions::new().replicas(1)).await.unwrap();
    assert_eq!(result::<u32>(&ended(&restored.task(parent.id()).unwrap()).await), 128);
    let states: Vec<_> = all(&restored, "held").await.iter().map(|task| task.state).collect();
    assert_eq!(states, [State::Queued; 40]);
}
