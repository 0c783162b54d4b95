//! Sharing work: slots, patterns and partitions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fencepost_client::{ErrorKind, NamespaceOptions, State};
use fencepost_testkit::Cluster;
use futures::{TryStreamExt, stream};

use crate::support::{Site, Starts, echo, ended, ms, refused, result};

#[tokio::test]
async fn d1_tasks_nearly_as_long_as_the_lease_start_once_and_are_shared() {
    let site = Site::three().await;
    let mut tasks = Vec::new();
    for n in 0..10 {
        tasks.push(site.client.submit("job", n).await.unwrap());
    }
    let (starts, mut workers) = ([Starts::default(), Starts::default()], Vec::new());
    for seen in starts.clone() {
        let worker =
            site.connect().await.worker("job").lease(ms(2000)).start(move |_: u32, attempt| {
                seen.note(&attempt);
                async {
                    tokio::time::sleep(ms(1800)).await;
                    Ok(())
                }
            });
        workers.push(worker.await.unwrap());
    }
    for task in &tasks {
        let task = ended(task).await;
        assert_eq!((task.state, task.attempts), (State::Succeeded, 1));
    }
    let [a, b] = starts.map(|starts| starts.count());
    assert!(a + b == 10 && a >= 3 && b >= 3, "{a} and {b}");
}

#[tokio::test]
async fn a_worker_takes_no_more_of_a_backlog_than_its_slots() {
    let site = Site::unpartitioned().await;
    let backlog = stream::iter((0..3000).map(|n| site.client.submit("job", n)));
    site.client.submit_all(backlog).try_for_each(async |_| Ok(())).await.unwrap();
    let starts = Starts::default();
    let seen = starts.clone();
    let worker = site.client.worker("job").concurrency(7).start(move |_: u32, attempt| {
        seen.note(&attempt);
        std::future::pending::<Result<(), _>>()
    });
    let _worker = worker.await.unwrap();
    starts.reach(7).await;
    // Long enough for every pull to have expired and been sent again.
    ended(&site.client.submit("timer", ()).deadline(ms(2500)).await.unwrap()).await;

    let queue = site.queues().await.remove(0);
    assert_eq!((queue.num_ack_pending, queue.num_pending, starts.count()), (7, 2993, 7));
}

#[tokio::test]
async fn partitions_share_the_tasks_and_keep_the_concurrency_limit() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().partitions(5)).await;
    let (active, peak) = (Arc::new(AtomicUsize::new(0)), Arc::new(AtomicUsize::new(0)));
    let highest = peak.clone();
    let worker = site.client.worker("job").concurrency(3).start(move |n: usize, _| {
        highest.fetch_max(active.fetch_add(1, Ordering::SeqCst) + 1, Ordering::SeqCst);
        let active = active.clone();
        async move {
            tokio::time::sleep(ms(10)).await;
            active.fetch_sub(1, Ordering::SeqCst);
            Ok(n)
        }
    });
    let _worker = worker.await.unwrap();
    let tasks = stream::iter((0..300).map(|n| site.client.submit("job", n).attempts(1)));
    let tasks: Vec<_> = site.client.submit_all(tasks).try_collect().await.unwrap();
    for (n, task) in tasks.iter().enumerate() {
        assert_eq!(result::<usize>(&ended(task).await), n);
    }
    assert_eq!(peak.load(Ordering::SeqCst), 3);
    for partition in 0..5 {
        let stream = site.stream(&format!("KV_fp_default_work{partition}")).await;
        assert!(stream.cached_info().state.messages > 60);
    }
}

#[tokio::test]
async fn a_pattern_serves_exactly_its_subjects() {
    let site = Site::single().await;
    let mut tasks = Vec::new();
    for subject in ["r", "r.a", "r.a.b", "r.b", "s.a"] {
        tasks.push(site.client.submit(subject, ()).await.unwrap());
    }
    for (pattern, expected) in
        [("r.a", &["r.a"][..]), ("r.*", &["r.b"]), ("r.>", &["r.a.b"]), (">", &["r", "s.a"])]
    {
        let (_worker, starts) = echo(&site.client, pattern).await;
        site.drained().await;
        let mut subjects: Vec<_> =
            starts.all().iter().map(|attempt| attempt.subject().to_owned()).collect();
        subjects.sort();
        assert_eq!(subjects, expected, "{pattern}");
    }
}

#[tokio::test]
async fn workers_whose_patterns_overlap_run_each_task_once() {
    let site = Site::three().await;
    let (_narrow, a) = echo(&site.connect().await, "r.a").await;
    let (_wide, b) = echo(&site.connect().await, "r.>").await;
    let tasks = stream::iter((0..200).map(|n| site.client.submit("r.a", n)));
    site.client.submit_all(tasks).try_for_each(async |_| Ok(())).await.unwrap();
    site.drained().await;
    assert_eq!(a.count() + b.count(), 200);
}

#[tokio::test]
async fn bad_worker_settings_are_refused() {
    let site = Site::single().await;
    for (worker, words) in [
        (site.client.worker("a.>.b"), "must come last"),
        (site.client.worker("a").concurrency(0), "concurrency must be"),
        (site.client.worker("a").lease(ms(5)), "the lease must be 100ms to 1d"),
    ] {
        refused(worker.start(async |(), _| Ok(())).await, ErrorKind::InvalidInput, words);
    }
    assert!(site.queues().await.is_empty());
}
