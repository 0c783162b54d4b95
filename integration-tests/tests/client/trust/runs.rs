//! Runs under strict policies, where those who tend a task may neither submit nor serve it.

use fencepost_client::run::{Child, Undo};
use fencepost_client::{Attempt, ErrorKind, Failure, Key, State};
use fencepost_testkit::eventually;

use super::forger::{Draft, derive, map, put};
use super::team::Team;
use crate::support::{Starts, echo, ended, reaches, refused, result};

#[tokio::test]
async fn a_result_keeps_its_author_through_handoffs_and_joins() {
    let team = Team::new().await;
    let (planner, triage, expert) =
        (team.agent("planner").await, team.agent("triage").await, team.agent("expert").await);
    for (subject, submit, serve) in [
        ("lead", "planner", "planner"),
        ("triage", "planner", "triage"),
        ("expert", "triage", "expert"),
    ] {
        team.admin().policy(subject).submit([submit]).serve([serve]).set().await.unwrap();
    }
    team.caught_up(&planner).await;
    team.caught_up(&triage).await;
    let handing = triage.worker("triage").start(async |to: String, attempt: Attempt| {
        attempt
            .hand_off::<()>(Child::new(to, "cure").instructions("Be brief."), "beyond me", None)
            .await
    });
    let leading = planner.worker("lead").start(async |(): (), attempt: Attempt| {
        Ok(attempt.call::<String>("ask", Child::shared("triage", "expert", Key::new())).await?)
    });
    let _workers = (handing.await.unwrap(), leading.await.unwrap());
    let (lead, shared) = (
        planner.submit("lead", ()).await.unwrap(),
        planner.submit("triage", "expert").await.unwrap(),
    );
    reaches(&shared, State::Waiting).await;
    refused(
        planner.submit("triage", "lead").attempts(1).result::<()>().await,
        ErrorKind::TaskFailed,
        "triage may not submit to lead",
    );

    let (_expert, starts) = echo(&expert, "expert").await;
    assert_eq!(lead.result::<String>().await.unwrap(), "cure");
    assert_eq!(starts.all()[0].instructions(), Some("Be brief."));
    let input = shared.as_input("cure").await.unwrap();
    assert_eq!((input.verified, input.sender.unwrap().to_string()), (true, "expert".into()));
    assert_eq!(
        futures::TryStreamExt::try_collect::<Vec<_>>(planner.set_aside()).await.unwrap(),
        []
    );
}

#[tokio::test]
async fn a_keeper_with_no_rights_undoes_a_saga_and_cannot_make_up_a_compensation() {
    let team = Team::unpartitioned().await;
    let (booker, bank, keeper) =
        (team.agent("booker").await, team.agent("bank").await, team.agent("keeper").await);
    team.admin().policy(">").submit(["booker"]).serve(["booker", "bank"]).set().await.unwrap();
    let booking = booker.worker("book").start(async |(): (), attempt: Attempt| {
        attempt
            .step("pay")
            .undo(Child::new("refund", 100))
            .run(async |_| Ok::<_, Failure>(()))
            .await?;
        Ok(attempt.sleep("wait", crate::support::HOUR).await?)
    });
    let (booking, task) = (booking.await.unwrap(), booker.submit("book", ()).await.unwrap());
    reaches(&task, State::Waiting).await;
    booking.shutdown().await;

    // The keeper signs a refund of its own, with the id that the real one will have.
    let bucket = team.site.bucket().await;
    let role = map([("undo", map([("step", "pay".into())]))]);
    let (id, made_up) = derive(&bucket, task.id(), ["refund", "undo", "pay"], role).await;
    let made_up = Draft::submitting(&id, &made_up);
    let revision = put(&bucket, &made_up.key, made_up.signed(&keeper.pair)).await;

    let (starts, refunding) = (Starts::default(), bank.worker("refund"));
    let seen = starts.clone();
    let refunding = refunding.start(move |undo: Undo<u32>, attempt| {
        seen.note(&attempt);
        async move { Ok(undo.input) }
    });
    let _refunding = refunding.await.unwrap();
    team.set_aside(revision, "did not ask for it").await;
    keeper.task(task.id()).unwrap().cancel().await.unwrap();
    eventually("the refund", || async { starts.count() == 1 }).await;
    assert_eq!(result::<u32>(&ended(&bank.task(&id).unwrap()).await), 100);
}
