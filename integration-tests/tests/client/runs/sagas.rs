//! When undoing begins.

use std::time::Duration;

use fencepost_client::run::{Child, Trouble};
use fencepost_client::{ErrorKind, Failure, FencedTask, State, TaskHandle};

use super::team::{hold, stands};
use crate::support::{HOUR, Site, ms, refused};

/// A held task that has begun the steps `book` and `pay`.
async fn trip(site: &Site, lease: Duration, deadline: Duration) -> (TaskHandle, FencedTask) {
    let task = site.client.submit("trip", 0).deadline(deadline).await.unwrap();
    let claim = site.client.worker("trip").lease(lease).claim(HOUR).await.unwrap().unwrap();
    let owner = task.under(claim.fence);
    for name in ["book", "pay"] {
        owner.step(name).undo(Child::new(format!("undo.{name}"), 0)).begin().await.unwrap();
    }
    ((*task).clone(), owner)
}

#[tokio::test]
async fn undoing_waits_until_the_old_holder_says_that_it_has_stopped() {
    let site = Site::single().await;
    let (task, owner) = trip(&site, HOUR, HOUR).await;
    task.cancel().await.unwrap();
    let run = stands(&task, &[State::Cancelled]).await;
    assert_eq!(run.nodes[0].waits_for.as_deref(), Some("its last holder to stop"));

    refused(owner.complete("too late").await, ErrorKind::Stale, "");
    stands(&task, &[State::Cancelled, State::Queued]).await;
    refused(task.retry().await, ErrorKind::WrongState, "undone");
}

#[tokio::test]
async fn a_keeper_undoes_an_expired_task_once_the_lease_of_its_silent_holder_has_run_out() {
    let site = Site::single().await;
    let _keeper = site.client.keeper();
    let (task, _) = trip(&site, ms(4500), ms(3000)).await;
    let lease_end = task.status().await.unwrap().lease_expires_at.unwrap();

    for step in ["undo.pay", "undo.book"] {
        let (undo, owner) = hold(&site.client, step).await;
        assert!(undo.status().await.unwrap().submitted_at >= lease_end);
        owner.complete(()).await.unwrap();
    }
    stands(&task, &[State::Expired, State::Succeeded, State::Succeeded]).await;
}

#[tokio::test]
async fn earlier_steps_wait_for_a_failed_undo_until_a_person_skips_it() {
    let site = Site::single().await;
    let (task, owner) = trip(&site, HOUR, HOUR).await;
    owner.fail(Failure::give_up("sold out")).await.unwrap();
    hold(&site.client, "undo.pay").await.1.fail(Failure::give_up("no refunds")).await.unwrap();
    stands(&task, &[State::Failed, State::Failed, State::Waiting]).await;

    site.answer(&site.escalated(Trouble::UndoFailed, 1).await[0], "skip").await;
    stands(&task, &[State::Failed, State::Failed, State::Succeeded, State::Queued]).await;
}
