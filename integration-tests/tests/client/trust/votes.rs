//! Votes, with voters that lie, equivocate, copy and stay silent.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_client::run::{Child, Trouble};
use fencepost_client::trust::{Fault, Vote, VoteOutcome, Votes};
use fencepost_client::{Attempt, ErrorKind, Payload, State, Submitted, Worker};
use fencepost_testkit::{DEADLINE, eventually};
use futures::TryStreamExt;
use serde_json::{Value, json};

use super::forger::{Draft, put};
use super::team::{Member, Team};
use crate::support::{ended, ms, refused};

async fn says(client: &Member, answer: &str) -> Worker {
    let answer = Payload::from_json(answer).unwrap();
    let worker = client
        .worker("judge")
        .concurrency(4)
        .start(move |_: Value, _| std::future::ready(Ok(answer.clone())));
    worker.await.unwrap()
}

async fn voters(team: &Team, answers: &[&str]) -> Vec<Worker> {
    let mut workers = Vec::new();
    for (n, answer) in answers.iter().enumerate() {
        workers.push(says(&team.agent(&format!("voter{n}")).await, answer).await);
    }
    workers
}

async fn ask(team: &Team, vote: Vote) -> Submitted {
    team.admin().submit("judge", "Is it so?").vote(vote).await.unwrap()
}

async fn committed(vote: &Submitted, count: usize) -> Votes {
    let enough = |votes: &Votes| {
        votes.ballots.iter().filter(|ballot| ballot.agent.is_some()).count() >= count
    };
    eventually("commitments", || async { Some(vote.votes().await.unwrap()).filter(enough) }).await
}

fn tally(votes: &Votes) -> Vec<(&str, usize)> {
    votes
        .answers
        .iter()
        .map(|answers| (answers.answer.as_json().unwrap(), answers.agents.len()))
        .collect()
}

#[tokio::test]
async fn a_liar_is_outvoted_however_the_others_spell_their_answer() {
    let team = Team::new().await;
    let _voters =
        voters(&team, &[r#""lie""#, r#"{"a":1,"b":2}"#, r#"{"b":2,"a":1}"#, r#"{"a":1.0,"b":2}"#])
            .await;
    for question in 0..5 {
        let vote = team.admin().submit("judge", question).vote(Vote::tolerating(1)).await.unwrap();
        assert_eq!(vote.result::<Value>().await.unwrap(), json!({ "a": 1, "b": 2 }));
        let votes = vote.votes().await.unwrap();
        assert_eq!((votes.voters, votes.threshold, votes.outcome), (4, 3, VoteOutcome::Decided));
        assert_eq!(tally(&votes)[0], (r#"{"a":1,"b":2}"#, 3));
    }
    refused(
        team.admin().submit("judge", 1).vote(Vote::of(4).threshold(2)).await,
        ErrorKind::InvalidInput,
        "3 to 4",
    );
    refused(
        team.admin().submit("judge", 1).vote(Vote::tolerating(22)).await,
        ErrorKind::InvalidInput,
        "1 to 64",
    );

    let lead = team.admin().worker("lead").start(async |(): (), attempt: Attempt| {
        Ok(attempt.call::<Value>("ask", Child::new("judge", "below").vote(Vote::of(4))).await?["b"]
            .clone())
    });
    let _lead = lead.await.unwrap();
    assert_eq!(team.admin().submit("lead", ()).result::<u32>().await.unwrap(), 2);
}

#[tokio::test]
async fn a_silent_voter_only_delays_and_nobody_can_sign_the_decision_alone() {
    let team = Team::unpartitioned().await;
    let (silent, bucket) = (team.agent("silent").await, team.site.bucket().await);
    let vote = ask(&team, Vote::tolerating(1).commit_within(ms(300))).await;
    silent.worker("judge").lease(DEADLINE * 2).claim(DEADLINE).await.unwrap().unwrap();

    let forged = Draft::success(&bucket, vote.id(), r#""mine""#).await;
    let revision = put(&bucket, &forged.key, forged.signed(&silent.pair)).await;
    assert_eq!(vote.status().await.unwrap().state, State::Waiting);
    team.set_aside(revision, "0 voters signed its answer").await;

    let _voters = voters(&team, &["true", "true", "true"]).await;
    assert!(vote.result::<bool>().await.unwrap());
    eventually("its ballot to be withdrawn", || async {
        vote.run().await.unwrap().nodes.iter().all(|node| node.state.is_final())
    })
    .await;
}

#[tokio::test]
async fn an_equivocator_is_caught_with_both_answers_and_displaces_nobody() {
    let team = Team::unpartitioned().await;
    let (twofaced, bucket) = (team.agent("twofaced").await, team.site.bucket().await);
    let vote = ask(&team, Vote::tolerating(1)).await;
    // It clears the seats, to take a second ballot.
    for answer in ["yes", "no"] {
        let claim = twofaced.worker("judge").claim(DEADLINE).await.unwrap().unwrap();
        twofaced.task(&claim.id).unwrap().under(claim.fence).complete(answer).await.unwrap();
        let keys: Vec<_> = bucket.keys().await.unwrap().try_collect().await.unwrap();
        bucket.delete(keys.iter().find(|key| key.starts_with("seats.")).unwrap()).await.unwrap();
    }
    let _voters = voters(&team, &[r#""yes""#, r#""yes""#, r#""no""#]).await;
    committed(&vote, 5).await;
    let _revealing = says(&twofaced, "null").await;

    // Its "yes" would have been the third.
    refused(vote.result::<String>().await, ErrorKind::NoQuorum, "no quorum");
    let votes = vote.votes().await.unwrap();
    assert_eq!(tally(&votes), [(r#""yes""#, 2), (r#""no""#, 1)]);
    let [caught] = &votes.caught[..] else { panic!("{votes:#?}") };
    assert_eq!((caught.agent.as_str(), caught.fault), ("twofaced", Fault::Equivocated));
    let mut both: Vec<_> = caught
        .proof
        .iter()
        .map(|proof| proof.result.decode::<Value>().unwrap()["answer"].to_string())
        .collect();
    both.sort();
    assert_eq!(both, [r#""no""#, r#""yes""#]);
    assert!(caught.proof.iter().all(|proof| proof.key == twofaced.identity.public_key()));
}

#[tokio::test]
async fn a_copier_sees_no_answer_in_time_and_a_copied_commitment_counts_for_nothing() {
    let team = Team::unpartitioned().await;
    let (copier, bucket) = (team.agent("copier").await, team.site.bucket().await);
    let _voters = voters(&team, &[r#""a secret""#, r#""a secret""#, r#""another secret""#]).await;
    let vote = ask(&team, Vote::tolerating(1)).await;
    let votes = committed(&vote, 3).await;
    assert_eq!((votes.outcome, votes.answers.len()), (VoteOutcome::Committing, 0));
    for key in bucket.keys().await.unwrap().try_collect::<Vec<_>>().await.unwrap() {
        let value = bucket.get(&key).await.unwrap().unwrap_or_default();
        assert!(!String::from_utf8_lossy(&value).contains("secret"), "{key}");
    }

    let place =
        |agent| votes.ballots.iter().position(|ballot| ballot.agent.as_deref() == agent).unwrap();
    let (victim, own) = (place(Some("voter0")), place(None));
    let copy = async |from: &_, to: &_| {
        let said: Payload = copier.task(from).unwrap().result().await.unwrap();
        let forged = Draft::success(&bucket, to, said.as_json().unwrap()).await;
        put(&bucket, &forged.key, forged.signed(&copier.pair)).await;
    };
    copy(&votes.ballots[victim].task, &votes.ballots[own].task).await;
    let waiter = tokio::spawn({
        let vote = vote.clone();
        async move { vote.result::<String>().await }
    });
    let nodes = eventually("the reveals", || async {
        Some(vote.run().await.unwrap().nodes).filter(|nodes| nodes.len() == 9)
    })
    .await;
    copy(&nodes[5 + victim].id, &nodes[5 + own].id).await;

    refused(waiter.await.unwrap(), ErrorKind::NoQuorum, "no quorum");
    let votes = vote.votes().await.unwrap();
    assert_eq!(tally(&votes)[0], (r#""a secret""#, 2));
    assert_eq!(
        (votes.caught[0].agent.as_str(), votes.caught[0].fault),
        ("copier", Fault::BrokeCommitment)
    );
}

#[tokio::test]
async fn five_copies_of_one_family_do_not_outvote_two_others() {
    let team = Team::new().await;
    let mut workers = Vec::new();
    for n in 0..5 {
        workers.push(
            says(
                &team.agent_of(&format!("copy{n}"), Some(["alpha", "Alpha"][n % 2])).await,
                r#""wrong""#,
            )
            .await,
        );
    }
    let by_family = ask(&team, Vote::of(3).threshold(2).distinct_families()).await;
    committed(&by_family, 1).await;
    // By head count, they have it.
    assert_eq!(ask(&team, Vote::of(5)).await.result::<String>().await.unwrap(), "wrong");

    for family in ["beta", "gamma"] {
        workers.push(says(&team.agent_of(family, Some(family)).await, r#""right""#).await);
    }
    assert_eq!(by_family.result::<String>().await.unwrap(), "right");
    assert_eq!(by_family.votes().await.unwrap().ballots.len(), 3);
}

#[tokio::test]
async fn every_voter_of_a_large_group_gets_its_ballot_and_its_reveal() {
    let team = Team::new().await;
    let _voters = voters(&team, &["1"; 16]).await;
    let vote = team.admin().submit("judge", ()).vote(Vote::of(16).threshold(16)).deadline(DEADLINE);
    assert_eq!(vote.result::<u32>().await.unwrap(), 1);
}

#[tokio::test]
async fn no_quorum_is_named_and_can_go_to_a_person_who_asks_again() {
    let team = Team::new().await;
    let (admin, calls) = (team.admin(), Arc::new(AtomicU32::new(0)));
    let _steady = voters(&team, &["1"]).await;
    let lonely =
        admin.submit("judge", "lonely").vote(Vote::of(2)).deadline(ms(500)).wait().await.unwrap();
    assert_eq!((lonely.state, lonely.no_quorum), (State::Failed, true));
    assert!(lonely.error.unwrap().contains("no quorum: the deadline"));

    let wavering = team.agent("wavering").await.worker("judge");
    let wavering = wavering
        .start(move |_: Value, _| std::future::ready(Ok(calls.fetch_add(1, Ordering::SeqCst))));
    let _wavering = wavering.await.unwrap();
    let vote = admin.submit("judge", "split").vote(Vote::of(2)).escalate().await.unwrap();
    assert!(ended(&vote).await.no_quorum);
    let question =
        eventually("the escalation", || async { admin.inbox().try_next().await.unwrap() }).await;
    assert_eq!(question.trouble, Some(Trouble::NoQuorum));
    assert_eq!(
        question.details.unwrap().decode::<Value>().unwrap()["answers"].as_array().unwrap().len(),
        2
    );
    admin.question(&question.id).unwrap().answer("retry", "on call").await.unwrap();
    eventually("the second round", || async { vote.status().await.unwrap().generation == 2 }).await;
    assert_eq!(admin.task(vote.id()).unwrap().result::<u32>().await.unwrap(), 1);
}
