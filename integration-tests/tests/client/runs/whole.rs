//! One run that uses everything at once.

use std::sync::{Arc, Mutex};

use fencepost_client::run::{Ask, Child, Edge, Joined, Need, Undo};
use fencepost_client::{Attempt, Failure, State};
use fencepost_testkit::eventually;
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::support::{Site, ended, ms};

async fn lead(attempt: Attempt) -> Result<Value, Failure> {
    for name in ["first", "second"] {
        let step = attempt.step(name).undo(Child::new("team.undo", name));
        step.run(async |_| Ok(7)).await?;
    }
    let children = attempt.spawn("parts", (1..=3).map(|n| Child::new("team.part", n))).await?;
    while let Joined::Asked(question) = children.next(Need::All).await? {
        attempt.answer(&question.id, 10).await?;
    }
    let sum: u64 = children.all::<u64>().await?.into_iter().sum();
    attempt.sleep("nap", ms(100)).await?;
    match attempt.approve("send", "Send it?", sum).await? {
        true => Ok(json!(sum)),
        false => Err(Failure::give_up("refused")),
    }
}

async fn part(n: u64, attempt: Attempt) -> Result<Value, Failure> {
    attempt.charge("call", "tokens", 5).await?;
    let factor =
        attempt.ask("factor", Ask::question("By how much?")).await?.answer::<u64>().await?;
    attempt.hand_off(Child::new("team.finish", n * factor.value), "to polish", None).await
}

#[tokio::test]
async fn one_slot_runs_a_whole_team_and_undoes_it_when_a_person_says_no() {
    let site = Site::single().await;
    let undone = Arc::new(Mutex::new(Vec::new()));
    let noted = undone.clone();
    let handler = move |payload: Value, attempt: Attempt| {
        let noted = noted.clone();
        async move {
            match attempt.subject() {
                "team.lead" => lead(attempt).await,
                "team.part" => part(payload.as_u64().unwrap(), attempt).await,
                "team.finish" => Ok(attempt
                    .call("shared", Child::shared("team.echo", payload, Default::default()))
                    .await?),
                "team.undo" => {
                    let undo: Undo<String, u8> = serde_json::from_value(payload)?;
                    noted.lock().unwrap().push((undo.input, undo.result));
                    Ok(Value::Null)
                }
                _ => Ok(payload),
            }
        }
    };
    let _worker = site.client.worker("team.*").start(handler).await.unwrap();

    for allowed in [true, false] {
        let task = site.client.submit("team.lead", allowed).budget("tokens", 15).await.unwrap();
        let asked =
            eventually("the approval", || async { site.client.inbox().try_next().await.unwrap() })
                .await;
        assert_eq!(asked.details.unwrap().as_json(), Some("60"));
        site.client.question(&asked.id).unwrap().answer(allowed, "operator").await.unwrap();
        let state = if allowed { State::Succeeded } else { State::Failed };
        let end = ended(&task).await;
        assert_eq!((end.state, end.attempts), (state, 1), "{end:#?}");
        site.drained().await;

        let run = task.run().await.unwrap();
        let count = |edge| run.nodes.iter().filter(|node| node.edge == edge).count();
        let edges = [Edge::Child, Edge::Question, Edge::Handoff, Edge::Join, Edge::Undo];
        assert_eq!(edges.map(count), [3, 4, 3, 3, if allowed { 0 } else { 2 }]);
        assert_eq!((run.budget["tokens"].spent, run.orphans), (15, vec![]));
    }
    assert_eq!(
        *undone.lock().unwrap(),
        [("second".to_owned(), Some(7)), ("first".to_owned(), Some(7))]
    );
}
