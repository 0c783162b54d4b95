//! Writes that queue up share atomic batches, and each still gets its own answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_nats::Message;
use fencepost_client::{Attempt, Client, ErrorKind, NamespaceOptions, Submitted};
use fencepost_testkit::{Cluster, DEADLINE, Proxy, eventually};
use futures::future::{join_all, try_join_all};
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::support::{Site, Starts, echo, refused};

const TASKS: u32 = 100;

async fn batching(url: &str) -> Client {
    Client::builder().servers(url).group_commit(true).connect().await.unwrap()
}

/// Sees each write that is sent to the work bucket.
struct Tap(async_nats::Client, async_nats::Subscriber);

impl Tap {
    async fn on(site: &Site) -> Self {
        let nats = async_nats::connect(site.cluster.urls()).await.unwrap();
        let writes = nats.subscribe("$KV.fp_default_work0.>").await.unwrap();
        let mut tap = Self(nats, writes);
        tap.writes().await;
        tap
    }

    /// Those since the last call.
    async fn writes(&mut self) -> Vec<Message> {
        self.0.publish("$KV.fp_default_work0.mark", "".into()).await.unwrap();
        let before = |write: &Message| std::future::ready(!write.subject.ends_with(".mark"));
        timeout(DEADLINE, self.1.by_ref().take_while(before).collect()).await.unwrap()
    }
}

fn is_batched(write: &Message) -> bool {
    write.headers.as_ref().is_some_and(|headers| headers.get("Nats-Batch-Id").is_some())
}

/// How many of the writes under this prefix were members of a batch, and how many went alone.
fn count(writes: &[Message], prefix: &str) -> (u32, u32) {
    let under = writes.iter().filter(|write| write.subject.contains(&format!("work0.{prefix}")));
    under.fold((0, 0), |(batched, alone), write| match is_batched(write) {
        true => (batched + 1, alone),
        false => (batched, alone + 1),
    })
}

async fn submit_at_once(client: &Client, subject: &str) -> Vec<Submitted> {
    try_join_all((0..TASKS).map(|n| client.submit(subject, n).into_future())).await.unwrap()
}

#[tokio::test]
async fn a_queue_of_writes_shares_batches_and_a_lone_one_goes_by_itself() {
    let site = Site::unpartitioned().await;
    let (client, mut tap) = (batching(&site.urls()).await, Tap::on(&site).await);
    for n in 0..5 {
        client.submit("lone", n).await.unwrap();
    }
    assert_eq!(count(&tap.writes().await, "task."), (0, 5));

    let tasks = submit_at_once(&client, "job").await;
    assert!(count(&tap.writes().await, "task.").0 > 0);

    // Each write of these is conditional on the revision that a batch gave the one before.
    let effects = Arc::new(AtomicUsize::new(0));
    let (seen, worker) = (effects.clone(), batching(&site.urls()).await.worker("job"));
    let worker = worker.concurrency(TASKS as usize).start(move |n: u32, attempt: Attempt| {
        let seen = seen.clone();
        async move {
            let effect = async |_| {
                seen.fetch_add(1, Ordering::SeqCst);
                Ok(n * 2)
            };
            let doubled: u32 = attempt.step("double").run(effect).await?;
            Ok(doubled)
        }
    });
    let _worker = worker.await.unwrap();
    for (task, n) in tasks.iter().zip(0..) {
        assert_eq!(task.result::<u32>().await.unwrap(), n * 2);
    }
    assert_eq!(effects.load(Ordering::SeqCst), TASKS as usize);
    assert!(count(&tap.writes().await, "state.").0 > 0);
}

#[tokio::test]
async fn a_refused_member_neither_fails_nor_unbatches_its_neighbours() {
    let site = Site::unpartitioned().await;
    let is_there = |n: u32| n % 10 == 9;
    for n in (0..TASKS).filter(|n| is_there(*n)) {
        site.client.submit("job", n).await.unwrap();
    }
    let (client, mut tap) = (batching(&site.urls()).await, Tap::on(&site).await);
    let tasks = submit_at_once(&client, "job").await;
    let duplicates: Vec<_> = tasks.iter().map(Submitted::is_duplicate).collect();
    assert_eq!(duplicates, (0..TASKS).map(is_there).collect::<Vec<_>>());
    let writes = tap.writes().await;
    let is_batched_again =
        |task: &Submitted| count(&writes, &format!("task.{}", task.id())) == (2, 0);
    assert!(tasks.iter().any(is_batched_again));
    let listed: Vec<_> = client.tasks().stream().try_collect().await.unwrap();
    assert_eq!(listed.len(), TASKS as usize);
}

#[tokio::test]
async fn writes_that_nobody_polls_hold_up_no_other_for_good() {
    let site = Site::unpartitioned().await;
    let client = batching(&site.urls()).await;
    let tasks = futures::stream::iter(0..TASKS).map(|n| client.submit("job", n));
    let mut unread = std::pin::pin!(client.submit_all(tasks));
    unread.next().await.unwrap().unwrap();
    client.submit("other", 1).await.unwrap();
    assert_eq!(unread.try_collect::<Vec<_>>().await.unwrap().len(), TASKS as usize - 1);
}

#[tokio::test]
async fn twins_that_queue_together_are_one_task() {
    let site = Site::unpartitioned().await;
    let client = batching(&site.urls()).await;
    let tasks = (0..TASKS).map(|n| client.submit("job", n % 20).into_future());
    let tasks = try_join_all(tasks).await.unwrap();
    assert_eq!(tasks.iter().filter(|task| !task.is_duplicate()).count(), 20);
}

#[tokio::test]
async fn a_member_that_is_denied_fails_alone() {
    let config = r#"authorization { users: [{ user: a, password: a, permissions: {
        publish: { deny: "$KV.fp_default_work0.task.secret.>" } } }] }
        no_auth_user: a"#;
    let site = Site::on(Cluster::single_with(config).await, NamespaceOptions::new()).await;
    let client = batching(&site.urls()).await;
    let subject = |n| if n % 25 == 24 { "secret" } else { "job" };
    let replies = join_all((0..TASKS).map(|n| client.submit(subject(n), n).into_future())).await;
    for (reply, n) in replies.into_iter().zip(0..) {
        match subject(n) {
            "job" => assert!(!reply.unwrap().is_duplicate()),
            _ => refused(reply, ErrorKind::Unauthorized, "task.secret"),
        }
    }
}

#[tokio::test]
async fn a_batch_whose_answer_is_lost_counts_once() {
    let site = Site::unpartitioned().await;
    let proxy = Proxy::start(site.cluster.url(0)).await;
    let (client, mut tap) = (batching(proxy.url()).await, Tap::on(&site).await);
    proxy.drop_replies();
    let heal = async {
        eventually("every task to be stored", || async {
            site.client.tasks().stream().count().await == TASKS as usize
        })
        .await;
        proxy.cut();
        proxy.heal();
    };
    let (tasks, ()) = tokio::join!(submit_at_once(&client, "job"), heal);
    assert!(count(&tap.writes().await, "task.").0 > 0);
    assert!(tasks.iter().all(|task| !task.is_duplicate()));
    let (_worker, starts) = echo(&site.client, "job").await;
    site.drained().await;
    assert_eq!(starts.count(), TASKS as usize);
}

#[tokio::test]
async fn a_broker_that_takes_only_small_batches_still_stores_every_write() {
    let config = "jetstream { limits { batch { max_msgs: 2 } } }";
    let site = Site::on(Cluster::single_with(config).await, NamespaceOptions::new()).await;
    let tasks = submit_at_once(&batching(&site.urls()).await, "job").await;
    assert!(tasks.iter().all(|task| !task.is_duplicate()));
}

#[tokio::test]
async fn only_a_busy_client_that_is_left_to_choose_times_the_broker() {
    let site = Site::unpartitioned().await;
    let mut tap = Tap::on(&site).await;
    site.client.submit("lone", 1).await.unwrap();
    let never = Client::builder().servers(site.urls()).group_commit(false).connect().await.unwrap();
    submit_at_once(&never, "first").await;
    let writes = tap.writes().await;
    assert_eq!((count(&writes, "task."), count(&writes, "probe.")), ((0, TASKS + 1), (0, 0)));

    submit_at_once(&site.client, "second").await;
    let bucket = site.bucket().await;
    eventually("the timing", || async { bucket.entry("probe.3").await.unwrap().is_some() }).await;
}

#[tokio::test]
async fn a_broker_that_is_killed_among_batches_loses_no_task_and_gives_none_two_owners() {
    let cluster = Cluster::single_with("jetstream { sync_interval: always }").await;
    let mut site = Site::on(cluster, NamespaceOptions::new()).await;
    let (client, starts) = (batching(&site.urls()).await, Starts::default());
    let (seen, worker) = (starts.clone(), batching(&site.urls()).await.worker("job"));
    let worker = worker.concurrency(64).start(move |n: u32, attempt| {
        seen.note(&attempt);
        async move { Ok(n) }
    });
    let _worker = worker.await.unwrap();
    let all = futures::stream::iter(0..6 * TASKS).map(|n| client.submit("job", n).result::<u32>());
    let kills = async {
        for round in [1, 3] {
            starts.reach(round * TASKS as usize).await;
            site.cluster.kill(0).await;
            site.cluster.restart(0).await;
        }
    };
    let (results, ()) = tokio::join!(all.buffered(128).try_collect::<Vec<_>>(), kills);
    assert_eq!(results.unwrap(), (0..6 * TASKS).collect::<Vec<_>>());
    let mut claims: Vec<_> = starts.all().iter().map(|it| (it.id().clone(), it.fence())).collect();
    claims.sort();
    assert!(claims.windows(2).all(|pair| pair[0] != pair[1]));
}
