//! Faults that users of other systems have met with questions, sagas and waiting tasks.

use fencepost_client::run::{Ask, Child, Edge, Trouble};
use fencepost_client::{Attempt, ErrorKind, Key, State};
use fencepost_testkit::{DEADLINE, eventually, eventually_within};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::crew;
use super::team::{Ending, Notes, ends, evidence, serve, stands};
use crate::agent::{self, Role};
use crate::support::{HOUR, Site, ended, reaches, refused, result};

async fn order(_: Value, attempt: Attempt, notes: Notes) -> Ending {
    attempt.step("quote").run(async |_| Ok(notes.add("quote"))).await?;
    let colour = attempt.ask("colour", Ask::question("Which colour?")).await?;
    let payment = attempt.ask("pay", Ask::approval("Pay?", 100)).await?;
    let (colour, paid) = (colour.answer::<String>().await?, payment.answer::<bool>().await?);
    let paid_more = attempt.approve("pay", "Pay?", 900).await?;
    Ok(json!([colour.value, colour.by, paid.value, paid_more]))
}

#[tokio::test]
async fn e2_each_answer_reaches_its_own_question_once_and_covers_only_what_was_asked() {
    let mut site = Site::single().await;
    let (worker, before) = serve(&site.client, order).await;
    let task = site.client.submit("order", 1).await.unwrap();
    stands(&task, &[State::Waiting; 3]).await;
    worker.shutdown().await;
    site.cluster.restart(0).await;
    site.client = site.connect().await;
    let (_worker, after) = serve(&site.client, order).await;

    let payment = site.asked("Pay?").await;
    site.answer(&payment, true).await;
    let again = site.client.question(&payment.id).unwrap().answer(false, "other").await;
    refused(again, ErrorKind::WrongState, "\"operator\" has answered it");
    site.answer(&site.asked("colour").await, "green").await;
    let dearer = site.asked("Pay?").await;
    assert_eq!((evidence(&payment), evidence(&dearer)), (json!(100), json!(900)));
    site.answer(&dearer, false).await;

    let task = ended(&site.client.task(task.id()).unwrap()).await;
    assert_eq!(result::<Value>(&task), json!(["green", "operator", true, false]));
    assert_eq!((before.count("quote"), after.count("quote"), task.attempts), (1, 0, 1));
}

#[tokio::test]
async fn e3_undoing_outlives_its_process_and_a_failed_undo_reaches_a_person() {
    let site = Site::single().await;
    let mut doomed = agent::spawn(&site, Role::Crew(1)).await;
    let task = site.client.submit("1.trip", 0).deadline(HOUR / 2).await.unwrap();
    doomed.line_containing("note pay").await;
    let cancelled = task.cancel().await.unwrap();
    assert!(doomed.line().await.starts_with("note undo pay"));
    let cut_off = doomed.line().await;
    assert!(cut_off.starts_with("note undo book"));
    doomed.kill().await;

    let (_heir, notes) = crew::serve(&site.client, 1, false).await;
    let question = site.asked("could not undo").await;
    assert_eq!(evidence(&question)["error"], "the airline is closed");
    site.answer(&question, "retry").await;
    let run = stands(&task, &[State::Cancelled, State::Succeeded, State::Succeeded]).await;
    assert_eq!(notes.all(), ["refund tried", "refund tried", &cut_off["note ".len()..]]);
    for node in &run.nodes[1..] {
        let undo = site.client.task(&node.id).unwrap().status().await.unwrap();
        assert!(node.edge == Edge::Undo && undo.deadline >= cancelled.updated_at + HOUR);
    }
    site.escalated(Trouble::UndoFailed, 1).await;
    site.drained().await;
}

#[tokio::test]
async fn e4_two_agents_that_always_delegate_to_each_other_are_stopped_with_the_chain() {
    let site = Site::single().await;
    let _worker = serve(&site.client, async |mut job, attempt, _| {
        let other = if attempt.subject() == "a" { "b" } else { "a" };
        job["n"] = json!(job["n"].as_u64().unwrap() + job["step"].as_u64().unwrap());
        let child = match job["shared"] == true {
            true => Child::shared(other, job, Key::new()),
            false => Child::new(other, job),
        };
        Ok(attempt.call("next", child).await?)
    })
    .await;

    let cases = [
        (1, false, "32 levels deep", 34),
        (1, true, "32 levels deep", 2),
        (0, false, "an ancestor's own task", 3),
        (0, true, "would close a cycle", 3),
    ];
    let runs = cases.map(async |(step, shared, why, links)| {
        let job = json!({ "n": 0, "step": step, "shared": shared });
        let task = site.client.submit("a", job).await.unwrap();
        // Down 32 levels and up again is a long way on a busy machine.
        task.wait_timeout(DEADLINE * 5).await.unwrap();
        let error = ends(&task, State::Failed, why).await.error.unwrap();
        assert_eq!(error.split(" -> ").count(), links, "{error}");
    });
    futures::future::join_all(runs).await;
    site.escalated(Trouble::Loop, cases.len()).await;
    site.drained().await;
}

async fn wait(how: Value, attempt: Attempt, notes: Notes) -> Ending {
    notes.add(attempt.subject());
    match attempt.subject() {
        "sleep" => attempt.sleep("nap", HOUR).await?,
        "ask" => drop(attempt.approve("go", "Go?", &how).await?),
        "join" => attempt.call("late", Child::new("no.worker", 0)).await?,
        "give" => return attempt.hand_off(Child::new("no.worker", 0), "tired", None).await,
        _ => {}
    }
    Ok(how)
}

#[tokio::test]
async fn d5_a_new_task_starts_while_2000_wait_for_a_time_or_a_person() {
    let site = Site::single().await;
    let (worker, notes) = serve(&site.client, wait).await;
    let tasks = (0..2000).map(|n| site.client.submit(if n % 10 == 0 { "ask" } else { "sleep" }, n));
    site.client.submit_all(stream::iter(tasks)).try_for_each(async |_| Ok(())).await.unwrap();
    eventually_within(DEADLINE * 5, "all to start", || async { notes.count("sleep") == 1800 })
        .await;
    let waiting = || site.client.tasks().state(State::Waiting).without_content().stream().count();
    eventually("all to wait", || async { waiting().await == 2000 }).await;

    worker.set_concurrency(1);
    assert_eq!(result::<u8>(&ended(&site.client.submit("new", 7).await.unwrap()).await), 7);
    assert_eq!((waiting().await, notes.all().len()), (2000, 2001));
}

#[tokio::test]
async fn d12_a_cancelled_waiting_task_ends_with_what_it_waits_for_and_never_runs_again() {
    let site = Site::single().await;
    let (worker, notes) = serve(&site.client, wait).await;
    worker.set_concurrency(1);
    for (subject, nodes) in [("sleep", 1), ("ask", 2), ("join", 2), ("give", 2)] {
        let task = site.client.submit(subject, 0).await.unwrap();
        let waiting = reaches(&task, State::Waiting).await;
        assert_eq!((waiting.holder, waiting.lease_expires_at), (None, None));
        task.cancel().await.unwrap();
        stands(&task, &[State::Cancelled; 2][..nodes]).await;
    }
    ended(&site.client.submit("new", 0).await.unwrap()).await;
    site.drained().await;
    assert_eq!(notes.all(), ["sleep", "ask", "join", "give", "new"]);
    assert_eq!(site.client.inbox().count().await, 0);
}
