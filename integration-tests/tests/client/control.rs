//! Pausing subjects, and changing tasks in bulk.

use std::sync::Arc;

use fencepost_client::admin::{Bulk, Handled};
use fencepost_client::{Client, ErrorKind, Failure, NamespaceOptions, State};
use fencepost_testkit::{Cluster, DEADLINE, eventually, eventually_within};
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::sync::Semaphore;

use crate::support::{HOUR, Site, echo, ended, ms, reaches, refused};
use crate::trust::team::Team;

async fn submit(client: &Client, subject: &str, count: usize) {
    try_join_all((0..count).map(|n| client.submit(subject, n).into_future())).await.unwrap();
}

async fn run(bulk: Bulk) -> Vec<Handled> {
    bulk.stream().try_collect().await.unwrap()
}

#[tokio::test]
async fn a_pause_holds_every_worker_and_a_resume_wakes_the_backlog() {
    let site = Site::on(Cluster::three().await, NamespaceOptions::new().replicas(3).partitions(2));
    let site = site.await;
    let (client, other) = (&site.client, site.connect().await);
    let gate = Arc::new(Semaphore::new(0));
    let waits = gate.clone();
    let slow = client.worker("job.a").start(move |n: u64, _| {
        let waits = waits.clone();
        async move { Ok(waits.acquire().await.map_or(n, |_| n)) }
    });
    let slow = slow.await.unwrap();
    let running = client.submit("job.a", 9999).await.unwrap();
    reaches(&running, State::Running).await;

    let pause = client.pause("job.a", Some("a bad deploy")).await.unwrap();
    assert_eq!(client.pause("job.a", None).await.unwrap(), pause);
    assert_eq!(other.paused().await.unwrap(), [pause]);
    gate.close();
    assert_eq!(ended(&running).await.state, State::Succeeded);

    submit(client, "job.a", 300).await;
    let (_wide, starts) = echo(&other, "job.>").await;
    let hurried = client.submit("job.a", -1).deadline(ms(300)).await.unwrap();
    assert_eq!(ended(&client.submit("job.b", 1).await.unwrap()).await.state, State::Succeeded);
    for subject in ["job.a", "*.a"] {
        assert_eq!(other.worker(subject).claim(ms(50)).await.unwrap(), None);
    }
    let expired = ended(&hurried).await;
    assert_eq!((expired.state, expired.attempts, starts.count()), (State::Expired, 0, 1));
    // The wide worker has met the backlog about once, and the narrow one has stopped pulling.
    let queues = eventually("the backlog to be parked", || async {
        let queues = site.queues().await;
        let wide = queues.iter().find(|queue| queue.name.starts_with("work_job_all")).unwrap();
        (wide.num_pending == 0).then_some(queues)
    });
    for queue in queues.await {
        match queue.name.starts_with("work_job_a_") {
            true => assert!(queue.num_pending > 50, "{queue:?}"),
            false => assert!(queue.delivered.consumer_sequence < 600, "{queue:?}"),
        }
    }

    client.pause("*.a", None).await.unwrap();
    let first = client.resume("job.a").await.unwrap();
    assert!(first.resumed && first.still_paused[0].holds("job.a"));
    drop(slow);
    assert!(client.resume("*.a").await.unwrap().still_paused.is_empty());
    // Left alone, the first parked delivery would come back after 10 s.
    eventually_within(ms(7000), "the backlog to run", || async { starts.count() > 250 }).await;
    assert!(starts.all().iter().all(|attempt| attempt.number() == 1));
    assert!(!client.resume("*.a").await.unwrap().resumed);
    refused(client.pause("a..b", None).await, ErrorKind::InvalidInput, "empty token");
    refused(client.pause("a", Some(&"x".repeat(257))).await, ErrorKind::InvalidInput, "257 bytes");
}

#[tokio::test]
async fn where_signatures_are_required_only_a_signed_record_pauses() {
    let team = Team::new().await;
    let (planner, writer) = (team.agent("planner").await, team.agent("writer").await);
    let unsigned = team.site.connect().await;
    refused(unsigned.pause("job", None).await, ErrorKind::Forbidden, "no identity");
    assert_eq!(planner.pause("job", None).await.unwrap().by.as_deref(), Some("planner"));
    let task = planner.submit("job", 1).await.unwrap();
    assert_eq!(writer.worker("*").claim(ms(100)).await.unwrap(), None);
    let bulk = unsigned.tasks().cancel().unwrap().stream().try_collect::<Vec<_>>().await;
    refused(bulk, ErrorKind::Forbidden, "no identity");

    // The same record without its seal.
    let lasting = team.site.jetstream().await.get_key_value("fp_default_lasting").await.unwrap();
    let sealed = lasting.get("paused").await.unwrap().unwrap();
    let mut rest = &sealed[..];
    rmpv::decode::read_value(&mut rest).unwrap();
    assert!(!rest.is_empty());
    lasting.put("paused", sealed.slice(..sealed.len() - rest.len())).await.unwrap();
    assert_eq!(unsigned.paused().await.unwrap(), []);
    assert_eq!(writer.worker("*").claim(DEADLINE).await.unwrap().unwrap().id, *task.id());
    planner.pause("other", None).await.unwrap();
    assert_eq!(unsigned.paused().await.unwrap().len(), 1);
}

#[tokio::test]
async fn a_bulk_change_takes_each_match_once() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().partitions(3)).await;
    let client = &site.client;
    let failing = client.worker("job").concurrency(16).start(async |n: u64, _| {
        Err::<u64, _>(Failure::give_up(if n < 90 { "quota spent" } else { "bad input" }))
    });
    let _failing = failing.await.unwrap();
    submit(client, "job", 100).await;
    submit(client, "idle", 5).await;
    let failed = async || {
        let failed = client.tasks().state(State::Failed).stream();
        Some(failed.try_collect::<Vec<_>>().await.unwrap()).filter(|all| all.len() == 100)
    };
    eventually("the tasks to fail", failed).await;

    let quota = || client.tasks().error("quota").newer_than(HOUR).retry().unwrap();
    let planned = run(quota().dry_run()).await;
    assert!(planned.len() == 90 && planned.iter().all(|task| !task.done));
    assert_eq!(run(client.tasks().older_than(HOUR).retry().unwrap()).await, []);
    // They fail again while the walk goes on.
    let retried = run(quota()).await;
    assert!(retried.len() == 90 && retried.iter().all(|task| task.done));
    for task in eventually("the tasks to fail again", failed).await {
        assert_eq!(task.generation, 1 + u32::from(task.error.unwrap().contains("quota")));
    }

    assert_eq!(run(client.tasks().cancel().unwrap()).await.len(), 5);
    let idle = || client.tasks().subject("idle");
    assert_eq!(run(idle().retry().unwrap()).await, []);
    assert_eq!(run(idle().state(State::Cancelled).retry().unwrap()).await.len(), 5);
    refused(idle().state(State::Failed).cancel(), ErrorKind::InvalidInput, "cannot be cancelled");
    refused(idle().error("").retry(), ErrorKind::InvalidInput, "empty");
}
