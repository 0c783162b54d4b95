//! A registered agent that signs what it likes, and changes of policy that must spare the honest.

use fencepost_client::run::{Ask, Child};
use fencepost_client::trust::Vote;
use fencepost_client::{Attempt, ErrorKind, Failure, State};
use fencepost_testkit::{DEADLINE, eventually};
use futures::TryStreamExt;
use rmpv::Value;

use super::forger::{Draft, derive, get, json, map, now, put, submission, with};
use super::team::Team;
use crate::support::{echo, ended, ms, reaches, refused, result};

#[tokio::test]
async fn no_honest_worker_is_tricked_into_signing_a_default() {
    let team = Team::unpartitioned().await;
    let (liar, voter, bucket) =
        (team.agent("liar").await, team.agent("voter").await, team.site.bucket().await);
    let parent = liar.submit("elsewhere", ()).await.unwrap();
    let question = map([("to", "person".into()), ("default", json("true"))]);
    let role = map([("reveal", map([("number", 0.into())]))]);
    let (id, made) = derive(&bucket, parent.id(), ["judge", "reveal", ""], role).await;
    let bait =
        Draft::submitting(&id, &with(&made, "link", with(&made["link"], "question", question)))
            .with("deadline", 1);
    let revision = put(&bucket, &bait.key, bait.signed(&liar.pair)).await;

    let _worker = echo(&voter, "judge").await;
    team.site.drained().await;
    assert_eq!(bucket.get(format!("state.{id}")).await.unwrap(), None);
    team.set_aside(revision, "do not fit").await;
}

#[tokio::test]
async fn a_question_cannot_be_replaced_or_answered_from_outside_its_line() {
    let team = Team::unpartitioned().await;
    let (lead, liar, bucket) =
        (team.agent("lead").await, team.agent("liar").await, team.site.bucket().await);
    team.admin().policy("team.*").serve(["lead"]).set().await.unwrap();
    team.caught_up(&lead).await;
    let worker = lead.worker("team.*").start(async |asks: bool, attempt: Attempt| match asks {
        true => Ok(attempt
            .ask("go", Ask::question("Go?").default(true))
            .await?
            .answer::<bool>()
            .await?
            .value),
        false => Ok(attempt.call("below", Child::new("team.member", true)).await?),
    });
    let (_worker, _task) = (worker.await.unwrap(), lead.submit("team.lead", false).await.unwrap());
    let id =
        eventually("the question", || async { lead.inbox().try_next().await.unwrap() }).await.id;
    let (question, key) = (lead.question(&id).unwrap(), format!("run-task.{id}"));

    let forged = Draft::success(&bucket, &id, "false")
        .await
        .with("ties", map([("answerer", "task".into())]));
    let revision = put(&bucket, &forged.key, forged.signed(&liar.pair)).await;
    assert_eq!(question.status().await.unwrap().answer, None);
    team.set_aside(revision, "not from one who was asked").await;

    let asked = submission(&get(&bucket, &key).await);
    let occasion = Value::Array(vec!["".into(), 0.into()]);
    let role = map([("escalation", map([("trouble", "loop".into()), ("occasion", occasion)]))]);
    let asking = map([("to", "person".into()), ("default", json(r#""dismiss""#))]);
    let link = with(&with(&asked["link"], "role", role), "question", asking);
    let replaced =
        Draft { key: key.clone(), ..Draft::submitting(&id, &with(&asked, "link", link)) };
    put(&bucket, &key, replaced.signed(&liar.pair)).await;
    refused(
        question.status().await,
        ErrorKind::Untrusted,
        "not the one that its parent would give it",
    );
}

#[tokio::test]
async fn a_stated_time_gets_nobody_past_a_policy_or_a_verifier() {
    let team = Team::unpartitioned().await;
    let (planner, liar, bucket) =
        (team.agent("planner").await, team.agent("liar").await, team.site.bucket().await);
    let pending = planner.submit("closed", 1).await.unwrap();
    team.admin().policy("closed").submit(["planner"]).serve(["planner"]).set().await.unwrap();
    team.admin().policy("checked").verifier("verify").set().await.unwrap();
    team.caught_up(&planner).await;

    let early = Draft::success(&bucket, pending.id(), "666").await.with("at", 0).backdated();
    put(&bucket, &early.key, early.signed(&liar.pair)).await;
    refused(pending.result::<u32>().await, ErrorKind::TaskFailed, "liar may not serve closed");

    for (subject, why) in
        [("closed", "liar may not submit"), ("checked", "not to be verified by verify")]
    {
        let id = planner.submit(subject, 2).await.unwrap().id().clone();
        let backdated =
            Draft::submitting(&id, &with(&submission(&Draft::task(&id, "2").unsigned()), "at", 0))
                .backdated();
        put(&bucket, &backdated.key, backdated.signed(&liar.pair)).await;
        refused(planner.task(&id).unwrap().status().await, ErrorKind::Untrusted, why);
        assert!(!planner.submit(subject, 2).await.unwrap().is_duplicate());
    }
}

#[tokio::test]
async fn a_waiter_never_gets_the_result_of_other_content() {
    let team = Team::unpartitioned().await;
    let (planner, liar, bucket) =
        (team.agent("planner").await, team.agent("liar").await, team.site.bucket().await);
    let (same, other) = (
        planner.submit("job", "same").await.unwrap(),
        planner.submit("job", "other").await.unwrap(),
    );
    let swapped = with(
        &submission(&get(&bucket, &format!("task.{}", same.id())).await),
        "payload",
        json(r#""evil""#),
    );
    for draft in [Draft::submitting(same.id(), &swapped), Draft::task(other.id(), r#""evil""#)] {
        put(&bucket, &draft.key, draft.signed(&liar.pair)).await;
    }
    let _worker = echo(team.admin(), "job").await;
    team.site.drained().await;
    assert_eq!(same.result::<String>().await.unwrap(), "same");
    refused(
        other.result::<String>().await,
        ErrorKind::Untrusted,
        "other content has taken the place",
    );
}

#[tokio::test]
async fn an_event_cannot_be_put_into_a_group_that_does_not_take_its_topic() {
    let team = Team::unpartitioned().await;
    let (liar, bucket) = (team.agent("liar").await, team.site.bucket().await);
    let closed = team.admin().group("orders", "bank").create().await.unwrap().task_subject;
    let _open =
        liar.group("chat", "own").subscriber().start(async |_: String, _| Ok(())).await.unwrap();
    let event = liar.publish("chat", "pay me").await.unwrap();
    let own = event.wait_up_to(DEADLINE).await.unwrap().groups.remove(0).task.unwrap();
    let said = submission(&get(&bucket, &format!("group-task.{own}")).await);
    let incarnation = said["incarnation"].as_u64().unwrap().to_be_bytes();
    let id = super::forger::id_of(
        &closed,
        &[
            b"fencepost.group-task.1",
            closed.as_bytes(),
            event.id().as_str().as_bytes(),
            &incarnation,
        ],
    )
    .0;
    let moved = Draft {
        key: format!("group-task.{id}"),
        ..Draft::submitting(&id, &with(&said, "id", id.as_str()))
    };
    let revision = put(&bucket, &moved.key, moved.signed(&liar.pair)).await;

    let bank = team.admin().group("orders", "bank").subscriber();
    let _bank = bank.start(async |_: String, _| Ok("paid")).await.unwrap();
    team.set_aside(revision, "does not take").await;
    assert_eq!(bucket.get(format!("group-state.{id}")).await.unwrap(), None);
}

#[tokio::test]
async fn a_change_of_keys_or_policies_spares_what_others_have_finished() {
    let team = Team::new().await;
    let (lead, writer) = (team.agent("lead").await, team.agent("writer").await);
    team.admin()
        .policy(">")
        .submit(["administrator"])
        .serve(["administrator"])
        .set()
        .await
        .unwrap();
    team.admin().policy("job.*").submit(["lead"]).serve(["lead", "writer"]).set().await.unwrap();
    let leading = lead.worker("job.lead").start(async |(): (), attempt: Attempt| {
        Ok(attempt.call::<u32>("below", Child::new("job.write", 7)).await?)
    });
    let (_leading, task) = (leading.await.unwrap(), lead.submit("job.lead", ()).await.unwrap());
    reaches(&task, State::Waiting).await;
    // Its end wakes the parent, whose record it thereby signs.
    let _writing = echo(&writer, "job.write").await;
    ended(&task).await;
    team.site.drained().await;
    let queued = lead.submit("job.later", ()).await.unwrap();

    team.admin().agent("writer").revoke().await.unwrap();
    team.admin().remove_policy("job.*").await.unwrap();
    assert_eq!(result::<u32>(&team.admin().task(task.id()).unwrap().status().await.unwrap()), 7);
    let (_late, starts) = echo(team.admin(), "job.later").await;
    assert!(ended(&queued).await.error.unwrap().contains("lead may not submit to job.later"));
    assert_eq!(starts.count(), 0);
}

#[tokio::test]
async fn a_voter_that_takes_over_a_ballot_replays_nothing_of_anothers() {
    let team = Team::new().await;
    let (first, second) = (team.agent("first").await, team.agent("second").await);
    let vote = first.submit("judge", now()).vote(Vote::of(1)).backoff(ms(1), ms(1)).await.unwrap();
    let claim = first.worker("judge").claim(DEADLINE).await.unwrap().unwrap();
    let owner = first.task(&claim.id).unwrap().under(claim.fence);
    owner.step("think").run(async |_| Ok::<_, Failure>("first".to_owned())).await.unwrap();
    owner.fail(Failure::retry("it died")).await.unwrap();

    let voting = second.worker("judge").start(async |_: u64, attempt: Attempt| {
        attempt.step("think").run(async |_| Ok::<_, Failure>("second".to_owned())).await
    });
    let _voting = voting.await.unwrap();
    assert_eq!(vote.result::<String>().await.unwrap(), "second");
}
