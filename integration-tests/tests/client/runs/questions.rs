//! Questions on their way up.

use fencepost_client::run::{Answerer, Ask, Child, Joined, Need};
use fencepost_client::{Attempt, State};
use futures::StreamExt;
use serde_json::{Value, json};

use super::team::{Ending, Notes, ends, serve};
use crate::support::{Site, ended, ms, result};

/// The `top` calls the `middle`, which calls the `asker`. The payload names who knows the answer.
async fn chain(knows: Value, attempt: Attempt, notes: Notes) -> Ending {
    let me = attempt.subject();
    if me == "asker" {
        let ask = Ask::question("Which?").options(["top", "middle", "person"]);
        let answer = attempt.ask("which", ask).await?.answer::<String>().await?;
        return Ok(json!([answer.value, answer.answerer, answer.by]));
    }
    let below = Child::new(if me == "top" { "middle" } else { "asker" }, &knows);
    let below = attempt.spawn("below", [below]).await?;
    while knows != "nobody listens"
        && let Joined::Asked(question) = below.next(Need::All).await?
    {
        notes.add(me);
        match knows == me {
            true => attempt.answer(&question.id, me).await?,
            false => attempt.pass_up(&question.id).await?,
        }
    }
    Ok(below.any().await?)
}

#[tokio::test]
async fn a_question_goes_up_until_a_task_answers_and_above_the_root_to_a_person() {
    let site = Site::single().await;
    let (_worker, notes) = serve(&site.client, chain).await;
    for (knows, depth) in [("middle", 1), ("top", 0)] {
        let task = site.client.submit("top", knows).await.unwrap();
        let answer = result::<Value>(&ended(&task).await);
        assert_eq!(answer, json!([knows, "task", task.run().await.unwrap().nodes[depth].id]));
    }
    assert_eq!(notes.all(), ["middle", "middle", "top"]);

    for knows in ["nobody", "nobody listens"] {
        let task = site.client.submit("top", knows).await.unwrap();
        let question = site.asked("Which?").await;
        assert_eq!((question.task.subject(), &question.run), ("asker", task.id()));
        site.answer(&question, "person").await;
        assert_eq!(result::<Value>(&ended(&task).await), json!(["person", "person", "operator"]));
    }
    assert_eq!(notes.all()[3..], ["middle", "top"]);
    site.drained().await;
}

#[tokio::test]
async fn an_unanswered_question_takes_its_default_or_fails_the_wait() {
    let site = Site::single().await;
    let _worker = serve(&site.client, async |_, attempt, _| {
        let ask = match attempt.subject() {
            "default" => Ask::question("Which?").default("plain"),
            "approval" => Ask::approval("Send?", "all"),
            _ => Ask::question("Which?"),
        };
        let answer = attempt.ask("it", ask.deadline(ms(500))).await?.answer::<Value>().await?;
        assert_eq!((answer.answerer, answer.by), (Answerer::Default, None));
        Ok(answer.value)
    })
    .await;
    let submit = async |subject| site.client.submit(subject, 0).await.unwrap();
    let tasks = [submit("default").await, submit("approval").await, submit("bare").await];
    assert_eq!(result::<String>(&ended(&tasks[0]).await), "plain");
    assert!(!result::<bool>(&ended(&tasks[1]).await));
    ends(&tasks[2], State::Failed, "got no answer").await;
    assert_eq!(site.client.inbox().count().await, 0);
}
