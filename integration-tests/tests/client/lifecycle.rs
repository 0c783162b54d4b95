//! Attempts, delays, deadlines, progress and retries.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_client::{Cause, ErrorKind, Failure, State};
use fencepost_testkit::eventually;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use crate::support::{HOUR, Site, echo, ended, ms, reaches, refused, result};

#[tokio::test]
async fn d3_a_backoff_is_kept_and_does_not_touch_other_leases() {
    let site = Site::three().await;
    let worker = site.client.worker("job").lease(ms(10_000)).concurrency(3).start(
        async |slow: bool, attempt| {
            if slow {
                tokio::time::sleep(ms(4000)).await;
            } else if attempt.number() < 3 {
                return Err(Failure::retry("not yet"));
            }
            Ok(())
        },
    );
    let _worker = worker.await.unwrap();
    let slow = site.client.submit("job", true).await.unwrap();
    let failing = site.client.submit("job", false).backoff(ms(1000), HOUR).await.unwrap();

    let (slow, failing) = (ended(&slow).await, ended(&failing).await);
    assert_eq!((slow.state, slow.attempts, failing.attempts), (State::Succeeded, 1, 3));
    assert!(failing.history[1].started_at >= failing.history[0].ended_at + ms(1000));
    assert!(failing.updated_at >= failing.history[1].ended_at + ms(2000));
}

#[tokio::test]
async fn d5_thousands_of_parked_tasks_do_not_hold_up_a_new_one() {
    let site = Site::three().await;
    let worker = site.client.worker("job").concurrency(64).start(async |n: u32, _| match n {
        2000 => Ok(n),
        _ => Err(Failure::retry("later")),
    });
    let _worker = worker.await.unwrap();
    let parked = (0..2000).map(|n| site.client.submit("job", n).backoff(HOUR, HOUR));
    site.client.submit_all(stream::iter(parked)).try_for_each(async |_| Ok(())).await.unwrap();
    eventually("all to be parked", || async {
        site.queues().await.iter().map(|queue| queue.num_ack_pending).sum::<usize>() == 2000
    })
    .await;

    assert_eq!(result::<u32>(&ended(&site.client.submit("job", 2000).await.unwrap()).await), 2000);
    let queued: Vec<_> =
        site.client.tasks().state(State::Queued).stream().try_collect().await.unwrap();
    assert!(queued.len() > 1900 && queued.iter().all(|task| task.attempts == 1));
}

#[tokio::test]
async fn d6_postponing_charges_no_attempt() {
    let site = Site::single().await;
    let calls = Arc::new(AtomicU32::new(0));
    let counted = calls.clone();
    let worker = site.client.worker("job").start(move |(), attempt| {
        assert_eq!(attempt.number(), 1);
        let postpone = counted.fetch_add(1, Ordering::Relaxed) < 100;
        async move {
            Err::<(), _>(if postpone { Failure::postpone(ms(1)) } else { Failure::retry("no") })
        }
    });
    let _worker = worker.await.unwrap();
    let task = site.client.submit("job", ()).attempts(3).backoff(HOUR, HOUR * 20).await.unwrap();

    let task = eventually("the failure", || async {
        Some(task.status().await.unwrap()).filter(|task| !task.history.is_empty())
    })
    .await;
    assert_eq!((task.state, task.max_attempts - task.attempts), (State::Queued, 2));
    let pause = task.not_before.unwrap().duration_since(task.history[0].ended_at).unwrap();
    assert!((HOUR..HOUR * 5 / 4).contains(&pause), "{pause:?}");
    assert_eq!(calls.load(Ordering::Relaxed), 101);
}

#[tokio::test]
async fn a_failed_task_keeps_its_payload_and_every_reason_until_a_retry_runs_it() {
    let site = Site::single().await;
    let worker =
        site.client.worker("job").name("flaky").start(async |text: String, attempt| match attempt
            .number()
        {
            1 => Ok(text.parse::<u32>()?),
            2 => panic!("boom {text}"),
            _ => Err(Failure::retry("third")),
        });
    let worker = worker.await.unwrap();
    let task = site.client.submit("job", "x").attempts(3).backoff(ms(1), ms(1)).await.unwrap();
    refused(task.result::<u32>().await, ErrorKind::TaskFailed, "third");
    worker.shutdown().await;

    let dead: Vec<_> =
        site.client.tasks().state(State::Failed).stream().try_collect().await.unwrap();
    let reasons: Vec<_> =
        dead[0].history.iter().map(|failed| (failed.cause, failed.reason.as_str())).collect();
    let expected = [
        (Cause::Error, "invalid digit found in string"),
        (Cause::Panicked, "the handler panicked: boom x"),
        (Cause::Error, "third"),
    ];
    assert_eq!((dead.len(), reasons.as_slice()), (1, &expected[..]));
    assert_eq!(dead[0].payload.as_ref().unwrap().as_json(), Some("\"x\""));
    assert_eq!(
        site.client.submit("job", "x").await.unwrap().state(),
        State::Failed,
        "a repeat is no retry"
    );

    let retries = join_all((0..8).map(|_| task.retry())).await;
    assert!(retries.iter().any(Result::is_ok));
    refused(task.wait_timeout(ms(50)).await, ErrorKind::Timeout, "has not ended");
    let (_worker, starts) = echo(&site.client, "job").await;
    let done = ended(&task).await;
    assert_eq!((done.generation, done.attempts, done.history.len(), starts.count()), (2, 1, 3, 1));
    assert!(done.fence > dead[0].fence && done.deadline > dead[0].deadline);
    refused(task.retry().await, ErrorKind::WrongState, "succeeded");
    refused(task.cancel().await, ErrorKind::WrongState, "already succeeded");
}

#[tokio::test]
async fn giving_up_skips_the_remaining_attempts() {
    let site = Site::single().await;
    let worker =
        site.client.worker("job").start(async |(), _| Err::<(), _>(Failure::give_up("hopeless")));
    let _worker = worker.await.unwrap();
    let task = site.client.submit("job", ()).wait().await.unwrap();
    assert_eq!((task.state, task.attempts, task.max_attempts), (State::Failed, 1, 5));
    assert_eq!((task.error.as_deref(), task.history[0].cause), (Some("hopeless"), Cause::GaveUp));
    assert_eq!(task.deadline, task.submitted_at + HOUR * 24);
}

#[tokio::test]
async fn a_delayed_task_starts_no_sooner() {
    let site = Site::single().await;
    let (_worker, _) = echo(&site.client, "job").await;
    let task = site.client.submit("job", ()).delay(ms(1500)).wait().await.unwrap();
    assert!(task.state == State::Succeeded && task.updated_at >= task.submitted_at + ms(1500));
}

#[tokio::test]
async fn a_waiter_a_reader_or_a_worker_alone_enforces_a_deadline() {
    let site = Site::unpartitioned().await;
    let submit = |subject| site.client.submit(subject, ()).deadline(ms(400));
    let (read, worked) = (submit("read").await.unwrap(), submit("worked").await.unwrap());
    refused(submit("waited").result::<()>().await, ErrorKind::TaskExpired, "before any attempt");

    let (_worker, starts) = echo(&site.client, "worked").await;
    site.drained().await;
    assert!(site.bucket().await.get(format!("state.{}", worked.id())).await.unwrap().is_some());
    assert_eq!((worked.status().await.unwrap().state, starts.count()), (State::Expired, 0));
    assert_eq!(read.status().await.unwrap().state, State::Expired);
}

#[tokio::test]
async fn a_follower_sees_progress_and_then_the_end() {
    let site = Site::single().await;
    let task = site.client.submit("job", ()).await.unwrap();
    let mut updates = site.connect().await.task(task.id()).unwrap().follow();
    assert_eq!(updates.next().await.unwrap().unwrap().state, State::Queued);
    let steps = Arc::new(Semaphore::new(0));
    let allowed = steps.clone();
    let worker = site.client.worker("job").start(move |(), attempt| {
        let allowed = allowed.clone();
        async move {
            refused(attempt.progress("x".repeat(9000)), ErrorKind::TooLarge, "progress report");
            for percent in [10, 50] {
                attempt.progress(percent)?;
                allowed.acquire().await?.forget();
            }
            Ok("done")
        }
    });
    let _worker = worker.await.unwrap();

    let mut seen = Vec::new();
    while let Some(update) = updates.try_next().await.unwrap() {
        let percent = update.progress.map(|report| report.decode::<u32>().unwrap());
        steps.add_permits(percent.is_some().into());
        seen.push((update.state, percent));
    }
    seen.retain(|update| *update != (State::Running, None));
    assert_eq!(
        seen,
        [(State::Running, Some(10)), (State::Running, Some(50)), (State::Succeeded, Some(50))]
    );
    let json = serde_json::to_value(reaches(&task, State::Succeeded).await).unwrap();
    assert_eq!(
        (&json["result"], &json["attempts"], &json["subject"]),
        (&"done".into(), &1.into(), &"job".into())
    );
}
