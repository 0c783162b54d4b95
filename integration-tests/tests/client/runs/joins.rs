//! Waiting for children, and finding them again.

use fencepost_client::run::{Child, Need};
use fencepost_client::{Attempt, Cause, ErrorKind, Failure, NamespaceOptions, State};
use fencepost_testkit::Cluster;
use serde_json::{Value, json};

use super::team::{Ending, Notes, ends, hold, serve};
use crate::support::{Site, WORK, ended, ms, reaches, refused, result};

#[tokio::test]
async fn all_any_and_some_give_the_same_answer_however_the_rest_end() {
    let site = Site::single().await;
    site.client.submit("parent", 0).await.unwrap();
    let (_, parent) = hold(&site.client, "parent").await;
    let children = (0..4).map(|n| Child::new(format!("child.{n}"), n));
    let children = parent.spawn("four", children).await.unwrap();
    let child = async |n: u8| hold(&site.client, &format!("child.{n}")).await.1;

    refused(children.any::<u8>().await, ErrorKind::MustWait, "");
    child(3).await.complete(3).await.unwrap();
    assert_eq!(children.any::<u8>().await.unwrap(), 3);
    child(2).await.fail(Failure::give_up("no sources")).await.unwrap();
    refused(children.all::<u8>().await, ErrorKind::ChildFailed, "no sources");
    refused(children.some::<u8>(2).await, ErrorKind::MustWait, "");
    child(1).await.complete(1).await.unwrap();
    refused(children.join(Need::Ended).await, ErrorKind::MustWait, "");
    child(0).await.complete(0).await.unwrap();

    parent.fail(Failure::abandon("it crashed")).await.unwrap();
    let children = hold(&site.client, "parent").await.1.children("four").await.unwrap();
    assert_eq!(children.any::<u8>().await.unwrap(), 3);
    assert_eq!(children.some::<u8>(2).await.unwrap(), [3, 1]);
    refused(children.some::<u8>(4).await, ErrorKind::ChildFailed, "no sources");
    let ends = children.join(Need::Ended).await.unwrap();
    let failed: Vec<_> = ends.iter().map(|end| end.state == State::Failed).collect();
    assert_eq!(failed, [false, false, true, false]);
}

#[tokio::test]
async fn a_second_attempt_and_a_retried_parent_rejoin_and_only_what_failed_runs_again() {
    let site = Site::single().await;
    let (_worker, notes) = serve(&site.client, async |name, attempt, notes| {
        if attempt.subject() == "child" {
            let fails = notes.add(name.as_str().unwrap()) == 1 && name == "flaky";
            return if fails { Err(Failure::give_up("not yet")) } else { Ok(name) };
        }
        let both = ["steady", "flaky"].map(|name| Child::new("child", name));
        let both = attempt.spawn("both", both).await?;
        if notes.add("parent") == 1 {
            return Err(Failure::abandon("it crashed"));
        }
        both.join(Need::Ended).await?;
        Ok(json!(both.all::<String>().await?))
    })
    .await;

    let task = site.client.submit("parent", 0).await.unwrap();
    assert_eq!(ends(&task, State::Failed, "not yet").await.attempts, 2);
    task.retry().await.unwrap();
    assert_eq!(
        result::<Value>(&reaches(&task, State::Succeeded).await),
        json!(["steady", "flaky"])
    );
    assert_eq!((notes.count("steady"), notes.count("flaky")), (1, 2));
    assert_eq!(task.run().await.unwrap().budget["tasks"].spent, 2);
    site.drained().await;
}

#[tokio::test]
async fn other_children_under_a_used_name_fail_the_task() {
    let site = Site::single().await;
    site.client.submit("parent", 0).await.unwrap();
    let (task, owner) = hold(&site.client, "parent").await;
    owner.spawn("part", [Child::new("child", 1)]).await.unwrap();
    refused(owner.spawn("part", [Child::new("child", 2)]).await, ErrorKind::Conflict, "first used");
    assert_eq!(ended(&task).await.history[0].cause, Cause::StepMismatch);
}

async fn nap(_: Value, attempt: Attempt, notes: Notes) -> Ending {
    attempt.step("before").run(async |_| Ok(notes.add("before"))).await?;
    attempt.sleep("nap", ms(2500)).await?;
    Ok(Value::Null)
}

#[tokio::test]
async fn a_sleep_keeps_its_end_over_a_restart_of_everything() {
    let mut site = Site::single().await;
    let (worker, _) = serve(&site.client, nap).await;
    let task = site.client.submit("nap", 0).await.unwrap();
    let end = reaches(&task, State::Waiting).await.not_before.unwrap();
    worker.shutdown().await;
    site.cluster.restart(0).await;

    let client = site.connect().await;
    let (_worker, notes) = serve(&client, nap).await;
    let task = ends(&client.task(task.id()).unwrap(), State::Succeeded, "").await;
    assert!(task.updated_at >= end);
    assert_eq!((task.attempts, notes.count("before")), (1, 0));
}

/// Adds up the numbers in a range by halving it, with every task on one subject.
async fn sum(range: Value, attempt: Attempt, _: Notes) -> Ending {
    let (from, to): (u32, u32) = serde_json::from_value(range)?;
    attempt.charge("call", "tokens", 1).await?;
    if from + 1 == to {
        return Ok(json!(from));
    }
    let halves = [(from, from.midpoint(to)), (from.midpoint(to), to)];
    let halves = attempt.spawn("halves", halves.map(|half| Child::new("sum", half))).await?;
    Ok(json!(halves.all::<u32>().await?.iter().sum::<u32>()))
}

#[tokio::test]
async fn one_slot_awaits_children_on_its_own_subject() {
    let site = Site::single().await;
    let worker = site.client.worker("sum").concurrency(1);
    let _worker =
        worker.start(|range, attempt| sum(range, attempt, Notes::default())).await.unwrap();
    assert_eq!(result::<u32>(&ended(&site.client.submit("sum", (0, 8)).await.unwrap()).await), 28);
}

#[tokio::test]
async fn a_run_spans_partitions_and_workers_on_three_nodes_as_a_leader_changes() {
    let options = NamespaceOptions::new().replicas(3).partitions(3);
    let site = Site::on(Cluster::three().await, options).await;
    let _keeper = site.client.keeper();
    let _workers = (serve(&site.client, sum).await, serve(&site.connect().await, sum).await);
    let task = site.client.submit("sum", (0, 32)).budget("tokens", 63).await.unwrap();
    site.cluster.step_down(WORK).await;

    assert_eq!(result::<u32>(&ended(&task).await), 496);
    let run = task.run().await.unwrap();
    let spent = (run.budget["tokens"].spent, run.budget["tasks"].spent);
    assert_eq!((run.nodes.len(), spent), (63, (63, 62)));
    site.drained().await;
}
