//! Deadlines, with no worker alive and nobody waiting.

use std::time::Duration;

use fencepost_client::run::{Child, OnExpiry, Trouble};
use fencepost_client::{State, TaskHandle};
use fencepost_testkit::eventually;
use futures::TryStreamExt;

use super::team::{hold, park};
use crate::support::{HOUR, Site, ms};

/// A parent on `subject` that is parked on a child which nobody serves.
async fn abandoned(site: &Site, subject: &str, action: OnExpiry, span: Duration) -> TaskHandle {
    site.client.submit(subject, 0).await.unwrap();
    let (task, owner) = hold(&site.client, subject).await;
    let child = Child::new(format!("{subject}.child"), 0).deadline(span).on_expiry(action);
    let children = owner.spawn("late", [child]).await.unwrap();
    park(&owner, children.all::<u8>().await).await;
    task
}

/// Waits for what the broker has stored. Reading a task would enforce its deadline; this does not.
async fn stored(site: &Site, task: &TaskHandle, state: State) {
    let (stream, key) = (site.stream(crate::support::WORK).await, task.id());
    eventually(&format!("{key} to be stored as {state}"), || async {
        let subject = format!("$KV.fp_default_work0.state.{key}");
        let record = stream.get_last_raw_message_by_subject(&subject).await.unwrap();
        record.headers.get("Fencepost-State").unwrap().as_str().starts_with(state.as_str())
    })
    .await;
}

#[tokio::test]
async fn a_keeper_alone_carries_out_each_action() {
    let site = Site::unpartitioned().await;
    let failing = abandoned(&site, "fail", OnExpiry::Fail, ms(1500)).await;
    let skipping = abandoned(&site, "skip", OnExpiry::Skip, ms(1500)).await;
    let repeating = abandoned(&site, "again", OnExpiry::Again(2), ms(1000)).await;
    let escalating = abandoned(&site, "ask", OnExpiry::Escalate, ms(1500)).await;
    let _keeper = site.client.keeper();

    stored(&site, &failing, State::Failed).await;
    stored(&site, &skipping, State::Queued).await;
    let (_, owner) = hold(&site.client, "skip").await;
    assert_eq!(owner.children("late").await.unwrap().all::<u8>().await.unwrap(), [0; 0]);

    stored(&site, &repeating, State::Failed).await;
    let child = site.client.tasks().subject("again.child").stream().try_next().await.unwrap();
    assert_eq!(child.map(|child| (child.state, child.generation)), Some((State::Expired, 3)));

    site.asked("has reached its deadline").await;
    stored(&site, &escalating, State::Waiting).await;
    site.escalated(Trouble::Expired, 1).await;
}

#[tokio::test]
async fn a_person_has_an_expired_child_retried_skipped_or_failed() {
    let site = Site::unpartitioned().await;
    let skipped = abandoned(&site, "skip", OnExpiry::Escalate, ms(1500)).await;
    let retried = abandoned(&site, "retry", OnExpiry::Escalate, ms(1500)).await;
    let _keeper = site.client.keeper();

    site.answer(&site.asked("skip.child").await, "skip").await;
    stored(&site, &skipped, State::Queued).await;
    let first = site.asked("retry.child").await;
    site.answer(&first, "retry").await;
    let second = site.asked("retry.child").await;
    assert!(second.task == first.task && second.id != first.id);
    site.answer(&second, "fail").await;
    stored(&site, &retried, State::Failed).await;
    site.escalated(Trouble::Expired, 3).await;
}

#[tokio::test]
async fn another_keeper_takes_over_from_one_that_is_cut_off() {
    let site = Site::unpartitioned().await;
    let before = abandoned(&site, "before", OnExpiry::Fail, ms(1000)).await;
    let (client, link) = site.connect_through_proxy().await;
    let _first = client.keeper();
    stored(&site, &before, State::Failed).await;

    let _second = site.client.keeper();
    link.cut();
    let after = abandoned(&site, "after", OnExpiry::Fail, ms(1000)).await;
    stored(&site, &after, State::Failed).await;
}

#[tokio::test]
async fn no_child_has_longer_than_its_parent() {
    let site = Site::unpartitioned().await;
    site.client.submit("parent", 0).deadline(HOUR).await.unwrap();
    let (task, owner) = hold(&site.client, "parent").await;
    let children = [Child::new("child", 0), Child::new("child", 1).deadline(HOUR * 9)];
    let deadline = task.status().await.unwrap().deadline;
    for id in owner.spawn("both", children).await.unwrap().ids() {
        let child = site.client.task(id).unwrap().status().await.unwrap();
        assert!((deadline - HOUR / 5..=deadline).contains(&child.deadline), "{child:#?}");
    }
}
