//! The ways in which teams of agents hang or loop, each reproduced and ended.

use fencepost_client::checkpoint::Checkpoint;
use fencepost_client::run::{Ask, Child, Joined, Need, Trouble};
use fencepost_client::{Attempt, ErrorKind, Key, State, StopReason};
use fencepost_testkit::eventually;
use futures::future::join_all;
use serde_json::{Value, json};

use super::team::{Ending, Notes, ends, evidence, hold, park, serve, stands};
use crate::support::{HOUR, Site, ended, ms, refused, result};

#[tokio::test]
async fn a_child_cannot_wait_for_its_waiting_parent_but_can_ask_it() {
    let site = Site::single().await;
    let _worker = serve(&site.client, async |parent, attempt, _| {
        if attempt.subject() == "parent" {
            let child = attempt.spawn("work", [Child::new("child", attempt.id())]).await?;
            while let Joined::Asked(question) = child.next(Need::All).await? {
                attempt.answer(&question.id, "blue").await?;
            }
            return Ok(child.any().await?);
        }
        let waited = attempt.call::<Value>("up", Child::join(parent.as_str().unwrap())).await;
        refused(waited, ErrorKind::Loop, "would close a cycle: parent.");
        Ok(attempt.ask("colour", Ask::question("Which?")).await?.answer().await?.value)
    })
    .await;

    let task = site.client.submit("parent", 0).await.unwrap();
    assert_eq!(result::<String>(&ended(&task).await), "blue");
    let child = &task.run().await.unwrap().nodes[1].id;
    let raised = site.escalated(Trouble::Loop, 1).await;
    assert_eq!(evidence(&raised[0])["chain"], json!([task.id(), child, task.id()]));
}

#[tokio::test]
async fn a_cycle_through_the_shared_joins_of_three_runs_is_refused_with_the_chain() {
    let site = Site::single().await;
    let mut held = Vec::new();
    for subject in ["a", "b", "c"] {
        site.client.submit(subject, 0).await.unwrap();
        held.push(hold(&site.client, subject).await);
    }
    let [(a, as_a), (b, as_b), (c, as_c)] = &held[..] else { unreachable!() };
    park(as_a, as_a.spawn("b", [Child::join(b.id())]).await.unwrap().any::<u8>().await).await;
    as_b.spawn("own", [Child::new("helper", 0)]).await.unwrap();
    let (helper, as_helper) = hold(&site.client, "helper").await;
    as_helper.spawn("c", [Child::join(c.id())]).await.unwrap();

    refused(as_c.spawn("a", [Child::join(a.id())]).await, ErrorKind::Loop, "close a cycle");
    let chain = json!([a.id(), b.id(), helper.id(), c.id(), a.id()]);
    assert_eq!(evidence(&site.escalated(Trouble::Loop, 1).await[0])["chain"], chain);
    assert_eq!(c.run().await.unwrap().nodes.len(), 1);
}

#[tokio::test]
async fn two_tasks_that_join_each_other_at_once_both_end() {
    let site = Site::single().await;
    let _worker = serve(&site.client, async |pair, attempt, notes| {
        notes.add(&pair);
        notes.reach(&pair.to_string(), 2).await;
        let other = if attempt.subject() == "left" { "right" } else { "left" };
        Ok(attempt.call("other", Child::shared(other, pair, Key::new())).await?)
    })
    .await;
    for pair in 0..10 {
        let both = ["left", "right"].map(async |subject| {
            let task = site.client.submit(subject, pair).await.unwrap();
            ends(&task, State::Failed, "would close a cycle").await
        });
        join_all(both).await;
    }
    site.drained().await;
}

/// What changes from round to round is named in the payload: the `draft`, the `reason`, or neither.
fn varying(job: &Value, what: &str, round: usize) -> String {
    format!("{what} {}", if job == what { round } else { 0 })
}

const REPEATS: [(&str, &str); 2] =
    [("reason", "the same task and artifact"), ("draft", "was given before")];

#[tokio::test]
async fn a_writer_and_a_reviewer_that_hand_the_same_work_back_and_forth_are_stopped() {
    let site = Site::single().await;
    let (_worker, notes) = serve(&site.client, async |job, attempt, notes| {
        let round = notes.add(format!("{} {job}", attempt.subject()));
        let other = if attempt.subject() == "writer" { "reviewer" } else { "writer" };
        let draft = Checkpoint::new("draft").output("text", varying(&job, "draft", round))?;
        let reason = format!("for the {other}: {}", varying(&job, "reason", round));
        attempt.hand_off(Child::new(other, job), &reason, Some(&draft)).await
    })
    .await;
    for (job, why) in REPEATS {
        let task = site.client.submit("writer", job).await.unwrap();
        let error = ends(&task, State::Failed, why).await.error.unwrap();
        assert!(error.ends_with(" -> reviewer") && error.contains(" -> writer."), "{error}");
    }
    assert_eq!(notes.all().len(), 2 * 3);
    site.escalated(Trouble::Loop, 2).await;
}

#[tokio::test]
async fn a_reviewer_that_keeps_rejecting_the_same_work_is_stopped() {
    let site = Site::single().await;
    let (_worker, notes) = serve(&site.client, async |job, attempt, notes| {
        if attempt.subject() == "writer" {
            let round = notes.add(&job);
            assert_eq!(attempt.hop().is_some_and(|hop| hop.rejected), round > 1);
            return Ok(json!(varying(&job, "draft", round)));
        }
        let mut draft = attempt.spawn("draft", [Child::new("writer", &job)]).await?;
        for round in 1.. {
            let written = draft.join(Need::All).await?;
            draft = attempt.reject_child(&written[0].id, &varying(&job, "reason", round)).await?;
        }
        unreachable!()
    })
    .await;
    for (job, why) in REPEATS {
        ends(&site.client.submit("reviewer", job).await.unwrap(), State::Failed, why).await;
    }
    assert_eq!(notes.all().len(), 2 * 2);
    site.escalated(Trouble::Loop, 2).await;
}

#[tokio::test]
async fn a_child_that_never_returns_is_stopped_at_its_deadline_and_fails_its_parent() {
    let site = Site::single().await;
    let (_worker, notes) = serve(&site.client, async |_, attempt, notes| {
        if attempt.subject() == "parent" {
            return Ok(attempt.call("stuck", Child::new("child", 0).deadline(ms(3000))).await?);
        }
        assert_eq!(attempt.cancelled().await, StopReason::Expired);
        notes.add("told to stop");
        std::future::pending().await
    })
    .await;
    let task = site.client.submit("parent", 0).await.unwrap();
    ends(&task, State::Failed, "the deadline of 3s passed").await;
    stands(&task, &[State::Failed, State::Expired]).await;
    notes.reach("told to stop", 1).await;
}

async fn research(shared: Value, attempt: Attempt, _: Notes) -> Ending {
    let child = match (attempt.subject(), shared == true) {
        ("lead", _) => {
            let workers = (0..10).map(|_| Child::new("worker", &shared));
            return Ok(json!(attempt.spawn("team", workers).await?.all::<u8>().await?));
        }
        (_, true) => Child::shared("api.search", "query", Key::new()),
        (_, false) => Child::new("api.search", "query"),
    };
    Ok(attempt.call("search", child).await?)
}

#[tokio::test]
async fn ten_workers_on_one_rate_limited_call_are_a_convoy_until_they_share_it() {
    let site = Site::single().await;
    let _worker = serve(&site.client, research).await;
    let api = async |limit| {
        let worker = site.client.worker("api.search").rate_limit(limit, 1, HOUR);
        worker.start(async |_: Value, _| Ok(7)).await.unwrap()
    };

    let limited = api("this hour").await;
    let each_alone = site.client.submit("lead", false).await.unwrap();
    let convoy = eventually("nine in line", || async {
        let run = each_alone.run().await.unwrap();
        let served = run.nodes.iter().any(|node| node.state == State::Succeeded);
        run.convoys.into_iter().find(|convoy| served && convoy.queued.len() == 9)
    });
    assert_eq!(convoy.await.on, "subject api.search");
    each_alone.cancel().await.unwrap();
    limited.shutdown().await;

    let _limited = api("next hour").await;
    let sharing = site.client.submit("lead", true).await.unwrap();
    assert_eq!(result::<Vec<u8>>(&ended(&sharing).await), [7; 10]);
    assert_eq!(sharing.run().await.unwrap().convoys, []);
}
