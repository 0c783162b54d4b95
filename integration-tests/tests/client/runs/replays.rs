//! What must hold when a run's parts meet in an unlucky order.

use std::sync::{Arc, Mutex};

use fencepost_client::run::{Ask, Child, Joined, Need};
use fencepost_client::{Attempt, ErrorKind, Failure, State, Worker};
use fencepost_testkit::eventually;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use crate::support::{Site, ended, ms, reaches, refused, result};

async fn serve<F>(
    site: &Site,
    handler: impl Fn(Value, Attempt) -> F + Send + Sync + 'static,
) -> Worker
where
    F: Future<Output = Result<Value, Failure>> + Send + 'static,
{
    site.client.worker("job.*").concurrency(4).start(handler).await.unwrap()
}

#[tokio::test]
async fn cancelling_a_run_ends_the_hold_on_its_child() {
    let site = Site::single().await;
    let _worker = serve(&site, async |_, attempt: Attempt| match attempt.subject() {
        "job.parent" => Ok(attempt.call("child", Child::new("job.child", 0)).await?),
        _ => attempt.step("send").unsafe_to_repeat().run(async |_| Err(Failure::retry("?"))).await,
    })
    .await;
    let task = site.client.submit("job.parent", 0).await.unwrap();
    let held =
        eventually("the escalation", || async { site.client.inbox().try_next().await.unwrap() })
            .await;
    task.cancel().await.unwrap();
    let answer = site.client.question(&held.id).unwrap().answer("done", "operator").await;
    refused(answer, ErrorKind::WrongState, "withdrawn");
    site.drained().await;
    assert_eq!(site.client.task(&held.task).unwrap().status().await.unwrap().generation, 1);
}

#[tokio::test]
async fn a_failure_that_was_caught_is_the_same_in_a_replay() {
    let site = Site::single().await;
    let _worker = serve(&site, async |_, attempt: Attempt| {
        if attempt.subject() == "job.fails" {
            return Err(Failure::give_up("no"));
        }
        let children = [Child::new("job.fails", 0), Child::new("unserved", 0).deadline(ms(4000))];
        let children = attempt.spawn("both", children).await?;
        let caught = children.all::<u8>().await.unwrap_err().to_string();
        children.join(Need::Ended).await?;
        attempt.approve("go on", "Go on?", 0).await?;
        Ok(json!(caught))
    })
    .await;
    let task = site.client.submit("job.parent", 0).await.unwrap();
    let asked =
        eventually("the approval", || async { site.client.inbox().try_next().await.unwrap() })
            .await;
    let failed = site.client.task(&task.run().await.unwrap().nodes[1].id).unwrap();
    refused(failed.retry().await, ErrorKind::WrongState, "has counted its end");
    site.client.question(&asked.id).unwrap().answer(true, "operator").await.unwrap();
    assert!(result::<String>(&ended(&task).await).ends_with("failed: no"));
}

#[tokio::test]
async fn a_join_that_is_over_leaves_later_questions_to_their_own() {
    let site = Site::single().await;
    let _worker = serve(&site, async |round: Value, attempt: Attempt| {
        if attempt.subject() == "job.asks" {
            let question = Ask::question("Which?").details(round);
            return Ok(attempt.ask("which", question).await?.answer().await?.value);
        }
        let mut answers = Vec::new();
        for round in ["a", "b"] {
            let children = attempt.spawn(round, [Child::new("job.asks", round)]).await?;
            while let Joined::Asked(question) = children.next(Need::All).await? {
                attempt.answer(&question.id, round).await?;
            }
            answers.push(children.any::<String>().await?);
        }
        Ok(json!(answers))
    })
    .await;
    let task = site.client.submit("job.parent", 0).await.unwrap();
    assert_eq!(result::<Vec<String>>(&ended(&task).await), ["a", "b"]);
}

#[tokio::test]
async fn neither_a_failed_step_nor_an_unpolled_one_keeps_a_task_from_parking() {
    let site = Site::single().await;
    let _worker = serve(&site, async |_, attempt: Attempt| {
        let attempt = &attempt;
        if attempt.subject() == "job.failed" {
            let fails = attempt.step("fails").run::<u8, _>(async |_| Err(Failure::retry("no")));
            _ = tokio::join!(fails, attempt.sleep("a", ms(60_000)), attempt.sleep("b", ms(60_000)));
        }
        let step = |n: u8| {
            attempt
                .step(n.to_string())
                .run(async move |_| if n == 0 { Ok(n) } else { std::future::pending().await })
        };
        let mut steps = stream::iter(0..2).map(step).buffered(2).boxed();
        steps.next().await;
        attempt.sleep("a", ms(60_000)).await?;
        Ok(Value::Null)
    })
    .await;
    for subject in ["job.failed", "job.unpolled"] {
        reaches(&site.client.submit(subject, 0).await.unwrap(), State::Waiting).await;
    }
}

#[tokio::test]
async fn a_chain_of_handoffs_is_undone_from_its_end() {
    let site = Site::single().await;
    let undone = Arc::new(Mutex::new(Vec::new()));
    let noted = undone.clone();
    let _worker = serve(&site, move |payload, attempt| {
        let noted = noted.clone();
        async move {
            let Some(n) = payload.as_u64() else {
                noted.lock().unwrap().push(payload["input"].clone());
                return Ok(Value::Null);
            };
            if n != 1 {
                attempt.step("act").undo(Child::new("job.undo", n)).run(async |_| Ok(())).await?;
            }
            match n {
                3 => Err(Failure::give_up("no")),
                _ => {
                    attempt.hand_off(Child::new("job.hop", n + 1), &format!("hop {n}"), None).await
                }
            }
        }
    })
    .await;
    assert_eq!(ended(&site.client.submit("job.hop", 0).await.unwrap()).await.state, State::Failed);
    eventually("the undoing", || async { undone.lock().unwrap().len() == 3 }).await;
    assert_eq!(*undone.lock().unwrap(), [3, 2, 0]);
}
