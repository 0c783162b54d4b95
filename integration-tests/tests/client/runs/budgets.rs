//! One budget for a whole run.

use fencepost_client::run::{Child, Trouble};
use fencepost_client::{Attempt, ErrorKind, State};
use futures::future::join_all;
use serde_json::{Value, json};

use super::team::{Ending, Notes, ends, evidence, hold, serve, stands};
use crate::support::{Site, refused};

#[tokio::test]
async fn charges_that_race_from_several_clients_never_exceed_the_budget_and_repeats_count_once() {
    let site = Site::single().await;
    site.client.submit("lead", 0).budget("tokens", 100).escalate_when_spent().await.unwrap();
    let (task, lead) = hold(&site.client, "lead").await;
    lead.spawn("team", (0..4).map(|n| Child::new("worker", n))).await.unwrap();
    let mut owners = Vec::new();
    for _ in 0..4 {
        let (worker, owner) = hold(&site.connect().await, "worker").await;
        let fence = worker.status().await.unwrap().fence.unwrap();
        owners.push([owner, site.connect().await.task(worker.id()).unwrap().under(fence)]);
    }

    // Each charge is made twice at once, through two connections.
    let charges = owners.iter().flat_map(|twins| (0..6).map(move |n| (twins, n.to_string())));
    let granted = join_all(charges.map(async |(twins, name)| {
        let both = join_all(twins.iter().map(|owner| owner.charge(&name, "tokens", 7))).await;
        let mut refusals = both.iter().filter_map(|charged| charged.as_ref().err());
        assert!(refusals.all(|cause| cause.kind() == ErrorKind::MustWait), "{both:?}");
        both.iter().any(Result::is_ok)
    }));
    assert_eq!(granted.await.into_iter().filter(|granted| *granted).count(), 14);
    let run = task.run().await.unwrap();
    let by_task: u64 = run.nodes.iter().filter_map(|node| node.spent.get("tokens")).sum();
    assert_eq!((run.budget["tokens"].spent, by_task), (98, 98));
    site.escalated(Trouble::BudgetSpent, 1).await;
}

#[tokio::test]
async fn a_refund_counts_once_and_makes_room() {
    let site = Site::single().await;
    site.client.submit("lead", 0).budget("cents", 100).await.unwrap();
    let (task, lead) = hold(&site.client, "lead").await;
    for _ in 0..2 {
        lead.charge("estimate", "cents", 90).await.unwrap();
        lead.refund("estimate", 60).await.unwrap();
    }
    refused(lead.charge("estimate", "cents", 5).await, ErrorKind::Conflict, "stands for 90");
    refused(lead.refund("estimate", 91).await, ErrorKind::InvalidInput, "which was 90");
    refused(lead.refund("other", 1).await, ErrorKind::NotFound, "no charge named");
    lead.charge("rest", "cents", 70).await.unwrap();
    assert_eq!(task.run().await.unwrap().budget["cents"].spent, 100);
}

#[tokio::test]
async fn running_out_of_tasks_stops_the_whole_run() {
    let site = Site::single().await;
    site.client.submit("lead", 0).budget("tasks", 3).await.unwrap();
    let (task, lead) = hold(&site.client, "lead").await;
    lead.spawn("team", (0..2).map(|n| Child::new("worker", n))).await.unwrap();
    let more = (0..2).map(|n| Child::new("helper", n));
    let (_, worker) = hold(&site.client, "worker").await;
    refused(worker.spawn("more", more).await, ErrorKind::BudgetSpent, "budget of 3 tasks");

    ends(&task, State::Failed, "budget of 3 tasks").await;
    stands(&task, &[State::Failed, State::Cancelled, State::Cancelled]).await;
    let raised = site.escalated(Trouble::BudgetSpent, 1).await;
    site.answer(&raised[0], "dismiss").await;
}

async fn spend(_: Value, attempt: Attempt, notes: Notes) -> Ending {
    if attempt.subject() == "lead" {
        let team = attempt.spawn("team", (0..5).map(|n| Child::new("worker", n))).await?;
        return Ok(json!(team.all::<Value>().await?));
    }
    attempt.charge("call", "tokens", 10).await?;
    Ok(json!(notes.add("call")))
}

#[tokio::test]
async fn a_spent_budget_waits_for_a_person_to_raise_it_or_to_fail_the_run() {
    let site = Site::single().await;
    let (_worker, notes) = serve(&site.client, spend).await;
    let submit = |n| site.client.submit("lead", n).budget("tokens", 10).escalate_when_spent();

    let raised = submit(1).await.unwrap();
    let question = site.asked("budget of 10 tokens").await;
    assert_eq!(evidence(&question)["spent"], 10);
    site.answer(&question, "raise").await;
    site.answer(&site.asked("budget of 20 tokens").await, json!({ "action": "raise", "by": 35 }))
        .await;
    ends(&raised, State::Succeeded, "").await;
    let tokens = raised.run().await.unwrap().budget["tokens"];
    assert_eq!((tokens.spent, tokens.limit, notes.count("call")), (50, Some(55), 5));

    let failed = submit(2).await.unwrap();
    site.answer(&site.asked("budget of 10 tokens").await, "fail").await;
    ends(&failed, State::Failed, "budget of 10 tokens").await;
    site.drained().await;
    assert_eq!(failed.run().await.unwrap().budget["tokens"].spent, 10);
    site.escalated(Trouble::BudgetSpent, 3).await;
}
