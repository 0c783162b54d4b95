//! Semaphores, rate limits, per-key concurrency and shared calls.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fencepost_client::{
    Error, ErrorKind, NamespaceOptions, Payload, State, StopReason, Worker, WorkerBuilder,
};
use fencepost_testkit::{Cluster, DEADLINE, eventually};
use futures::future::{join_all, try_join_all};

use crate::support::{HOUR, Site, Starts, echo, ended, ms, reaches, refused, stop_reason};

/// Counts how many are inside at once.
#[derive(Clone, Default)]
struct Gauge(Arc<[AtomicUsize; 2]>);

impl Gauge {
    /// Stays until `crowd` have been inside together, and a little longer.
    async fn visit(&self, crowd: usize) {
        let [inside, peak] = &*self.0;
        peak.fetch_max(inside.fetch_add(1, SeqCst) + 1, SeqCst);
        eventually("the limit to be used in full", || async { self.peak() >= crowd }).await;
        tokio::time::sleep(ms(15)).await;
        inside.fetch_sub(1, SeqCst);
    }

    fn peak(&self) -> usize {
        self.0[1].load(SeqCst)
    }

    async fn serve(&self, worker: WorkerBuilder, crowd: usize) -> Worker {
        let gauge = self.clone();
        let visit = move |_: u32, _| {
            let gauge = gauge.clone();
            async move {
                gauge.visit(crowd).await;
                Ok(())
            }
        };
        worker.concurrency(8).start(visit).await.unwrap()
    }
}

async fn hang(worker: WorkerBuilder) -> (Worker, Starts) {
    let starts = Starts::default();
    let seen = starts.clone();
    let worker = worker.stop_grace(ms(0)).start(move |order: String, attempt| {
        seen.note(&attempt);
        async move {
            if order != "quick" {
                std::future::pending::<()>().await;
            }
            Ok(())
        }
    });
    (worker.await.unwrap(), starts)
}

#[tokio::test]
async fn a_semaphore_admits_its_permits_and_no_more_across_clients() {
    let site = Site::three().await;
    let gauge = Gauge::default();
    join_all((0..10).map(async |_| {
        let semaphore = site.connect().await.semaphore("api", 3);
        for _ in 0..4 {
            let permit = semaphore.acquire(DEADLINE).await.unwrap();
            gauge.visit(3).await;
            permit.release().await.unwrap();
        }
    }))
    .await;
    assert_eq!(gauge.peak(), 3);
    refused(
        site.client.semaphore("api", 0).try_acquire().await,
        ErrorKind::InvalidInput,
        "1 to 500",
    );
}

#[tokio::test]
async fn a_dead_holders_permit_comes_back() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    let semaphore = site.client.semaphore("api", 2);
    let _alive = semaphore.try_acquire().await.unwrap();
    let _doomed = client.semaphore("api", 2).ttl(ms(2000)).try_acquire().await.unwrap();
    refused(semaphore.try_acquire().await, ErrorKind::Held, "held by 2 holders");
    link.cut();
    let _heir = semaphore.acquire(DEADLINE).await.unwrap();
    assert_eq!(semaphore.status().await.unwrap().holders.len(), 2);
}

#[tokio::test]
async fn a_rate_limit_gives_racing_clients_its_burst_and_no_more() {
    let site = Site::three().await;
    let tries = join_all((0..12).map(async |_| {
        site.connect().await.rate_limit("api", 1, HOUR).burst(5).acquire(ms(60_000)).await
    }));
    let (taken, held): (Vec<_>, Vec<_>) = tries.await.into_iter().partition(Result::is_ok);
    assert_eq!(taken.len(), 5);
    held.into_iter().for_each(|held| refused(held, ErrorKind::Held, "used up"));
    refused(
        site.client.rate_limit("api", 0, HOUR).acquire(HOUR).await,
        ErrorKind::InvalidInput,
        "count",
    );
}

#[tokio::test]
async fn workers_share_a_rate_limit_and_no_task_is_charged_for_waiting() {
    let site = Site::single().await;
    let (gauge, mut workers) = (Gauge::default(), Vec::new());
    for _ in 0..2 {
        workers.push(
            gauge.serve(site.connect().await.worker("job").rate_limit("api", 5, ms(1000)), 1).await,
        );
    }
    let tasks = (0..12)
        .map(async |n| ended(&site.client.submit("job", n).attempts(1).await.unwrap()).await);
    let tasks = join_all(tasks).await;
    assert!(tasks.iter().all(|task| task.state == State::Succeeded));
    let first = tasks.iter().map(|task| task.submitted_at).min().unwrap();
    assert!(tasks.iter().map(|task| task.updated_at).max().unwrap() >= first + ms(200) * 11);
}

#[tokio::test]
async fn a_workers_semaphore_and_a_tasks_key_each_bound_the_fleet() {
    let site =
        Site::on(Cluster::three().await, NamespaceOptions::new().replicas(3).partitions(2)).await;
    let (by_worker, by_key, mut workers) = (Gauge::default(), Gauge::default(), Vec::new());
    for _ in 0..3 {
        let client = site.connect().await;
        workers.push(by_worker.serve(client.worker("pooled").semaphore("api", 4), 4).await);
        workers.push(by_key.serve(client.worker("keyed"), 2).await);
    }
    let submissions = (0..30).flat_map(|n| {
        [
            site.client.submit("pooled", n),
            site.client.submit("keyed", n).concurrency_key("user 7", 2),
        ]
    });
    for task in try_join_all(submissions.map(|task| task.attempts(1).into_future())).await.unwrap()
    {
        assert_eq!(ended(&task).await.state, State::Succeeded);
    }
    assert_eq!((by_worker.peak(), by_key.peak()), (4, 2));
}

#[tokio::test]
async fn a_busy_key_holds_up_no_other_and_comes_back_from_a_dead_worker() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    let (_doomed, starts) = hang(client.worker("job").concurrency(2).lease(ms(2000))).await;
    let submit = |order: String, key| site.client.submit("job", order).concurrency_key(key, 1);
    let mut busy = vec![submit("first".into(), "a").await.unwrap()];
    starts.reach(1).await;
    for n in 0..5 {
        busy.push(submit(n.to_string(), "a").await.unwrap());
    }
    assert_eq!(ended(&submit("quick".into(), "b").await.unwrap()).await.state, State::Succeeded);
    let waiting = busy[1].status().await.unwrap();
    assert_eq!((waiting.state, waiting.attempts, starts.count()), (State::Queued, 0, 2));

    link.cut();
    let (_heir, _) = echo(&site.client, "job").await;
    for (n, task) in busy.iter().enumerate() {
        let task = ended(task).await;
        assert!(task.state == State::Succeeded && (n == 0 || task.attempts == 1), "{task:?}");
    }
    refused(submit("x".into(), "").await, ErrorKind::InvalidInput, "concurrency key");
}

#[tokio::test]
async fn a_task_that_loses_its_permit_is_stopped_and_queued_again_uncharged() {
    let site = Site::single().await;
    let (_worker, starts) = hang(site.client.worker("job").semaphore("api", 1)).await;
    let task = site.client.submit("job", "slow").attempts(1).await.unwrap();
    starts.reach(1).await;
    let bucket = site.jetstream().await.get_key_value("fp_default_lasting").await.unwrap();
    bucket.delete("semaphore.api").await.unwrap();
    assert_eq!(stop_reason(&starts.all()[0]).await, StopReason::LeaseLost);
    starts.reach(2).await;
    assert_eq!(reaches(&task, State::Running).await.attempts, 1);
}

#[tokio::test]
async fn a_limit_that_a_handler_meets_postpones_its_task_and_a_shutdown_does_not_wait_for_one() {
    let site = Site::single().await;
    let semaphore = site.client.semaphore("api", 1);
    let permit = semaphore.try_acquire().await.unwrap();
    let task = site.client.submit("job", "quick").attempts(1).await.unwrap();
    let (waiting, _) =
        hang(site.client.worker("job").semaphore("api", 1).drain_timeout(HOUR)).await;
    eventually("the worker to queue", || async { semaphore.status().await.unwrap().waiting == 1 })
        .await;
    tokio::time::timeout(DEADLINE, waiting.shutdown()).await.unwrap();

    let starts = Starts::default();
    let seen = starts.clone();
    let worker = site.client.worker("job").start(move |_: String, attempt| {
        seen.note(&attempt);
        let semaphore = semaphore.clone();
        async move { Ok(semaphore.try_acquire().await?.release().await?) }
    });
    let _worker = worker.await.unwrap();
    starts.reach(2).await;
    permit.release().await.unwrap();
    assert_eq!(ended(&task).await.state, State::Succeeded);
}

#[tokio::test]
async fn ten_callers_make_one_call_and_get_nine_hits() {
    let site =
        Site::on(Cluster::three().await, NamespaceOptions::new().replicas(3).partitions(3)).await;
    let clients = join_all((0..10).map(|_| site.connect())).await;
    let (calls, answer) = (AtomicUsize::new(0), Payload::from_bytes(vec![7; 300_000]));
    let call = async || {
        calls.fetch_add(1, SeqCst);
        tokio::time::sleep(ms(300)).await;
        Ok::<_, Error>(answer.clone())
    };
    let ask = clients
        .iter()
        .map(async |client| client.shared_call("GET /prices?x=*", HOUR).run(call).await);
    let answers = try_join_all(ask).await.unwrap();
    assert!(answers.iter().all(|shared| shared.value == answer));
    assert_eq!((calls.load(SeqCst), answers.iter().filter(|shared| shared.hit).count()), (1, 9));

    let short = site.client.shared_call("GET /prices?x=*", ms(200));
    eventually("the answer to grow stale", || async { !short.run(call).await.unwrap().hit }).await;
    assert_eq!(calls.load(SeqCst), 2);
}

#[tokio::test]
async fn a_failed_or_dead_call_passes_to_a_waiter_and_a_late_answer_is_not_shared() {
    let site = Site::single().await;
    let shared = site.client.shared_call("weather", HOUR);
    let failed = shared.run(async || Err::<u32, Box<dyn std::error::Error>>("no".into())).await;
    assert_eq!(failed.unwrap_err().to_string(), "no");

    let (client, link) = site.connect_through_proxy().await;
    let frozen = client.shared_call("weather", HOUR).lease(ms(2000));
    let late = frozen.run(async || {
        refused(
            shared.clone().wait(ms(50)).run(async || Ok(0)).await,
            ErrorKind::Held,
            "shared call",
        );
        link.cut();
        assert!(!shared.run(async || Ok::<_, Error>(2)).await?.hit);
        link.heal();
        Ok::<_, Error>(1)
    });
    assert_eq!(late.await.unwrap().value, 1);
    assert_eq!(shared.run(async || Ok::<_, Error>(3)).await.unwrap().value, 2);
}

#[tokio::test]
async fn a_worker_with_many_slots_reserves_one_turn_at_a_time() {
    let site = Site::single().await;
    for n in 0..8 {
        site.client.submit("job", n.to_string()).await.unwrap();
    }
    let (worker, starts) =
        hang(site.client.worker("job").concurrency(8).rate_limit("api", 1, HOUR)).await;
    starts.reach(1).await;
    ended(&site.client.submit("timer", ()).deadline(ms(1000)).await.unwrap()).await;
    worker.shutdown_now().await;
    let next = site.client.rate_limit("api", 1, HOUR).acquire(ms(0)).await.unwrap_err().to_string();
    assert!(next.contains("another 71"), "just under two hours: {next}");
}

#[tokio::test]
async fn a_task_that_is_cancelled_while_it_waits_gives_up_its_place_and_its_key() {
    let site = Site::single().await;
    let semaphore = site.client.semaphore("api", 1);
    let _permit = semaphore.try_acquire().await.unwrap();
    let (_limited, _) = hang(site.client.worker("job").semaphore("api", 1)).await;
    let task = site.client.submit("job", "quick").concurrency_key("k", 1).await.unwrap();
    let waiting = async || semaphore.status().await.unwrap().waiting;
    eventually("it to queue", || async { waiting().await == 1 }).await;
    task.cancel().await.unwrap();
    eventually("it to leave", || async { waiting().await == 0 }).await;

    let (_free, _) = echo(&site.client, "other").await;
    let other = site.client.submit("other", ()).concurrency_key("k", 1).await.unwrap();
    assert_eq!(ended(&other).await.state, State::Succeeded);
}
