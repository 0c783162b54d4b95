//! A namespace is copied while it works, and goes on elsewhere.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_client::admin::RestoreOptions;
use fencepost_client::run::{Ask, Child};
use fencepost_client::{Attempt, Client, Failure, NamespaceOptions, Payload, State, Task, Worker};
use fencepost_testkit::{Cluster, DEADLINE, eventually};
use futures::{StreamExt, TryStreamExt};

use super::take;
use crate::support::{HOUR, Site, Starts, echo, ended, ms, reaches, result};

const CHAINS: usize = 6;

/// A parent awaits three children, and an asker a person.
async fn serve(client: &Client) -> (Worker, Starts) {
    let starts = Starts::default();
    let seen = starts.clone();
    let worker = client.worker("run.*").concurrency(16).lease(ms(1500));
    let worker = worker.start(move |n: u32, attempt: Attempt| {
        seen.note(&attempt);
        async move {
            Ok::<u32, Failure>(match attempt.subject() {
                "run.parent" => {
                    let children = (0..3).map(|_| Child::new("run.child", n));
                    attempt.spawn("three", children).await?.all::<u32>().await?.iter().sum()
                }
                "run.asker" => {
                    attempt.ask("it", Ask::question("How many?")).await?.answer().await?.value
                }
                _ => n,
            })
        }
    });
    (worker.await.unwrap(), starts)
}

async fn subscribe(client: &Client) -> (Worker, Starts) {
    let starts = Starts::default();
    let seen = starts.clone();
    let subscriber = client.group("news", "late").only_new().subscriber();
    let subscriber = subscriber.start(move |_: u32, attempt| {
        seen.note(&attempt);
        async { Ok(()) }
    });
    (subscriber.await.unwrap(), starts)
}

async fn all(client: &Client, subject: &str) -> Vec<Task> {
    client.tasks().subject(subject).stream().try_collect().await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backup_under_load_is_one_instant_and_goes_on_on_a_new_cluster() {
    let old =
        Site::on(Cluster::three().await, NamespaceOptions::new().replicas(3).partitions(3)).await;
    let (client, large) = (&old.client, "x".repeat(700_000));
    let (_echo, _) = echo(client, "echo").await;
    let (_runs, _) = serve(client).await;
    assert_eq!(client.submit("echo", &large).result::<String>().await.unwrap(), large);
    let queued = client.submit("unserved", 1).await.unwrap();
    let delayed = client.submit("echo", 2).delay(HOUR).await.unwrap();
    let asker = client.submit("run.asker", 0).await.unwrap();
    reaches(&asker, State::Waiting).await;
    client.shared_log("notes").append("first").await.unwrap();
    let lease = client.lease("report").try_acquire().await.unwrap();
    lease.put("text", "kept").await.unwrap();
    let fence = lease.fence();
    lease.release().await.unwrap();
    client.publish("news", 0).await.unwrap();
    let (subscriber, _) = subscribe(client).await;
    client.publish("news", 1).await.unwrap().wait_up_to(DEADLINE).await.unwrap();
    subscriber.shutdown().await;
    let unhandled = client.publish("news", 2).await.unwrap();

    // Each link of a chain is submitted once the one before has ended, in whatever partition.
    let rounds = AtomicU32::new(0);
    let chains = (0..CHAINS as u32).map(async |chain| {
        for n in (chain..).step_by(CHAINS) {
            assert_eq!(client.submit("run.parent", n).result::<u32>().await.unwrap(), 3 * n);
            rounds.fetch_add(1, Ordering::Relaxed);
        }
    });
    let backup = async {
        eventually("some load", || async { rounds.load(Ordering::Relaxed) > 30 }).await;
        (rounds.load(Ordering::Relaxed), take(&old.connect().await).await)
    };
    let (before, (file, _folder)) = tokio::select! {
        taken = backup => taken,
        _ = futures::future::join_all(chains) => unreachable!("the load has no end"),
    };
    drop((_echo, _runs, old.cluster));

    let cluster = Cluster::three().await;
    let builder = Client::builder().servers(cluster.urls().join(","));
    let client = &builder.restore(&file, RestoreOptions::new().replicas(3)).await.unwrap();
    assert_eq!((client.namespace().replicas, client.namespace().partitions), (3, 3));

    let (parents, children) = (all(client, "run.parent").await, all(client, "run.child").await);
    let number = |task: &Task| task.payload.as_ref().unwrap().decode::<u32>().unwrap();
    let states: BTreeMap<_, _> = parents.iter().map(|task| (number(task), task.state)).collect();
    assert!(states.values().filter(|state| state.is_final()).count() >= before as usize);
    for (&n, state) in &states {
        let earlier = n.checked_sub(CHAINS as u32).map(|earlier| states.get(&earlier));
        assert!(earlier.is_none_or(|state| state == Some(&State::Succeeded)), "before {n}");
        let done = children.iter().filter(|child| number(child) == n && child.state.is_final());
        assert!(!state.is_final() || done.count() == 3, "{n} is ahead of its children");
    }
    assert!(children.iter().all(|child| states.contains_key(&number(child))));
    let finished = parents.iter().chain(&children).filter(|task| task.state.is_final());
    let finished: BTreeSet<_> = finished.map(|task| task.id.clone()).collect();

    let ((_runs, starts), (_echo, echoed)) = (serve(client).await, echo(client, "echo").await);
    let (_subscriber, handled) = subscribe(client).await;
    for parent in &parents {
        let done = ended(&client.task(&parent.id).unwrap()).await;
        assert_eq!(result::<u32>(&done), 3 * number(parent));
    }
    let question = client.inbox().next().await.unwrap().unwrap();
    client.question(&question.id).unwrap().answer(7, "operator").await.unwrap();
    assert_eq!(result::<u32>(&ended(&client.task(asker.id()).unwrap()).await), 7);
    assert!(starts.all().iter().all(|attempt| !finished.contains(attempt.id())));

    let again = client.submit("echo", &large).await.unwrap();
    assert!(again.is_duplicate() && again.result::<String>().await.unwrap() == large);
    let (_late, _) = echo(client, "unserved").await;
    assert_eq!(result::<u32>(&ended(&client.task(queued.id()).unwrap()).await), 1);
    client.submit("echo", 3).result::<Payload>().await.unwrap();
    let delayed = client.task(delayed.id()).unwrap().status().await.unwrap();
    assert_eq!((delayed.state, echoed.count()), (State::Queued, 1));

    assert_eq!(client.shared_log("notes").append("second").await.unwrap(), 2);
    let lease = client.lease("report").try_acquire().await.unwrap();
    assert!(lease.fence() > fence);
    assert_eq!(lease.get::<String>("text").await.unwrap().unwrap(), "kept");
    assert!(client.event(unhandled.id()).unwrap().wait_up_to(DEADLINE).await.unwrap().acknowledged);
    let tasks = client.group_tasks("late").await.unwrap().stream();
    let mut events: Vec<_> = tasks.map(|task| number(&task.unwrap())).collect().await;
    events.sort_unstable();
    assert_eq!((events, handled.count()), (vec![1, 2], 1));
}
