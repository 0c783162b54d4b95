//! Checkpoints, and who may write them.

use fencepost_client::checkpoint::Checkpoint;
use fencepost_client::{Attempt, ErrorKind, Failure};
use fencepost_testkit::eventually;

use crate::steps::{holding, submit};
use crate::support::{Site, ended, refused, result};

#[tokio::test]
async fn the_next_owner_resumes_from_a_checkpoint_of_any_size() {
    let site = Site::three().await;
    let task = submit(&site.client, 2).await;
    assert_eq!(task.checkpoint().await, Ok(None));
    let handler = async |(), attempt: Attempt| {
        if let Some(saved) = attempt.checkpoint().await? {
            return Ok((saved.value::<String>("text")?.len(), saved.next_action));
        }
        let saved =
            Checkpoint::new("draft").next_action("edit").output("text", "x".repeat(300_000));
        attempt.save_checkpoint(&saved?).await?;
        Err(Failure::retry("interrupted"))
    };
    let _worker = site.client.worker("job").start(handler).await.unwrap();

    assert_eq!(result::<(usize, String)>(&ended(&task).await), (300_000, "edit".to_owned()));
    assert_eq!(task.checkpoint().await.unwrap().unwrap().phase, "draft");
}

#[tokio::test]
async fn only_the_holder_writes_and_a_refused_write_changes_nothing() {
    let site = Site::single().await;
    let task = submit(&site.client, 1).await;
    task.save_checkpoint(&Checkpoint::new("handed over")).await.unwrap();
    let (_worker, attempt) = holding(&site.client).await;
    assert_eq!(attempt.checkpoint().await.unwrap().unwrap().phase, "handed over");
    let (kept, other) = (Checkpoint::new("kept"), Checkpoint::new("other"));
    task.under(attempt.fence()).save_checkpoint(&kept).await.unwrap();

    refused(task.save_checkpoint(&other).await, ErrorKind::Held, "holds");
    let old = task.under(attempt.fence() - 1);
    refused(old.save_checkpoint(&other).await, ErrorKind::Stale, "is stale");
    refused(old.step("a").begin().await, ErrorKind::Stale, "is stale");
    let outside = other.clone().file("a", "../a", "0".repeat(64));
    refused(attempt.save_checkpoint(&outside).await, ErrorKind::InvalidInput, "/outputs/a/path");
    let huge = other.clone().output("a", "x".repeat(Checkpoint::BYTES_MAX)).unwrap();
    refused(attempt.save_checkpoint(&huge).await, ErrorKind::TooLarge, "checkpoint");
    task.cancel().await.unwrap();
    refused(attempt.save_checkpoint(&other).await, ErrorKind::Stale, "was cancelled");
    assert_eq!(task.checkpoint().await, Ok(Some(kept)));
}

#[tokio::test]
async fn the_broker_refuses_a_write_that_was_on_its_way_when_the_task_moved_on() {
    let site = Site::single().await;
    let task = submit(&site.client, 1).await;
    let (_worker, attempt) = holding(&site.client).await;
    let (slow, link) = site.connect_through_proxy().await;
    let owner = slow.task(task.id()).unwrap().under(attempt.fence());
    owner.save_checkpoint(&Checkpoint::new("first")).await.unwrap();

    // The writer's last check is its read of the checkpoint. The answer is held back meanwhile.
    let nats = async_nats::connect(site.urls()).await.unwrap();
    let mut reads = nats.subscribe("$JS.API.STREAM.MSG.GET.*").await.unwrap();
    nats.flush().await.unwrap();
    link.delay(crate::support::ms(300));
    let late = tokio::spawn(async move { owner.save_checkpoint(&Checkpoint::new("late")).await });
    let last_check = async {
        while let Some(read) = futures::StreamExt::next(&mut reads).await {
            if String::from_utf8_lossy(&read.payload).contains(".checkpoint.") {
                break;
            }
        }
    };
    tokio::time::timeout(fencepost_testkit::DEADLINE, last_check).await.unwrap();
    link.stall();
    task.cancel().await.unwrap();
    let newer = Checkpoint::new("newer");
    task.save_checkpoint(&newer).await.unwrap();
    link.heal();

    eventually("the late write to end", || std::future::ready(late.is_finished())).await;
    assert_eq!(task.checkpoint().await, Ok(Some(newer)));
}
