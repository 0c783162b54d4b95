//! Escalations and their actions. Those about budgets, expiries and undoing are with their topics.

use fencepost_client::run::{Child, Trouble};
use fencepost_client::{Attempt, Failure, State};
use serde_json::{Value, json};

use super::team::{Ending, Notes, ends, evidence, hold, serve, stands};
use crate::support::{HOUR, Site, ended, ms, reaches, result};

/// The parent calls a child on the subject in its payload, which goes wrong the first time.
async fn shaky(job: Value, attempt: Attempt, notes: Notes) -> Ending {
    let work = || match notes.add(&job) {
        1 => Err(Failure::retry("timed out")),
        _ => Ok(json!("ran again")),
    };
    match attempt.subject() {
        "parent" => {
            let child = Child::new(job[0].as_str().unwrap(), &job).backoff(ms(1), ms(1));
            let child = if job[0] == "once" { child.attempts(1).escalate() } else { child };
            Ok(attempt.call("child", child).await?)
        }
        "once" => work(),
        _ => attempt.step("send").unsafe_to_repeat().run(|_| std::future::ready(work())).await,
    }
}

/// Gives each answer to a run of its own. The parent must then have this result, or else fail.
async fn decide(subject: &str, trouble: Trouble, cases: &[(Value, Option<Value>)]) -> Value {
    let site = Site::single().await;
    let (_keeper, _worker) = (site.client.keeper(), serve(&site.client, shaky).await);
    for (answer, wanted) in cases {
        let task = site.client.submit("parent", (subject, answer)).await.unwrap();
        let question = site.asked(subject).await;
        stands(&task, &[State::Waiting, State::Failed, State::Waiting]).await;
        site.answer(&question, answer).await;
        match wanted {
            Some(wanted) => assert_eq!(result::<Value>(&ended(&task).await), *wanted),
            None => drop(ends(&task, State::Failed, "the child").await),
        }
    }
    site.drained().await;
    evidence(&site.escalated(trouble, cases.len()).await[0])
}

#[tokio::test]
async fn used_up_attempts_are_retried_or_failed_by_a_person() {
    let cases = [(json!("retry"), Some(json!("ran again"))), (json!("fail"), None)];
    let evidence = decide("once", Trouble::AttemptsUsed, &cases).await;
    assert_eq!(evidence["attempts"][0]["reason"], "timed out");
}

#[tokio::test]
async fn an_unknown_outcome_is_settled_or_failed_by_a_person() {
    let cases = [
        (json!({ "action": "done", "result": "sent" }), Some(json!("sent"))),
        (json!("not_done"), Some(json!("ran again"))),
        (json!("fail"), None),
    ];
    assert_eq!(decide("mail", Trouble::OutcomeUnknown, &cases).await["step"]["name"], "send");
}

#[tokio::test]
async fn a_loop_is_raised_once_however_often_it_is_tried_and_can_cancel_the_run() {
    let site = Site::single().await;
    for (action, state) in [("dismiss", State::Running), ("cancel", State::Cancelled)] {
        site.client.submit("job", action).await.unwrap();
        let (task, owner) = hold(&site.client, "job").await;
        for name in ["again", "again", "once more"] {
            owner.spawn(name, [Child::new("job", action)]).await.unwrap_err();
        }
        site.answer(&site.asked("circle").await, action).await;
        assert_eq!(task.status().await.unwrap().state, state);
    }
    site.escalated(Trouble::Loop, 2).await;
}

#[tokio::test]
async fn flat_progress_is_raised_once_for_each_height_but_not_for_a_run_that_sleeps() {
    let site = Site::single().await;
    let _worker = serve(&site.client, async |_, attempt, _| {
        attempt.sleep("nap", HOUR).await?;
        Ok(Value::Null)
    })
    .await;
    let asleep = site.client.submit("sleeper", 0).flat_after(ms(1000)).await.unwrap();
    reaches(&asleep, State::Waiting).await;
    site.client.submit("busy.lead", 0).flat_after(ms(1000)).await.unwrap();
    let (busy, owner) = hold(&site.client, "busy.lead").await;
    owner.advance(1).await.unwrap();
    let _keeper = site.client.keeper();

    let first = site.asked("has not advanced").await;
    assert_eq!((&first.run, &evidence(&first)["progress"]), (busy.id(), &json!(1)));
    site.answer(&first, "dismiss").await;
    owner.advance(1).await.unwrap();
    owner.advance(2).await.unwrap();
    let second = site.asked("has not advanced").await;
    assert_eq!(evidence(&second)["progress"], 2);
    site.answer(&second, "cancel").await;
    ends(&busy, State::Cancelled, "in answer to").await;
    site.escalated(Trouble::FlatProgress, 2).await;
}
