//! A run's shape: cancellation, orphans and limits.

use fencepost_client::run::Child;
use fencepost_client::{ErrorKind, Key, State};
use serde_json::{Value, json};

use super::team::{ends, hold, serve, stands};
use crate::support::{HOUR, Site, ms, refused};

#[tokio::test]
async fn cancellation_reaches_a_deep_subtree_through_a_child_that_has_succeeded() {
    let site = Site::single().await;
    let (_worker, notes) = serve(&site.client, async |level, attempt, notes| {
        let level = level.as_u64().unwrap();
        if level == 6 {
            notes.add(format!("{:?}", attempt.cancelled().await));
            return Ok(Value::Null);
        }
        let below = attempt.spawn("below", [Child::new("level", level + 1)]).await?;
        if level != 2 {
            below.any::<Value>().await?;
            attempt.sleep("linger", HOUR).await?;
        }
        Ok(json!(level))
    })
    .await;
    let task = site.client.submit("level", 0).await.unwrap();
    let mut states = [State::Waiting; 7];
    (states[2], states[6]) = (State::Succeeded, State::Running);
    let run = stands(&task, &states).await;
    assert_eq!(run.orphans, [run.nodes[3].id.clone()]);

    task.cancel().await.unwrap();
    let mut states = [State::Cancelled; 7];
    states[2] = State::Succeeded;
    assert_eq!(stands(&task, &states).await.orphans, []);
    notes.reach("Cancelled", 1).await;
    site.drained().await;
}

#[tokio::test]
async fn an_expired_parent_takes_its_children_with_it_but_not_a_shared_task() {
    let site = Site::single().await;
    site.client.submit("parent", 0).deadline(ms(3000)).await.unwrap();
    let (task, owner) = hold(&site.client, "parent").await;
    let children = [Child::new("own", 0), Child::shared("shared", 0, Key::new())];
    owner.spawn("both", children).await.unwrap();
    let _keeper = site.client.keeper();

    ends(&task, State::Expired, "deadline").await;
    let run = fencepost_testkit::eventually("the subtree to end", || async {
        Some(task.run().await.unwrap()).filter(|run| run.nodes.iter().all(|n| n.state.is_final()))
    });
    let shared = site.client.task(run.await.nodes[2].shared.as_ref().unwrap()).unwrap();
    assert_eq!(shared.status().await.unwrap().state, State::Queued);
}

#[tokio::test]
async fn a_spawn_that_is_too_wide_makes_and_costs_nothing() {
    let site = Site::single().await;
    site.client.submit("parent", 0).await.unwrap();
    let (task, owner) = hold(&site.client, "parent").await;
    let endless = (0..).map(|n: u32| Child::new("child", n));
    refused(owner.spawn("wide", endless).await, ErrorKind::InvalidInput, "than 20000 children");
    let varied = (0..65).map(|n| Child::new(format!("child.{n}"), 0));
    refused(owner.spawn("wide", varied).await, ErrorKind::InvalidInput, "than 64 subjects");
    assert!(stands(&task, &[State::Running]).await.budget.is_empty());
}
