//! Steps in handlers, and under a bare fence. The command line's tests kill their workers.

use std::sync::{Arc, Mutex};

use fencepost_client::checkpoint::Checkpoint;
use fencepost_client::step::{Effect, Settlement, StepState, StepStatus};
use fencepost_client::{
    Attempt, Cause, Client, ErrorKind, Failure, IntoPayload, State, StopReason, TaskHandle, Worker,
};
use futures::TryStreamExt;
use futures::future::{join_all, pending};

use crate::support::{Site, Starts, ended, ms, refused, result, stop_reason};

/// The idempotency keys that effects were run with.
#[derive(Clone, Default)]
struct Calls(Arc<Mutex<Vec<String>>>);

impl Calls {
    fn note(&self, effect: &Effect) -> usize {
        let mut keys = self.0.lock().unwrap();
        keys.push(effect.idempotency_key().to_owned());
        keys.len()
    }

    fn keys(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

pub async fn submit(client: &Client, attempts: u32) -> TaskHandle {
    let submit = client.submit("job", ()).attempts(attempts).backoff(ms(1), ms(1));
    client.task(submit.await.unwrap().id()).unwrap()
}

/// An attempt on the task that lasts until it is stopped.
pub async fn holding(client: &Client) -> (Worker, Attempt) {
    let starts = Starts::default();
    let seen = starts.clone();
    let worker = client.worker("job").start(move |(), attempt: Attempt| {
        seen.note(&attempt);
        async move { Ok(format!("{:?}", attempt.cancelled().await)) }
    });
    let worker = worker.await.unwrap();
    starts.reach(1).await;
    (worker, starts.all().remove(0))
}

async fn serve<F>(site: &Site, handler: fn(Attempt, Calls) -> F) -> (Worker, Calls)
where
    F: Future<Output = Result<usize, Failure>> + Send + 'static,
{
    let calls = Calls::default();
    let seen = calls.clone();
    let worker = site.client.worker("job").start(move |(), attempt| handler(attempt, seen.clone()));
    (worker.await.unwrap(), calls)
}

async fn steps(task: &TaskHandle) -> Vec<StepStatus> {
    task.steps().try_collect().await.unwrap()
}

#[tokio::test]
async fn a_result_is_replayed_and_an_error_repeats_under_one_key_until_the_task_is_new() {
    let site = Site::on(
        fencepost_testkit::Cluster::three().await,
        fencepost_client::NamespaceOptions::new().replicas(3),
    )
    .await;
    let (_worker, calls) = serve(&site, |attempt, calls| async move {
        let big =
            attempt.step("a/b é.*").run(async |effect| Ok("x".repeat(calls.note(&effect) << 18)));
        let size = big.await?.len();
        let flaky = attempt.step("flaky").run(async |effect| match calls.note(&effect) {
            ..4 => Err(Failure::retry("busy")),
            _ => Ok(size),
        });
        flaky.await
    })
    .await;
    let task = submit(&site.client, 2).await;
    assert_eq!(ended(&task).await.state, State::Failed);
    let listed = steps(&task).await;
    let seen: Vec<_> = listed.iter().map(|step| (&*step.name, step.state, step.runs)).collect();
    assert_eq!(seen, [("a/b é.*", StepState::Done, 1), ("flaky", StepState::Unfinished, 2)]);
    task.retry().await.unwrap();
    assert_eq!(result::<usize>(&ended(&task).await), 1 << 18);
    let (a, flaky) = (&*listed[0].idempotency_key, &*listed[1].idempotency_key);
    assert_eq!(calls.keys(), [a, flaky, flaky, flaky]);

    site.bucket().await.delete(format!("task.{}", task.id())).await.unwrap();
    let reborn = submit(&site.client, 1).await;
    assert_eq!(result::<usize>(&ended(&reborn).await), 5 << 18);
    assert!(calls.keys()[4..].iter().all(|key| key != a && key != flaky));
}

#[tokio::test]
async fn other_input_fails_the_task_but_another_spelling_of_it_replays() {
    let site = Site::single().await;
    let task = submit(&site.client, 5).await;
    let (_worker, attempt) = holding(&site.client).await;
    let step = |json| attempt.step("a").input(fencepost_client::Payload::from_json(json).unwrap());
    assert_eq!(step(r#"{"a":1,"b":2}"#).run(async |_| Ok(1)).await.unwrap(), 1);
    assert_eq!(step(r#"{"b":2,"a":1.0}"#).run(async |_| Ok(2)).await.unwrap(), 1);
    refused(attempt.step("").begin().await, ErrorKind::InvalidInput, "step name");
    refused(attempt.step("b").complete(1).await, ErrorKind::WrongState, "has not begun");

    refused(step("3").begin().await, ErrorKind::Conflict, "other input");
    let task = ended(&task).await;
    assert_eq!((task.state, task.history[0].cause), (State::Failed, Cause::StepMismatch));
    assert_eq!(stop_reason(&attempt).await, StopReason::Halted);
    site.drained().await;
}

#[tokio::test]
async fn concurrent_calls_run_each_step_once_in_one_process_or_many() {
    let site = Site::three().await;
    let task = submit(&site.client, 1).await;
    let (_worker, attempt) = holding(&site.client).await;
    let calls = Calls::default();
    let inside = (0..40).map(|n| attempt.step(format!("step {}", n % 10)));
    let outside = (0..8).map(|n| task.under(attempt.fence()).step(format!("step {}", n % 2)));
    let runs = inside.chain(outside).map(|step| step.run(async |effect| Ok(calls.note(&effect))));
    let results: Vec<_> = join_all(runs).await.into_iter().map(Result::unwrap).collect();

    assert_eq!(calls.keys().len(), 10);
    assert_eq!(results[..10], results[30..40]);
    assert_eq!(results[..2], results[46..]);
    assert!(!attempt.is_cancelled());
}

#[tokio::test]
async fn a_dropped_call_runs_again_unless_it_is_unsafe_to_repeat() {
    let site = Site::single().await;
    let task = submit(&site.client, 5).await;
    let (_worker, attempt) = holding(&site.client).await;
    let (safe, risky) = (|| attempt.step("safe"), || attempt.step("risky").unsafe_to_repeat());
    for step in [safe(), risky()] {
        let (began, has_begun) = tokio::sync::oneshot::channel();
        let run = step.run(async |_| {
            began.send(()).unwrap();
            pending::<Result<u8, _>>().await
        });
        tokio::select! { _ = run => unreachable!(), _ = has_begun => {} }
    }
    let elsewhere = task.under(attempt.fence()).step("safe").wait(ms(0));
    refused(elsewhere.begin().await, ErrorKind::Held, "another call");
    refused(
        task.settle_step("risky", Settlement::NotDone { run: 1 }).await,
        ErrorKind::Held,
        "holds",
    );

    assert_eq!(safe().run(async |_| Ok(1)).await.unwrap(), 1);
    risky().run(async |_| Ok(2)).await.unwrap_err();
    assert_eq!(ended(&task).await.history[0].cause, Cause::OutcomeUnknown);
}

#[tokio::test]
async fn an_unknown_outcome_stops_a_handler_that_swallows_it_until_it_is_settled() {
    let site = Site::three().await;
    let (_worker, calls) = serve(&site, |attempt, calls| async move {
        let pay = attempt.step("pay").unsafe_to_repeat().run(async |effect| {
            if calls.note(&effect) == 1 {
                effect.not_done();
            }
            Err(Failure::retry("timed out"))
        });
        match pay.await {
            Err(refusal) if calls.keys().len() == 1 => Err(refusal),
            paid => Ok(paid.unwrap_or(0)),
        }
    })
    .await;
    let task = submit(&site.client, 5).await;
    let stops = async |runs| {
        let stopped = ended(&task).await;
        let cause = stopped.history.last().map(|failed| failed.cause);
        assert_eq!((stopped.state, cause), (State::Failed, Some(Cause::OutcomeUnknown)));
        assert_eq!((steps(&task).await[0].state, calls.keys().len()), (StepState::Unknown, runs));
    };
    stops(2).await;
    task.retry().await.unwrap();
    stops(2).await;
    task.settle_step("pay", Settlement::NotDone { run: 2 }).await.unwrap();
    stops(3).await;

    let again = task.settle_step("pay", Settlement::NotDone { run: 2 }).await;
    refused(again, ErrorKind::WrongState, "at run 3");
    let paid = Settlement::Done(7.into_payload().unwrap());
    refused(task.settle_step("typo", paid.clone()).await, ErrorKind::NotFound, "typo");
    task.settle_step("pay", paid.clone()).await.unwrap();
    assert_eq!((result::<usize>(&ended(&task).await), calls.keys().len()), (7, 3));
    assert_eq!(task.settle_step("pay", paid).await.unwrap().state, State::Succeeded);
    refused(
        task.settle_step("pay", Settlement::NotDone { run: 3 }).await,
        ErrorKind::WrongState,
        "as done",
    );
}

#[tokio::test]
async fn an_outage_that_outlasts_a_request_leaves_no_outcome_unknown() {
    let site = Site::single().await;
    let task = submit(&site.client, 1).await;
    let (_worker, attempt) = holding(&site.client).await;
    let link = fencepost_testkit::Proxy::start(site.cluster.url(0)).await;
    let hasty = Client::builder().servers(link.url()).request_timeout(ms(2000));
    let owner = hasty.connect().await.unwrap().task(task.id()).unwrap().under(attempt.fence());
    let (cut, is_cut) = tokio::sync::oneshot::channel();
    let run = owner.step("pay").unsafe_to_repeat().run(async |_| {
        link.stall();
        cut.send(()).unwrap();
        Ok(7)
    });
    let outage = async {
        is_cut.await.unwrap();
        for _ in 0..2 {
            assert_eq!(owner.checkpoint().await.unwrap_err().kind(), ErrorKind::Unavailable);
        }
        link.heal();
    };
    assert_eq!(tokio::join!(run, outage).0.unwrap(), 7);
    assert_eq!(steps(&task).await[0].state, StepState::Done);
}

#[tokio::test]
async fn a_retry_keeps_steps_and_the_checkpoint_when_their_first_copies_age_out() {
    let site = Site::unpartitioned().await;
    let task = submit(&site.client, 1).await;
    let (_worker, attempt) = holding(&site.client).await;
    let big = "x".repeat(300_000);
    attempt.step("a").run(async |_| Ok(big.clone())).await.unwrap();
    let saved = Checkpoint::new("a").output("text", &big).unwrap();
    attempt.save_checkpoint(&saved).await.unwrap();
    task.cancel().await.unwrap();

    let mut old = Vec::new();
    for name in [crate::support::WORK, "OBJ_fp_default_blobs"] {
        let stream = site.stream(name).await;
        old.push((stream.cached_info().state.last_sequence, stream));
    }
    task.retry().await.unwrap();
    for (last, stream) in old {
        stream.purge().sequence(last + 1).await.unwrap();
    }
    assert_eq!(steps(&task).await[0].result, Some(big.into_payload().unwrap()));
    assert_eq!(task.checkpoint().await, Ok(Some(saved)));
}

#[tokio::test]
async fn a_sibling_step_that_is_not_being_polled_blocks_no_other_write() {
    let site = Site::single().await;
    let worker = site.client.worker("job").start(async |pages: u32, attempt: Attempt| {
        let steps: Vec<_> = (0..pages)
            .map(|page| attempt.step(format!("page {page}")).run(move |_| async move { Ok(page) }))
            .collect();
        let mut steps = futures::StreamExt::buffered(futures::stream::iter(steps), 4);
        let mut sum = 0;
        while let Some(page) = steps.try_next().await? {
            sum += page;
            attempt.save_checkpoint(&Checkpoint::new("reading").output("sum", sum)?).await?;
        }
        Ok(sum)
    });
    let _worker = worker.await.unwrap();
    let task = ended(&site.client.submit("job", 8).await.unwrap()).await;
    assert_eq!((task.attempts, result::<u32>(&task)), (1, 28));
}
