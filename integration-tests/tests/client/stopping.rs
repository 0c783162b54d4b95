//! Cancellation, timeouts and shutdown.

use fencepost_client::{Cause, Client, ErrorKind, Failure, State, StopReason, Worker};
use fencepost_testkit::eventually;
use tokio_util::sync::CancellationToken;

use crate::support::{HOUR, Site, Starts, echo, ended, ms, reaches, refused, result, stop_reason};

/// One slot, and a handler that ignores its signal unless the payload is "quick" or "fail".
async fn stubborn(client: &Client) -> (Worker, Starts) {
    let starts = Starts::default();
    let seen = starts.clone();
    // So long a lease that only a notice, never a routine renewal, can bring bad news in time.
    let worker = client.worker("job").lease(HOUR).stop_grace(ms(100)).drain_timeout(ms(100));
    let worker = worker.start(move |order: String, attempt| {
        seen.note(&attempt);
        async move {
            match order.as_str() {
                "quick" => Ok(()),
                "fail" => Err(Failure::retry("later")),
                _ => std::future::pending().await,
            }
        }
    });
    (worker.await.unwrap(), starts)
}

#[tokio::test]
async fn d12_cancelling_ends_a_task_in_any_state_and_frees_its_slot() {
    let site = Site::three().await;
    let (_worker, starts) = stubborn(&site.connect().await).await;
    let backing_off = site.client.submit("job", "fail").backoff(HOUR, HOUR).await.unwrap();
    let delayed = site.client.submit("job", "delayed").delay(ms(3000)).await.unwrap();
    let running = site.client.submit("job", "running").await.unwrap();
    let claimed = reaches(&running, State::Running).await.updated_at;
    eventually("the first renewal", || async {
        running.status().await.unwrap().updated_at > claimed
    })
    .await;
    let queued = site.client.submit("job", "queued").await.unwrap();

    for task in [&delayed, &queued, &backing_off, &running] {
        assert_eq!(task.cancel().await.unwrap().state, State::Cancelled);
        assert_eq!(task.cancel().await.unwrap().state, State::Cancelled);
        refused(task.result::<()>().await, ErrorKind::TaskCancelled, "was cancelled");
    }
    assert_eq!(
        ended(&site.client.submit("job", "quick").await.unwrap()).await.state,
        State::Succeeded
    );
    assert_eq!(stop_reason(&starts.all()[1]).await, StopReason::Cancelled);
    site.drained().await;
    assert_eq!(starts.count(), 3);
}

#[tokio::test]
async fn a_cancel_and_a_result_that_race_give_one_outcome() {
    let site = Site::three().await;
    let (_worker, _) = echo(&site.connect().await, "job").await;
    for n in 0..150 {
        let task = site.client.submit("job", n).await.unwrap();
        let (cancel, seen) = tokio::join!(task.cancel(), ended(&task));
        assert_eq!(seen.state, if cancel.is_ok() { State::Cancelled } else { State::Succeeded });
        assert_eq!(task.status().await.unwrap(), seen);
    }
}

#[tokio::test]
async fn an_attempt_timeout_fails_only_that_attempt() {
    let site = Site::single().await;
    let (_worker, starts) = stubborn(&site.client).await;
    let task = site
        .client
        .submit("job", "hang")
        .attempt_timeout(ms(200))
        .attempts(2)
        .backoff(ms(1), ms(1));
    let task = ended(&task.await.unwrap()).await;
    assert_eq!((task.state, task.attempts), (State::Failed, 2));
    assert!(task.history.iter().all(|failed| failed.cause == Cause::TimedOut));
    assert_eq!(stop_reason(&starts.all()[0]).await, StopReason::TimedOut);
}

#[tokio::test]
async fn a_running_task_expires_at_its_deadline_with_nobody_waiting() {
    let site = Site::single().await;
    let (_worker, starts) = stubborn(&site.client).await;
    let task = site.client.submit("job", "hang").deadline(ms(1500)).await.unwrap();
    site.drained().await;
    assert_eq!(stop_reason(&starts.all()[0]).await, StopReason::Expired);
    let task = task.status().await.unwrap();
    assert_eq!((task.state, task.history[0].cause), (State::Expired, Cause::Expired));
}

#[tokio::test]
async fn what_a_handler_returns_after_its_signal_is_ignored() {
    let site = Site::single().await;
    let worker = site.client.worker("job").start(async |(), attempt| {
        attempt.cancelled().await;
        Ok("half done")
    });
    let _worker = worker.await.unwrap();
    let task =
        site.client.submit("job", ()).attempt_timeout(ms(100)).attempts(1).wait().await.unwrap();
    assert_eq!((task.state, task.result), (State::Failed, None));
}

#[tokio::test]
async fn shutdown_finishes_the_running_task_and_leaves_the_rest_uncharged() {
    let site = Site::single().await;
    let gate = CancellationToken::new();
    let opened = gate.clone();
    let worker = site.client.worker("job").start(move |_: u32, _| {
        let opened = opened.clone();
        async move {
            opened.cancelled().await;
            Ok(100)
        }
    });
    let worker = worker.await.unwrap();
    let mut tasks = Vec::new();
    for n in 0..6 {
        tasks.push(site.client.submit("job", n).attempts(1).await.unwrap());
    }
    reaches(&tasks[0], State::Running).await;
    tokio::join!(biased; worker.shutdown(), async { gate.cancel() });
    assert_eq!(result::<u32>(&tasks[0].status().await.unwrap()), 100);

    let (_other, _) = echo(&site.client, "job").await;
    for (n, task) in tasks.iter().enumerate().skip(1) {
        assert_eq!(result::<usize>(&ended(task).await), n);
    }
}

#[tokio::test]
async fn a_handler_that_outlasts_the_drain_is_handed_back_uncharged() {
    let site = Site::single().await;
    let (worker, starts) = stubborn(&site.client).await;
    let task = site.client.submit("job", "hang").attempts(1).await.unwrap();
    starts.reach(1).await;
    worker.shutdown().await;
    assert_eq!(stop_reason(&starts.all()[0]).await, StopReason::Shutdown);
    let status = task.status().await.unwrap();
    assert_eq!((status.state, status.attempts), (State::Queued, 0));

    let (_other, _) = echo(&site.client, "job").await;
    assert_eq!(ended(&task).await.state, State::Succeeded);
}
