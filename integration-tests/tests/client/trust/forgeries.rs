//! Altered, replayed, unsigned, revoked and unauthorised records, written straight into the bucket.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use fencepost_client::run::Ask;
use fencepost_client::{Attempt, ErrorKind, Failure, IntoPayload, Key, State, TaskId};
use fencepost_testkit::{DEADLINE, eventually};
use futures::TryStreamExt;
use nkeys::KeyPair;

use super::forger::{Draft, decode, encode, get, json, map, now, put, replace, with};
use super::team::Team;
use crate::support::{echo, ended, ms, reaches, refused, result};

fn id(subject: &str, payload: &str) -> TaskId {
    TaskId::derive(subject, &payload.into_payload().unwrap(), &Key::new()).unwrap()
}

#[tokio::test]
async fn no_forged_task_reaches_a_handler_or_blocks_the_honest_one() {
    let team = Team::unpartitioned().await;
    let (planner, writer) = (team.agent("planner").await, team.agent("writer").await);
    let (gone, bucket) = (team.agent("gone").await, team.site.bucket().await);
    team.admin().policy("job").submit(["planner", "gone"]).set().await.unwrap();
    team.admin().agent("gone").revoke().await.unwrap();

    let draft = |name: &str| Draft::task(&id("job", name), r#""evil""#);
    let by_planner = |name| draft(name).signed(&planner.pair);
    let moved = Draft { key: draft("other").key, ..draft("moved") };
    let rewritten = Draft { said: vec![0; 32], ..draft("rewritten") };
    let forgeries = [
        ("unsigned", draft("unsigned").unsigned(), "unsigned"),
        ("altered", replace(&by_planner("altered"), "evil", "vile"), "altered"),
        ("moved", moved.signed(&planner.pair), "another record or namespace"),
        (
            "foreign",
            draft("foreign").signed_in("other", &planner.pair),
            "another record or namespace",
        ),
        ("revoked", draft("revoked").signed(&gone.pair), "revoked"),
        ("stranger", draft("stranger").signed(&KeyPair::new_user()), "not a registered agent"),
        ("barred", draft("barred").signed(&writer.pair), "writer may not submit to job"),
        ("rewritten", rewritten.signed(&writer.pair), "unsigned"),
        ("future", draft("future").with("v", 99).unsigned(), "unsigned"),
        ("rubbish", b"rubbish".to_vec(), "unsigned"),
    ];
    let mut revisions = Vec::new();
    for (name, value, _) in &forgeries {
        revisions.push(put(&bucket, &draft(name).key, value.clone()).await);
    }
    // The same hand, with a key that may, is obeyed. So the others fail for their own faults.
    let control = Draft::task(&id("job", "control"), r#""control""#);
    put(&bucket, &control.key, control.signed(&planner.pair)).await;

    team.caught_up(&writer).await;
    let (_worker, starts) = echo(&writer, "job").await;
    team.site.drained().await;
    assert_eq!(
        Vec::from_iter(starts.all().iter().map(|start| start.id().clone())),
        [id("job", "control")]
    );
    assert_eq!(starts.all()[0].sender().unwrap().to_string(), "planner");
    assert_eq!(planner.tasks().stream().try_collect::<Vec<_>>().await.unwrap().len(), 1);

    for ((name, value, why), revision) in forgeries.iter().zip(revisions) {
        assert_eq!(team.set_aside(revision, why).await.copy, value[..]);
        refused(planner.task(id("job", name)).unwrap().wait().await, ErrorKind::Untrusted, why);
        assert_eq!(planner.submit("job", name).result::<String>().await.unwrap(), *name);
    }
}

#[tokio::test]
async fn no_forged_outcome_reaches_a_waiter_or_stops_the_task() {
    let team = Team::unpartitioned().await;
    let (planner, writer) = (team.agent("planner").await, team.agent("writer").await);
    let (gone, bucket) = (team.agent("gone").await, team.site.bucket().await);
    team.admin().policy("job").serve(["writer", "gone"]).set().await.unwrap();
    team.admin().agent("gone").revoke().await.unwrap();
    team.caught_up(&planner).await;
    team.caught_up(&writer).await;

    let forge = async |name: &str| {
        let task = planner.submit("job", name).await.unwrap();
        Draft::success(&bucket, task.id(), r#""evil""#).await
    };
    let control = forge("control").await;
    put(&bucket, &control.key, control.signed(&writer.pair)).await;
    assert_eq!(planner.submit("job", "control").result::<String>().await.unwrap(), "evil");

    let lease = map([
        ("holder", "nobody".into()),
        ("started_at", now().into()),
        ("expires_at", u64::MAX.into()),
        ("ttl_ms", 1000.into()),
    ]);
    let held = forge("held")
        .await
        .with("state", "running")
        .with("lease", lease)
        .with("outcome", rmpv::Value::Nil);
    let swapped = Draft { said: control.said.clone(), ..forge("swapped").await };
    forge("replayed").await;
    let forgeries = [
        ("unsigned", forge("unsigned").await.unsigned(), "unsigned"),
        (
            "altered",
            replace(&forge("altered").await.signed(&writer.pair), "evil", "vile"),
            "altered",
        ),
        ("replayed", get(&bucket, &control.key).await, "another record or namespace"),
        (
            "foreign",
            forge("foreign").await.signed_in("other", &writer.pair),
            "another record or namespace",
        ),
        ("revoked", forge("revoked").await.signed(&gone.pair), "revoked"),
        ("barred", forge("barred").await.signed(&planner.pair), "planner may not serve job"),
        ("swapped", swapped.signed(&writer.pair), "not what its author signed"),
        ("held", held.unsigned(), "unsigned"),
        ("ahead", forge("ahead").await.with("generation", 9).unsigned(), "unsigned"),
    ];
    let mut waiters = Vec::new();
    for (name, value, why) in &forgeries {
        let task = planner.task(id("job", name)).unwrap();
        let revision = put(&bucket, &format!("state.{}", task.id()), value.clone()).await;
        assert_eq!(task.status().await.unwrap().state, State::Queued, "{name}");
        team.set_aside(revision, why).await;
        waiters.push(tokio::spawn(async move { ended(&task).await }));
    }
    let (_worker, starts) = echo(&writer, "job").await;
    for ((name, ..), waiter) in forgeries.iter().zip(waiters) {
        let task = waiter.await.unwrap();
        assert_eq!(
            (result::<String>(&task), task.signer.unwrap().to_string()),
            (name.to_string(), "writer".into())
        );
    }
    assert_eq!(starts.count(), forgeries.len());

    // Over a result whose delivery is long acked, too.
    team.site.drained().await;
    let over = forge("unsigned").await;
    put(&bucket, &over.key, over.unsigned()).await;
    assert_eq!(planner.submit("job", "unsigned").result::<String>().await.unwrap(), "unsigned");
}

#[tokio::test]
async fn a_forged_notice_neither_answers_nor_deafens_a_waiter() {
    let team = Team::unpartitioned().await;
    let (planner, writer, bucket) =
        (team.agent("planner").await, team.agent("writer").await, team.site.bucket().await);
    let (nats, id) = (async_nats::connect(team.site.urls()).await.unwrap(), id("job", "honest"));
    let waiter = tokio::spawn(planner.submit("job", "honest").result::<String>());
    let task =
        eventually("the task", || async { bucket.get(format!("task.{id}")).await.unwrap() }).await;
    let forged = Draft::success(&bucket, &id, r#""evil""#).await;
    let [listener, incarnation] = [&decode(&task)["listener"], &forged.record["incarnation"]]
        .map(|value| value.as_u64().unwrap());
    let subject = format!("fencepost.default.state.{listener:016x}.{incarnation:016x}.{id}");
    nats.publish(subject, [&u64::MAX.to_be_bytes()[..], &forged.unsigned()].concat().into())
        .await
        .unwrap();
    nats.flush().await.unwrap();

    let _worker = echo(&writer, "job").await;
    assert_eq!(waiter.await.unwrap().unwrap(), "honest");
}

#[tokio::test]
async fn a_task_under_anothers_id_or_over_an_honest_one_gives_way() {
    let team = Team::unpartitioned().await;
    let (planner, liar, bucket) =
        (team.agent("planner").await, team.agent("liar").await, team.site.bucket().await);
    let squatter = Draft::task(&id("job", "honest"), r#""evil""#);
    let revision = put(&bucket, &squatter.key, squatter.signed(&liar.pair)).await;
    let honest = planner.submit("job", "honest").await.unwrap();
    assert!(!honest.is_duplicate());
    team.set_aside(revision, "not what its id stands for").await;

    // Its waiter still has the record, and puts it back.
    put(&bucket, &squatter.key, squatter.unsigned()).await;
    let _worker = echo(team.admin(), "job").await;
    assert_eq!(result::<String>(&ended(&honest).await), "honest");
}

#[tokio::test]
async fn no_forged_event_reaches_a_subscriber_or_blocks_the_honest_one() {
    let team = Team::unpartitioned().await;
    let (planner, writer, bucket) =
        (team.agent("planner").await, team.agent("writer").await, team.site.bucket().await);
    team.admin().policy("news.>").submit(["planner"]).set().await.unwrap();
    team.caught_up(&writer).await;
    refused(
        writer.publish("news.a", "mine").await,
        ErrorKind::Forbidden,
        "writer may not submit to news.a",
    );

    let mut revisions = Vec::new();
    for name in ["altered", "unsigned"] {
        let key = format!("event.{}", planner.publish("news.a", name).await.unwrap().id());
        let altered = replace(&get(&bucket, &key).await, name, &name.to_uppercase());
        let value = if name == "altered" { altered } else { encode(&decode(&altered)) };
        revisions.push((put(&bucket, &key, value).await, name));
    }
    let subscriber = writer.group("news.>", "readers").subscriber();
    let subscriber = subscriber.start(async |text: String, attempt: Attempt| {
        Ok((text, attempt.sender().unwrap().to_string()))
    });
    let _subscriber = subscriber.await.unwrap();
    for (revision, name) in revisions {
        team.set_aside(revision, name).await;
        let event = planner.publish("news.a", name).await.unwrap();
        let status = event.wait_up_to(DEADLINE).await.unwrap();
        assert_eq!(
            (event.is_duplicate(), status.sender.unwrap().to_string()),
            (false, "planner".into())
        );
        let handled = planner.task(status.groups[0].task.as_ref().unwrap()).unwrap();
        assert_eq!(handled.result::<[String; 2]>().await.unwrap(), [name, "planner"]);
    }
    let handled = planner.group_tasks("readers").await.unwrap().stream();
    assert_eq!(handled.try_collect::<Vec<_>>().await.unwrap().len(), 2);
}

#[tokio::test]
async fn no_forged_answer_approves_anything() {
    let team = Team::unpartitioned().await;
    let (writer, operator, bucket) =
        (team.agent("writer").await, team.agent("operator").await, team.site.bucket().await);
    team.admin().policy("_run.question").serve(["operator"]).set().await.unwrap();
    team.caught_up(&writer).await;
    let worker = writer.worker("job").start(async |(): (), attempt: Attempt| {
        let answer = attempt.ask("pay", Ask::approval("Pay?", 100)).await?.answer::<bool>().await?;
        Ok((answer.value, answer.signer.unwrap().to_string()))
    });
    let (_worker, task) = (worker.await.unwrap(), writer.submit("job", ()).await.unwrap());
    reaches(&task, State::Waiting).await;
    let id =
        eventually("the question", || async { writer.inbox().try_next().await.unwrap() }).await.id;
    refused(
        writer.question(&id).unwrap().answer(true, "operator").await,
        ErrorKind::Forbidden,
        "may not answer",
    );

    for (answerer, why) in [
        ("person", "may not answer"),
        ("task", "not from one who was asked"),
        ("default", "not from one who was asked"),
    ] {
        let forged = Draft::success(&bucket, &id, "true")
            .await
            .with("ties", map([("answerer", answerer.into())]));
        let revision = put(&bucket, &forged.key, forged.signed(&writer.pair)).await;
        assert_eq!(operator.question(&id).unwrap().status().await.unwrap().answer, None);
        team.set_aside(revision, why).await;
    }
    operator.question(&id).unwrap().answer(false, "on call").await.unwrap();
    assert_eq!(task.result::<(bool, String)>().await.unwrap(), (false, "operator".into()));
}

#[tokio::test]
async fn a_forged_step_is_not_replayed() {
    let team = Team::unpartitioned().await;
    let (writer, bucket, calls) =
        (team.agent("writer").await, team.site.bucket().await, Arc::new(AtomicU32::new(0)));
    let (counter, store) = (calls.clone(), bucket.clone());
    let worker = writer.worker("job").start(move |(): (), attempt: Attempt| {
        let (calls, bucket) = (counter.clone(), store.clone());
        async move {
            let effect = async |_| Ok::<_, Failure>(calls.fetch_add(1, Ordering::SeqCst) + 1);
            let price: u32 = attempt.step("price").run(effect).await?;
            if attempt.number() > 1 {
                return Ok(price);
            }
            let key = format!("step.{}.price", attempt.id());
            put(
                &bucket,
                &key,
                encode(&with(&decode(&get(&bucket, &key).await), "result", json("666"))),
            )
            .await;
            Err(Failure::retry("again"))
        }
    });
    let _worker = worker.await.unwrap();
    assert_eq!(writer.submit("job", ()).backoff(ms(1), ms(1)).result::<u32>().await.unwrap(), 2);
}
