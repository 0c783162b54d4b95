//! A run's log, traces, and retractions.

use fencepost_client::run::{Ask, Child, Joined, Need};
use fencepost_client::trust::{How, Input, Reliance, Review, RunLog, Vote, verify_export};
use fencepost_client::{
    Attempt, Client, ErrorKind, Failure, FencedTask, Key, State, TaskHandle, TaskId,
};
use fencepost_testkit::{DEADLINE, eventually};
use futures::future::join_all;
use rmpv::Value as Packed;
use serde_json::{Value, json};

use super::forger::{Draft, decode, frames, get, map, now, put};
use super::team::Team;
use crate::runs::team::{hold, park};
use crate::support::{Site, ended, ms, refused};

/// Does the subject's next task.
async fn answer(client: &Client, subject: &str, result: u32) -> TaskHandle {
    let (task, owner) = hold(client, subject).await;
    owner.complete(result).await.unwrap();
    task
}

async fn done(client: &Client, subject: &str) -> TaskHandle {
    client.submit(subject, ()).await.unwrap();
    answer(client, subject, 41).await
}

async fn start(client: &Client, subject: &str) -> (TaskHandle, FencedTask) {
    client.submit(subject, ()).await.unwrap();
    hold(client, subject).await
}

async fn spawn(owner: &FencedTask, name: &str, child: Child) -> TaskId {
    owner.spawn(name, [child]).await.unwrap().ids().remove(0)
}

async fn flags(client: &Client, id: &TaskId) -> Vec<String> {
    let flags = client.task(id).unwrap().status().await.unwrap().flags;
    flags.iter().map(|flag| flag.source.subject().to_owned()).collect()
}

fn steps(entries: &[Reliance]) -> Vec<(&str, How, &str)> {
    let mut steps: Vec<_> = entries
        .iter()
        .map(|entry| (entry.task.subject(), entry.how, entry.via.subject()))
        .collect();
    steps.sort_by_key(|(task, ..)| *task);
    steps
}

/// A run in which most things that can be said are.
async fn eventful(team: &Team) -> RunLog {
    let [planner, writer, checker] =
        [team.agent("planner").await, team.agent("writer").await, team.agent("checker").await];
    let lead = planner.worker("lead").start(async |(): (), attempt: Attempt| {
        let page = Input::from_tool("page", "fetch", "40 and 2")?;
        let sum = Child::new("sum", ()).instructions("Add.").input(page).verifier("check");
        let sum = attempt.spawn("sum", [sum.backoff(ms(1), ms(1))]).await?;
        sum.all::<u32>().await?;
        let sum = attempt.input_from("sum", &sum.ids()[0]).await?;
        let redone = attempt.spawn("guess", [Child::new("guess", ()).input(sum)]).await?;
        redone.all_checked(|_, guess: &u32| (*guess == 42).then_some(()).ok_or("too low")).await?;
        attempt.call::<u32>("vote", Child::new("poll", ()).vote(Vote::of(1))).await?;
        attempt.ask("go", Ask::question("Go on?").for_person()).await?.answer::<bool>().await?;
        attempt.hand_off::<()>(Child::new("finish", "x".repeat(5000)), "yours", None).await
    });
    let check = checker.worker("check").start(async |(): (), attempt: Attempt| {
        let right = attempt.input("result").unwrap().decode::<u32>()? == 42;
        Ok(if right { Review::accept() } else { Review::reject("count again") })
    });
    let work = |subject| {
        writer.worker(subject).start(async |_: Value, attempt: Attempt| {
            let first_try =
                matches!(attempt.subject(), "sum" | "guess") && attempt.rejection().is_none();
            Ok(if first_try { 41 } else { 42 })
        })
    };
    let _workers =
        (lead.await, check.await, join_all(["sum", "guess", "poll", "finish"].map(work)).await);
    let task = team.admin().submit("lead", ()).await.unwrap();
    let question = team.site.asked("Go on?").await;
    team.site.answer(&question, true).await;
    assert_eq!(task.result::<u32>().await.unwrap(), 42);
    task.retract("it was 43").await.unwrap();
    task.log().await.unwrap()
}

#[tokio::test]
async fn the_log_says_who_said_what_in_order_and_its_export_proves_it() {
    let team = Team::new().await;
    let log = eventful(&team).await;
    let entries = serde_json::to_value(&log).unwrap()["entries"].take();
    let told = |entry: &Value| {
        let task: TaskId = entry["task"].as_str().unwrap().parse().unwrap();
        let who = entry["agent"].as_str().unwrap_or("-");
        format!("{who} {} {}", entry["kind"].as_str().unwrap(), task.subject())
    };
    let story: Vec<_> = entries.as_array().unwrap().iter().map(told).collect();
    let expected = [
        "administrator submitted lead",
        "planner submitted sum",
        "checker review check",
        "writer rejected sum",
        "checker review check",
        "writer result sum",
        "planner submitted guess",
        "writer result guess",
        "planner sent_back guess",
        "writer result guess",
        "planner submitted _run.vote",
        "writer commitment poll",
        "writer reveal poll",
        "- decided _run.vote",
        "planner question _run.question",
        "administrator answer _run.question",
        "planner handoff finish",
        "writer result finish",
        "writer relayed lead",
        "administrator retracted finish",
        "- flagged lead",
    ];
    assert_eq!(story, expected);
    let (sum, rejected, guess) = (&entries[1], &entries[3], &entries[6]);
    assert_eq!(
        [&sum["instructions"]["value"], &sum["inputs"][0]["tool"], &sum["inputs"][0]["agent"]],
        ["Add.", "fetch", "planner"]
    );
    assert_eq!(
        json!([rejected["content"]["value"], rejected["reason"]]),
        json!([41, "count again"])
    );
    let input = &guess["inputs"][0];
    assert_eq!(
        json!([input["source"], input["agent"], input["checked"]]),
        json!([sum["task"], "writer", true])
    );
    assert_eq!(
        json!([entries[8]["from"], entries[8]["reason"]]),
        json!([guess["task"], "too low"])
    );
    assert!(
        entries[16]["content"]["size"] == 5002 && entries[16]["content"].get("value").is_none()
    );

    let trace = team.admin().task(&log.run).unwrap().trace().await.unwrap();
    let sources = [
        ("_run.question", How::Answer, "lead"),
        ("_run.vote", How::Child, "lead"),
        ("finish", How::Handoff, "lead"),
        ("guess", How::Child, "lead"),
        ("poll", How::Vote, "_run.vote"),
        ("poll", How::Vote, "_run.vote"),
        ("sum", How::Child, "lead"),
        ("sum", How::Tool, "sum"),
    ];
    assert_eq!(steps(&trace.sources), sources);
    let of = async |entry: usize| {
        team.admin().task(&log.entries[entry].task).unwrap().trace().await.unwrap().dependents
    };
    assert_eq!(steps(&of(2).await), [], "a review that rejected");
    assert_eq!(steps(&of(4).await[..1]), [("sum", How::Review, "check")]);
    assert_eq!(steps(&of(7).await), [], "a child that was sent back");
    assert_eq!(steps(&of(12).await[..1]), [("_run.vote", How::Vote, "poll")]);

    let (file, key) = (log.export().await.unwrap(), team.administrator.public_key());
    let verified = verify_export(&file, Some(key), Some(&key.to_string())).unwrap();
    assert_eq!((verified.entries, verified.proved, verified.run), (21, 19, log.run));
}

#[tokio::test]
async fn a_retraction_flags_all_that_relied_on_it_and_nothing_else() {
    let site = Site::unpartitioned().await;
    let client = &site.client;
    let (lead, owner) = start(client, "lead").await;
    let wrong = spawn(&owner, "wrong", Child::shared("wrong", (), Key::new())).await;
    let before = spawn(&owner, "before", Child::new("before", ())).await;
    let (giver, giving) = hold(client, "wrong").await;
    giving
        .fail(giving.prepare_handoff(Child::new("origin", ()), "yours", None).await.unwrap())
        .await
        .unwrap();
    let origin = answer(client, "origin", 41).await;
    ended(&client.task(&wrong).unwrap()).await;
    spawn(&owner, "after", Child::new("after", ())).await;
    let (_, asker) = hold(client, "before").await;
    let _question = asker.ask("which", Ask::question("Which?")).await.unwrap();
    let Joined::Asked(question) =
        owner.children("before").await.unwrap().next(Need::All).await.unwrap()
    else {
        panic!("no question")
    };
    owner.answer(&question.id, 41).await.unwrap();
    let sibling = spawn(&owner, "late", Child::join(before.clone())).await;

    // Other runs: one that has it as an input, one that is passed that input, and one that has the first's result.
    let input = giver.as_input("sum").await.unwrap();
    client.submit("user", ()).input(input.clone()).await.unwrap();
    let user = answer(client, "user", 82).await;
    let relayed = user.status().await.unwrap().inputs.remove(0);
    let relay = client.submit("relay", ()).input(relayed).await.unwrap();
    client.submit("second", ()).input(user.as_input("double").await.unwrap()).await.unwrap();
    // A pointer that no task bears out.
    let bystander = client.submit("bystander", ()).await.unwrap();
    let pointer =
        map([("v", 1.into()), ("other", bystander.id().as_str().into()), ("writer", 1.into())]);
    put(&site.bucket().await, &format!("used.{}.x", origin.id()), super::forger::encode(&pointer))
        .await;

    let dependents = [
        ("_run.join", How::Shared, "wrong"),
        ("_run.question", How::Answer, "lead"),
        ("after", How::MadeAfter, "lead"),
        ("before", How::Answer, "_run.question"),
        ("lead", How::Child, "_run.join"),
        ("relay", How::Input, "wrong"),
        ("second", How::Input, "user"),
        ("user", How::Input, "wrong"),
        ("wrong", How::Handoff, "origin"),
    ];
    assert_eq!(steps(&origin.trace().await.unwrap().dependents), dependents);
    refused(lead.retract("wrong").await, ErrorKind::WrongState, "it is running");
    refused(origin.retract(&"x".repeat(513)).await, ErrorKind::InvalidInput, "513 bytes");
    refused(
        client.task(&wrong).unwrap().retract("wrong").await,
        ErrorKind::InvalidInput,
        "shared task",
    );

    let retraction = origin.retract("it is 42").await.unwrap();
    assert_eq!((retraction.flagged.len(), retraction.told.len()), (9, 10));
    assert!(retraction.told.iter().all(|notice| notice.topic == "fencepost.retracted"));
    assert_eq!(origin.retract("another reason").await.unwrap(), retraction);
    for id in &retraction.flagged {
        // Those that hold the very same result have it retracted as their own.
        let own = id == giver.id() || *id == wrong;
        assert_eq!(flags(client, id).await, [if own { id.subject() } else { "origin" }]);
    }
    for id in [bystander.id(), &sibling] {
        assert!(flags(client, id).await.is_empty());
    }
    for task in [&origin, &giver] {
        refused(task.result::<u32>().await, ErrorKind::Retracted, "it is 42");
        refused(task.as_input("sum").await, ErrorKind::Retracted, "it is 42");
        assert_eq!(task.status().await.unwrap().result.unwrap().as_json(), Some("41"));
    }
    refused(
        owner.children("wrong").await.unwrap().all::<u32>().await,
        ErrorKind::Retracted,
        "it is 42",
    );
    assert_eq!(user.result::<u32>().await.unwrap(), 82);

    relay.cancel().await.unwrap();
    assert_eq!(relay.retry().await.unwrap().flags.len(), 1);
    owner.complete(1).await.unwrap();
    assert_eq!(flags(client, lead.id()).await, ["origin"]);
}

#[tokio::test]
async fn siblings_made_before_and_a_parent_that_sent_it_back_are_not_flagged() {
    let site = Site::single().await;
    let (client, (_, owner)) = (&site.client, start(&site.client, "lead").await);
    let parts =
        owner.spawn("parts", [Child::new("first", ()), Child::new("second", ())]).await.unwrap();
    let (first, second) = (answer(client, "first", 41).await, answer(client, "second", 1).await);
    parts.send_back(first.id(), "too low").await.unwrap();
    assert_eq!(first.retract("wrong").await.unwrap().flagged, []);
    answer(client, "first", 42).await;
    let standing = eventually("the redo to count", || async { parts.standing().await.ok() }).await;
    assert_eq!(standing[0].result.as_ref().unwrap().as_json(), Some("42"));

    let redo = client.task(&standing[0].id).unwrap();
    assert_eq!(steps(&redo.trace().await.unwrap().dependents), [("lead", How::Child, "first")]);
    redo.retract("wrong too").await.unwrap();
    refused(parts.standing().await, ErrorKind::Retracted, "wrong too");
    assert!(flags(client, second.id()).await.is_empty());
}

#[tokio::test]
async fn what_comes_to_rely_on_a_result_during_or_after_its_retraction_is_flagged_too() {
    let site = Site::unpartitioned().await;
    let (client, other) = (&site.client, site.connect().await);
    let source = done(client, "source").await;
    let input = source.as_input("sum").await.unwrap();
    let racers =
        join_all((0..40).map(|n| other.submit("racer", n).input(input.clone()).into_future()));
    let (racers, retraction) = tokio::join!(racers, source.retract("wrong"));
    retraction.unwrap();
    for racer in racers {
        assert_eq!(flags(client, racer.unwrap().id()).await, ["source"]);
    }
    let late = client.submit("late", ()).input(input.clone()).await.unwrap();
    assert_eq!(flags(client, late.id()).await, ["source"]);
    // As if its submitter had died before it looked: the worker looks too.
    site.bucket().await.delete(format!("state.{}", late.id())).await.unwrap();
    assert!(flags(client, late.id()).await.is_empty());
    let (_, owner) = hold(client, "late").await;
    let child = spawn(&owner, "child", Child::new("child", ())).await;
    owner
        .fail(owner.prepare_handoff(Child::new("heir", ()), "yours", None).await.unwrap())
        .await
        .unwrap();
    let heir = answer(client, "heir", 1).await;
    ended(&late).await;
    let next = client.submit("next", ()).input(late.as_input("one").await.unwrap()).await.unwrap();
    for id in [late.id(), &child, heir.id(), next.id()] {
        assert_eq!(flags(client, id).await, ["source"], "{id}");
    }

    // A parent is flagged once a flagged child, or a flagged shared task, has a result.
    for (name, below) in
        [("own", Child::new("part", ()).input(input)), ("shared", Child::join(late.id()))]
    {
        let (parent, owner) = start(client, name).await;
        let below = owner.spawn("below", [below]).await.unwrap();
        if name == "own" {
            assert!(flags(client, parent.id()).await.is_empty());
            park(&owner, below.all::<u32>().await).await;
            answer(client, "part", 1).await;
        }
        eventually("the parent's flag", || async {
            flags(client, parent.id()).await == ["source"]
        })
        .await;
    }

    // A full state still takes the retraction of its own result.
    let (mut many, mut sources) = (client.submit("many", ()), Vec::new());
    for n in 0..9 {
        sources.push(done(client, &format!("source{n}")).await);
        many = many.input(sources[n].as_input(format!("{n}")).await.unwrap());
    }
    many.await.unwrap();
    let many = answer(client, "many", 1).await;
    for source in &sources {
        assert_eq!(source.retract("wrong").await.unwrap().flagged, [many.id().clone()]);
    }
    many.retract("wrong").await.unwrap();
    assert_eq!(flags(client, many.id()).await.len(), 8);
    refused(many.result::<u32>().await, ErrorKind::Retracted, "wrong");
}

#[tokio::test]
async fn only_the_entitled_retract_and_each_owner_is_told_once() {
    let team = Team::unpartitioned().await;
    let [planner, writer, stranger] =
        [team.agent("planner").await, team.agent("writer").await, team.agent("stranger").await];
    planner.submit("source", ()).await.unwrap();
    let source = answer(&writer, "source", 41).await;
    let user =
        stranger.submit("user", ()).input(source.as_input("sum").await.unwrap()).await.unwrap();
    refused(
        stranger.task(source.id()).unwrap().retract("wrong").await,
        ErrorKind::Forbidden,
        "stranger may not retract",
    );

    // Nor does a flag count that it writes itself: unsigned, or signed by one who is not entitled.
    let (bucket, key) = (team.site.bucket().await, format!("state.{}", source.id()));
    let value = get(&bucket, &key).await;
    let (state, at) = (decode(&value), now());
    let incarnation = state["incarnation"].as_u64().unwrap();
    let kin = map([("id", source.id().as_str().into()), ("incarnation", incarnation.into())]);
    let said = frames(&[b"retraction", &incarnation.to_be_bytes(), &at.to_be_bytes(), b"forged"]);
    let statement =
        Draft { at: None, key: format!("retract.{}", source.id()), said, record: Packed::Nil };
    let proof = |sealed: &[u8]| Packed::from(&sealed[sealed.len() - 173..sealed.len() - 5]);
    let testimony = map([("of", kin.clone()), ("proof", proof(&value))]);
    let write = async |signer: Option<&nkeys::KeyPair>| {
        let proof = signer.map_or(Packed::Nil, |pair| proof(&statement.signed(pair)));
        let flag = map([
            ("source", kin.clone()),
            ("reason", "forged".into()),
            ("at", at.into()),
            ("proof", proof),
        ]);
        let draft = Draft { at: None, key: key.clone(), said: vec![0; 32], record: state.clone() };
        let draft = draft.with("testimony", testimony.clone()).with("flags", vec![flag]);
        put(&bucket, &key, draft.signed(&stranger.pair)).await;
        source.result::<u32>().await
    };
    refused(write(Some(&planner.pair)).await, ErrorKind::Retracted, "by planner");
    assert_eq!(write(None).await.unwrap(), 41);
    assert_eq!(write(Some(&stranger.pair)).await.unwrap(), 41);

    team.admin().policy("fencepost.>").submit(["administrator"]).set().await.unwrap();
    team.caught_up(&writer).await;
    let muted = source.retract("it is 42").await.unwrap();
    let untold: Vec<_> =
        muted.untold.iter().map(|notice| notice.agent.as_deref().unwrap()).collect();
    assert_eq!((untold, muted.told.len()), (vec!["planner", "writer", "stranger"], 0));
    assert_eq!(user.status().await.unwrap().flags[0].by.as_deref(), Some("writer"));
    for _ in 0..2 {
        let again = team.admin().task(source.id()).unwrap().retract("again").await.unwrap();
        assert_eq!((again.told.len(), again.by.as_deref()), (3, Some("writer")));
    }
    let inbox = || stranger.group("fencepost.retracted.stranger", "mine").subscriber();
    let event = inbox().claim(DEADLINE).await.unwrap().unwrap();
    let told: Value = event.payload.decode().unwrap();
    assert_eq!(
        json!([told["task"], told["source"], told["reason"]]),
        json!([user.id(), source.id(), "it is 42"])
    );
    assert!(inbox().claim(ms(50)).await.unwrap().is_none());

    // A subscriber's task was said by its event's publisher.
    let task = stranger.task(&event.id).unwrap();
    task.under(event.fence).fail(Failure::give_up("no")).await.unwrap();
    let log = task.log().await.unwrap();
    let agents: Vec<_> =
        log.entries.iter().map(|entry| (entry.agent.as_deref(), entry.state)).collect();
    assert_eq!(
        agents,
        [(Some("administrator"), None), (None, None), (Some("stranger"), Some(State::Failed))]
    );
    assert_eq!(verify_export(&log.export().await.unwrap(), None, None).unwrap().proved, 2);
}
