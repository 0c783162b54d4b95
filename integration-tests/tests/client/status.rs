//! Counting tasks, explaining them, and following their changes.

use std::time::Duration;

use fencepost_client::admin::{Search, Status, SubjectStatus};
use fencepost_client::run::Child;
use fencepost_client::{Attempt, Client, ErrorKind, Failure, NamespaceOptions, State};
use fencepost_testkit::{Cluster, DEADLINE, eventually};
use futures::{StreamExt, TryStreamExt};

use crate::support::{HOUR, Site, echo, ended, ms, reaches, refused};

fn of(status: &Status, subject: &str) -> SubjectStatus {
    status.subjects.iter().find(|it| it.subject == subject).cloned().unwrap_or_default()
}

fn counts(it: &SubjectStatus) -> [u64; 7] {
    [it.backlog, it.delayed, it.running, it.succeeded, it.failed, it.cancelled, it.workers]
}

fn alarms(status: &Status) -> Vec<(&str, &str)> {
    status.alarms.iter().map(|alarm| (&*alarm.subject, alarm.kind)).collect()
}

async fn status_when(client: &Client, holds: impl Fn(&Status) -> bool) -> Status {
    eventually("the status", || async { client.status().await.ok().filter(&holds) }).await
}

#[tokio::test]
async fn a_monitor_a_keeper_and_a_walk_count_alike() {
    let site =
        Site::on(Cluster::three().await, NamespaceOptions::new().replicas(3).partitions(3)).await;
    let client = &site.client;
    let worker =
        client.worker("job.*").name("a b").concurrency(2).start(async |n: u64, _| match n {
            0..5 => Ok(n),
            5..11 => Err(Failure::give_up("no")),
            _ => std::future::pending().await,
        });
    let worker = worker.await.unwrap();
    for n in 0..11 {
        ended(&client.submit("job.a", n).await.unwrap()).await;
    }
    reaches(&client.submit("job.a", 99).await.unwrap(), State::Running).await;
    client.submit("job.a", 100).delay(HOUR).await.unwrap();
    client.pause("held", None).await.unwrap();
    for (subject, n) in [("lost", 1), ("lost", 2), ("held", 1)] {
        client.submit(subject, n).await.unwrap();
    }
    client.submit("lost", 3).await.unwrap().cancel().await.unwrap();

    let check = |status: Status| {
        assert_eq!(counts(&of(&status, "job.a")), [0, 1, 1, 5, 6, 0, 1]);
        assert_eq!(counts(&of(&status, "lost")), [2, 0, 0, 0, 0, 1, 0]);
        assert_eq!(
            alarms(&status),
            [("held", "paused"), ("job.a", "failing"), ("lost", "no_worker")]
        );
        assert!(
            of(&status, "lost").oldest_wait_seconds.is_some()
                && of(&status, "job.a").finished_per_second > 0.0
        );
        assert_eq!((&*status.workers[0].name, status.workers[0].slots), ("a b", Some(2)));
    };
    check(client.status().await.unwrap());
    let other = site.connect().await;
    let keeper = other.keeper();
    check(
        eventually("a keeper's counts", || async { keeper.monitor()?.status().await.ok() }).await,
    );
    keeper.stop().await;
    let monitor = other.monitor();
    check(eventually("a monitor's counts", || async { monitor.status().await.ok() }).await);

    let failed = Search::new().subject("job.>").state(State::Failed);
    let first = monitor.search(&failed.clone().limit(4), |_| true).await.unwrap();
    let rest = monitor.search(&failed.after(first.next.unwrap()), |_| true).await.unwrap();
    assert_eq!((first.tasks.len(), rest.tasks.len(), rest.next), (4, 2, None));
    let id = &rest.tasks[0].id;
    for text in [id.as_str(), &id.as_str()[..14], &id.as_str()[6..16]] {
        assert_eq!(
            monitor.search(&Search::new().text(text), |_| true).await.unwrap().tasks,
            rest.tasks[..1]
        );
    }
    assert!(monitor.search(&Search::new(), |_| false).await.unwrap().tasks.is_empty());
    refused(
        monitor.search(&Search::new().after("x"), |_| true).await,
        ErrorKind::InvalidInput,
        "next",
    );
    let history = monitor.history(|subject| subject == "job.a").await.unwrap();
    assert_eq!((history.iter().map(|it| it.succeeded).sum::<u64>(), history[359].backlog), (5, 1));

    // What was written before a question is in its answer, and totals begin with the monitor.
    client.task(id).unwrap().retry().await.unwrap();
    ended(&client.task(id).unwrap()).await;
    let totals = monitor.totals().await.unwrap().remove(1);
    assert_eq!((&*totals.subject, totals.submitted, totals.failed), ("job.a", 1, 1));
    drop(worker);
    status_when(client, |status| status.workers.is_empty()).await;
}

#[tokio::test]
async fn with_a_monitor_a_status_reads_no_record() {
    let site = Site::single().await;
    site.client.submit("job", 1).await.unwrap();
    let _monitor = site.connect().await.monitor();
    let spy = async_nats::connect(site.urls()).await.unwrap();
    let mut answers = spy.subscribe("fencepost.default.status.*").await.unwrap();
    let mut foreign = spy.subscribe("elsewhere").await.unwrap();
    spy.flush().await.unwrap();
    eventually("the monitor's answer", || async {
        spy.publish_with_reply("fencepost.default.status", "elsewhere", "".into()).await.unwrap();
        let mut walks = spy.subscribe("$JS.API.CONSUMER.CREATE.>").await.unwrap();
        spy.flush().await.unwrap();
        assert_eq!(of(&site.client.status().await.unwrap(), "job").backlog, 1);
        spy.flush().await.unwrap();
        walks.unsubscribe().await.unwrap();
        walks.count().await == 0
    })
    .await;
    answers.unsubscribe().await.unwrap();
    assert!(
        answers.filter(|answer| std::future::ready(!answer.payload.is_empty())).count().await > 0
    );
    foreign.unsubscribe().await.unwrap();
    assert_eq!(
        foreign.filter(|message| std::future::ready(message.status.is_none())).count().await,
        0
    );
}

#[tokio::test]
async fn a_monitor_forgets_what_the_broker_has_removed() {
    let site = Site::unpartitioned().await;
    let monitor = site.client.monitor();
    site.client.submit("old", 1).await.unwrap();
    let subjects = async || {
        Some(Vec::from_iter(monitor.status().await.ok()?.subjects.into_iter().map(|it| it.subject)))
    };
    eventually("the task", || async { subjects().await.is_some_and(|all| all == ["old"]) }).await;
    site.stream(crate::support::WORK).await.purge().await.unwrap();
    site.client.submit("new", 1).await.unwrap();
    eventually("a sweep", || async { subjects().await.is_some_and(|all| all == ["new"]) }).await;
}

#[tokio::test]
async fn an_explanation_names_the_obstacle_even_far_down_a_run() {
    let site = Site::single().await;
    let client = &site.client;
    let explains = async |id: &str, words: &str| {
        let told = || async {
            Some(client.task(id).unwrap().explain().await.unwrap())
                .filter(|it| it.now.contains(words))
        };
        eventually(words, told).await
    };
    let lone = client.submit("lone", 1).await.unwrap();
    let id = lone.id().as_str();
    let told = explains(id, "no worker serves this subject").await;
    assert!(
        told.advice.unwrap().contains("fencepost work lone") && told.next.contains("it expires")
    );
    client.pause("lone", Some("a bad deploy")).await.unwrap();
    explains(id, "lone is paused (\"a bad deploy\")").await;
    client.resume("lone").await.unwrap();

    let claiming = client.worker("lone").name("ada").lease(Duration::from_secs(2));
    let claim = claiming.claim(DEADLINE).await.unwrap().unwrap();
    let told = explains(id, "\"ada\"").await;
    assert_eq!(
        (told.holder.as_deref(), told.fence, told.attempts),
        (Some("ada"), Some(claim.fence), 1)
    );
    explains(id, "ran out").await;
    lone.cancel().await.unwrap();
    assert!(explains(id, "was cancelled").await.advice.unwrap().contains("task retry"));
    let later = client.submit("lone", 2).delay(HOUR).await.unwrap();
    explains(later.id().as_str(), "may not run for another 59m").await;

    let keyed = client
        .worker("keyed")
        .name("bob")
        .concurrency(2)
        .start(async |_: u64, _| std::future::pending::<Result<(), _>>().await);
    let _keyed = keyed.await.unwrap();
    reaches(&client.submit("keyed", 1).concurrency_key("k", 1).await.unwrap(), State::Running)
        .await;
    let second = client.submit("keyed", 2).concurrency_key("k", 1).await.unwrap();
    explains(second.id().as_str(), "key \"k\" is held by bob").await;

    let boss = client.worker("boss").start(async |depth: u64, attempt: Attempt| {
        let last =
            if depth == 0 { Child::new("missing", 0) } else { Child::new("boss", depth - 1) };
        let results: Vec<u64> =
            attempt.spawn("parts", [Child::new("easy", 0), last]).await?.all().await?;
        Ok(results[0])
    });
    let (_boss, _easy) = (boss.await.unwrap(), echo(client, "easy").await);
    let root = client.submit("boss", 2).await.unwrap();
    let below = eventually("the task at the bottom", || async {
        let told = explains(root.id().as_str(), "all 2 children \"parts\"").await;
        told.blocked_by.filter(|below| below.id.subject() == "missing")
    });
    assert!(below.await.now.contains("no worker serves this subject"));
}

#[tokio::test]
async fn changes_come_once_each_and_outlast_a_restart() {
    let mut site = Site::on(Cluster::single().await, NamespaceOptions::new().partitions(2)).await;
    let client = site.client.clone();
    client.submit("job", "before").delay(HOUR).await.unwrap();
    refused(client.changes("a..b").await.map(drop), ErrorKind::InvalidInput, "empty token");
    let mut changes = client.changes("job").await.unwrap();
    let mut next = async || {
        let change =
            tokio::time::timeout(DEADLINE, changes.try_next()).await.unwrap().unwrap().unwrap();
        (change.id, change.state, change.generation)
    };
    client.submit("other", 1).await.unwrap();
    let task = client.submit("job", 1).await.unwrap();
    let id = task.id().clone();
    assert_eq!(next().await, (id.clone(), State::Queued, 1));
    let claim = client.worker("job").claim(DEADLINE).await.unwrap().unwrap();
    assert_eq!(next().await, (id.clone(), State::Running, 1));
    task.under(claim.fence).heartbeat().await.unwrap();
    assert!(tokio::time::timeout(ms(300), next()).await.is_err(), "a renewal is no change");

    site.cluster.restart(0).await;
    task.cancel().await.unwrap();
    assert_eq!(next().await, (id.clone(), State::Cancelled, 1));
    task.retry().await.unwrap();
    assert_eq!(next().await, (id, State::Queued, 2));
}
