//! Calls that are refused by their cause, and write nothing.

use fencepost_client::ErrorKind::{InvalidInput, Stale, WrongState};
use fencepost_client::Failure;
use fencepost_client::run::{Ask, Child};

use super::team::hold;
use crate::support::{Site, WORK, refused};

/// The bucket's last revision, which any write would raise.
async fn revision(site: &Site) -> u64 {
    site.stream(WORK).await.cached_info().state.last_sequence
}

#[tokio::test]
async fn questions_go_neither_sideways_nor_down_and_a_closed_one_takes_no_answer() {
    let site = Site::unpartitioned().await;
    site.client.submit("parent", 0).await.unwrap();
    let (_, parent) = hold(&site.client, "parent").await;
    parent.spawn("both", (0..2).map(|n| Child::new("child", n))).await.unwrap();
    let ((asker, as_asker), (sibling, as_sibling)) =
        (hold(&site.client, "child").await, hold(&site.client, "child").await);
    let ask = || Ask::question("Which?").options(["red", "blue"]);
    let id = as_asker.ask("colour", ask()).await.unwrap().id().clone();
    let question = site.client.question(&id).unwrap();

    let (open, before) = (question.status().await.unwrap(), revision(&site).await);
    refused(as_asker.ask("side", ask().to(sibling.id())).await, InvalidInput, "go up only");
    refused(parent.ask("down", ask().to(asker.id())).await, InvalidInput, "go up only");
    refused(question.answer("green", "operator").await, InvalidInput, "not one of the options");
    assert_eq!(revision(&site).await, before);
    refused(as_sibling.answer(&id, "red").await, WrongState, "go up only");
    refused(as_sibling.pass_up(&id).await, WrongState, "go up only");
    assert_eq!(question.status().await.unwrap(), open);

    parent.answer(&id, "red").await.unwrap();
    let before = revision(&site).await;
    refused(question.answer("blue", "operator").await, WrongState, "is closed");
    assert_eq!(revision(&site).await, before);
}

#[tokio::test]
async fn an_old_fence_can_neither_delegate_nor_spend() {
    let site = Site::unpartitioned().await;
    site.client.submit("parent", 0).await.unwrap();
    let (_, old) = hold(&site.client, "parent").await;
    old.fail(Failure::abandon("it froze")).await.unwrap();
    let (_, new) = hold(&site.client, "parent").await;

    let (before, child) = (revision(&site).await, || Child::new("child", 0));
    refused(old.spawn("late", [child()]).await, Stale, "fence");
    refused(old.ask("late", Ask::question("Which?")).await, Stale, "fence");
    refused(old.prepare_handoff(child(), "tired", None).await, Stale, "fence");
    refused(old.charge("late", "tokens", 1).await, Stale, "fence");
    refused(old.advance(1).await, Stale, "fence");
    refused(new.charge("call", "US dollars", 1).await, InvalidInput, "invalid unit");
    refused(new.prepare_handoff(child(), " ", None).await, InvalidInput, "give a reason");
    assert_eq!(revision(&site).await, before);
}
