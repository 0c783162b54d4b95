//! Schemas, a caller's function, verifiers and checked merges.

use fencepost_client::run::{Child, Edge};
use fencepost_client::trust::Review;
use fencepost_client::{Attempt, Cause, Client, ErrorKind, Failure, State, Submit, Worker};
use fencepost_testkit::{DEADLINE, eventually};
use serde_json::{Value, json};

use super::forger::{Draft, put};
use super::team::Team;
use crate::support::{Site, Starts, ended, ms, reaches, refused, result};

/// Doubles a number, but is one off until it has been told that it is wrong.
async fn sloppy(client: &Client) -> (Worker, Starts) {
    let (starts, worker) =
        (Starts::default(), client.worker("double").name("sloppy").concurrency(8));
    let seen = starts.clone();
    let worker = worker.start(move |n: u64, attempt: Attempt| {
        seen.note(&attempt);
        async move { Ok(n * 2 + u64::from(attempt.rejection().is_none() || n == 13)) }
    });
    (worker.await.unwrap(), starts)
}

fn double(client: &Client, n: u64) -> Submit {
    client.submit("double", n).backoff(ms(1), ms(1)).attempts(3)
}

async fn verifier(client: &Client, name: &str) -> Worker {
    let worker = client.worker("verify").name(name).start(async |n: u64, attempt: Attempt| {
        let answer: u64 = attempt.input("result")?.decode()?;
        Ok(match n {
            99 => json!("looks fine"),
            _ if answer == n * 2 => json!(true),
            _ => json!(Review::reject(format!("{answer} is not twice {n}"))),
        })
    });
    worker.await.unwrap()
}

#[tokio::test]
async fn a_schema_refuses_a_payload_and_rejects_a_result_with_the_reason() {
    let (site, even) = (
        Site::unpartitioned().await,
        json!({ "$defs": { "even": { "multipleOf": 2 } }, "$ref": "#/$defs/even" }),
    );
    let (client, bucket) = (&site.client, site.bucket().await);
    let early = client.submit("double", "three").await.unwrap();
    client
        .policy("double")
        .payload_schema(json!({ "type": "integer" }))
        .result_schema(&even)
        .set()
        .await
        .unwrap();
    refused(
        client.submit("double", "four").await,
        ErrorKind::InvalidInput,
        "want integer, but got string",
    );
    refused(client.publish("double", "four").await, ErrorKind::InvalidInput, "schema");

    // A worker that skips the check is caught by the reader.
    let skipped = double(client, 5).await.unwrap();
    let forged = Draft::success(&bucket, skipped.id(), "11").await;
    put(&bucket, &forged.key, forged.unsigned()).await;
    refused(skipped.result::<u64>().await, ErrorKind::Rejected, "multipleOf");

    let (worker, starts) = sloppy(client).await;
    assert!(ended(&early).await.error.unwrap().contains("schema of double"));
    let task = double(client, 4).wait().await.unwrap();
    assert_eq!((result::<u64>(&task), task.history[0].cause), (8, Cause::Rejected));
    assert!(starts.all()[1].rejection().unwrap().contains("9 is not multipleOf 2"));
    worker.shutdown().await;

    let task = double(client, 6).await.unwrap();
    let claim = async || client.worker("double").claim(DEADLINE).await.unwrap().unwrap();
    let first = claim().await;
    for _ in 0..2 {
        refused(task.under(first.fence).complete(13).await, ErrorKind::Rejected, "13 is not");
    }
    let second = claim().await;
    assert_eq!((second.attempt, second.rejection.unwrap().contains("13 is not")), (2, true));
}

#[tokio::test]
async fn a_schema_fetches_nothing_and_a_bad_one_is_refused_by_cause() {
    let (site, folder) = (Site::single().await, tempfile::tempdir().unwrap());
    let (file, listener) =
        (folder.path().join("other.json"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    std::fs::write(&file, "{}").unwrap();
    let url = format!("http://{}/other.json", listener.local_addr().unwrap());
    for (schema, why) in [
        (json!({ "$ref": url }), "fetches no URL or file"),
        (json!({ "$schema": url }), "fetches no URL or file"),
        (json!({ "$ref": format!("file://{}", file.display()) }), "fetches no URL or file"),
        (
            json!({ "$id": format!("file://{}/a.json", folder.path().display()), "$ref": "other.json" }),
            "fetches no URL or file",
        ),
        (json!({ "type": "whole" }), "/type"),
        (json!({ "pattern": "(" }), "regex"),
        (json!({ "$ref": "#/nowhere" }), "nowhere"),
        (json!([1]), "bad schema"),
    ] {
        refused(
            site.client.policy("job").result_schema(schema).set().await,
            ErrorKind::InvalidInput,
            why,
        );
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err() && site.client.policies().await.unwrap().is_empty());

    site.client.policy("loop").payload_schema(json!({ "$ref": "#" })).set().await.unwrap();
    refused(site.client.submit("loop", 1).await, ErrorKind::InvalidInput, "cycle");
    let nested = (0..99).fold(json!({}), |inner, _| json!({ "items": inner }));
    site.client.policy("nested").payload_schema(nested).set().await.unwrap();
    site.client
        .policy("deep")
        .payload_schema(json!({ "items": { "$ref": "#" } }))
        .set()
        .await
        .unwrap();
    site.client.submit("deep", (0..99).fold(json!(1), |inner, _| json!([inner]))).await.unwrap();
}

#[tokio::test]
async fn a_result_counts_only_once_its_caller_has_accepted_it() {
    let team = Team::unpartitioned().await;
    let (planner, writer, bucket) =
        (team.agent("planner").await, team.agent("writer").await, team.site.bucket().await);
    let even = async |n: u64| if n.is_multiple_of(2) { Ok(()) } else { Err(format!("{n} is odd")) };

    // Its worker cannot go round the check.
    let task = double(&planner, 4).caller_checks().await.unwrap();
    let forged = Draft::success(&bucket, task.id(), "9").await;
    let revision = put(&bucket, &forged.key, forged.signed(&writer.pair)).await;
    let (_worker, starts) = sloppy(&writer).await;
    team.set_aside(revision, "has not passed its check").await;

    let waiting = task.wait_for_proposal(DEADLINE).await.unwrap();
    let proposal = waiting.proposal.unwrap();
    assert_eq!(
        (waiting.state, waiting.result, proposal.result.as_json()),
        (State::Waiting, None, Some("9"))
    );
    refused(
        writer.task(task.id()).unwrap().accept(proposal.fence).await,
        ErrorKind::Forbidden,
        "only the agent planner",
    );
    refused(task.accept(proposal.fence + 1).await, ErrorKind::WrongState, "no such result");

    // The caller has died, and comes back.
    assert_eq!(double(&planner, 4).result_checked(even).await.unwrap(), 8);
    assert_eq!(starts.all()[1].rejection(), Some("9 is odd"));
    let done = task.reject(proposal.fence, "again").await.unwrap();
    assert_eq!(
        (done.history.len(), done.history[0].cause, done.signer.unwrap().to_string()),
        (1, Cause::Rejected, "writer".into())
    );
    refused(task.accept(proposal.fence).await, ErrorKind::WrongState, "has been rejected");

    refused(double(&planner, 13).result_checked(even).await, ErrorKind::TaskFailed, "27 is odd");
    double(&planner, 5).wait().await.unwrap();
    refused(double(&planner, 5).result_checked(even).await, ErrorKind::Rejected, "11 is odd");
    let unchecked = double(&planner, 6).caller_checks().deadline(ms(700)).wait().await.unwrap();
    assert_eq!((unchecked.state, unchecked.result), (State::Expired, None));
}

#[tokio::test]
async fn a_verifier_is_another_agent_and_its_reason_reaches_the_next_attempt() {
    let team = Team::new().await;
    let (planner, writer, checker) =
        (team.agent("planner").await, team.agent("writer").await, team.agent("checker").await);
    team.admin().policy("double").verifier("verify").set().await.unwrap();
    team.admin().policy("verify").submit(["checker"]).set().await.unwrap();
    team.caught_up(&planner).await;
    refused(
        double(&planner, 4).verifier("lenient").await,
        ErrorKind::Forbidden,
        "for verify to verify",
    );
    refused(
        planner.submit("other", 4).verifier("verify").await,
        ErrorKind::Forbidden,
        "may not submit to verify",
    );

    let ((_worker, starts), _own) = (sloppy(&writer).await, verifier(&writer, "own").await);
    let task = double(&planner, 4).await.unwrap();
    eventually("its own agent to pass the check over", || async {
        team.site
            .queues()
            .await
            .iter()
            .any(|queue| queue.name.contains("verify") && queue.delivered.consumer_sequence > 2)
    })
    .await;
    assert_eq!(task.status().await.unwrap().state, State::Waiting);

    let _checker = verifier(&checker, "checker").await;
    assert_eq!(task.result::<u64>().await.unwrap(), 8);
    assert_eq!(starts.all()[1].rejection(), Some("9 is not twice 4"));
    let input = task.as_input("n").await.unwrap();
    assert!(input.verified && input.checked && input.sender.unwrap().to_string() == "writer");
    let edges: Vec<_> = task.run().await.unwrap().nodes.iter().map(|node| node.edge).collect();
    assert_eq!(edges, [Edge::Root, Edge::Check, Edge::Check]);

    refused(
        double(&planner, 13).result::<u64>().await,
        ErrorKind::TaskFailed,
        "27 is not twice 13",
    );
    refused(
        double(&planner, 99).result::<u64>().await,
        ErrorKind::TaskFailed,
        "must return true, false",
    );
}

#[tokio::test]
async fn without_signatures_a_verifier_works_by_names_and_ends_with_its_task() {
    let site = Site::single().await;
    let _worker = sloppy(&site.client).await;
    let cancelled = double(&site.client, 1).verifier("verify").await.unwrap();
    reaches(&cancelled, State::Waiting).await;
    eventually("the check", || async { cancelled.run().await.unwrap().nodes.len() == 2 }).await;
    cancelled.cancel().await.unwrap();
    assert!(cancelled.run().await.unwrap().nodes.iter().all(|node| node.state == State::Cancelled));

    let _checker = verifier(&site.client, "checker").await;
    assert_eq!(double(&site.client, 2).verifier("verify").result::<u64>().await.unwrap(), 4);
    double(&site.client, 3).wait().await.unwrap();
    refused(
        double(&site.client, 3).verifier("verify").await,
        ErrorKind::Conflict,
        "not to be verified",
    );
}

#[tokio::test]
async fn a_merge_takes_only_results_that_pass_its_check() {
    let team = Team::new().await;
    let (lead, writer) = (team.agent("lead").await, team.agent("writer").await);
    let (_worker, starts) = sloppy(&writer).await;
    let leading = lead.worker("sum").start(async |numbers: Vec<u64>, attempt: Attempt| {
        let children = attempt
            .spawn("all", numbers.iter().map(|n| Child::new("double", n).attempts(3)))
            .await?;
        let check = |index: u32, twice: &u64| {
            (*twice == numbers[index as usize] * 2).then_some(()).ok_or("it is not twice")
        };
        Ok::<_, Failure>(children.all_checked(check).await?)
    });
    let _lead = leading.await.unwrap();
    assert_eq!(lead.submit("sum", [1, 2, 3]).result::<Value>().await.unwrap(), json!([2, 4, 6]));
    assert_eq!(
        starts.all().iter().filter(|start| start.rejection() == Some("it is not twice")).count(),
        3
    );

    let stubborn = lead.submit("sum", [1, 13]).wait().await.unwrap();
    assert_eq!((stubborn.state, stubborn.attempts, starts.count()), (State::Failed, 1, 6 + 2 + 3));
    assert!(stubborn.error.unwrap().contains("3 result(s) in a row were rejected"));
}
